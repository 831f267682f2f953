"""Choose a chart, by trying ever more elaborate ones until one will do."""

import math
from contextlib import suppress

import numpy as np

from ulam.core.errors import Problem
from ulam.core.estimate import Estimate
from ulam.exact.search import usable
from ulam.exact.survey import NothingFound
from ulam.integration import climbing, fitting, mixture, peaks, slices, table
from ulam.integration.climbing import Cloud, Summits
from ulam.integration.converge import Run
from ulam.integration.events import with_region
from ulam.integration.faults import look_beyond
from ulam.integration.goal import Goal
from ulam.integration.integrand import Integrand, OutOfBudget
from ulam.integration.product import Product
from ulam.integration.readings import FASTEST, HEAVY
from ulam.integration.samples import Chart, Rule
from ulam.integration.sobol import REPLICATES

_SURPRISE = math.log(5)  # A known point that outweighs all those drawn by this much shows that a chart hides something.
_MOST_RETRIES = 3
_SEARCH = 0.7  # the share of `max_evaluations` that may go on choosing
_ENOUGH_POINTS = 60  # effective ones, for a trial to vouch for the whole space


class Pilot:
    def __init__(self, integrand: Integrand, goal: Goal, rng: np.random.Generator) -> None:
        self._integrand, self._space, self._goal, self._rng = integrand, integrand.space, goal, rng
        integrand.limit = goal.most or math.inf
        effort = integrand.means.effort
        self._count = max(32, effort // 256) if goal.most is None or goal.most >= 2048 else 1
        # Beyond this many plain points a spline pays for its fitting; and beyond 32 times as many, a search does.
        self._cheap = 8 * effort if integrand.is_compiled else effort
        self._known: Cloud | None = None
        self._trials: list[Run] = []

    def choose(self, known: Chart | None = None) -> Run:
        """The best trial. A `known` chart is tried first."""
        try:
            trial = self._try(Rule(known)) if known else None
            if not (trial and trial.sample.worth.all() and _vouches(trial) and self._work(trial) < 64 * self._cheap):
                self._try_charts()
        except OutOfBudget:
            if not (self._space.box is not None and _vouches(self._trials[0])):
                limit = "max_seconds" if self._goal.is_late else "max_evaluations"
                message = f"{limit} left no room to search for peaks, so some may have been missed. Raise it."
                self._integrand.problems["unsearched"] = Problem("unsearched", message)
        finally:
            self._integrand.allowance = math.inf, math.inf
        return self._best()

    @property
    def worth(self) -> float:
        """The most effective points of any trial that hides nothing. The quickest need not have the most."""
        return max((trial.sample.worth[0] for trial in self._trials if not self._hides(trial)), default=0.0)

    def estimate(self, known: Chart | None = None) -> Estimate:
        """Under the best rule. The winner among several looks better than it is, so its points are then discarded."""
        best = self.choose(known)
        return best.finish(afresh=self._rng if len(self._trials) > 1 else None)

    def _try(self, rule: Rule) -> Run:
        self._trials.append(trial := Run(self._integrand, rule, self._goal, self._rng, self._count))
        self._integrand.allowance = self._integrand.limit * _SEARCH, self._goal.deadline
        return trial

    def _try_charts(self) -> None:
        space, integrand, is_box = self._space, self._integrand, self._space.box is not None
        plain = self._try(Rule(Product.plain(space)))
        marks = peaks.landmark_points(space, integrand.means, self._rng)
        levels, seen = usable(integrand.levels(marks)), plain.sample.levels
        is_even = is_box and _vouches(plain)
        is_surprised = (levels.max(axis=0) > seen.max(axis=0) + _SURPRISE).any()
        is_plain = is_even and not is_surprised and (space.size > 1 or plain.readings.shapes[-1].max() < HEAVY)
        if is_plain and self._work(plain) <= self._cheap:
            return
        if len(space.labels) == 1:
            return self._try_table(plain, is_forced=not is_plain)
        self._known = Cloud.of(space, plain.sample.point, seen).plus(Cloud.of(space, marks, levels))
        can_search = space.size <= climbing.LARGEST
        if is_even or not can_search:
            self._try(Rule(slices.fit(integrand, Product.plain(space), slices.centre(integrand, plain.sample))))
            if not self._hides(best := self._best()) and (best.rule.may_jump or self._work(best) <= 32 * self._cheap):
                return
        if can_search:
            self._try_peaks(has_spline=is_even)

    def _try_table(self, plain: Run, is_forced: bool) -> None:
        log_sizes = np.log(abs(plain.sample.weights).mean(axis=0)) + plain.rule.shift
        with suppress(NothingFound):
            rule = Rule(*table.fit(self._integrand, log_sizes, max(self._goal.rtol, 1e-8)))
            if rule.bias > self._goal.rtol / 3 > 0:  # No number of points would do better.
                self._goal = self._goal._replace(rtol=3 * rule.bias)
            self._try(rule)
            self._trials = self._trials[-1:] if is_forced else self._trials

    def _try_peaks(self, has_spline: bool) -> None:
        assert self._known
        integrand, terrain = self._integrand, self._integrand.terrain
        if not (summits := peaks.search(terrain, self._rng, self._known)):
            return
        tops = Cloud(summits.centre, terrain.heights(summits.centre))
        self._known = self._known.plus(tops)
        look_beyond(integrand, tops, abs(summits.frame).max(axis=2), max(self._goal.rtol / 10, 1e-7))
        if not has_spline and summits.is_single:
            trial = self._try(Rule(slices.fit(integrand, fitting.around(summits, self._space), summits.centre[0])))
            is_good = trial.sample.worth.min() > len(trial.sample.u) / 4 and not self._hides(trial)
            if is_good and self._work(trial) < 4 * self._cheap:
                return
        self._try(Rule(fitting.fit(terrain, summits, self._rng)))
        if integrand.events is not None:
            self._cover(Cloud(integrand.events, terrain.heights(integrand.events)), summits)
        matter = Cloud(*(each[summits.share > max(self._goal.rtol / 100, 1e-7)] for each in tops))
        if len(matter.free) > fitting.MOST_PARTS and self._hides(self._best(), matter):
            message = (
                f"{integrand.name} has more than {fitting.MOST_PARTS} peaks, and some of them are left out. "
                "Split it, or the space, into parts."
            )
            integrand.problems["missed_mass"] = Problem("missed_mass", message)

    def _cover(self, events: Cloud, summits: Summits) -> None:
        """Give each region of a rare event that the last chart lacks a part of its own, and fit again."""
        terrain = self._integrand.terrain
        for retries in reversed(range(_MOST_RETRIES + 1)):
            if not (is_hidden := self._hidden(self._trials[-1], events)).any():
                return
            if retries:
                summits = with_region(summits, Cloud(events.free, np.where(is_hidden, events.heights, -np.inf)))
                self._try(Rule(fitting.fit(terrain, summits, self._rng)))
        where = self._space.describe(events.free[is_hidden.any(axis=1)][0], digits=3)
        message = f"{terrain.name} has mass near {where} that is left out. Split the event into its parts."
        self._integrand.problems["missed_mass"] = Problem("missed_mass", message)

    def _best(self) -> Run:
        """The quickest of those that hide nothing. If all do, the last, which has been fitted to the most."""
        if len(self._trials) == 1:
            return self._trials[0]
        needed = np.minimum(_ENOUGH_POINTS, np.max([trial.sample.worth for trial in self._trials], axis=0) / 2)
        fit = [trial for trial in self._trials if (trial.sample.worth >= needed).all() and not self._hides(trial)]
        surest = min(fit, key=lambda trial: np.max(trial.readings.error[-1] / trial.readings.spread[-1]), default=None)
        return min(fit, key=lambda trial: self._work(trial, surest), default=self._trials[-1])

    def _hides(self, trial: Run, known: Cloud | None = None) -> bool:
        known = known or self._known
        return bool(known and len(known.free) and self._hidden(trial, known).any())

    def _hidden(self, trial: Run, known: Cloud) -> np.ndarray:
        """For each point and layer."""
        if isinstance(chart := trial.rule.chart, table.Tabled):
            return np.zeros(known.heights.shape, bool)
        logs = known.heights - chart.log_density(self._space, known.free)[:, None]
        return logs > np.log(abs(trial.sample.weights).max(axis=0)) + trial.rule.shift + _SURPRISE

    def _work(self, trial: Run, surest: Run | None = None) -> float:
        """Roughly what the goal would take, in plain points, at the tolerance of the `surest` trial."""
        chart, errors = trial.rule.chart, trial.readings.error
        goal = self._goal if self._goal.rtol or self._goal.atol else self._goal._replace(rtol=1e-6)
        tolerance = goal.tolerance(*(surest or trial).readings.last)
        shortfalls = np.where(errors[-1] > 0, np.fmin(errors[-1] / tolerance, 1e100), 0)
        worst, is_mixture = shortfalls.argmax(), isinstance(chart, mixture.Mixture)
        usual = 0.85 if is_mixture or trial.rule.may_jump else 0.8 + 3 / (3 + chart.size)
        observed = np.log(errors[0, worst] / errors[-1, worst]) / math.log(2) / (len(errors) - 1)
        shape = trial.readings.shapes[-1].max()
        rate = max(0.2, 1 - shape) if shape > HEAVY else np.fmin(FASTEST, np.fmax(0.5, (usual + observed) / 2))
        cost = 8 if is_mixture else 1 if isinstance(chart, Product) and not chart.controls.size else 2
        return REPLICATES * self._count * shortfalls[worst] ** (1 / rate) * (cost if self._integrand.is_compiled else 1)


def _vouches(trial: Run) -> bool:
    worth = trial.sample.worth
    return bool(worth.any() and (worth[worth > 0] >= min(_ENOUGH_POINTS, len(trial.sample.u) / 8)).all())
