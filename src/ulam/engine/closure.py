"""Split a traced function into its formula and its data, and keep the unused side of a `where` out of its gradient."""

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core

from ulam.engine.graph import make_jaxpr, read

_CONTROL_FLOW = {"scan", "while", "cond"}
_JUMPS = {"is_finite", "lt", "le", "gt", "ge", "floor", "ceil", "round", "sign", "rem", "argmax", "argmin", "atan2"}
_SUMS = {"add", "sub", "reduce_sum", "convert_element_type"}
_BROADCASTING = {"mul", "div", "pow", "atan2"}


class Closure(NamedTuple):
    """A traced function, split into what it computes and the numbers that it closed over.

    `function(data, *arguments)` returns the leaves of the result. It is a JAX function that serves for the data of
    any closure with the same `key`, which is how new data reuses compiled code.
    """

    key: Hashable
    function: Callable[..., list[Any]]
    data: tuple[np.ndarray, ...]
    has_control_flow: bool
    may_jump: bool  # whether it compares or rounds anything
    work: int  # roughly, the operations of one call
    widest: int = 0  # as `Graph` has it
    length: int = 0  # in equations

    def same_as(self, other: Closure) -> bool:
        return self.key == other.key and all(
            np.array_equal(a, b, equal_nan=True) for a, b in zip(self.data, other.data)
        )


def close(function: Callable[..., Any], *examples: Any) -> Closure:
    """Trace `function`, and lift its arrays and floats out as data: first a vector of the floats, then the arrays."""
    closed, _ = make_jaxpr(function, examples)
    jaxpr = closed.jaxpr
    floats: list[float] = []
    lifted: list[Any] = []

    def lift(atom: Any, equation: Any, position: int) -> Any:
        if not isinstance(atom, core.Literal) or np.ndim(atom.val) or getattr(atom.aval, "dtype", None) != np.float64:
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
    count, optional = len(floats), _optional(jaxpr)

    def apply(data: Sequence[Any], *arguments: Any) -> list[Any]:
        scalars = jnp.unstack(data[0]) if count else ()
        evaluate = partial(_evaluate_guarded, opened.jaxpr, optional) if optional else core.jaxpr_as_fun(opened)
        return evaluate(*scalars, *data[1:], *jax.tree.leaves(arguments))

    arrays = (
        np.array(value, variable.aval.dtype, order="C") for variable, value in zip(jaxpr.constvars, closed.consts)
    )
    graph = read(opened)
    primitives = {equation.primitive for equation in graph.equations}
    loops, jumps = (not primitives.isdisjoint(kinds) for kinds in (_CONTROL_FLOW, _CONTROL_FLOW | _JUMPS))
    sizes = (v.aval.size * e.params.get("length", 1) for e in jaxpr.eqns for v in (*e.invars, *e.outvars))
    return Closure(
        (graph.key, optional),
        apply,
        (np.array(floats), *arrays),
        loops,
        jumps,
        sum(sizes),
        graph.widest,
        len(equations),
    )


def _optional(jaxpr: Any) -> frozenset[int]:
    """The equations that the first result may not use, because they lead to it only through one side of a `where`.

    A term of the result whose other side is −inf does not count: where it goes unused, no gradient is needed.
    """

    def variables(atoms: Sequence[Any]) -> set[Any]:
        return {atom for atom in atoms if not isinstance(atom, core.Literal)}

    terms, used, reached = (variables(jaxpr.outvars[:1]) for _ in range(3))
    optional = set()
    for k, equation in reversed(list(enumerate(jaxpr.eqns))):
        if reached.isdisjoint(equation.outvars):
            continue
        name, inputs = equation.params.get("name", equation.primitive.name), equation.invars
        reached |= variables(inputs)
        if used.isdisjoint(equation.outvars):
            optional.add(k)
            continue
        is_term, is_choice = not terms.isdisjoint(equation.outvars), name in ("_where", "select_n")
        is_wall = is_choice and any(
            isinstance(atom, core.Literal) and np.all(np.asarray(atom.val, float) <= -1e20) for atom in inputs
        )
        if not is_choice or (is_term and is_wall):
            used |= variables(inputs)
            terms |= variables(inputs) if is_term and (is_wall or name in _SUMS) else set()
    return frozenset(optional)


def _evaluate_guarded(jaxpr: Any, optional: frozenset[int], *inputs: Any) -> list[Any]:
    """An unused equation passes back 0 times its derivative, which must count as 0 even if that is not finite."""
    known = dict(zip(jaxpr.invars, inputs))
    debug_info = jaxpr.debug_info._replace(result_paths=None)

    def look_up(atom: Any) -> Any:
        return (
            jnp.asarray(atom.val, getattr(atom.aval, "dtype", None)) if isinstance(atom, core.Literal) else known[atom]
        )

    for k, equation in enumerate(jaxpr.eqns):
        operands, atoms = list(map(look_up, equation.invars)), [core.Var(atom.aval) for atom in equation.invars]
        if k in optional and equation.primitive.name in _BROADCASTING:  # Guard each element before they are summed.
            results = [equation.primitive.bind(*map(_guarded, jnp.broadcast_arrays(*operands)), **equation.params)]
        else:
            alone = core.Jaxpr(
                [], atoms, equation.outvars, [equation.replace(invars=atoms)], equation.effects, debug_info
            )
            results = core.jaxpr_as_fun(core.ClosedJaxpr(alone, []))(
                *(map(_guarded, operands) if k in optional else operands)
            )
        known.update(zip(equation.outvars, results))
    return list(map(look_up, jaxpr.outvars))


@jax.custom_vjp
def _finite_gradient(x: Any) -> Any:
    return x


_finite_gradient.defvjp(lambda x: (x, None), lambda _, slope: (jnp.where(abs(slope) < np.inf, slope, 0.0),))


def _guarded(x: Any) -> Any:
    return _finite_gradient(x) if jnp.result_type(x) == np.float64 else x
