"""Lay a batch out in groups of lanes, and run the groups on threads."""

import ctypes
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ulam.core.threads import in_parallel, shares
from ulam.engine.graph import Graph
from ulam.engine.lanes.code import stored_as
from ulam.engine.lanes.memory import ALIGNMENT, as_stored
from ulam.engine.lanes.native import Native
from ulam.engine.lanes.program import Array

# One AVX-512 register, two of AVX2 or four of NEON. Narrower processors gain from the independent instructions.
WIDTH = 8


class Runner:
    def __init__(self, graph: Graph, shared: int, width: int, alone: float = 0) -> None:
        self._native = Native(graph, shared, width)
        self._width, self._alone = width, alone

    def __call__(
        self, shared: list[Any], own: list[Any], is_brief: bool = False, rows: int | None = None
    ) -> list[np.ndarray]:
        def by_lane(result: np.ndarray, array: Array) -> np.ndarray:
            shape = (rows, array.shape[1]) if rows is not None and len(array.shape) == 2 else array.shape
            table = result[:, : math.prod(shape)].swapaxes(1, 2).reshape(len(result) * self._width, *shape)
            return table[: len(own[0])].astype(array.dtype, copy=False)

        return list(map(by_lane, self.in_groups(shared, own, is_brief), self._native.outputs))

    def in_groups(self, shared: list[Any], own: list[Any], is_brief: bool = False) -> list[np.ndarray]:
        """The results as they are stored: `(group, element, lane)`."""
        native, width, count = self._native, self._width, len(own[0])
        groups = -(-count // width)
        buffers = [_checked(value, array.shape, array) for value, array in zip(shared, native.inputs)]
        for value, array in zip(own, native.inputs[len(shared) :], strict=True):
            value = _checked(value, (count, *array.shape), array)
            if count % width:  # Spare lanes repeat the last element, so that they end their loops when it does.
                value = np.concatenate([value, np.repeat(value[-1:], -count % width, axis=0)])
            buffers.append(value.reshape(groups, width, math.prod(array.shape)).swapaxes(1, 2).copy())
        results = [aligned((groups, math.prod(a.shape), width), stored_as(a.dtype)) for a in native.outputs]
        self._call(buffers + results, groups, is_brief)()
        return results

    def bound(self, shared: list[np.ndarray], own: list[np.ndarray], results: list[np.ndarray]) -> Callable[[], None]:
        """A call on arrays that stay where they are. Those that vary are `(group, *shape, lane)`."""
        native, buffers, groups = self._native, [], len(own[0])
        for k, (given, array) in enumerate(zip([*shared, *own, *results], native.inputs + native.outputs, strict=True)):
            buffers.append(
                _checked(given, array.shape if k < len(shared) else (groups, *array.shape, self._width), array)
            )
            if k >= len(shared) and given.size and not np.may_share_memory(given, buffers[-1]):
                raise ValueError(f"A bound array must be contiguous and of type {array.dtype}.")
        return self._call(buffers, groups)

    def _call(self, buffers: list[np.ndarray], groups: int, is_brief: bool = False) -> Callable[[], None]:
        native, table = self._native, (ctypes.c_void_p * len(buffers))(*map(_address, buffers))
        parts = shares(groups) if groups * self._width > self._alone and not is_brief else [range(groups)]
        scratches = [aligned((native.scratch_bytes,), np.dtype(np.uint8)) for _ in parts]
        tasks = [(_address(scratch), part.start, part.stop) for scratch, part in zip(scratches, parts)]

        # An interrupted caller may not wait for it.
        def work(task: tuple[int, int, int], keep_alive: object = (buffers, scratches)) -> None:
            native.run(table, *task)

        return partial(work, tasks[0]) if len(tasks) == 1 else partial(in_parallel, work, tasks)  # type: ignore[return-value]


def _checked(value: Any, shape: tuple[int, ...], array: Array) -> np.ndarray:
    value = np.asarray(value, array.dtype, order="C")
    if value.shape != shape:  # Native code would read past the end.
        raise ValueError(f"The function was compiled for an argument of shape {shape}, but got {value.shape}.")
    return as_stored(value)


def _address(array: np.ndarray) -> int:
    try:  # This way takes a quarter of the time.
        return ctypes.addressof(ctypes.c_char.from_buffer(array))
    except TypeError, ValueError:  # It is read-only, or empty.
        return array.__array_interface__["data"][0]


def aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    size = math.prod(shape) * dtype.itemsize
    space = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, space, -_address(space) % ALIGNMENT)
