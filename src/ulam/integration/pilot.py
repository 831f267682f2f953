"""Choose a chart, by trying ever more elaborate ones until one will do. None of these points enters the answer."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ulam.core.errors import Problem
from ulam.core.space import Point
from ulam.exact.search import usable
from ulam.exact.survey import NothingFound
from ulam.integration import mixture, peaks, table
from ulam.integration.converge import Rule, read
from ulam.integration.goal import Goal
from ulam.integration.integrand import Integrand, OutOfBudget, levels
from ulam.integration.peaks import Cloud, Summits
from ulam.integration.product import Product
from ulam.integration.sobol import REPLICATES, Scrambles
from ulam.integration.sums import Chart, Sample, Sums, Tally
from ulam.targets.pointwise import row

_SURPRISE = 5.0  # A known point whose weight is this many times the largest drawn shows that a chart hides something.
_ENOUGH_POINTS = 60  # effective ones, for a trial to vouch for the whole space
_SLICES = 128  # points along each axis
_OUTWARDS = np.concatenate([np.geomspace(1, 1e3, 100), np.geomspace(1e3, 1e300, 100)[1:]])


class Trial(NamedTuple):
    rule: Rule
    sample: Sample
    worth: np.ndarray  # the effective number of points in each column
    needed: float  # roughly, the evaluations that the goal would take


class Pilot:
    def __init__(self, integrand: Integrand, goal: Goal, rng: np.random.Generator) -> None:
        self._integrand, self._space, self._goal, self._rng = integrand, integrand.space, goal, rng
        self._effort = integrand.means.effort
        # Beyond so many evaluations a spline pays for its fitting; and beyond 16 times as many, a search does.
        self._cheap = 2 * self._effort if integrand.formula() else self._effort
        self._known = Cloud(np.empty((0, self._space.size)), np.empty((0, 0)))
        self.trials: list[Trial] = []

    def choose(self, known: Chart | None = None) -> Trial:
        """Within the user's `max_evaluations`, it may spend half. A `known` chart is tried first."""
        integrand = self._integrand
        integrand.allowance = (self._goal.most or math.inf) / 2
        try:
            trial = self._try(known) if known else None
            if not (trial and trial.worth.all() and self._vouches(trial) and trial.needed < 64 * self._cheap):
                self._try_charts()
        except OutOfBudget:
            if not self.trials or not self._vouches(self._best()):
                message = "max_evaluations left too few to search for peaks, so some may have been missed. Raise it."
                integrand.problems["budget"] = Problem("budget", message)
        finally:
            integrand.allowance = math.inf
        return self._best() if self.trials else self._untried()

    def _untried(self) -> Trial:
        chart = Product.plain(self._space)
        sample = Sample.at(self._integrand, chart, self._rng.uniform(1e-9, 1, (8, chart.size)))
        rule = Rule(chart, sample.shift, np.zeros(chart.size), np.full(sample.weights.shape[1], -np.inf), True)
        return Trial(rule, sample, np.zeros(sample.weights.shape[1]), math.inf)

    def _try_charts(self) -> None:
        space, is_box = self._space, self._space.box is not None
        plain = self._try(Product.plain(space))
        marks = peaks.landmark_points(space, self._integrand.means, self._rng)
        heights = usable(self._integrand.levels(marks))
        seen = usable(levels(plain.sample.values, plain.sample.log))
        is_surprised = (heights.max(axis=0) > seen.max(axis=0) + math.log(_SURPRISE)).any()
        if is_box and self._vouches(plain) and not is_surprised and plain.needed <= self._cheap:
            return
        self._known = self._cloud(plain.sample.point, seen, 128).plus(self._cloud(marks, heights, 128))
        if space.size == 1 and len(space.labels) == 1:
            return self._try_table(plain, is_forced=is_surprised or not is_box or not self._vouches(plain))
        if is_box and plain.sample.weights.any():
            self._try_spline(Product.plain(space), self._centre(plain.sample))
            best = self._best()
            if self._vouches(plain) and not self._hides(best) and best.needed <= 16 * self._cheap:
                return
        if space.size <= peaks.LARGEST:
            self._try_mixture(plain)
        elif not is_box:
            self._try_spline(Product.plain(space), np.zeros(space.size))

    def _vouches(self, trial: Trial) -> bool:
        return bool(trial.worth.any() and (trial.worth[trial.worth > 0] >= _ENOUGH_POINTS).all())

    def _try(self, chart: Chart, span: np.ndarray | None = None, bias: float = 0.0) -> Trial:
        integrand, count = self._integrand, max(32, self._effort // 512)
        sample = Sample.at(integrand, chart, Scrambles(chart.size, self._rng).points(0, count))
        weights = sample.weights
        integrand.check(sample.point, sample.values, sample.log, weights)
        sizes = abs(weights) / np.maximum(abs(weights).max(axis=0), 1e-300)
        worth = np.nan_to_num(sizes.sum(axis=0) ** 2 / (sizes * sizes).sum(axis=0))
        # A function that is called in Python shows its steps by its plateaus.
        has_plateaus = not integrand.formula() and (np.diff(np.sort(sample.values[:, -1])) == 0).mean() > 0.01
        may_jump = bool(integrand.may_jump or bias or has_plateaus or (integrand.density and not integrand.formula()))
        top = self._cloud(sample.point, usable(levels(sample.values, sample.log)), 0, by=sizes - 1 + np.log(sizes > 0))
        anchor = top.free[top.heights[:, 0].argmax()] if len(top.free) else np.zeros(self._space.size)
        span = 0.0 if span is None else span * np.exp(chart.log_mass - sample.shift)  # type: ignore[union-attr,assignment]
        rule = Rule(chart, sample.shift, anchor, top.heights.max(axis=0, initial=-np.inf), may_jump, span, bias)
        tally = Tally.of_each(weights.reshape(count, REPLICATES, -1)).reduced()
        shortfall = np.nan_to_num(self._goal.shortfalls(*read(tally, count, integrand, rule)[:3]).max(), nan=np.inf)
        self.trials.append(Trial(rule, sample, worth, len(weights) * min(shortfall, 1e100) ** 1.3))
        return self.trials[-1]

    def _cloud(self, point: Point, levels: np.ndarray, count: int, by: np.ndarray | None = None) -> Cloud:
        """The best few of these points, in free coordinates."""
        rows = peaks.highest(levels if by is None else by, count)
        free = self._space.unconstrain(row(point, rows)) if len(rows) else np.empty((0, self._space.size))
        heights = levels[rows] + np.reshape(self._space.constrain(free)[1], (-1, 1))
        is_inside = np.isfinite(free).all(axis=1)
        return Cloud(free[is_inside], usable(heights[is_inside]))

    def _hides(self, trial: Trial) -> bool:
        if not len(self._known.free) or trial.rule.bias:
            return False
        logs = self._known.heights - trial.rule.chart.log_density(self._space, self._known.free)[:, None]  # type: ignore[union-attr]
        largest = np.log(_SURPRISE * abs(trial.sample.weights).max(axis=0)) + trial.rule.shift
        return bool((logs.max(axis=0) > largest).any())

    def _best(self) -> Trial:
        """The quickest of those that hide nothing. If all do, the last, which has been fitted to the most."""
        most = np.max([trial.worth for trial in self.trials], axis=0)
        fit = [each for each in self.trials if (each.worth >= np.minimum(_ENOUGH_POINTS, most / 2)).all()]
        fit = fit if len(self.trials) == 1 else [each for each in fit if not self._hides(each)]
        return min(fit, key=lambda each: each.needed * _cost(each.rule.chart), default=self.trials[-1])

    def _centre(self, sample: Sample) -> np.ndarray:
        """The centre of the mass, unless that lies in a hollow."""
        sizes = (abs(sample.weights) / np.maximum(abs(sample.weights).sum(axis=0), 1e-300)).sum(axis=1)
        middle = {name: np.tensordot(sizes / sizes.sum(), x, 1)[None] for name, x in sample.point.items()}
        level = self._integrand.levels(middle).max()
        is_hollow = (
            not level > np.average(np.maximum(levels(sample.values, sample.log).max(axis=1), -1e300), weights=sizes) - 3
        )
        return self._space.unconstrain(row(sample.point, [sizes.argmax()]) if is_hollow else middle)[0]

    def _try_spline(self, plain: Product, through: np.ndarray) -> None:
        """Splines that follow the integrand along the axes through one point. For a product, that is all there is."""
        size, chart = self._space.size, plain
        slices = max(8, min(_SLICES, self._effort // 64, (1 << 22) // size**2))
        steps = np.tile(np.linspace(0, 1 - 1e-16, slices + 1), (size, 1))
        for _ in range(4):
            edges = chart.bent(steps.T)[0].T
            u = np.tile(plain.cube(self._space, through)[:, None, None], (1, size, slices))
            u[range(size), range(size)] = (edges[:, 1:] + edges[:, :-1]) / 2
            sizes = abs(Sample.at(self._integrand, plain, u.reshape(size, -1).T).weights)
            profiles = (sizes / np.maximum(sizes.sum(axis=0), 1e-300)).sum(axis=1).reshape(size, slices)
            chart, masses = plain.following(edges, profiles), profiles * np.diff(edges)
            if (masses.max(axis=1) <= 12 / slices * masses.sum(axis=1)).all():
                break
        self._try(chart)

    def _try_table(self, plain: Trial, is_forced: bool) -> None:
        integrand = self._integrand
        with suppress(NothingFound):
            sizes = np.log(abs(plain.sample.weights).mean(axis=0)) + plain.rule.shift
            chart, law, middles = table.fit(integrand, sizes)
            weights = np.nan_to_num(table.Placed(middles, chart).weights(integrand(middles)[0], None, chart.log_mass))
            weights = weights[(law.panels.log_masses() > law.log_z - 35) & weights.any(axis=1)]
            self.trials = [] if is_forced else self.trials
            self._try(chart, np.ptp(weights, axis=0), law.error + 1e-12 + 1e-15 * abs(law.log_z))
            integrand.problems |= {problem.kind: problem for problem in law.problems if problem.kind == "edge"}
            if law.undefined_at is not None:
                integrand.blame(self._space.point(np.array([law.undefined_at])))

    def _try_mixture(self, plain: Trial) -> None:
        terrain = self._integrand.terrain
        self._known = peaks.explore(terrain, self._rng, self._known)
        if not len(self._known.free):
            return
        summits = peaks.climb(terrain, self._known)
        self._known = self._known.plus(Cloud(summits.centre, terrain.heights(summits.centre)))
        if self._space.box is None or not self._vouches(plain):
            self._try_spline(mixture.around(summits, self._space), summits.centre[0])
        best = self._best()
        if (
            self._hides(best)
            or not self._vouches(best)
            or best.needed > 4 * self._cheap
            or summits.share[1:].sum() > 1e-6
        ):
            self._try(mixture.fit(terrain, summits, self._rng))
        self._look_beyond(summits)

    def _look_beyond(self, summits: Summits) -> None:
        """Along each axis, the integrand must have died out by the time that floats run out."""
        space, centre = self._space, summits.centre[0]
        for axis, side in np.ndindex(space.size, 2):
            free = np.tile(centre, (len(_OUTWARDS) + 1, 1))
            free[1:, axis] += (
                (2 * side - 1) * _OUTWARDS * (1 if space.is_bounded[axis] else abs(summits.frame[0, axis]).max())
            )
            point, log_jacobian = space.constrain(free)
            inside = np.flatnonzero(space.holds(point) & (abs(free[:, axis]) < 1e150))
            if len(inside) < 2:
                continue
            ends = inside[[0, -1]]
            heights = self._integrand.levels(row(point, ends)) + np.broadcast_to(log_jacobian, len(free))[ends, None]
            lost = (
                heights[1]
                - heights[0]
                + math.log(abs(free[ends[1], axis] - centre[axis]) / abs(summits.frame[0, axis]).max() / 10)
            )
            if (lost[np.isfinite(heights[0])] > math.log(max(self._goal.rtol / 10, 1e-7))).any():
                message = (
                    f"{self._integrand.name} has not died out at {space.describe(free[ends[1]])}, which is as far as "
                    f"floats can follow {space.free_label(axis)}. Its integral may not exist: look for a pole or a slow tail."
                )
                self._integrand.problems.setdefault("edge", Problem("edge", message))


def _cost(chart: Chart) -> float:
    """Of a point, beside one with no map."""
    return (
        6 if isinstance(chart, mixture.Mixture) else 1 if isinstance(chart, Product) and not chart.controls.size else 2
    )
