"""A copy of the user's function, and of all that it refers to, in which libraries can take traced arguments.

NumPy dispatches most of its functions to a traced argument by itself, but `np.array`, `math` and much of SciPy do
not, and nothing dispatches to JAX's own tracers. The copy sees stand-ins for them. No library is patched, and what the
function stores in its lists, dicts and objects goes into their copies.
"""

import copy as copying
import dis
import sys
from abc import ABC, ABCMeta
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from enum import Enum, auto
from functools import lru_cache, partial
from numbers import Real
from types import CellType, CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ulam.core.origins import is_installed
from ulam.targets.function import InJax
from ulam.targets.tracing import libraries, paths, randomness
from ulam.targets.tracing.distributions import Distribution
from ulam.targets.tracing.forwarding import library_of
from ulam.targets.tracing.record import record
from ulam.targets.tracing.traced import Traced

_FORWARDED = {"numpy", "scipy", "math"}
_JAX = {"jax", "jaxlib", "numpyro"}
_LEFT_ALONE = {"ulam", "pandas", "xarray", *sys.stdlib_module_names} - _FORWARDED - {"random"}
_CONTAINERS = (list, tuple, dict, set, deque, defaultdict, OrderedDict, Counter)
_MOST_ITEMS = 256  # A longer list or dict holds plain data.
_STORES = {"STORE_ATTR", "STORE_SUBSCR", "STORE_SLICE", "STORE_GLOBAL", "STORE_DEREF", "YIELD_VALUE"}
_MUTATORS = {"append", "extend", "insert", "pop", "update", "add", "setdefault", "fill"}


class Mode(Enum):
    PLAIN = auto()  # Parameters are `Traced`.
    EAGER = auto()  # So are new arrays, which parameters can then be written into; and data takes traced indices.
    BARE = auto()  # Parameters are JAX's own tracers.


class StandIns:
    """Call it on a value to get that value's stand-in."""

    def __init__(self, mode: Mode) -> None:
        self.mode, self.wraps = mode, mode is not Mode.BARE
        self._met_jax = self._met_dot = False
        self._copies: dict[int, tuple[Any, Any]] = {}
        self._builtins = libraries.BUILTINS | {"__import__": lambda *args, **kwargs: self(__import__(*args, **kwargs))}

    @staticmethod
    def refer_to_jax(function: Any) -> bool:
        stand_ins = StandIns(Mode.BARE)
        stand_ins.of_callable(function)
        return stand_ins._met_jax

    def of_callable(self, function: Any) -> Callable[..., Any]:
        """Also looks inside a callable object of a library."""
        copy = self(function)
        is_instance = copy is function and isinstance(type(function).__call__, FunctionType)
        return self(function.__call__) if is_instance else copy

    def __call__(self, value: Any) -> Any:
        if id(value) not in self._copies:
            self._keep(value, self._stand_in(value))
        return self._copies[id(value)][1]

    def _keep(self, value: Any, copy: Any) -> Any:
        """Call this before filling a copy, which may refer to itself."""
        self._copies[id(value)] = value, copy
        return copy

    def _stand_in(self, value: Any) -> Any:
        kind: Any = type(value)
        if kind is np.ndarray:
            is_eager = self.mode is Mode.EAGER
            return (
                value.view(libraries.EagerData if is_eager else libraries.Data) if is_eager or self._met_dot else value
            )
        if found := randomness.stand_in(value):
            return found
        if kind in _CONTAINERS or (isinstance(value, list | dict) and _is_users(kind)):
            return self._container(value)
        if kind is InJax:
            self._met_jax = True
            return value
        if kind is partial:
            return partial(self(value.func), *self(value.args), **self(value.keywords))
        if kind is MethodType and isinstance(value.__func__, FunctionType):
            owner = self(value.__self__)
            is_library = isinstance(owner, Distribution)
            return getattr(owner, value.__name__) if is_library else MethodType(self(value.__func__), owner)
        if isinstance(value, type):
            return libraries.NUMBER_TYPES.get(value) or (self._class(value) if is_plain_class(value) else value)
        if kind is SimpleNamespace or is_plain_class(kind):
            copy = self._keep(value, SimpleNamespace() if kind is SimpleNamespace else object.__new__(self(kind)))
            vars(copy).update({name: self(item) for name, item in vars(value).items()})
            return copy
        if kind.__module__.startswith("scipy.stats"):
            return Distribution(value, self.wraps)
        return self._of_library(value) if isinstance(value, ModuleType) or callable(value) else value

    def _of_library(self, value: Any) -> Any:
        is_module = isinstance(value, ModuleType)
        package = (value.__name__ if is_module else getattr(value, "__module__", None) or "").partition(".")[0]
        is_jax = package in _JAX or type(value).__module__.partition(".")[0] in _JAX
        self._met_jax |= is_jax
        if package in _LEFT_ALONE or (is_jax and not self.wraps):
            return value
        if is_module:
            return _Module(value, self)
        if is_jax:
            return libraries.JaxFunction(value)
        if package in (*_FORWARDED, "random") or isinstance(value, np.ufunc):
            return libraries.Function(value, self.wraps, self.mode is Mode.EAGER) if library_of(value) else value
        return self._function(value) if isinstance(value, FunctionType) else value

    def _container(self, value: Any) -> Any:
        if self.mode is Mode.EAGER and type(value) is list and value and all(isinstance(x, Real) for x in value):
            return libraries.Numbers(value)
        if len(value) > _MOST_ITEMS or isinstance(value, set):
            return copying.copy(value)
        if isinstance(value, tuple):
            return tuple(map(self, value))
        copy = self._keep(value, copying.copy(value))
        for key in value if isinstance(value, dict) else range(len(value)):
            copy[key] = self(value[key])
        return copy

    def _class(self, kind: type) -> type:
        """Its bases are copies too, for `super()` to find."""
        copy = self._keep(
            kind, type(kind)(kind.__name__, tuple(map(self, kind.__bases__)), {"__module__": kind.__module__})
        )
        for name, item in vars(kind).items():
            if isinstance(item, staticmethod | classmethod):
                setattr(copy, name, type(item)(self(item.__func__)))
            elif isinstance(item, property):
                setattr(copy, name, property(self(item.fget), self(item.fset), item.fdel))
            elif name not in ("__dict__", "__weakref__", "_abc_impl"):
                setattr(copy, name, item if name.startswith("__") and not callable(item) else self(item))
        return copy

    def _function(self, function: FunctionType) -> Any:
        facts, original = _read(function.__code__), function.__globals__
        if id(original) not in self._copies:
            self._keep(original, original | {"__builtins__": self._builtins})
        scope, cells = self(original), tuple(CellType() for _ in function.__closure__ or ())
        copy = FunctionType(function.__code__, scope, function.__name__, None, cells)
        result = self._keep(function, _merging(copy) if facts.is_simple_branch and self.wraps else copy)
        result.__dict__.update(function.__dict__)
        self._met_dot |= "dot" in facts.names
        if attempt := record.get(None):
            for code in facts.handlers:
                attempt.watch(code)
        for name in facts.names & original.keys():
            if scope[name] is original[name]:
                scope[name] = self(original[name])
        for cell, source in zip(cells, function.__closure__ or ()):
            if source != CellType():  # A cell is empty until its variable is first assigned.
                cell.cell_contents = self(source.cell_contents)
        copy.__defaults__, copy.__kwdefaults__ = self(function.__defaults__), self(function.__kwdefaults__)
        return result


class _Module:
    def __init__(self, module: ModuleType, stand_ins: StandIns) -> None:
        self._module, self._stand_ins = module, stand_ins

    def __getattr__(self, name: str) -> Any:
        return self._stand_ins(getattr(self._module, name))


@lru_cache(1024)
def is_plain_class(kind: type) -> bool:
    """Whether it is a class of the user's own that can be copied, with its instances, with no side effect."""
    bases = [base for base in kind.__mro__ if base not in (object, ABC)]
    return bool(bases) and type(kind) in (type, ABCMeta) and all(map(_is_plain_base, bases))


def _is_plain_base(base: type) -> bool:
    is_special = vars(base).keys() & {"__del__", "__new__", "__slots__", "__init_subclass__"}
    return _is_users(base) and not is_special and bool(base.__dictoffset__)


def _is_users(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
    return not (kind.__module__.partition(".")[0] in _LEFT_ALONE | _FORWARDED | _JAX or is_installed(file))


class _Facts(NamedTuple):
    names: frozenset[str]
    handlers: tuple[CodeType, ...]  # the code, this or nested in it, that can catch an exception
    is_simple_branch: bool  # whether it has a branch, and no visible side effect


@lru_cache(4096)
def _read(code: CodeType) -> _Facts:
    nested = [_read(constant) for constant in code.co_consts if isinstance(constant, CodeType)]
    names = frozenset(code.co_names).union(*(inner.names for inner in nested))
    operations = {dis.opname[byte] for byte in code.co_code[::2]}
    handlers = (code,) * ("PUSH_EXC_INFO" in operations) + tuple(each for inner in nested for each in inner.handlers)
    has_branch = any("JUMP" in name and "_IF_" in name for name in operations)
    return _Facts(names, handlers, has_branch and not (nested or operations & _STORES or names & _MUTATORS))


def _merging(function: Callable[..., Any]) -> Callable[..., Any]:
    """Merge the paths of a function from numbers to a float where it returns, so that they do not multiply."""

    def is_number(value: Any) -> bool:
        return isinstance(value, Real) or (isinstance(value, Traced) and not value.ndim)

    def call(*args: Any, **kwargs: Any) -> Any:
        values = [*args, *kwargs.values()]
        if not (any(isinstance(value, Traced) for value in values) and all(map(is_number, values))):
            return function(*args, **kwargs)
        results: list[Any] = []

        def run() -> paths.Results:
            results.append(None)  # It stays if the function raises.
            results[-1] = result = function(*args, **kwargs)
            return {"result": result} if is_number(result) else {}

        merged = paths.merged(run)
        if len(results) == 1 and merged is not None:
            return results[0]
        if merged and all(map(is_number, results)) and getattr(merged["result"], "dtype", None) == np.float64:
            return merged["result"]
        return function(*args, **kwargs)  # The caller's own paths take in these ones.

    return call
