"""From the sums of the replicates to an answer and its error."""

import math
from typing import Any, NamedTuple

import numpy as np

from ulam.integration.goal import Goal
from ulam.integration.integrand import Integrand
from ulam.integration.mixture import Mixture
from ulam.integration.samples import Rule, Tally
from ulam.integration.sobol import REPLICATES

FASTEST = 1.5  # No error falls faster than this power of the number of points, but by luck.
_STOPPING = 1.08  # A run stops when its scatter is small, which is in part by luck.
HEAVY = 0.25  # a Pareto shape


class Readings(NamedTuple):
    """Each is `(stage, column)`."""

    value: np.ndarray
    error: np.ndarray
    spread: np.ndarray
    shapes: np.ndarray  # the Pareto k of the weights

    @property
    def last(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return self.value[-1], self.error[-1], self.spread[-1]


class Stages(NamedTuple):
    """The tally after each power of two of points, where they are at their most even, and after the latest."""

    counts: np.ndarray  # of points a replicate
    tallies: Tally

    @staticmethod
    def of(segments: Tally, length: int, before: Stages | None = None) -> Stages:
        counts = length * np.arange(1, len(segments.total) + 1)
        tallies = segments.accumulated()
        if before:
            counts = np.append(before.counts, before.counts[-1] + counts)
            later = Tally(*(each[-1] for each in before.tallies)).plus(tallies)
            tallies = Tally(*map(np.concatenate, zip(before.tallies, later)))
        is_kept = (counts & (counts - 1) == 0) | (counts == counts[-1])
        return Stages(counts[is_kept], Tally(*(each[is_kept] for each in tallies)))

    @property
    def hits(self) -> np.ndarray:
        return self.tallies.hits[-1].sum(axis=0)

    def read(self, integrand: Integrand, rule: Rule, goal: Goal) -> Readings:
        """An integral, a mean under a density, or the log of a density's integral."""
        points = REPLICATES * self.counts[:, None]
        means, size = self.tallies.total / self.counts[:, None, None], self.tallies.size.sum(axis=1) / points
        floor, shapes = self._unseen(rule, size, points)
        if integrand.density and isinstance(rule.chart, Mixture):  # Its curved tails hold more than their shape tells.
            floor = floor * np.where(shapes > HEAVY, 2.5, 1)
        floor, value = floor / points + (1e-14 + rule.bias) * size, means.sum(axis=1) / REPLICATES
        if integrand.density and integrand.function:  # The ratio is linearised, as each replicate's own is biased.
            ratio, mass = value[:, 1:] / value[:, :1], value[:, :1]
            means = (means[..., 1:] - ratio[:, None] * means[..., :1]) / mass[:, None]
            value, size = ratio + integrand.origin, size[:, 1:] / mass
            floor = (floor[:, 1:] + abs(ratio) * floor[:, :1]) / mass + 1e-15 * abs(value)
        elif integrand.density:
            means, floor, size = means / value[:, None], floor / value + 1e-15 * abs(rule.shift), size / value
            value = np.log(value) + rule.shift
        deviations = means - means.sum(axis=1, keepdims=True) / REPLICATES
        scatter = _STOPPING * np.hypot.reduce(deviations, axis=1) / math.sqrt(REPLICATES * (REPLICATES - 1))
        floor[1:] = np.fmax(floor[1:], scatter[:-1] * (points[:-1] / points[1:]) ** FASTEST)
        error = np.maximum(scatter, floor)
        # All replicates share the rounding in the user's formula, so no more digits are claimed than were asked for.
        return Readings(
            value, np.maximum(error, np.minimum(1e-8 * size, goal.tolerance(value, error, size) / 30)), size, shapes
        )

    def _unseen(self, rule: Rule, size: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A weight that all replicates may have missed alike, and the Pareto shapes."""
        highest, lowest = self.tallies.highest, self.tallies.lowest
        unseen: Any = 0.0
        if rule.may_jump:  # A jump near the edge of a cell is worth up to one point.
            span = np.maximum(highest.max(axis=1) - lowest.min(axis=1), rule.span)
            unseen = span if rule.bias else np.where(span > 1e-14 * size, span, size)
        if rule.bias:
            return unseen, 0 * size
        # Under a tail of Pareto shape k their largest weights scatter by Fréchet's law, and most means fall short.
        largest = np.log(np.maximum(highest, -lowest))
        typical = largest.sum(axis=1) / REPLICATES
        shapes = np.fmax(0, np.hypot.reduce(largest - typical[:, None], axis=1) * math.sqrt(6 / REPLICATES) / math.pi)
        shapes[1:] = (shapes[1:] + np.minimum(shapes[:-1], 2 * shapes[1:])) / 2
        # Even points make that scatter too small. But the largest weight also grows as the kth power of their number.
        growth = (typical[2:] - typical[:-2]) / np.log(points[2:] / points[:-2])
        shapes[2:] = np.fmax(shapes[2:], np.where(growth < np.inf, growth, 0))
        k = np.minimum(shapes, 0.8)
        shortfall = np.exp(typical) * REPLICATES**k * k / (1 - k)
        return np.maximum(unseen, 1.5 * shortfall * np.clip(k / HEAVY * 2 - 1.5, 0, 1)), shapes
