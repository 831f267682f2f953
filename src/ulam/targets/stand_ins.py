"""A copy of the user's function in which library functions can take traced arguments.

NumPy dispatches most of its functions to a traced argument by itself, but `np.array`, `math` and much of SciPy do
not, and nothing dispatches to JAX's own tracers. The copy sees stand-ins for them. No library is patched.
"""

from __future__ import annotations

import builtins
import sys
from collections.abc import Callable, Iterator
from functools import partial
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np

from ulam.targets.forwarding import library_of
from ulam.targets.traced import forward, is_traced, unwrap

_FORWARDED = {"numpy", "scipy", "math"}
_LEFT_ALONE = {"jax", "jaxlib", "ulam", "pandas", "xarray", *sys.stdlib_module_names}


class StandIns:
    """Call it on a value to get that value's stand-in. `wrapped` says whether traced results are `Traced`."""

    def __init__(self, wrapped: bool) -> None:
        self.wrapped = wrapped
        self.met_jax = self._met_dot = False
        self._copies: dict[FunctionType, FunctionType] = {}
        self._builtins = vars(builtins) | {"__import__": lambda *args, **kwargs: self(__import__(*args, **kwargs))}

    def __call__(self, value: Any) -> Any:
        if isinstance(value, partial):
            return partial(self(value.func), *value.args, **value.keywords)
        if isinstance(value, MethodType) and isinstance(value.__func__, FunctionType):
            return MethodType(self(value.__func__), value.__self__)
        if type(value) is np.ndarray and self._met_dot:
            return value.view(_Data)
        is_module = isinstance(value, ModuleType)
        if isinstance(value, type) or not (is_module or callable(value)):
            return value
        package = (value.__name__ if is_module else getattr(value, "__module__", None) or "").partition(".")[0]
        self.met_jax |= package in ("jax", "jaxlib") or type(value).__module__.startswith("jax")
        if package in _FORWARDED or isinstance(value, np.ufunc):
            if is_module:
                return _Module(value, self)
            return _Function(value, self) if library_of(value) else value
        if package in _LEFT_ALONE:
            return value
        if is_module:
            return _Module(value, self)
        return self._copy(value) if isinstance(value, FunctionType) else value

    def of_callable(self, function: Any) -> Callable[..., Any]:
        """Also looks inside a callable object, which elsewhere must keep its attributes."""
        is_instance = isinstance(type(function).__call__, FunctionType)
        return self(function.__call__ if is_instance else function)

    def _copy(self, function: FunctionType) -> FunctionType:
        if function in self._copies:
            return self._copies[function]
        scope = function.__globals__ | {"__builtins__": self._builtins}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        self._copies[function] = copy = FunctionType(function.__code__, scope, None, function.__defaults__, cells)
        copy.__kwdefaults__, copy.__dict__ = function.__kwdefaults__, function.__dict__.copy()
        names = set(_names(function.__code__))
        self._met_dot |= "dot" in names
        for name in names & function.__globals__.keys():
            scope[name] = self(scope[name])
        for cell, original in zip(cells, function.__closure__ or ()):
            if original != CellType():  # A cell is empty until its variable is first assigned.
                cell.cell_contents = self(original.cell_contents)
        return copy


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


class _Data(np.ndarray):
    """An array whose `dot` method dispatches as `np.dot` does."""

    def dot(self, other: Any) -> Any:  # type: ignore[override]
        return np.dot(self, other)


class _Module:
    def __init__(self, module: ModuleType, stand_ins: StandIns) -> None:
        self._module, self._stand_ins = module, stand_ins

    def __getattr__(self, name: str) -> Any:
        return self._stand_ins(getattr(self._module, name))


class _Function:
    def __init__(self, function: Any, stand_ins: StandIns, method: str = "__call__") -> None:
        self._function, self._stand_ins, self._method = function, stand_ins, method

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if "out" in kwargs or not is_traced([*args, *kwargs.values()]):
            return getattr(self._function, self._method)(*args, **kwargs)
        result = forward(self._function, args, kwargs, self._method)
        return result if self._stand_ins.wrapped else unwrap(result)

    def __getattr__(self, name: str) -> Any:
        if name in ("reduce", "accumulate", "outer"):
            return _Function(self._function, self._stand_ins, name)
        return getattr(self._function, name)
