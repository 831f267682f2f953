"""Points under a chart, weighed in NumPy, and the tally that is kept of any weights."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ulam.core.space import Point, Space
from ulam.exact.search import usable
from ulam.integration.climbing import Cloud
from ulam.integration.integrand import Integrand, levels
from ulam.integration.mixture import Mixture
from ulam.integration.product import Product
from ulam.integration.sobol import REPLICATES
from ulam.integration.table import Tabled
from ulam.targets.pointwise import row

Chart = Product | Mixture | Tabled

_COMBINES = np.add, np.add, np.add, np.maximum, np.minimum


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


def defined(weights: Any, log: Any) -> tuple[Any, Any]:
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
        return Sample(u, placed.point, values, log, *defined(placed.weights(values, log, shift), log), shift)

    @staticmethod
    def first(integrand: Integrand, rule: Rule, u: np.ndarray) -> tuple[Sample, Rule]:
        """A sample that is checked against the user's own function, and the rule as it completes it."""
        sample = Sample.at(integrand, rule.chart, u, rule.shift)
        integrand.check(sample.point, sample.values, sample.log, sample.weights)
        may_jump = rule.may_jump or integrand.may_jump or bool(rule.bias)
        may_jump = may_jump or (not integrand.is_compiled and sample.has_plateaus())
        return sample, rule._replace(shift=sample.shift, may_jump=may_jump)

    def has_plateaus(self) -> bool:
        """That is how a function in Python shows its steps."""
        ties = np.diff(np.sort(self.levels, axis=0), axis=0) == 0
        return bool(ties.mean(axis=0).max() > 0.01 or not self.weights.all())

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
