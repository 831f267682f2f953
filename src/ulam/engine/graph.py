"""JAX programs as plain data. This is the only module that reads jaxprs, whose form varies between JAX versions."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core

SUBROUTINE = "ulam_subroutine_"

_CALLS = {"jit", "pjit", "closed_call", "core_call", "custom_jvp_call", "custom_vjp_call", "remat2", "checkpoint"}


class Variable:
    """An array in a graph. A constant has a `value`."""

    __slots__ = ("dtype", "shape", "value")

    def __init__(self, shape: tuple[int, ...], dtype: Any, value: np.ndarray | None = None) -> None:
        self.shape, self.dtype, self.value = shape, dtype, value


class Equation(NamedTuple):
    primitive: str
    inputs: list[Variable]
    outputs: list[Variable]
    params: dict[str, Any]


@dataclass(eq=False)
class Graph:
    """Equations in order, with calls inlined. Loops, branches and subroutines hold graphs in their parameters."""

    inputs: list[Variable]
    equations: list[Equation]
    outputs: list[Variable]

    @cached_property
    def key(self) -> Hashable:
        """Equal for two graphs only if they compute the same function."""
        numbers: dict[Variable, int] = {}

        def name(variable: Variable) -> Hashable:
            if variable.value is not None:
                return _freeze(variable.value)
            if variable in numbers:
                return numbers[variable]
            numbers[variable] = len(numbers)
            return variable.shape, variable.dtype

        inputs = tuple(map(name, self.inputs))
        equations = tuple(
            (e.primitive, tuple(map(name, e.inputs)), tuple(map(name, e.outputs)), _freeze(e.params))
            for e in self.equations
        )
        return inputs, equations, tuple(map(name, self.outputs))


def trace(function: Callable[..., Any], *examples: Any) -> tuple[Graph, Any]:
    """Return the graph of `function` over the leaves of its arguments, and the tree structure of its result."""
    closed, result = _make_jaxpr(function, examples)
    return _read(closed), jax.tree.structure(result)


class Closure(NamedTuple):
    """A traced function, split into what it computes and the numbers that it closed over.

    `function(data, *arguments)` returns the leaves of the result. It is a JAX function that serves for the data of
    any closure with the same `key`, which is how new data reuses compiled code.
    """

    key: Hashable
    function: Callable[..., list[Any]]
    data: tuple[np.ndarray, ...]
    has_control_flow: bool

    def same_as(self, other: Closure) -> bool:
        return self.key == other.key and all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(self.data, other.data)
        )


def close(function: Callable[..., Any], *examples: Any) -> Closure:
    """Trace `function`, and lift its arrays and floats out as data: first a vector of the floats, then the arrays."""
    closed, _ = _make_jaxpr(function, examples)
    jaxpr = closed.jaxpr
    floats: list[float] = []
    lifted: list[Any] = []

    def lift(atom: Any, equation: Any, position: int) -> Any:
        if not isinstance(atom, core.Literal) or np.ndim(atom.val) or _variable(atom).dtype != np.float64:
            return atom
        if equation.primitive.name == "pow" and position == 1 and float(atom.val) * 2 in range(-16, 17):
            return atom  # A square or a root is part of the formula, and has a much cheaper form than a power.
        floats.append(float(atom.val))
        lifted.append(core.Var(atom.aval))
        return lifted[-1]

    equations = [e.replace(invars=[lift(atom, e, i) for i, atom in enumerate(e.invars)]) for e in jaxpr.eqns]
    inputs = [*lifted, *jaxpr.constvars, *jaxpr.invars]
    debug_info = jaxpr.debug_info._replace(arg_names=None)
    opened = core.ClosedJaxpr(core.Jaxpr([], inputs, jaxpr.outvars, equations, jaxpr.effects, debug_info), [])
    count = len(floats)

    def apply(data: Sequence[Any], *arguments: Any) -> list[Any]:
        scalars = jax.numpy.unstack(data[0]) if count else ()
        return core.jaxpr_as_fun(opened)(*scalars, *data[1:], *jax.tree.leaves(arguments))

    arrays = (
        np.array(value, variable.aval.dtype, order="C") for variable, value in zip(jaxpr.constvars, closed.consts)
    )
    graph = _read(opened)
    has_control_flow = any(e.primitive in ("scan", "while", "cond") for e in graph.equations)
    return Closure(graph.key, apply, (np.array(floats), *arrays), has_control_flow)


def _make_jaxpr(function: Callable[..., Any], examples: Sequence[Any]) -> tuple[Any, Any]:
    with jax.enable_x64(True):
        # JAX remembers traces by the function's identity; a new lambda makes it read closed-over data afresh.
        return jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*examples)


def _read(closed: Any) -> Graph:
    inputs = [_variable(atom) for atom in getattr(closed, "jaxpr", closed).invars]
    equations: list[Equation] = []
    return Graph(inputs, equations, _inline(closed, inputs, equations))


def _inline(closed: Any, arguments: list[Variable], equations: list[Equation]) -> list[Variable]:
    jaxpr = getattr(closed, "jaxpr", closed)
    known = dict(zip(jaxpr.invars, arguments))
    known.update((atom, _variable(atom, value)) for atom, value in zip(jaxpr.constvars, getattr(closed, "consts", ())))

    def look_up(atom: Any) -> Variable:
        return _variable(atom, atom.val) if isinstance(atom, core.Literal) else known[atom]

    for equation in jaxpr.eqns:
        primitive, params = equation.primitive.name, equation.params
        inputs = [look_up(atom) for atom in equation.invars]
        if primitive in _CALLS and not params.get("name", "").startswith(SUBROUTINE):
            outputs = _inline(params.get("jaxpr") or params["call_jaxpr"], inputs, equations)
        else:
            outputs = [_variable(atom) for atom in equation.outvars]
            if primitive in _CALLS:
                primitive = "subroutine"
                params = {"jaxpr": params["jaxpr"], "shared": int(params["name"].removeprefix(SUBROUTINE))}
            elif primitive == "scan":
                params = _scan_params(equation)
            equations.append(Equation(primitive, inputs, outputs, {k: _param(v) for k, v in params.items()}))
        known.update(zip(equation.outvars, outputs))
    return [look_up(atom) for atom in jaxpr.outvars]


def _scan_params(equation: Any) -> dict[str, Any]:
    """Count a scan's constants and carries from ranks, since JAX versions record them differently."""
    body = equation.params["jaxpr"]

    def unstacked(outer: Sequence[Any], inner: Sequence[Any]) -> int:
        return sum(atom.aval.ndim == aval.ndim for atom, aval in zip(outer, inner, strict=True))

    carries = unstacked(equation.outvars, body.out_avals)
    constants = unstacked(equation.invars, body.in_avals) - carries
    return {name: equation.params[name] for name in ("jaxpr", "length", "reverse")} | {
        "constants": constants,
        "carries": carries,
    }


def _variable(atom: Any, value: Any = None) -> Variable:
    dtype = getattr(atom.aval, "dtype", None)
    if value is not None and not isinstance(dtype, np.dtype):
        value, dtype = jax.random.key_data(value), np.dtype(np.uint32)
    return Variable(getattr(atom.aval, "shape", ()), dtype, None if value is None else np.array(value, dtype))


def _param(value: Any) -> Any:
    if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
        return _read(value)
    if isinstance(value, tuple) and any(isinstance(item, core.Jaxpr | core.ClosedJaxpr) for item in value):
        return tuple(map(_param, value))
    return value


def _freeze(value: Any) -> Hashable:
    if isinstance(value, Graph):
        return value.key
    if isinstance(value, np.ndarray):
        content = value.tobytes()
        return value.dtype, value.shape, content if len(content) <= 64 else hashlib.blake2b(content).digest()
    if isinstance(value, dict):
        return tuple((name, _freeze(item)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(_freeze, value))
    return value
