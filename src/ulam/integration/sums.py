"""Add up the weights of Sobol points under a chart: in one native loop if the integrand is compiled."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ulam.core.recent import Recent
from ulam.core.space import Point, Space
from ulam.engine import Batched
from ulam.engine.batch import requested_engine
from ulam.engine.random import from_bits
from ulam.exact.search import usable
from ulam.integration.integrand import Integrand, levels
from ulam.integration.mixture import Mixture
from ulam.integration.peaks import Cloud
from ulam.integration.product import Product
from ulam.integration.sobol import REPLICATES, Scrambles
from ulam.integration.table import Tabled
from ulam.targets.pointwise import row

Chart = Product | Mixture | Tabled

_SEGMENT_BITS = 13  # A longer sum in one register would lose digits.
_HOST_NUMBERS = 1 << 19
_COMBINES = np.add, np.add, np.add, np.maximum, np.minimum
_kernels: Recent[Batched] = Recent(64)


class Rule(NamedTuple):
    """A chart, with all else that its sums need. The first sample decides `shift`."""

    chart: Chart
    span: Any = 0.0  # the least range of each column's weights
    bias: float = 0.0  # a bound on the relative error of a table, whose weights are bounded
    shift: Any = None  # Weights are in units of e to this.
    may_jump: bool = False


class Tally(NamedTuple):
    """Each is `(..., replicate, column)`."""

    total: Any
    size: Any  # the total of the absolute values
    hits: Any  # how many were not zero
    highest: Any
    lowest: Any

    @staticmethod
    def of_each(weights: Any) -> Tally:
        return Tally(weights, abs(weights), (weights != 0).astype(float), weights, weights)

    def plus(self, other: Tally) -> Tally:
        xp = other.total.__array_namespace__()
        sums = (a + b for a, b in zip(self[:3], other[:3]))
        return Tally._make([*sums, xp.maximum(self.highest, other.highest), xp.minimum(self.lowest, other.lowest)])

    def accumulated(self) -> Tally:
        return Tally._make(combine.accumulate(each) for combine, each in zip(_COMBINES, self))


def _defined(weights: Any, log: Any) -> tuple[Any, Any]:
    """With zeros at the points where a weight is not finite, and which those are."""
    xp = weights.__array_namespace__()
    is_bad = ~(abs(weights) < np.inf).all(axis=-1)
    is_bad = is_bad if log is None else is_bad | ~(log < np.inf)
    return xp.where(is_bad[..., None], 0.0, weights), is_bad


@dataclass
class Sample:
    """Points of the cube, placed and weighed in NumPy."""

    u: np.ndarray
    point: Point
    values: np.ndarray
    log: Any
    weights: np.ndarray
    is_bad: np.ndarray
    shift: float

    @staticmethod
    def at(integrand: Integrand, chart: Chart, u: np.ndarray, shift: float | None = None) -> Sample:
        """By default, `shift` is whatever keeps a density's weights within the range of floats."""
        placed = chart.place(integrand.space, u)
        values, log = integrand(placed.point)
        shift = (0.0 if log is None else placed.shift_for(log)) if shift is None else shift
        return Sample(u, placed.point, values, log, *_defined(placed.weights(values, log, shift), log), shift)

    @staticmethod
    def first(integrand: Integrand, rule: Rule, u: np.ndarray) -> tuple[Sample, Rule]:
        """A sample that is checked against the user's own function, and the rule as it completes it."""
        sample = Sample.at(integrand, rule.chart, u, rule.shift)
        integrand.check(sample.point, sample.values, sample.log, sample.weights)
        may_jump = rule.may_jump or integrand.may_jump or bool(rule.bias)
        if not (may_jump or integrand.is_compiled):  # A function in Python shows its steps by its plateaus.
            may_jump = bool(
                (np.diff(np.sort(sample.values if sample.log is None else sample.levels, axis=0), axis=0) == 0)
                .mean(axis=0)
                .max()
                > 0.01
                or not sample.weights.all()
            )
        return sample, rule._replace(shift=sample.shift, may_jump=may_jump)

    @cached_property
    def levels(self) -> np.ndarray:
        return usable(levels(self.values, self.log))

    @cached_property
    def worth(self) -> np.ndarray:
        """The effective number of points in each column."""
        sizes = abs(self.weights)
        sizes /= np.maximum(sizes.max(axis=0), 1e-300)
        return sizes.sum(axis=0) ** 2 / np.maximum((sizes * sizes).sum(axis=0), 1)

    def heaviest(self, space: Space) -> Cloud:
        rows = abs(self.weights).argmax(axis=0)
        return Cloud.of(space, row(self.point, rows), self.levels[rows])

    def tally(self, length: int) -> Tally:
        """`(segment, replicate, column)`, for segments of so many points."""
        each, shape = Tally.of_each(self.weights), (-1, length, REPLICATES, self.weights.shape[1])
        return Tally._make(combine.reduce(part.reshape(shape), axis=1) for combine, part in zip(_COMBINES, each))


class Sums:
    """`on_bad` is given some of the points at which a weight was not finite."""

    def __init__(self, integrand: Integrand, rule: Rule, scrambles: Scrambles, on_bad: Callable[[Point], None]) -> None:
        self._integrand, self._rule, self._chart, self._scrambles, self._on_bad = (
            integrand,
            rule,
            rule.chart,
            scrambles,
            on_bad,
        )
        self._formula = integrand.formula()
        effort = integrand.means.effort
        if self._formula:  # One call should take well under a second.
            self.longest, self.at_once = min(1 << _SEGMENT_BITS, effort**2 >> 19), 64 if effort >= 1 << 16 else 8
        else:
            self.longest, self.at_once = (
                max(1, min(effort // 8, 1 << (_HOST_NUMBERS // rule.chart.size).bit_length() - 5)),
                1,
            )

    def segments(self, start: int, length: int, count: int) -> Tally:
        """For `count` runs of `length` points, which is a power of two that divides `start`."""
        starts = start + length * np.arange(count)
        if self._formula:
            return self._compiled(starts, length)
        u = np.concatenate([self._scrambles.points(first, length) for first in starts.tolist()])
        sample = Sample.at(self._integrand, self._chart, u, self._rule.shift)
        self.report(u[sample.is_bad])
        return sample.tally(length)

    def _compiled(self, starts: np.ndarray, length: int) -> Tally:
        assert self._formula
        (key, data, formula), space, size = self._formula, self._integrand.space, self._chart.size
        steps = np.tile(self._scrambles.directions(_SEGMENT_BITS + 1).swapaxes(0, 1), (len(starts), 1, 1))
        shared = data, self._chart, np.float64(self._rule.shift), np.int64(length)
        own = self._scrambles.bits(starts).reshape(-1, size), steps
        form = type(self._chart).__name__, tuple(leaf.shape for leaf in jax.tree.leaves(self._chart))
        kernel = _kernels.get(
            (key, space.key, form, requested_engine()), lambda: Batched(_loop(space, formula), shared, own)
        )
        tally, last_bad = kernel(shared, own)
        self._integrand.evaluations += length * len(steps)
        if len(lanes := np.flatnonzero(last_bad >= 0)):
            numbers = starts[lanes // REPLICATES] + (last_bad ^ last_bad >> 1)[lanes]
            self.report(from_bits(self._scrambles.bits(numbers)[np.arange(len(lanes)), lanes % REPLICATES]))
        return Tally(*(column.reshape(len(starts), REPLICATES, -1) for column in tally))

    def report(self, u: np.ndarray) -> None:
        if len(u):
            # Those nearest the middle of the cube are the least likely to be mere overflow.
            self._on_bad(self._chart.place(self._integrand.space, u[np.argsort(abs(u - 0.5).max(axis=1))[:2]]).point)


def _loop(space: Space, formula: Callable[[Any, Point], tuple[Any, Any]]) -> Callable[[Any, Any], Any]:
    def segment(shared: Any, own: Any) -> Any:
        (data, chart, shift, length), (first, steps) = shared, own

        def weigh(bits: Any) -> tuple[Tally, Any]:
            placed = chart.place(space, from_bits(bits))
            values, log = formula(data, placed.point)
            weights, is_bad = _defined(placed.weights(values, log, shift), log)
            inside = space.holds(placed.point)
            return Tally.of_each(jnp.where(inside, weights, 0.0)), is_bad & inside

        def add(number: Any, carried: Any) -> Any:
            bits, tally, last_bad = carried
            term, is_bad = weigh(bits)
            # In Gray's order, each point differs from the last by one direction.
            step = lax.dynamic_index_in_dim(steps, lax.population_count(number ^ (number + 1)) - 1, keepdims=False)
            return bits ^ step, tally.plus(term), jnp.where(is_bad, number, last_bad)

        zeros = jnp.zeros(jax.eval_shape(weigh, first)[0].total.shape)
        empty = Tally(zeros, zeros, zeros, zeros - np.inf, zeros + np.inf)
        return lax.fori_loop(0, length, add, (first, empty, jnp.int64(-1)))[1:]

    return segment
