"""Tell that a function and all that it can read are as they were, so that its trace can serve again.

Whatever is not fully understood here counts as changed. Such a function is simply traced at every call.
"""

import dis
import hashlib
import sys
from collections.abc import Hashable
from functools import lru_cache, partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ulam.targets.tracing.stand_ins import is_plain_class

_LIBRARIES = {"numpy", "scipy", "math", "jax"}
_PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, type(...), np.float64, np.float32, np.int64)
# Names by which code can read a file, a setting or a hidden state, or reach for other names.
_READERS = "open input print load load_npz loadtxt genfromtxt fromfile fromregex memmap lib io datasets ctypeslib"
_REACHERS = "eval exec compile globals locals vars getattr setattr id hash next type __import__ random rvs debug"
_IMPURE = {*_READERS.split(), *_REACHERS.split(), "config", "geterr"}
_IMPURE_STEPS = {"IMPORT_NAME", "STORE_GLOBAL", "STORE_ATTR", "LOAD_BUILD_CLASS"}
_MOST_ITEMS, _MOST_BYTES = 5000, 1 << 24


class _Unknown(Exception):
    pass


def fingerprint(*values: Any) -> Hashable | None:
    """Equal for two sets of values only if they behave alike. None if that cannot be told."""
    try:
        return _Walk().of(values)
    except _Unknown, RecursionError:
        return None


class _Walk:
    def __init__(self) -> None:
        self._seen: dict[int, tuple[int, Any]] = {}
        self._items = self._bytes = 0

    def of(self, value: Any) -> Hashable:
        kind: Any = type(value)
        self._items += 1
        if self._items > _MOST_ITEMS:
            raise _Unknown
        if kind in _PLAIN:
            return kind, value if kind is int else repr(value)
        if id(value) in self._seen:
            return self._seen[id(value)][0]
        self._seen[id(value)] = len(self._seen), value
        if kind is np.ndarray and value.dtype.kind in "biufc":
            return self._array(value)
        if kind in (tuple, list, dict):
            return kind, *map(self.of, value.items() if kind is dict else value)
        if _is_of_a_library(value):
            return value
        if kind is FunctionType:
            return self._function(value)
        if kind in (partial, MethodType):
            parts = (value.func, value.args, value.keywords) if kind is partial else (value.__func__, value.__self__)
            return kind, self.of(parts)
        if is_plain_class(kind):
            return self.of(vars(value)), *map(self._members, kind.__mro__[:-1])
        raise _Unknown

    def _array(self, array: np.ndarray) -> Hashable:
        self._bytes += array.nbytes
        if self._bytes > _MOST_BYTES:
            raise _Unknown
        return array.dtype, array.shape, hashlib.sha256(array.tobytes("A")).digest(), array.flags.fnc

    def _function(self, function: FunctionType) -> Hashable:
        if (names := _names(function.__code__)) is None or CellType() in (cells := function.__closure__ or ()):
            raise _Unknown
        scope = {name: function.__globals__[name] for name in names if name in function.__globals__}
        held = [cell.cell_contents for cell in cells], function.__defaults__, function.__kwdefaults__, vars(function)
        return function.__code__, self.of((scope, held))

    def _members(self, kind: type) -> Hashable:
        members = {name: item for name, item in vars(kind).items() if name != "__init__"}
        return self.of({name: item for name, item in members.items() if callable(item) or not name.startswith("__")})


def _is_of_a_library(value: Any) -> bool:
    """Whether it is a module of the numerical libraries, or a function or a law that one of them exports."""
    if isinstance(value, ModuleType):
        path = value.__name__.split(".")
        return path[0] in _LIBRARIES and _IMPURE.isdisjoint(path)
    if isinstance(value, np.ufunc):
        return any(getattr(sys.modules.get(name), value.__name__, None) is value for name in ("numpy", "scipy.special"))
    if type(value).__module__.startswith("scipy.stats.") and type(value).__name__.endswith("_gen"):
        return vars(sys.modules["scipy.stats"]).get(type(value).__name__.removesuffix("_gen")) is value
    if not callable(value) or not isinstance(name := getattr(value, "__name__", None), str):
        return False
    module = sys.modules.get(getattr(value, "__module__", None) or "")
    return bool(module and _is_of_a_library(module) and vars(module).get(name) is value and name not in _IMPURE)


@lru_cache(1024)
def _names(code: CodeType) -> tuple[str, ...] | None:
    """All that the code and the code within it may look up. None if it may be impure."""
    inner = [_names(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    steps = {dis.opname[byte] for byte in code.co_code[::2]}
    if (
        None in inner
        or _IMPURE_STEPS & steps
        or any(name in _IMPURE or name.startswith("__") for name in code.co_names)
    ):
        return None
    return tuple(sorted(set(code.co_names).union(*filter(None, inner))))
