"""How each JAX primitive on arrays becomes views and statements.

A rule takes the builder, the variable for the result, the operands, and the primitive's parameters by keyword.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np

from ulam.engine.graph import Variable
from ulam.engine.lanes import logs, routines
from ulam.engine.lanes.builder import Builder
from ulam.engine.lanes.elementwise import OPERATIONS
from ulam.engine.lanes.program import Index, Routine, Shape, Unsupported, View, along, constant

Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}

# Beyond this order, blocked BLAS and LAPACK on one matrix beat plain loops on a matrix in every lane.
LARGEST_MATRIX = 200


def rule(*primitives: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(primitives, function))
        return function

    return register


# Arithmetic


def _elementwise(op: str, b: Builder, out: Variable, *operands: View, **_: Any) -> View:
    return b.map(op, *operands, dtype=out.dtype)


_RENAMED = {"convert_element_type": "convert", "bitcast_convert_type": "bitcast", "select_n": "select"}
_INTERNAL = {"copy", "threefry", *_RENAMED.values()}
RULES.update({op: partial(_elementwise, op) for op in OPERATIONS if op not in _INTERNAL})
RULES.update({primitive: partial(_elementwise, op) for primitive, op in _RENAMED.items()})


@rule("copy", "stop_gradient", "device_put")
def _identity(b: Builder, out: Variable, *operands: View, **_: Any) -> list[View]:
    return list(operands)


@rule("optimization_barrier")
def _barrier(b: Builder, out: Variable, *operands: View) -> list[View]:
    return list(map(b.copy, operands))


@rule("add", "add_any")
def _add(b: Builder, out: Variable, x: View, y: View, **_: Any) -> View:
    # The gradient of x[k] is zeros with one entry set. Adding only that entry keeps a loop over k linear.
    for dense, sparse in ((x, y), (y, x)):
        if sparse in b.padded and dense.shape == sparse.shape:
            region, content = b.padded[sparse]
            total = b.copy(dense)
            b.write(region._replace(array=total.array), content, "add")
            return total
    return b.map("add", x, y)


@rule("integer_pow")
def _integer_pow(b: Builder, out: Variable, x: View, *, y: int) -> View:
    if y < 0:
        return b.map("div", 1, _integer_pow(b, out, x, y=-y))
    if y < 2:
        return x if y else constant(1, x.dtype).spread(x.shape)
    half = _integer_pow(b, out, x, y=y // 2)
    square = b.map("mul", half, half)
    return b.map("mul", square, x) if y % 2 else square


@rule("square")
def _square(b: Builder, out: Variable, x: View) -> View:
    return b.map("mul", x, x)


@rule("one_minus_square")
def _one_minus_square(b: Builder, out: Variable, x: View) -> View:
    return b.map("mul", b.map("sub", 1, x), b.map("add", 1, x))


@rule("fmuladd")
def _multiply_add(b: Builder, out: Variable, x: View, y: View, z: View) -> View:
    return b.map("add", b.map("mul", x, y), z)


@rule("polynomial")
def _polynomial(b: Builder, out: Variable, x: View, *coefficients: View, **_: Any) -> View:
    return reduce(lambda total, term: _multiply_add(b, out, total, x, term), coefficients[::-1]).spread(out.shape)


@rule("pow")
def _pow(b: Builder, out: Variable, x: View, y: View) -> View:
    if y.constant is not None and y.constant in range(-8, 9):
        return _integer_pow(b, out, x, y=int(y.constant)).spread(out.shape)
    return b.map("pow", x, b.map("convert", y, dtype=x.dtype))


@rule("clamp")
def _clamp(b: Builder, out: Variable, low: View, x: View, high: View) -> View:
    return b.map("min", b.map("max", x, low), high)


@rule("round")
def _round(b: Builder, out: Variable, x: View, *, rounding_method: int) -> View:
    return b.map("round", x, param=bool(rounding_method))


@rule("threefry2x32")
def _threefry(b: Builder, out: Variable, *words: View) -> list[View]:
    both = b.map("threefry", *words, dtype=np.uint64)
    return [b.map("convert", half, dtype=np.uint32) for half in (both, b.map("shift_right_logical", both, 32))]


# Shapes


@rule("iota")
def _iota(b: Builder, out: Variable, *, dimension: int, **_: Any) -> View:
    return b.iota(out.shape, dimension, out.dtype)


@rule("empty", "empty2")
def _empty(b: Builder, out: Variable, **_: Any) -> View:
    return (
        b.new(out.shape, out.dtype, varying=True)
        if math.prod(out.shape) > 32
        else constant(0, out.dtype).spread(out.shape)
    )


@rule("broadcast_in_dim")
def _broadcast(b: Builder, out: Variable, x: View, *, broadcast_dimensions: Shape, **_: Any) -> View:
    return x.spread(out.shape, broadcast_dimensions)


@rule("transpose")
def _transpose(b: Builder, out: Variable, x: View, *, permutation: Shape) -> View:
    return x.spread(tuple(x.shape[k] for k in permutation), np.argsort(permutation).tolist())


@rule("rev")
def _reverse(b: Builder, out: Variable, x: View, *, dimensions: Shape) -> View:
    return x.remap(x.shape, [along(k, n - 1, -1) if k in dimensions else along(k) for k, n in enumerate(x.shape)])


@rule("reshape")
def _reshape(b: Builder, out: Variable, x: View, *, dimensions: Shape | None, **_: Any) -> View:
    return _reshaped(b, _transpose(b, out, x, permutation=dimensions) if dimensions else x, out.shape)


@rule("squeeze")
def _squeeze(b: Builder, out: Variable, x: View, **_: Any) -> View:
    return _reshaped(b, x, out.shape)


def _reshaped(b: Builder, x: View, shape: Shape) -> View:
    if x.size == 0:
        return b.new(shape, x.dtype)
    old, new = ([k for k, n in enumerate(lengths) if n > 1] for lengths in (x.shape, shape))
    if [x.shape[k] for k in old] == [shape[k] for k in new]:
        return x.remap(shape, [along(new[old.index(k)]) if k in old else Index() for k in range(len(x.shape))])
    flat = b.new((x.size,), x.dtype)
    b.write(_unflattened(flat, x.shape), x)
    return _unflattened(flat, shape)


def _unflattened(flat: View, shape: Shape) -> View:
    return flat.remap(shape, [Index(0, tuple((k, math.prod(shape[k + 1 :])) for k in range(len(shape))))])


@rule("tile")
def _tile(b: Builder, out: Variable, x: View, *, reps: Shape) -> View:
    pairs = tuple(n for pair in zip(reps, x.shape) for n in pair)
    return _reshaped(b, x.spread(pairs, range(1, len(pairs), 2)), out.shape)


@rule("slice")
def _slice(b: Builder, out: Variable, x: View, *, start_indices: Shape, strides: Shape | None, **_: Any) -> View:
    return x.window(start_indices, out.shape, strides)


def _parts(x: View, sizes: Sequence[int], axis: int) -> list[View]:
    axes = range(len(x.shape))
    return [
        x.window([start * (k == axis) for k in axes], tuple(int(size) if k == axis else x.shape[k] for k in axes))
        for start, size in zip(np.cumsum([0, *sizes]), sizes)
    ]


@rule("split")
def _split(b: Builder, out: Variable, x: View, *, sizes: Shape, axis: int) -> list[View]:
    return _parts(x, sizes, axis)


@rule("unstack")
def _unstack(b: Builder, out: Variable, x: View, *, axis: int) -> list[View]:
    return [x.pick(axis, k) for k in range(x.shape[axis])]


@rule("concatenate")
def _concatenate(b: Builder, out: Variable, *pieces: View, dimension: int) -> View:
    result = b.new(out.shape, out.dtype)
    for part, piece in zip(_parts(result, [piece.shape[dimension] for piece in pieces], dimension), pieces):
        b.write(part, piece)
    return result


@rule("stack")
def _stack(b: Builder, out: Variable, *pieces: View, axis: int) -> View:
    result = b.new(out.shape, out.dtype)
    for k, piece in enumerate(pieces):
        b.write(result.pick(axis, k), piece)
    return result


@rule("pad")
def _pad(b: Builder, out: Variable, x: View, filler: View, *, padding_config: Any) -> View:
    result = b.copy(filler.spread(out.shape))
    lows, steps = [int(low) for low, _, _ in padding_config], [int(gap) + 1 for _, _, gap in padding_config]
    # Negative padding crops.
    firsts = [max(0, -(low // step)) for low, step in zip(lows, steps)]
    ends = [min(n, -((low - total) // step)) for n, total, low, step in zip(x.shape, out.shape, lows, steps)]
    shape = tuple(max(0, end - first) for first, end in zip(firsts, ends))
    region = result.window([low + first * step for low, first, step in zip(lows, firsts, steps)], shape, steps)
    content = x.window(firsts, shape)
    b.write(region, content)
    if filler.constant == 0:
        b.padded[result] = region, content
    return result


# Indexing


def _clamped_window(b: Builder, x: View, starts: Sequence[View], shape: Shape) -> View:
    clamped = [b.clamp(start, n - size) if n > size else 0 for start, n, size in zip(starts, x.shape, shape)]
    return x.window(clamped, shape)


@rule("dynamic_slice")
def _dynamic_slice(b: Builder, out: Variable, x: View, *starts: View, **_: Any) -> View:
    window = _clamped_window(b, x, starts, out.shape)
    # A view would keep the array as it is, and so keep an update from being made in place.
    return b.copy(window) if window.size == 1 else window


@rule("dynamic_update_slice")
def _dynamic_update_slice(b: Builder, out: Variable, x: View, update: View, *starts: View) -> View:
    result = b.copy(x)
    b.write(_clamped_window(b, result, starts, update.shape), update)
    return result


def _indexed(b: Builder, x: View, indices: View, shape: Shape, numbers: Any) -> tuple[View, View | None]:
    """The elements that a gather reads or a scatter writes, and whether each one's window lies within `x`."""
    window_axes, collapsed, index_map, paired, index_paired = numbers
    batch_axes = [k for k in range(len(shape)) if k not in window_axes]
    windows = dict(zip((k for k in range(len(x.shape)) if k not in collapsed and k not in paired), window_axes))
    positions = windows | {k: batch_axes[j] for k, j in zip(paired, index_paired)}
    axes = [along(positions[k]) if k in positions else Index() for k in range(len(x.shape))]
    inside = None
    for column, k in enumerate(index_map):
        start = b.map("convert", indices.pick(len(indices.shape) - 1, column), dtype=np.int64)
        clamped = b.clamp(start, x.shape[k] - (shape[windows[k]] if k in windows else 1))
        axes[k] = axes[k].plus(along(clamped.spread(shape, batch_axes)))
        fits = b.map("eq", start, clamped).spread(shape, batch_axes)
        inside = b.map("and", inside, fits) if inside else fits
    return x.remap(shape, axes), inside


@rule("gather")
def _gather(
    b: Builder, out: Variable, x: View, indices: View, *, dimension_numbers: Any, mode: Any, fill_value: Any, **_: Any
) -> View:
    elements, inside = _indexed(b, x, indices, out.shape, dimension_numbers)
    if inside and mode.name == "FILL_OR_DROP":
        return b.map("select", inside, constant(fill_value, out.dtype), elements)
    return b.copy(elements)


def _scatter(
    combine: str | None, b: Builder, out: Variable, x: View, indices: View, updates: View, **params: Any
) -> View:
    if combine is None and params["update_jaxpr"] is not None and params["update_jaxpr"].equations:
        raise Unsupported("lanes have no rule for a scatter with its own function")
    result = b.copy(x)
    if result.size:
        elements, inside = _indexed(b, result, indices, updates.shape, params["dimension_numbers"])
        b.write(elements, updates, combine, inside if params["mode"].name == "FILL_OR_DROP" else None)
    return result


RULES["scatter"] = partial(_scatter, None)
RULES.update({f"scatter-{op}": partial(_scatter, op) for op in ("add", "sub", "mul", "min", "max")})


# Reductions and linear algebra


def _reduce(combine: str, b: Builder, out: Variable, x: View, *, axes: Shape, **_: Any) -> View:
    if combine == "add" and not out.shape and x.size >= logs.FEWEST and x.dtype == np.float64:
        return logs.total(b, x)
    return b.reduce(combine, [x], axes)


def _position(combine: str, b: Builder, out: Variable, x: View, *, axes: Shape, **_: Any) -> View:
    (axis,) = axes
    best = b.reduce(combine, [x], axes).spread(x.shape, [k for k in range(len(x.shape)) if k != axis])
    found = b.map("or", b.map("eq", x, best), b.map("ne", x, x))
    return b.reduce("min", [b.map("select", found, x.shape[axis], b.iota(x.shape, axis, out.dtype))], axes)


def _routine(b: Builder, write: Callable[..., None], out: Variable, *inputs: View) -> View:
    result = b.new(out.shape, out.dtype)
    if result.size:
        b.block.append(Routine(write, inputs, (result,)))
    return result


def _running(combine: str, b: Builder, out: Variable, x: View, *, axis: int, reverse: bool) -> View:
    return _routine(b, partial(routines.running, combine, axis, reverse), out, x)


_COMBINES = {"sum": "add", "prod": "mul", "max": "max", "min": "min"}
RULES.update({f"reduce_{name}": partial(_reduce, op) for name, op in _COMBINES.items()})
RULES.update({f"reduce_{op}": partial(_reduce, op) for op in ("and", "or", "xor")})
RULES.update({f"arg{op}": partial(_position, op) for op in ("max", "min")})
RULES.update({f"cum{name}": partial(_running, op) for name, op in _COMBINES.items()})


@rule("dot_general")
def _dot(b: Builder, out: Variable, x: View, y: View, *, dimension_numbers: Any, **_: Any) -> View:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    x_free = [k for k in range(len(x.shape)) if k not in (*x_summed, *x_batch)]
    y_free = [k for k in range(len(y.shape)) if k not in (*y_summed, *y_batch)]
    extents = [math.prod(v.shape[k] for k in axes) for v, axes in ((x, x_free), (y, y_free), (x, x_summed))]
    if min(extents) > LARGEST_MATRIX:
        raise Unsupported(f"BLAS is faster at products of matrices larger than {LARGEST_MATRIX} × {LARGEST_MATRIX}")
    shape = out.shape + tuple(x.shape[k] for k in x_summed)
    x_order = [*x_batch, *x_free, *[None] * len(y_free), *x_summed]
    y_order = [*y_batch, *[None] * len(x_free), *y_free, *y_summed]
    factors = [
        b.map("convert", v, dtype=out.dtype).spread(shape, [order.index(k) for k in range(len(v.shape))])
        for v, order in ((x, x_order), (y, y_order))
    ]
    if [len(x_free), len(y_free), len(x_summed)] == [1, 1, 1] and min(extents) >= 8 and out.dtype.kind == "f":
        return _routine(b, routines.product, out, *factors)
    return b.reduce("or" if out.dtype == bool else "add", factors, range(len(out.shape), len(shape)))


def _check_order(matrix: View) -> None:
    if matrix.shape[-1] > LARGEST_MATRIX:
        raise Unsupported(f"LAPACK is faster on matrices larger than {LARGEST_MATRIX} × {LARGEST_MATRIX}")


@rule("cholesky")
def _cholesky(b: Builder, out: Variable, x: View) -> View:
    _check_order(x)
    return _routine(b, routines.cholesky, out, x)


@rule("triangular_solve")
def _triangular_solve(
    b: Builder, out: Variable, a: View, rhs: View, *, left_side: bool, lower: bool, transpose_a: bool, **params: Any
) -> View:
    _check_order(a)
    rank = len(a.shape)
    swapped = (*range(rank - 2), rank - 1, rank - 2)
    result = solution = b.new(out.shape, out.dtype)
    # Views turn every variant into forward substitution with a lower triangle on the left.
    if transpose_a == left_side:
        a, lower = _transpose(b, out, a, permutation=swapped), not lower
    if not left_side:
        rhs, solution = (_transpose(b, out, v, permutation=swapped) for v in (rhs, solution))
    if not lower:
        a = _reverse(b, out, a, dimensions=(rank - 2, rank - 1))
        rhs, solution = (_reverse(b, out, v, dimensions=(rank - 2,)) for v in (rhs, solution))
    if result.size:
        b.block.append(Routine(partial(routines.substitute, params["unit_diagonal"]), (a, rhs), (solution,)))
    return result
