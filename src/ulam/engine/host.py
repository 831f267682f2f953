"""Call back into Python from a kernel on lanes, once for all the lanes that are running."""

import ctypes
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.extend import core

_CALLBACK = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64, ctypes.c_int64)

_call_host = core.Primitive("ulam_call_host")
_call_host.def_abstract_eval(lambda address, x, size: jax.core.ShapedArray((size,), np.float64))


def call_host(address: Any, x: jax.Array, size: int) -> jax.Array:
    """The `size` floats that the `Host` at `address` makes of the vector `x`. It works on lanes only."""
    return _call_host.bind(address, x, size=size)


class Host:
    """A Python function from rows of `takes` floats to rows of `gives` floats, for kernels to call.

    An exception cannot pass through native code. From then on every row gives −inf, until `check` raises it.
    """

    def __init__(self, function: Callable[[np.ndarray], np.ndarray], takes: int, gives: int) -> None:
        self._failures: list[BaseException] = []
        failures = self._failures

        def call(source: int, target: int, active: int, width: int) -> None:
            try:
                results = _table(target, gives, width)
                results[:] = -np.inf
                lanes = [lane for lane in range(width) if active >> lane & 1]
                if not failures:
                    results[:, lanes] = function(_table(source, takes, width).T[lanes]).T
            except BaseException as failure:
                failures.append(failure)

        self._callback = _CALLBACK(call)
        self.address = np.int64(ctypes.cast(self._callback, ctypes.c_void_p).value or 0)

    def check(self) -> None:
        if self._failures:
            raise self._failures.pop()


def _table(address: int, rows: int, width: int) -> np.ndarray:
    return np.frombuffer(memoryview((ctypes.c_char * (8 * rows * width)).from_address(address))).reshape(rows, width)
