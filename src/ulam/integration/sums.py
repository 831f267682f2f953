"""Add up the weights of Sobol points under a chart: in one native loop if the integrand is compiled."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ulam.core.devices import is_on_gpu
from ulam.core.recent import Recent
from ulam.core.space import Point, Space
from ulam.engine import Batched
from ulam.engine.batch import requested_engine
from ulam.engine.random import from_bits
from ulam.integration.integrand import Integrand
from ulam.integration.samples import Rule, Sample, Tally, defined
from ulam.integration.sobol import REPLICATES, Scrambles

_SEGMENT_BITS = 13  # A longer sum in one register would lose digits.
_HOST_NUMBERS = 1 << 19
_kernels: Recent[Batched] = Recent(64)


class Sums:
    """`on_bad` is given some of the points at which a weight was not finite."""

    def __init__(self, integrand: Integrand, rule: Rule, scrambles: Scrambles, on_bad: Callable[[Point], None]) -> None:
        self._integrand, self._rule, self._chart = integrand, rule, rule.chart
        self._scrambles, self._on_bad, self._formula = scrambles, on_bad, integrand.formula()
        # One call of `segments` should be brief, and small in memory: so many segments, each of at most this length.
        effort = integrand.means.effort
        if self._formula:
            self.at_once, self.longest = 64 if effort >= 1 << 16 else 8, min(1 << _SEGMENT_BITS, effort**2 >> 19)
            if is_on_gpu():  # 65,536 short segments at once
                self.at_once, self.longest = 1 << 12, min(self.longest, 1 << 10)
        else:
            numbers = REPLICATES * (rule.chart.size + math.prod(integrand.parts[0].shape))
            self.at_once, self.longest = 1, min(max(1, effort**2 >> 18), 1 << (_HOST_NUMBERS // numbers).bit_length())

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
            weights, is_bad = defined(placed.weights(values, log, shift), log)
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
