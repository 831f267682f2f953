"""Stand-ins for the functions and types of NumPy, JAX and Python itself. On real numbers they are the originals."""

import builtins
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from ulam.targets.tracing.record import escape
from ulam.targets.tracing.selection import Selection
from ulam.targets.tracing.traced import Traced, forward, is_traced, unwrap, wrap, writable

_MAKERS = {"zeros", "ones", "empty", "full", "zeros_like", "ones_like", "empty_like", "full_like"}
_MAKERS |= {"eye", "identity", "diag", "copy"}


def _writable(array: Any) -> Any:
    return writable(array) if isinstance(array, np.ndarray) and array.dtype == float else array


class Function:
    """A function of NumPy, SciPy or `math`."""

    def __init__(self, function: Any, wraps: bool, is_eager: bool, method: str = "__call__") -> None:
        self._function, self._wraps, self._is_eager, self._method = function, wraps, is_eager, method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        values, name = [*args, *kwargs.values()], self._function.__name__
        if self._is_eager and name.startswith("empty"):  # What it happens to hold must not pass for changed data.
            return Function(getattr(np, name.replace("empty", "zeros")), True, True)(*args, **kwargs)
        if isinstance(kwargs.get("out"), np.ndarray) and is_traced(values):
            escape("writes a parameter into an array of real numbers")
        if "out" in kwargs or not is_traced(values) or any(isinstance(value, Selection) for value in values):
            result = getattr(self._function, self._method)(*args, **kwargs)
            if self._is_eager and name in _MAKERS:
                result = _writable(result)
            return result.view(EagerData) if self._is_eager and type(result) is np.ndarray else result
        if name == "fill_diagonal":
            return operator.setitem(args[0], (np.arange(min(args[0].shape)),) * args[0].ndim, *values[1:])
        result = forward(self._function, args, kwargs, self._method)
        return result if self._wraps else unwrap(result)

    def __getattr__(self, name: str) -> Any:
        if name in ("reduce", "accumulate", "outer"):
            return Function(self._function, self._wraps, self._is_eager, name)
        return getattr(self._function, name)


class JaxFunction:
    """For a function that is written in JAX but has Python's branches, which only `Traced` can follow."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return wrap(self._function(*unwrap(args), **unwrap(kwargs)))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._function, name)


class Data(np.ndarray):
    """An array whose own methods take traced arguments."""

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)

    def __getitem__(self, index: Any) -> Any:
        return writable(self)[index] if is_traced(index) else super().__getitem__(index)


class EagerData(Data):
    def copy(self, order: Any = "C") -> Any:
        return _writable(super().copy(order))


class Numbers(list):
    """A list that takes a traced index."""

    def __getitem__(self, index: Any) -> Any:
        return writable(np.array(self))[index] if is_traced(index) else super().__getitem__(index)


def _float_type(original: type) -> type:
    """Passes for `original` as a dtype and in `isinstance`, and leaves a traced number as it is."""

    class Kind(type):
        dtype = np.dtype(float)

        def __call__(cls, value: Any = 0.0) -> Any:
            if not is_traced(value):
                return original(value)
            array = forward(np.asarray, [value, float], {})
            return array.item() if original is float else array

        def __instancecheck__(cls, value: Any) -> bool:
            return _isinstance(value, original)

        def __eq__(cls, other: object) -> bool:
            return other is cls or other is original

        __hash__ = type.__hash__

    return Kind(original.__name__, (), {})


def _isinstance(value: Any, kinds: Any) -> bool:
    if isinstance(value, Traced):
        value = np.empty(value.shape, value.dtype)[()]
    return isinstance(value, kinds)


def _extreme(original: Callable[..., Any], beats: Callable[[Any, Any], Any], *args: Any, **kwargs: Any) -> Any:
    """`min` or `max` without a branch."""
    items = list(args[0]) if len(args) == 1 else list(args)
    if kwargs or not any(isinstance(item, Traced) for item in items) or any(map(np.ndim, items)):
        return original(items, **kwargs)
    return reduce(lambda best, item: forward(np.where, [beats(item, best), item, best], {}), items)


NUMBER_TYPES: dict[type, type] = {kind: _float_type(kind) for kind in (float, np.float64)}
BUILTINS = vars(builtins) | {
    "float": NUMBER_TYPES[float],
    "isinstance": _isinstance,
    "min": partial(_extreme, min, operator.lt),
    "max": partial(_extreme, max, operator.gt),
}
