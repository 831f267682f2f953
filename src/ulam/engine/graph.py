"""JAX programs as plain data. Only this module and `closure` read jaxprs, whose form varies with JAX's version."""

import hashlib
import math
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

    @property
    def widest(self) -> int:
        """The most numbers that go into one sum or one product of matrices."""
        sums = (e for e in self.equations if e.primitive in ("reduce_sum", "dot_general"))
        inner = (g for e in self.equations for g in jax.tree.leaves([*e.params.values()]) if isinstance(g, Graph))
        return max([0, *(math.prod(v.shape) for e in sums for v in e.inputs), *(g.widest for g in inner)])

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
    closed, result = make_jaxpr(function, examples)
    return read(closed), jax.tree.structure(result)


def make_jaxpr(function: Callable[..., Any], examples: Sequence[Any]) -> tuple[Any, Any]:
    with jax.enable_x64(True):
        # JAX remembers traces by the function's identity; a new lambda makes it read closed-over data afresh.
        return jax.make_jaxpr(lambda *arguments: function(*arguments), return_shape=True)(*examples)


def read(closed: Any) -> Graph:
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
        return read(value)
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
