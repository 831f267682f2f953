"""Operations in which each element depends on the ones before it, written out as loops."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ulam.engine.lanes.code import Local, Value
from ulam.engine.lanes.elementwise import apply
from ulam.engine.lanes.memory import Memory
from ulam.engine.lanes.program import View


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


def _less_products(m: Memory, start: Value, out: View, count: Value, pair: Callable[[Value], list[Value]]) -> Value:
    """`start` less the products of `count` pairs."""
    rest = Local(start.spread() if out.array.varying else start)
    with m.code.count(count) as k:
        left, right = pair(k)
        rest.set((-left).fused(right, rest.get()))
    return rest.get()


def cholesky(m: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """Column by column. A matrix that is not positive definite gives NaN throughout its lower triangle, as in XLA."""
    (a,), (out,) = inputs, outputs
    code, n = m.code, a.shape[-1]
    with m.each(a.shape[:-2]) as batch:

        def rest(i: Value, j: Value) -> Value:
            start = m.load(a, [*batch, i, j])
            return _less_products(m, start, out, j, lambda k: [m.load(out, [*batch, row, k]) for row in (i, j)])

        with code.count(n) as j:
            pivot = rest(j, j)
            root = (pivot > 0).choose(code.intrinsic("sqrt", pivot), np.nan)
            m.store(out, [*batch, j, j], root)
            inverse = 1 / root
            with code.count(n, j + 1) as i:
                m.store(out, [*batch, i, j], rest(i, j) * inverse)
                m.store(out, [*batch, j, i], code.constant(0, out.dtype))
        last = m.load(out, [*batch, n - 1, n - 1])  # A failed pivot spoils every later one.
        failed = last.differs(last)
        with code.when(failed), code.count(n) as i, code.count(i + 1) as j:
            m.store(out, [*batch, i, j], failed.choose(np.nan, m.load(out, [*batch, i, j])))


def substitute(unit_diagonal: bool, m: Memory, inputs: Sequence[View], outputs: Sequence[View]) -> None:
    """Solve `a @ out = rhs` for a lower triangular `a`."""
    (a, rhs), (out,) = inputs, outputs
    with m.each(a.shape[:-2]) as batch, m.code.count(a.shape[-1]) as i:
        inverse = 1 if unit_diagonal else 1 / m.load(a, [*batch, i, i])
        with m.code.count(rhs.shape[-1]) as j:
            start = m.load(rhs, [*batch, i, j])
            rest = _less_products(m, start, out, i, lambda k: [m.load(a, [*batch, i, k]), m.load(out, [*batch, k, j])])
            m.store(out, [*batch, i, j], rest * inverse)
