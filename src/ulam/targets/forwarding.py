"""Send NumPy's and SciPy's functions to JAX's when an argument is being traced."""

from __future__ import annotations

import importlib
import operator
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import cache
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ulam.targets import collapse, replacements

# The user's own `except` can swallow a failure to trace, so each one is also noted here.
escapes: ContextVar[list[Untraceable]] = ContextVar("escapes")

_COUNTERPARTS = {
    "numpy": "jax.numpy",
    "numpy.linalg": "jax.numpy.linalg",
    "numpy.fft": "jax.numpy.fft",
    "math": "jax.numpy",
    "scipy.special": "jax.scipy.special",
    "scipy.linalg": "jax.scipy.linalg",
}
_UFUNCS = {"sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "neg": "negative"}


class Untraceable(Exception):
    """The message completes "The function cannot be traced, because it ..."."""


def escape(what: str) -> NoReturn:
    failure = Untraceable(what)
    escapes.get([]).append(failure)
    raise failure


def library_of(function: Any) -> str | None:
    """The public module of a function that can be forwarded."""
    if isinstance(function, np.ufunc):
        return "numpy" if getattr(np, function.__name__, None) is function else "scipy.special"
    module = getattr(function, "__module__", None) or ""
    return max((name for name in _COUNTERPARTS if f"{module}.".startswith(f"{name}.")), key=len, default=None)


@cache
def _counterpart(library: str | None, name: str) -> Any:
    if (library, name) in replacements.TABLE:
        return replacements.TABLE[library, name]
    return getattr(importlib.import_module(_COUNTERPARTS[library]), name, None) if library else None


def forward(function: Any, args: Any, kwargs: dict[str, Any], method: str = "__call__") -> Any:
    """Call JAX's version of a library function, or of a method of a ufunc."""
    library, name = library_of(function), function.__name__
    counterpart = _counterpart(library, name)
    if method != "__call__":
        counterpart = replacements.ufunc_method(counterpart, name, method)
        name = f"{name}.{method}"
    if counterpart is None:
        escape(f"calls {library or function.__module__}.{name} on a parameter")
    operands = args
    if isinstance(function, np.ufunc) or name in replacements.TAKE_ONE_ARRAY:
        count = getattr(function, "nin", 1)
        args = [*map(_operand, args[:count]), *args[count:]]
    if isinstance(function, np.ufunc) and library == "scipy.special":
        args = [jnp.asarray(x, float) for x in args]  # JAX cannot differentiate some of them beside integer counts.
    result = _apply(counterpart, *args, **kwargs)
    return _followed(name, operands, result) if library == "numpy" and not kwargs else result


def _followed(operation: str, operands: Any, result: Any) -> Any:
    """The result of an operation, with what `collapse` can say about it."""
    if isinstance(result, Traced) and len(operands) == collapse.OPERANDS.get(operation):
        forms = [x.form if isinstance(x, Traced) else None for x in operands]
        result.array, result.form = collapse.follow(operation, unwrap(operands), forms, result.array)
    return result


def _operand(value: Any) -> Any:
    return jnp.asarray(unwrap(value)) if isinstance(value, list | tuple) else unwrap(value)


def _apply(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return wrap(function(*unwrap(args), **unwrap(kwargs)))


def is_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Traced | jax.core.Tracer)


def wrap(value: Any) -> Any:
    return jax.tree.map(lambda leaf: Traced(leaf) if isinstance(leaf, jax.Array) else leaf, value)


def unwrap(value: Any) -> Any:
    if isinstance(value, Traced):
        return value.array
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    if isinstance(value, dict):
        return {key: unwrap(item) for key, item in value.items()}
    if isinstance(value, np.ma.MaskedArray):
        escape("combines a parameter with a masked array")
    if hasattr(value, "__array__") and not isinstance(value, jax.Array | np.generic | type):
        array = np.asarray(value)  # A pandas column, say; or a FITS table's, whose bytes JAX would not take.
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return value


class Traced:
    """A JAX tracer that NumPy's functions accept, and that behaves as a NumPy array does."""

    __pandas_priority__ = 10_000

    def __init__(self, array: Any) -> None:
        self.array = array
        self.form: collapse.Form | None = None

    def _become(self, other: Traced) -> Traced:
        self.array, self.form = other.array, other.form
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        result = forward(ufunc, inputs, kwargs, method)
        if out and isinstance(out[0], Traced):
            return out[0]._become(result)
        return result  # For `data += parameter` Python binds the name to this, and the caller's array stays as it was.

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return forward(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self.array, name)

        def method(*args: Any, **kwargs: Any) -> Any:
            result = _apply(found, *args, **kwargs)
            return result if kwargs else _followed(name, (self, *args), result)

        return method if callable(found) else wrap(found)

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Traced]:
        return map(Traced, self.array)

    def __getitem__(self, index: Any) -> Traced:
        return _followed("index", (self, index), Traced(self.array[self._checked(index)]))

    def __setitem__(self, index: Any, value: Any) -> None:
        self._become(Traced(self.array.at[self._checked(index)].set(unwrap(value))))

    def _checked(self, index: Any) -> Any:
        parts = index if isinstance(index, tuple) else (index,)
        parts = tuple(np.asarray(x) if isinstance(x, list | range) and not is_traced(x) else unwrap(x) for x in parts)
        if not is_traced(parts):
            np.broadcast_to(False, self.array.shape)[parts]  # NumPy raises where JAX would quietly clamp.
        return parts

    def __bool__(self) -> bool:
        escape("branches on a parameter (with if, while, and, or, min or max)")

    def __float__(self) -> float:
        escape("turns a parameter into a Python number")

    __int__ = __index__ = __float__

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        escape("passes a parameter to code that needs a real NumPy array")

    def __repr__(self) -> str:
        return f"<traced array of shape {self.array.shape}>"


def _define_operators() -> None:
    def define(name: str, reflected: bool = False) -> None:
        def method(*operands: Any) -> Traced:
            operands = operands[::-1] if reflected else operands
            result = Traced(getattr(operator, f"__{name}__")(*map(_operand, operands)))
            return _followed(_UFUNCS.get(name, name), operands, result)

        setattr(Traced, f"__{'r' * reflected}{name}__", method)

    def define_in_place(name: str) -> None:
        def method(self: Traced, other: Any) -> Traced:
            result = getattr(self, f"__{name}__")(other)
            # NumPy's scalars cannot change; its arrays change under every name.
            return self._become(result) if self.array.ndim else result

        setattr(Traced, f"__i{name}__", method)

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
        define(name)
        define(name, reflected=True)
        define_in_place(name)
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
        define(name)


_define_operators()
