"""Run a batch on a GPU, through XLA."""

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import numpy as np

from ulam.core.devices import gpu_device
from ulam.core.errors import InputError
from ulam.engine.arrays import vectorised

WIDE = 1 << 17  # numbers in one sum or product
_KEPT = 1 << 20  # bytes, from which a shared array stays on the device
_MOST_NUMBERS = 1 << 34  # that XLA works on at a time, over all elements of a batch
_copies: dict[int, jax.Array] = {}


def cannot_compile(name: str, why: str) -> InputError:
    return InputError(f"device='gpu' needs a function that can be compiled, but {name} {why}. Leave device out.")


@contextmanager
def in_use() -> Iterator[None]:
    """For JAX's operations on the device, in double precision."""
    with jax.enable_x64(True), jax.default_device(gpu_device()):
        yield


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX function that runs on the device, from and to NumPy."""
    jitted = jax.jit(function)

    def call(*arguments: Any) -> Any:
        with in_use():
            return jax.device_get(jitted(*arguments))

    return call


def resident(array: Any) -> Any:
    """A large array is sent once, so it must never change."""
    if not isinstance(array, np.ndarray) or array.nbytes < _KEPT:
        return array
    if id(array) not in _copies:
        _copies[id(array)] = jax.device_put(array, gpu_device(), may_alias=False)
        weakref.finalize(array, _copies.pop, id(array), None)
    return _copies[id(array)]


class Runner:
    """`function` takes the leaves of the shared arguments and of one element's, and works on up to `widest` numbers."""

    def __init__(self, function: Callable[..., Any], widest: int) -> None:
        self._vectorised, self._widest = jax.jit(vectorised(function)), widest

    def on_device(self, shared: list[Any], own: list[Any]) -> list[jax.Array]:
        with in_use():
            return self._vectorised(list(map(resident, shared)), own)

    def __call__(
        self, shared: list[Any], own: list[Any], is_brief: bool = False, rows: int | None = None
    ) -> list[np.ndarray]:
        count = len(own[0])
        # Blocks come in few sizes, since each size is compiled by itself.
        most = max(16, 1 << (_MOST_NUMBERS // (self._widest + 2**14)).bit_length() - 1)
        block = min(most, 1 << (count - 1).bit_length())
        pieces = []
        for start in range(0, count, block):
            places = np.minimum(np.arange(start, start + block), count - 1)
            pieces.append(self.on_device(shared, own if count == block else [leaf[places] for leaf in own]))
        results = (np.concatenate(leaves)[:count] for leaves in zip(*jax.device_get(pieces)))
        return [result[:, :rows] if result.ndim == 3 else result for result in results]
