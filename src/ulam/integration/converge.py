"""Double the points of every scramble until their means agree well enough."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ulam.core import interrupts
from ulam.core.errors import Problem
from ulam.core.estimate import Estimate, History
from ulam.integration.goal import FEWEST_HITS, Goal, heavy_tail, rare_event
from ulam.integration.integrand import Integrand
from ulam.integration.sobol import DEPTH, REPLICATES
from ulam.integration.sums import Chart, Sums, Tally

_ROUNDING = 1e-14
_FASTEST = 1.5  # No error falls faster than this power of the number of points, but by luck.
_HEAVY, _HOPELESS = 0.25, 0.7  # Pareto shapes


class Rule(NamedTuple):
    """A chart, with what the pilot learnt that the sums could not show."""

    chart: Chart
    shift: float
    anchor: np.ndarray  # a high point, in free coordinates
    tops: np.ndarray  # each column's greatest known height
    may_jump: bool
    span: Any = 0.0  # the least range of each column's weights
    bias: float = 0.0  # a bound on the relative error of the chart itself


class Reading(NamedTuple):
    value: np.ndarray
    error: np.ndarray
    spread: np.ndarray
    scatter: np.ndarray  # the error as the replicates alone give it
    shapes: np.ndarray  # each column's Pareto k


def read(tally: Tally, count: int, integrand: Integrand, rule: Rule, before: Reading | None = None) -> Reading:
    """The answer from `count` points a replicate: an integral, a mean under a density, or the log of its integral.

    Replicates can agree by chance on a wrong answer, so the error has a floor for each way in which they do.
    """
    points = count * REPLICATES
    means, size = tally.total / count, tally.size.sum(axis=0) / points
    # A jump near the edge of a cell is missed by all of them alike, and is worth up to one point's weight.
    span = np.maximum(tally.highest.max(axis=0) - tally.lowest.min(axis=0), rule.span)
    is_flat = (span <= _ROUNDING * size) & (not rule.bias)
    floor = np.where(is_flat, size, span) * rule.may_jump / 2 / points
    # With a tail of Pareto shape k, their largest weights scatter as Fréchet's law has it, and most of them fall short.
    largest = np.log(np.maximum(tally.highest, -tally.lowest))
    shapes = np.nan_to_num(largest.std(axis=0) * math.sqrt(6) / math.pi) * (not rule.bias)
    shapes = shapes if before is None else np.where(before.shapes < 2, (shapes + before.shapes) / 2, shapes)
    k = np.minimum(shapes, 0.8)
    unseen = np.exp(largest.mean(axis=0)) * REPLICATES**k * k / (1 - k) / 2 / points
    floor = np.maximum(floor, np.where(shapes > _HEAVY, unseen, 0)) + (_ROUNDING + rule.bias) * size
    value = means.mean(axis=0)
    if integrand.density and integrand.function:
        ratio = value[1:] / value[0]
        means, floor = (means[:, 1:] - ratio * means[:, :1]) / value[0], (floor[1:] + abs(ratio) * floor[0]) / value[0]
        value, size = ratio + integrand.origin, size[1:] / value[0]
        floor = floor + _ROUNDING * abs(value)
    elif integrand.density:
        means, floor, value = means / value, floor / value + _ROUNDING * abs(rule.shift), np.log(value) + rule.shift
    deviations = means - means.mean(axis=0)
    unit = np.maximum(abs(deviations).max(axis=0), 1e-300)  # Squares could under- or overflow.
    scatter = unit * np.sqrt(((deviations / unit) ** 2).sum(axis=0) / (REPLICATES - 1) / REPLICATES)
    floor = floor if before is None else np.maximum(floor, before.scatter / 2**_FASTEST)
    return Reading(value, np.maximum(scatter, floor), size, scatter, shapes)


def converge(integrand: Integrand, rule: Rule, goal: Goal, rng: np.random.Generator) -> Estimate:
    run = _Run(integrand, rule, goal, rng)
    try:
        with interrupts.noted():
            run.until_done()
    except KeyboardInterrupt:
        if not run.history:
            raise
        return run.estimate(was_interrupted=True)
    return run.estimate(was_interrupted=False)


class _Run:
    def __init__(self, integrand: Integrand, rule: Rule, goal: Goal, rng: np.random.Generator) -> None:
        self._integrand, self._rule, self._goal, self._spent = integrand, rule, goal, integrand.evaluations
        self._sums = Sums(integrand, rule.chart, rule.shift, rng, self._account_for)
        self._effort = effort = integrand.means.effort
        budget = (
            goal.most - self._spent - min(goal.most // 50, 50_000) * bool(self._spent) if goal.most else effort**2 // 4
        )
        self._most = max(1, min(budget // REPLICATES, 1 << DEPTH))  # points a replicate
        self._count, self._tally = 0, Tally(0.0, 0.0, 0.0, -np.inf, np.inf)
        self.history: list[tuple[int, Reading, Tally]] = []

    def _account_for(self, bad: Any) -> None:
        if "nan" not in self._integrand.problems:
            self._integrand.account_for(bad, self._rule.anchor, self._rule.tops)

    def until_done(self) -> None:
        target = max(32, self._effort // 256)
        while True:
            self._extend(min(target, self._most))
            shortfall = self._shortfalls().max()
            hits = self._tally.hits.sum(axis=0)
            # What nothing has hit gets a fair trial, but must not use up the budget of every run that has such a column.
            is_sparse = ((hits < FEWEST_HITS) & ((hits > 0) | (self._count < self._effort))).any()
            if (shortfall <= 1 and not is_sparse) or self._count < target or self._goal.is_late:
                return
            least_needed = self._count * shortfall ** (1 / _FASTEST)
            is_open_ended = self._goal.most or self._goal.deadline < math.inf
            if least_needed > 8 * self._most and self._count >= 16 * self._effort and not is_open_ended:
                return
            target = self._count * (8 if is_sparse or shortfall > 24 else 4 if shortfall > 4 else 2)

    def _extend(self, target: int) -> None:
        """Readings are taken at powers of two, where the points are at their most even, and at the end."""
        while (remaining := target - self._count) > 0 and not (self.history and self._goal.is_late):
            length = min(self._sums.longest, 1 << max(0, target.bit_length() - 4), 1 << remaining.bit_length() - 1)
            length = min(length, self._count & -self._count or length)
            segments = self._sums.segments(self._count, length, min(remaining // length, self._sums.at_once))
            counts = self._count + length * np.arange(1, len(segments.total) + 1)
            first = 0
            for last in np.flatnonzero((counts & (counts - 1) == 0) | (counts == counts[-1])).tolist():
                self._tally = self._tally.plus(Tally(*(each[first : last + 1] for each in segments)).reduced())
                self._count, first = int(counts[last]), last + 1
                if self._count & (self._count - 1) == 0 or self._count == target:
                    before = self.history[-1][1] if self.history else None
                    self.history.append(
                        (self._count, read(self._tally, self._count, self._integrand, self._rule, before), self._tally)
                    )
            expected = self.history[-1][0] * self._shortfalls().max() if self.history else target
            self._goal.report("Integrating", self._count, max(target, min(self._most, expected)))

    def _shortfalls(self) -> np.ndarray:
        return np.nan_to_num(self._goal.shortfalls(*self.history[-1][1][:3]), nan=np.inf, posinf=np.inf)

    def estimate(self, was_interrupted: bool) -> Estimate:
        integrand, (_, reading, tally) = self._integrand, self.history[-1]
        evaluations, hits, shortfalls = integrand.evaluations, tally.hits.sum(axis=0), self._shortfalls()
        problems: list[Problem] = list(integrand.problems.values())
        if hits.min() < FEWEST_HITS and hits.min() < self.history[-1][0] * REPLICATES:
            problems.append(rare_event(integrand.label(int(hits.argmin())), hits.min(), evaluations))
        elif reading.shapes.max() > _HOPELESS:
            problems.append(heavy_tail(integrand.label(int(reading.shapes.argmax())), reading.shapes.max()))
        worst = int(shortfalls.argmax())
        name = integrand.label(worst + len(hits) - len(shortfalls))
        problems += self._goal.missed(name, reading.error[worst], shortfalls[worst], evaluations, was_interrupted)
        counts, readings, _ = zip(*self.history)
        history = History(self._spent + REPLICATES * np.array(counts), *map(np.array, list(zip(*readings))[:2]))
        shape = integrand.function.shape if integrand.function else ()
        return Estimate.ending(history, shape, evaluations, problems, freedom=REPLICATES - 1)
