"""Operations in which each element depends on the ones before it, written out as loops."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from ulam.engine.lanes.code import INT, Code, Local, Value
from ulam.engine.lanes.elementwise import apply
from ulam.engine.lanes.memory import Memory
from ulam.engine.lanes.processor import has_wide_registers
from ulam.engine.lanes.program import View

Entry = Callable[[Value, Value], Value]


def running(combine: str, axis: int, reverse: bool, m: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """Cumulative sums, products, maxima and minima."""
    (x,), (out,) = inputs, outputs
    length = x.shape[axis]
    with m.each(x.shape[:axis] + x.shape[axis + 1 :]) as others:

        def at(step: Value | int) -> list[Value | int]:
            return [*others[:axis], length - 1 - step if reverse else step, *others[axis:]]

        total = Local(m.load(x, at(0)))
        m.store(out, at(0), total.get())
        with m.code.count(length, 1) as step:
            total.set(apply(combine, [total.get(), m.load(x, at(step))], x.dtype))
            m.store(out, at(step), total.get())


def _tile() -> tuple[int, int]:
    """The rows and columns of sums that fit in registers. The order of each sum is the same with any."""
    return (4, 4) if has_wide_registers() else (3, 2)


def _tiles(code: Code, length: int, size: int) -> Iterator[list[Value]]:
    """Runs of `size` indices, and the rest. The caller's code for the first is written within a loop over them."""
    if length >= size:
        with code.count(length // size) as tile:
            yield [tile * size + k for k in range(size)]
    if rest := length % size:
        yield [code.constant(k, INT) for k in range(length - rest, length)]


def _inner_products(
    m: Memory, out: View, count: Value | int, rows: Sequence[Value], columns: Sequence[Value], left: Entry, right: Entry
) -> list[list[Value]]:
    """Σ left(row, k) right(k, column) over k < `count`. A tile's sums stay in registers, and share their loads."""
    zero = m.code.constant(0, out.dtype)
    sums = [[Local(zero.spread() if out.array.varying else zero) for _ in columns] for _ in rows]
    with m.code.count(count) as k:
        others = [right(k, j) for j in columns]
        for i, line in zip(rows, sums):
            factor = left(i, k)
            for total, other in zip(line, others):
                total.set(factor.fused(other, total.get()))
    return [[total.get() for total in line] for line in sums]


def _entries(m: Memory, matrix: View, batch: Sequence[Value | int]) -> Entry:
    return lambda i, j: m.load(matrix, [*batch, i, j])


def product(m: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """Of two matrices, which both come as views `(*batch, row, column, k)`."""
    (a, b), (out,) = inputs, outputs
    with m.each(out.shape[:-2]) as batch:

        def left(i: Value, k: Value) -> Value:
            return m.load(a, [*batch, i, 0, k])

        def right(k: Value, j: Value) -> Value:
            return m.load(b, [*batch, 0, j, k])

        for columns in _tiles(m.code, out.shape[-1], _tile()[1]):
            for rows in _tiles(m.code, out.shape[-2], _tile()[0]):
                for i, line in zip(rows, _inner_products(m, out, a.shape[-1], rows, columns, left, right)):
                    for j, total in zip(columns, line):
                        m.store(out, [*batch, i, j], total)


def cholesky(m: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """Column by column. A matrix that is not positive definite gives NaN throughout its lower triangle, as in XLA."""
    (a,), (out,) = inputs, outputs
    code, n = m.code, a.shape[-1]
    with m.each(a.shape[:-2]) as batch:
        given, factor = _entries(m, a, batch), _entries(m, out, batch)

        def rests(rows: Sequence[Value], j: Value) -> list[Value]:
            sums = _inner_products(m, out, j, rows, [j], factor, lambda k, j: factor(j, k))
            return [given(i, j) - total for i, (total,) in zip(rows, sums)]

        with code.count(n) as j:
            (pivot,) = rests([j], j)
            root = (pivot > 0).choose(code.intrinsic("sqrt", pivot), np.nan)
            m.store(out, [*batch, j, j], root)
            inverse, width = 1 / root, 4 if n > 8 else 1
            with code.count((n - 2 + width - j) >> (width.bit_length() - 1)) as tile:
                # The last tile is filled out with copies of the last row.
                rows = [(i < n).choose(i, n - 1) for i in (j + tile * width + k for k in range(1, width + 1))]
                for i, rest in zip(rows, rests(rows, j)):
                    m.store(out, [*batch, i, j], rest * inverse)
                    m.store(out, [*batch, j, i], code.constant(0, out.dtype))
        last = m.load(out, [*batch, n - 1, n - 1])  # A failed pivot spoils every later one.
        failed = last.differs(last)
        with code.when(failed), code.count(n) as i, code.count(i + 1) as j:
            m.store(out, [*batch, i, j], failed.choose(np.nan, factor(i, j)))


def substitute(unit_diagonal: bool, m: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """Solve `a @ out = rhs` for a lower triangular `a`."""
    (a, rhs), (out,) = inputs, outputs
    with m.each(a.shape[:-2]) as batch:
        lower, given, solved = (_entries(m, view, batch) for view in (a, rhs, out))
        for rows in _tiles(m.code, a.shape[-1], _tile()[0]):
            inverses = [1 if unit_diagonal else 1 / lower(i, i) for i in rows]
            for columns in _tiles(m.code, rhs.shape[-1], _tile()[1]):
                tile = _inner_products(m, out, rows[0], rows, columns, lower, solved)
                for r, (i, inverse) in enumerate(zip(rows, inverses)):
                    for k, earlier in zip(rows[:r], tile):
                        entry = lower(i, k)
                        tile[r] = [entry.fused(x, total) for x, total in zip(earlier, tile[r])]
                    tile[r] = [(given(i, j) - total) * inverse for j, total in zip(columns, tile[r])]
                    for j, x in zip(columns, tile[r]):
                        m.store(out, [*batch, i, j], x)
