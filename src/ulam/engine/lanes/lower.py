"""Turn a graph into a program: the walk over its equations, and the rules for loops and branches."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ulam.engine.graph import Equation, Graph, Variable
from ulam.engine.lanes.builder import Builder
from ulam.engine.lanes.program import Array, Control, Program, Unsupported, View, constant, whole
from ulam.engine.lanes.rules import RULES, rule


def lower(graph: Graph, shared: int, width: int) -> Program:
    """The first `shared` inputs are the same in all lanes; the other inputs, and all outputs, vary."""
    b = Builder(width)
    _check_types(graph.inputs)
    inputs = [Array(v.shape, v.dtype, -1, varying=k >= shared, external=True) for k, v in enumerate(graph.inputs)]
    outputs = [b.copy(result, varying=True).array for result in _run(b, graph, [whole(array) for array in inputs])]
    for array in outputs:
        array.external = True
    return Program(inputs, b.block, outputs)


def _run(b: Builder, graph: Graph, arguments: Sequence[View]) -> list[View]:
    known = dict(zip(graph.inputs, arguments))

    def look_up(variable: Variable) -> View:
        if variable not in known:
            known[variable] = constant(variable.value, variable.dtype)
        return known[variable]

    for equation in _needed(graph):
        if equation.primitive not in RULES:
            raise Unsupported(f"lanes have no rule for the operation '{equation.primitive}'")
        _check_types(equation.inputs + equation.outputs)
        operands = map(look_up, equation.inputs)
        results = RULES[equation.primitive](b, equation.outputs[0], *operands, **equation.params)
        known.update(zip(equation.outputs, [results] if isinstance(results, View) else results, strict=True))
    return [look_up(variable) for variable in graph.outputs]


def _needed(graph: Graph) -> list[Equation]:
    """The equations on which the outputs depend: an unused one must not send the function to XLA."""
    live, needed = set(graph.outputs), []
    for equation in reversed(graph.equations):
        if not live.isdisjoint(equation.outputs):
            live.update(equation.inputs)
            needed.append(equation)
    return needed[::-1]


def _check_types(variables: Sequence[Variable]) -> None:
    for variable in variables:
        dtype = variable.dtype
        if not isinstance(dtype, np.dtype) or not (dtype.kind in "biu" or dtype in (np.float32, np.float64)):
            raise Unsupported(f"lanes do not hold numbers of type {dtype}")


def _repeat(b: Builder, carries: list[View], test: Callable[[], View], advance: Callable[[], list[View]]) -> list[View]:
    with b.nested() as test_block:
        predicate = test()
    with b.nested() as body:
        b.assign_all(carries, advance())
    b.block.append(Control(test_block, predicate, body, tuple(carries), repeats=True))
    return carries


@rule("while")
def _while(
    b: Builder,
    out: Variable,
    *operands: View,
    cond_jaxpr: Graph,
    body_jaxpr: Graph,
    cond_nconsts: int,
    body_nconsts: int,
) -> list[View]:
    fixed = cond_nconsts + body_nconsts
    carries = [b.copy(operand) for operand in operands[fixed:]]
    axes = range(len(cond_jaxpr.outputs[0].shape))  # Under `vmap`, each element of the carries stops on its own.

    def goes_on() -> View:
        return _run(b, cond_jaxpr, [*operands[:cond_nconsts], *carries])[0]

    def advance() -> list[View]:
        results = _run(b, body_jaxpr, [*operands[cond_nconsts:fixed], *carries])
        if not axes:
            return results
        active = goes_on()
        return [b.map("select", active.spread(old.shape, axes), old, new) for old, new in zip(carries, results)]

    return _repeat(b, carries, lambda: b.reduce("or", [goes_on()], axes), advance)


@rule("scan")
def _scan(
    b: Builder, out: Variable, *operands: View, jaxpr: Graph, length: int, reverse: bool, constants: int, carries: int
) -> list[View]:
    state = [b.copy(operand) for operand in operands[constants : constants + carries]]
    stacks = [b.new((length, *variable.shape), variable.dtype) for variable in jaxpr.outputs[carries:]]
    counter = b.full((), 0, np.int64)

    def advance() -> list[View]:
        row = b.map("sub", length - 1, counter) if reverse else counter
        rows = [operand.pick(0, row) for operand in operands[constants + carries :]]
        results = _run(b, jaxpr, [*operands[:constants], *state, *rows])
        for stack, result in zip(stacks, results[carries:]):
            b.write(stack.pick(0, row), result)
        return [*results[:carries], b.map("add", counter, 1)]

    if length:
        _repeat(b, [*state, counter], lambda: b.map("lt", counter, length), advance)
    return state + stacks


@rule("cond")
def _cond(
    b: Builder, out: Variable, index: View, *operands: View, branches: Sequence[Graph], **params: Any
) -> list[View]:
    if params.get("branches_platforms") is not None:
        platforms = params["branches_platforms"]
        chosen = next(k for k, names in enumerate(platforms) if names is None or "cpu" in names)
        return _run(b, branches[chosen], operands)
    # A result that some branch passes through starts as that operand, and stands in for it. The branch is then
    # empty, and the others update the result in place: each lane takes one branch, so they cannot disturb each other.
    results: list[View] = []
    stand_ins: dict[View, View] = {}
    for k, variable in enumerate(branches[0].outputs):
        passed = [operands[g.inputs.index(g.outputs[k])] for g in branches if g.outputs[k] in g.inputs]
        results.append(b.copy(passed[0]) if passed else b.full(variable.shape, 0, variable.dtype))
        if passed:
            stand_ins.setdefault(passed[0], results[-1])
    arguments = [stand_ins.get(operand, operand) for operand in operands]
    for k, predicate in enumerate([b.map("eq", index, k) for k in range(len(branches))]):
        with b.nested() as body:
            b.assign_all(results, _run(b, branches[k], arguments))
        b.block.append(Control([], predicate, body, tuple(results), repeats=False))
    return results


@rule("platform_index")
def _platform_index(b: Builder, out: Variable, **_: Any) -> View:
    return constant(0, out.dtype)  # Only `cond` reads it, and that chooses by the names of the platforms.
