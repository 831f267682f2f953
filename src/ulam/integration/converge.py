"""Double the points of every scramble until their means agree well enough."""

import math

import numpy as np

from ulam.core import interrupts
from ulam.core.errors import InputError
from ulam.core.estimate import Estimate, History
from ulam.core.space import Point
from ulam.integration.faults import account_for
from ulam.integration.goal import FEWEST_HITS, Goal, heavy_tail, rare_event
from ulam.integration.integrand import Integrand
from ulam.integration.mixture import Mixture
from ulam.integration.readings import FASTEST, Stages
from ulam.integration.samples import Rule, Sample
from ulam.integration.sobol import DEPTH, REPLICATES, Scrambles
from ulam.integration.sums import Sums

_HOPELESS = 0.7  # a Pareto shape
_STAGES = 8  # A first sample is read in this many parts.


class Run:
    """One set of scrambles under one rule. It begins with a `sample` that is kept whole, for a pilot to judge."""

    def __init__(self, integrand: Integrand, rule: Rule, goal: Goal, rng: np.random.Generator, count: int) -> None:
        self._integrand, self._goal, self._spent = integrand, goal, integrand.evaluations
        self._has_overflowed = False
        self._scrambles = Scrambles(rule.chart.size, rng)
        self.sample, self.rule = Sample.first(integrand, rule, self._scrambles.points(0, count))
        self._stages = Stages.of(self.sample.tally(length := max(1, count // _STAGES)), length)
        self.readings = self._stages.read(integrand, self.rule, goal)

    @property
    def _count(self) -> int:
        return int(self._stages.counts[-1])

    @property
    def _most(self) -> int:
        """The points that a replicate may have in all. Accounting for overflow takes some evaluations too."""
        if not self._goal.most:
            is_costly = isinstance(self.rule.chart, Mixture) and self._integrand.is_compiled
            return min(self._integrand.means.budget, 1 << 27 if is_costly else 1 << 30) // REPLICATES
        left = self._goal.most - self._integrand.evaluations - min(64, self._goal.most // 8) * self._has_overflowed
        return min(self._count + left // REPLICATES, 1 << DEPTH)

    def finish(self, afresh: np.random.Generator | None = None) -> Estimate:
        """With a generator, the sample is left out of the answer."""
        scrambles = Scrambles(self.rule.chart.size, afresh) if afresh else self._scrambles
        sums = Sums(self._integrand, self.rule, scrambles, self._account_for)
        sums.report(self.sample.u[self.sample.is_bad])
        if afresh:
            self._spent, length = self._integrand.evaluations, int(self._stages.counts[0])
            self._stages = Stages.of(sums.segments(0, length, self._count // length), length)
            self.readings = self._stages.read(self._integrand, self.rule, self._goal)
        try:
            with interrupts.noted():
                self._converge(sums)
        except KeyboardInterrupt:
            self.readings = self._stages.read(self._integrand, self.rule, self._goal)
            return self._estimate(was_interrupted=True)
        return self._estimate(was_interrupted=False)

    def _account_for(self, bad: Point) -> None:
        self._has_overflowed = True
        if "nan" not in self._integrand.problems:
            account_for(self._integrand, bad, self.sample.heaviest(self._integrand.space))

    def _converge(self, sums: Sums) -> None:
        goal, means = self._goal, self._integrand.means
        while (most := self._most) > self._count and not goal.is_late:
            shortfall, hits = self._shortfalls().max(), self._stages.hits
            # What nothing has hit gets a fair trial, but must not use up the budget of every run with such a column.
            is_untried = self._count < (means.effort // 16 if hits.any() else means.effort)
            is_sparse = ((hits < FEWEST_HITS) & ((hits > 0) | is_untried)).any()
            least_needed = self._count * shortfall ** (1 / FASTEST)
            is_hopeless = least_needed > most and self._count > most // 64 and not goal.is_open_ended
            if (shortfall <= 1 and not is_sparse) or is_hopeless:
                return
            # While the points cost less than a look at them, it pays to overshoot.
            needed = self._count * shortfall if self._count < sums.longest else least_needed
            factor = 8 if is_sparse else 2 ** min(5, max(1, math.ceil(math.log2(min(1e9, needed / self._count)))))
            self._extend(sums, min(most, self._count * factor), min(most, self._count * shortfall))

    def _extend(self, sums: Sums, target: int, expected: float) -> None:
        while (remaining := min(target, self._most) - self._count) > 0 and not self._goal.is_late:
            length = min(sums.longest, 1 << remaining.bit_length() - 1, self._count & -self._count)
            segments = sums.segments(self._count, length, min(remaining // length, sums.at_once))
            self._stages = Stages.of(segments, length, self._stages)
            self._goal.report("Integrating", self._count, max(target, expected))
        self.readings = self._stages.read(self._integrand, self.rule, self._goal)

    def _shortfalls(self) -> np.ndarray:
        return self._goal.shortfalls(*self.readings.last)

    def _estimate(self, was_interrupted: bool) -> Estimate:
        integrand, hits = self._integrand, self._stages.hits
        shortfalls, shapes = self._shortfalls(), self.readings.shapes[-1]
        if not np.isfinite(self.readings.value[-1]).all() and not integrand.density:
            raise InputError(f"The sums of {integrand.name} overflow. Scale it down, if its integral exists.")
        evaluations, problems = integrand.evaluations, list(integrand.problems.values())
        if hits.min() < min(FEWEST_HITS, self._count * REPLICATES // 4):
            problems.append(rare_event(integrand.label(int(hits.argmin())), hits.min(), evaluations))
        elif shapes.max() > _HOPELESS:
            problems.append(heavy_tail(integrand.label(int(shapes.argmax())), shapes.max()))
        worst = int(shortfalls.argmax())
        name = integrand.label(worst + len(hits) - len(shortfalls))
        problems += self._goal.missed(
            name, self.readings.error[-1, worst], shortfalls[worst], evaluations, was_interrupted
        )
        history = History(self._spent + REPLICATES * self._stages.counts, *self.readings[:2])
        shape = integrand.function.shape if integrand.function else ()
        return Estimate.ending(history, shape, evaluations, problems, freedom=REPLICATES - 1)
