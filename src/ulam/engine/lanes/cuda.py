"""Launch a program's PTX through NVIDIA's driver, on arrays that JAX holds."""

import ctypes
import math
import weakref
from functools import cache, cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.engine.graph import Graph
from ulam.engine.lanes import ptx
from ulam.engine.lanes.code import stored_as
from ulam.engine.lanes.lower import lower
from ulam.engine.lanes.passes import tidy
from ulam.engine.lanes.program import Array, Shape


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_driver(), name)(*arguments):
        _driver().cuGetErrorName(status, ctypes.byref(text := ctypes.c_char_p()))
        raise RuntimeError(f"The GPU's driver answered {name} with {(text.value or b'an unknown error').decode()}.")


@cache
def _context(ordinal: int) -> ctypes.c_void_p:
    """The one that JAX uses too."""
    _call("cuDeviceGet", ctypes.byref(card := ctypes.c_int()), ordinal)
    _call("cuDevicePrimaryCtxRetain", ctypes.byref(context := ctypes.c_void_p()), card)
    return context


class Threads:
    """Call it within `gpu.in_use`, on a batch that fills whole warps."""

    def __init__(self, graph: Graph, shared: int) -> None:
        program = lower(graph, shared, 1, inlines=True)
        self._inputs, self._outputs = program.inputs, program.outputs
        tidy(program, is_scalar=True)
        self._text, self._scratch_bytes = ptx.module_of(program, {*program.inputs[shared:], *program.outputs})

    @cached_property
    def _function(self) -> ctypes.c_void_p:
        _call("cuModuleLoadData", ctypes.byref(module := ctypes.c_void_p()), ptx.assembled(self._text).encode())
        weakref.finalize(self, _driver().cuModuleUnload, module).atexit = False
        _call("cuModuleGetFunction", ctypes.byref(function := ctypes.c_void_p()), module, b"run")
        return function

    def __call__(self, shared: list[Any], own: list[Any]) -> list[jax.Array]:
        count, given = len(own[0]), []
        for k, (value, array) in enumerate(zip([*shared, *own], self._inputs, strict=True)):
            if np.shape(value) != (array.shape if k < len(shared) else (count, *array.shape)) or count % ptx.WARP:
                raise ValueError(f"The kernel takes an argument of shape {array.shape}, but got {np.shape(value)}.")
            given.append(value if isinstance(value, jax.Array) else np.asarray(value, array.dtype))
        small = [x for x in given[: len(shared)] if not isinstance(x, jax.Array) or x.dtype == bool]
        made, buffers = _laid_out(small, given[len(shared) :], _forms(self._outputs), self._scratch_bytes)
        inputs = [x if isinstance(x, jax.Array) and x.dtype != bool else made.pop(0) for x in given[: len(shared)]]
        arrays = jax.block_until_ready([*inputs, *buffers])
        values = [
            ctypes.c_uint64(x) for x in (*(array.unsafe_buffer_pointer() for array in arrays), self._scratch_bytes)
        ]
        table = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
        _call("cuCtxSetCurrent", _context(arrays[-1].device.local_hardware_id))
        _call("cuLaunchKernel", self._function, count // ptx.WARP, 1, 1, ptx.WARP, 1, 1, 0, None, table, None)
        _call("cuStreamSynchronize", None)
        return _by_thread(buffers[len(own) : -1], _forms(self._outputs))


def _forms(arrays: list[Array]) -> tuple[tuple[Shape, np.dtype], ...]:
    return tuple((array.shape, array.dtype) for array in arrays)


@partial(jax.jit, static_argnums=(2, 3))
def _laid_out(shared: list[Any], own: list[Any], outputs: Any, scratch_bytes: int) -> tuple[list[Any], list[Any]]:
    """The arguments as they are stored; and after the threads' own, room for the results and the scratch space."""

    def stored(x: Any) -> Any:
        return -x.astype(jnp.int64) if x.dtype == bool else x

    warps = len(own[0]) // ptx.WARP
    inputs = [stored(x).reshape(warps, ptx.WARP, math.prod(x.shape[1:])).swapaxes(1, 2) for x in own]
    rooms = [jnp.empty((warps, math.prod(shape), ptx.WARP), stored_as(dtype)) for shape, dtype in outputs]
    return list(map(stored, shared)), [*inputs, *rooms, jnp.empty((warps, scratch_bytes + 256), jnp.uint8)]


@partial(jax.jit, static_argnums=1)
def _by_thread(results: list[Any], outputs: Any) -> list[Any]:
    return [
        x.swapaxes(1, 2).reshape(len(x) * ptx.WARP, *shape).astype(dtype) for x, (shape, dtype) in zip(results, outputs)
    ]
