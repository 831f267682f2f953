"""A JAX tracer that NumPy's functions accept, and that behaves as a NumPy array does."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.targets import collapse
from ulam.targets.forwarding import as_array, counterpart, escape, library_of, snapshot

_UFUNCS = {"sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "neg": "negative"}
_MAY_BE_VIEWS = {"index", "T", "mT", "real", "reshape", "ravel", "transpose", "squeeze", "swapaxes", "moveaxis", "flip"}
_MAY_BE_VIEWS |= {"asarray", "asanyarray", "atleast_1d", "atleast_2d", "expand_dims", "diagonal", "diag"}


def is_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Traced | jax.core.Tracer)


def unwrap(value: Any) -> Any:
    if isinstance(value, Traced):
        return value.array
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    if isinstance(value, dict):
        return {key: unwrap(item) for key, item in value.items()}
    is_data = hasattr(value, "__array__") and not isinstance(value, jax.Array | np.generic | type)
    return snapshot(value) if is_data else value


def forward(function: Any, args: Sequence[Any], kwargs: dict[str, Any], method: str = "__call__") -> Any:
    """Call a library function on traced arguments."""
    name = function.__name__ if method == "__call__" and library_of(function) == "numpy" else ""
    return _apply(name, counterpart(function, method), function, args, kwargs)


def _apply(name: str, in_jax: Callable, in_numpy: Callable, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Do the NumPy operation `name`, keeping track of sums of squares and of views."""
    operands = unwrap(args)
    result = jax.tree.map(lambda x: Traced(x) if isinstance(x, jax.Array) else x, in_jax(*operands, **unwrap(kwargs)))
    if not isinstance(result, Traced):
        return result
    if not kwargs and len(args) == collapse.OPERANDS.get(name):
        forms = [x._form if isinstance(x, Traced) else None for x in args]
        result._array, result._form = collapse.follow(name, operands, forms, result._array)
    if name in _MAY_BE_VIEWS and args and isinstance(args[0], Traced) and not is_traced(args[1:]):
        result._source = args[0], lambda array: in_numpy(array, *operands[1:], **kwargs)
        result._writes, result._writes_seen = args[0]._writes, args[0]._writes[0]
    return result


class Traced:
    """JAX's arrays never change, so a write replaces the array, and views catch up when they are next read."""

    __pandas_priority__ = 10_000

    def __init__(self, array: Any) -> None:
        self._array = array
        self._form: collapse.Form | None = None
        self._source: tuple[Traced, Callable] | None = None  # what this may be a view of, and how NumPy makes it
        self._writes, self._writes_seen = [0], 0  # a count shared by all that may be views of one array

    @property
    def array(self) -> Any:
        if self._writes_seen != self._writes[0]:
            owner, places = self._storage()
            if owner is not self:
                self._array, self._form = owner._array.ravel()[places.astype(int)], None
            self._writes_seen = self._writes[0]
        return self._array

    def _storage(self) -> tuple[Traced, np.ndarray]:
        """The array that owns this one's elements, and their places in it. NumPy itself says what is a view."""
        if self._source:
            owner, outer = self._source[0]._storage()
            if np.may_share_memory(places := self._source[1](outer), outer):
                return owner, places
        return self, np.arange(self._array.size, dtype=float).reshape(self._array.shape)

    def _become(self, other: Traced) -> Traced:
        (owner, places), array = self._storage(), jnp.broadcast_to(other.array, self._array.shape)
        if owner is not self:
            flat = owner._array.ravel().at[places.astype(int)].set(array)
            owner._array, owner._form = flat.reshape(owner._array.shape), None
        self._array, self._form = array, other._form
        self._writes[0] = self._writes_seen = self._writes[0] + 1
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        result = forward(ufunc, inputs, kwargs, method)
        # For `data += parameter` Python binds the name to the result, and the caller's array stays as it was.
        return out[0]._become(result) if out and isinstance(out[0], Traced) else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return forward(function, args, kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name in ("shape", "ndim", "size", "dtype"):
            return getattr(self._array, name)
        if not callable(getattr(np.ndarray, name)):
            return _apply(name, operator.attrgetter(name), operator.attrgetter(name), [self], {})

        def call(array: Any, *args: Any, **kwargs: Any) -> Any:
            return getattr(array, name)(*args, **kwargs)

        return lambda *args, **kwargs: _apply(name, call, call, [self, *args], kwargs)

    def dot(self, other: Any) -> Traced:
        return forward(np.dot, [self, other], {})

    def sort(self, axis: int = -1) -> None:
        self._become(Traced(jnp.sort(self.array, axis)))

    def __copy__(self) -> Traced:
        return Traced(self.array)

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Traced]:
        return map(Traced, self.array) if self._array.ndim == 1 else map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: Any) -> Traced:
        return _apply("index", lambda array, index: array[_checked(array, index)], operator.getitem, [self, index], {})

    def __setitem__(self, index: Any, value: Any) -> None:
        array, index, value = self.array, unwrap(index), as_array(unwrap(value))
        if is_traced(index) and getattr(index, "dtype", None) == np.bool and index.shape == array.shape:
            self._become(Traced(jnp.where(index, jnp.reshape(value, ()), array)))
        else:
            self._become(Traced(array.at[_checked(array, index)].set(value)))

    def __bool__(self) -> bool:
        escape("branches on a parameter (with if, while, and, or, min or max)")

    def __float__(self) -> float:
        escape("turns a parameter into a Python number")

    __int__ = __index__ = __float__

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        escape("passes a parameter to code that needs a real array (for a product with data, np.dot(data, x) works)")

    def __repr__(self) -> str:
        return f"<traced array of shape {self._array.shape}>"


def _checked(array: Any, index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    parts = tuple(as_array(list(x)) if isinstance(x, list | range) else x for x in parts)
    if not is_traced(parts):
        np.broadcast_to(False, array.shape)[parts]  # NumPy raises where JAX would quietly clamp.
    return parts


def _define_operators() -> None:
    def define(name: str, reflected: bool = False) -> None:
        def call(*operands: Any) -> Any:
            return getattr(operator, f"__{name}__")(*map(as_array, operands))

        def method(*operands: Any) -> Traced:
            return _apply(_UFUNCS.get(name, name), call, call, operands[::-1] if reflected else operands, {})

        setattr(Traced, f"__{'r' * reflected}{name}__", method)

    def define_in_place(name: str) -> None:
        def method(self: Traced, other: Any) -> Traced:
            result = getattr(self, f"__{name}__")(other)
            # NumPy's scalars cannot change; its arrays change under every name.
            return self._become(result) if self._array.ndim else result

        setattr(Traced, f"__i{name}__", method)

    for name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"):
        define(name)
        define(name, reflected=True)
        define_in_place(name)
    for name in ("lt", "le", "gt", "ge", "eq", "ne", "neg", "pos", "abs", "invert"):
        define(name)


_define_operators()
