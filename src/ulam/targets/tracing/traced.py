"""A JAX tracer that NumPy's functions accept, and that behaves as a NumPy array does."""

import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import accumulate
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ulam.targets.tracing import bounds, collapse
from ulam.targets.tracing.forwarding import as_array, counterpart, in_full_width, library_of
from ulam.targets.tracing.record import current, escape, snapshot
from ulam.targets.tracing.selection import Selection
from ulam.targets.tracing.shortcuts import shortcut

_UFUNCS = {"sub": "subtract", "mul": "multiply", "truediv": "divide", "pow": "power", "neg": "negative"}
_UFUNCS |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal", "abs": "absolute"}
_UFUNCS |= {"and": "bitwise_and", "or": "bitwise_or"}
_MAY_BE_VIEWS = {"index", "T", "mT", "real", "reshape", "ravel", "transpose", "squeeze", "swapaxes", "moveaxis", "flip"}
_MAY_BE_VIEWS |= {"asarray", "asanyarray", "atleast_1d", "atleast_2d", "expand_dims", "diagonal", "diag"}


def is_traced(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_traced, value))
    return isinstance(value, Traced | jax.core.Tracer)


def wrap(value: Any) -> Any:
    return jax.tree.map(lambda x: Traced(x) if isinstance(x, jax.Array) else x, value)


def writable(array: np.ndarray) -> Traced:
    """Real numbers, in an array that parameters can be written into."""
    result = Traced(jnp.asarray(kept := snapshot(array)))
    result._form = collapse.of_data(kept)
    return result


def unwrap(value: Any) -> Any:
    if isinstance(value, Traced):
        return value.array
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(unwrap, value))
    if isinstance(value, dict):
        return {key: unwrap(item) for key, item in value.items()}
    is_data = hasattr(value, "__array__") and not isinstance(value, jax.Array | np.generic | type)
    return snapshot(value) if is_data else value


def note_of(value: Any) -> bounds.Note:
    if isinstance(value, Traced):
        return value._note if value._writes_seen == value._writes[0] else bounds.BLANK
    is_list = isinstance(value, list | tuple) and is_traced(value)
    return bounds.of_list([note_of(item) for item in value]) if is_list else bounds.BLANK


def forward(function: Any, args: Sequence[Any], kwargs: dict[str, Any], method: str = "__call__") -> Any:
    """Call a library function on traced arguments."""
    name = function.__name__ if method == "__call__" and library_of(function) == "numpy" else ""
    return _apply(name, counterpart(function, method), function, args, kwargs, (function, method))


def _apply(
    name: str, in_jax: Callable, in_numpy: Callable, args: Sequence[Any], kwargs: dict[str, Any], which: Hashable = None
) -> Any:
    """Do the NumPy operation `name`, unless another path has. Keep track of sums of squares, bounds and views."""
    operands, options, attempt = unwrap(args), unwrap(kwargs), current()
    attempt.operations += 1
    key = None if attempt.results is None else (which or name, _identity(operands), _identity([*options.items()]))
    # On the first walk, sharing by equal floats would only make the program's form depend on its data.
    is_shared = attempt.results and (attempt.walks > 1 or not any(isinstance(x, float) for x in operands))
    if not (known := is_shared and attempt.results and attempt.results.get(key)):
        attempt.new_operations += 1
        attempt.check_length(attempt.new_operations)
        array, form, note = None if options else shortcut(name, operands), None, bounds.BLANK
        array = in_full_width(name, in_jax, operands, options) if array is None else array
        if isinstance(array, jax.Array) and options.keys() <= {"dtype"}:
            note = bounds.follow(name, operands, [note_of(x) for x in args], array)
            if not options and len(args) == collapse.OPERANDS.get(name):
                forms = [x._form if isinstance(x, Traced) else None for x in args]
                array, form = collapse.follow(name, operands, forms, array)
        known = array, form, note, (operands, options)  # Holding the operands keeps their identities unique.
        if attempt.results is not None:
            attempt.results[key] = known
    if not isinstance(known[0], jax.Array):
        return wrap(known[0])
    result = Traced(known[0], known[2])
    result._form = known[1]
    if name in _MAY_BE_VIEWS and args and isinstance(args[0], Traced) and not is_traced(args[1:]):
        result._source = args[0], lambda array: in_numpy(array, *operands[1:], **kwargs)
        result._writes, result._writes_seen = args[0]._writes, args[0]._writes[0]
    return result


def _identity(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return type(value), *map(_identity, value)
    if isinstance(value, slice):
        return slice, _identity((value.start, value.stop, value.step))
    return (type(value), repr(value)) if isinstance(value, int | float | str | np.generic) else id(value)


class Traced:
    """JAX's arrays never change, so a write replaces the array, and views catch up when they are next read."""

    __pandas_priority__ = 10_000

    def __init__(self, array: Any, note: bounds.Note = bounds.BLANK) -> None:
        self._array, self._note = array, note
        self._form: collapse.Form | None = None
        self._source: tuple[Traced, Callable] | None = None  # what this may be a view of, and how NumPy makes it
        self._writes, self._writes_seen = [0], 0  # a count shared by all that may be views of one array

    @property
    def array(self) -> Any:
        if self._writes_seen != self._writes[0]:
            owner, places = self._storage()
            if owner is not self:
                self._replace(owner._array.ravel()[places.astype(int)])
            self._writes_seen = self._writes[0]
        return self._array

    def _replace(self, array: Any) -> None:
        self._array, self._form, self._note = array, None, bounds.BLANK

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
            owner._replace(owner._array.ravel().at[places.astype(int)].set(array).reshape(owner._array.shape))
        self._array, self._form, self._note = array, other._form, bounds.Note(support=other._note.support)
        self._writes[0] = self._writes_seen = self._writes[0] + 1
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = None, **kwargs: Any) -> Any:
        if any(isinstance(x, Selection) for x in inputs):
            return NotImplemented
        if out and not isinstance(out[0], Traced) and not current().is_last_chance:
            escape("writes a parameter into an array of real numbers")
        result = forward(ufunc, inputs, kwargs, method)
        # For `data += parameter` Python binds the name to the result, and the array stays as it was.
        # That is wrong if the array has another name, which the checks against the function then show.
        return out[0]._become(result) if out and isinstance(out[0], Traced) else result

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return NotImplemented if Selection in types else forward(function, args, kwargs)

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

    def fill(self, value: Any) -> None:
        self[...] = value

    def item(self) -> Traced:
        """As Python's `float` of it."""
        return (self.reshape(()) if self.ndim else self).__copy__()

    def tolist(self) -> Any:
        return [row.tolist() for row in self] if self.ndim else self.item()

    def __copy__(self, *_: Any) -> Traced:
        return Traced(self.array, self._note)

    __deepcopy__ = __copy__

    def __len__(self) -> int:
        return len(self._array)

    def __iter__(self) -> Iterator[Traced]:
        if self._array.ndim != 1:
            return map(self.__getitem__, range(len(self)))
        elements, places = _apply("elements", list, list, [self], {}), self._note.places
        for element, place in zip(elements, () if places is None else places):
            element._note = bounds.Note(place)
        return iter(elements)

    def __getitem__(self, index: Any) -> Any:
        if self._is_mask(index):
            return Selection(self.__copy__(), index.__copy__())
        self._watch(index)
        return _apply("index", _element, operator.getitem, [self, index], {})

    def __setitem__(self, index: Any, value: Any) -> None:
        if self._is_mask(index):
            chosen = value.under(index) if isinstance(value, Selection) else np.reshape(value, ())
            self._become(forward(np.where, [index, chosen, self], {}).astype(self.dtype))
            return

        def put(array: Any, index: Any, value: Any) -> Any:
            return array.at[_checked(array, index)].set(jnp.asarray(as_array(value)).astype(array.dtype))

        self._watch(index)
        self._become(_apply("put", put, put, [self, index, value], {}))

    def _watch(self, index: Any) -> None:
        if is_traced(index):
            current().walk.strays.append(_apply("strays", _strays, _strays, [self.shape, index], {}))

    def _is_mask(self, index: Any) -> bool:
        return isinstance(index, Traced) and index.dtype == bool and index.shape == self.shape

    def __bool__(self) -> bool:
        if self._array.size != 1:
            raise ValueError("The truth value of an array with more than one element is ambiguous.")
        condition = self.item()
        return current().decide(condition if self.dtype == bool else condition != 0, self.array)

    def __float__(self) -> float:
        escape("turns a parameter into a Python number")

    def _unknown(self, *_: Any) -> NoReturn:
        escape("prints, stores or looks up the value of a parameter")

    __int__ = __index__ = __round__ = __float__
    __str__ = __format__ = __hash__ = __reduce__ = _unknown

    def __array__(self, *_: Any, **__: Any) -> np.ndarray:
        escape("passes a parameter to code that needs a real array")

    def __repr__(self) -> str:
        return f"<traced array of shape {self._array.shape}>"


def _element(array: Any, index: Any) -> Any:
    return array[_checked(array, index)]


def _strays(shape: tuple[int, ...], index: Any) -> Any:
    """Whether any computed part of an index is out of range."""
    parts, found = [as_array(part) for part in (index if isinstance(index, tuple) else [index])], jnp.bool(False)
    is_mask = [np.result_type(getattr(part, "dtype", int)).kind == "b" for part in parts]
    axes = [part.ndim if flag else int(part is not None and part is not ...) for part, flag in zip(parts, is_mask)]
    axes = [len(shape) - sum(axes) if part is ... else count for part, count in zip(parts, axes)]
    for part, flag, axis in zip(parts, is_mask, accumulate(axes, initial=0)):
        if isinstance(part, jax.core.Tracer) and not flag:
            found |= jnp.any((part.astype(int) < -shape[axis]) | (part.astype(int) >= shape[axis]))
    return found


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

        def method(*operands: Any) -> Any:
            self, other = operands[0], operands[-1]
            if isinstance(other, Selection):
                return NotImplemented
            if name == "add" and isinstance(other, float) and other == -np.inf and not self.ndim:
                return other  # The density is zero on this path, whatever else is added.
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
