"""Carry a run on until its normalising constant is known well enough."""

import math
from dataclasses import dataclass, field

import numpy as np

from ulam.core import interrupts
from ulam.core.errors import InputError, Problem
from ulam.core.estimate import Estimate, History
from ulam.fields.exact import Elimination
from ulam.integration.goal import Goal
from ulam.mcmc import driver
from ulam.mcmc.methods import NUTS
from ulam.runs.call import Call
from ulam.runs.result import Result
from ulam.smc.bridge import Bridge, Reading
from ulam.smc.search import Mode

_BUDGETS = 1e9, 4e6  # evaluations of a density that is compiled, and of one in Python
_MOST_VARIABLES = 1 << 16
_MOST_POINTS = 1 << 25
_LEAST_OVERLAP = 40
_PATIENCE = 2000  # effective draws, by which a cover has become as good as it will
_HOPELESS = 0.02  # the share of the draws on the bridge, below which tempering is quicker
_BENIGN = frozenset({"nan", "edge", "imprecise"})  # problems in spite of which more draws help


def first_goal(call: Call) -> driver.Goal:
    """Draws enough to trust their diagnostics and to fit a law to. Where they are cheap, some more."""
    ess, r_hat = (256, 1.05) if call.is_in_python else (400, 1.03)
    return driver.Goal(max(ess, 3 * min(call.job.caller.user.space.size, 1000)), r_hat=r_hat)


def discrete_constant(call: Call, goal: Goal, may_be_exact: bool) -> Estimate:
    """On a space with whole numbers."""
    factors = call.job.factors
    if factors and may_be_exact and (elimination := Elimination.of(factors)):
        return elimination.log_z()
    if (size := call.job.caller.user.space.size) > _MOST_VARIABLES:
        raise InputError(
            f"Tempering finds log Z for at most {_MOST_VARIABLES:,} variables, as its work grows with their square, "
            f"but this has {size:,}. Use a smaller piece."
        )
    return call.constant_by_sweeps(goal)


@dataclass
class Constant:
    call: Call
    goal: Goal
    _stages: list[tuple[float, float, float]] = field(default_factory=list)
    _freedom: float = math.inf
    _floor: float = 0.0  # the part of the error that no number of draws would lower
    _benign: frozenset[str] = _BENIGN

    def estimate(self, result: Result) -> Estimate:
        """From the `result` of the call's job."""
        was_interrupted, rng = False, np.random.default_rng([*self.call.job.keys[0].tolist(), 1 << 31])
        self._result, self._evaluations = result, result.evaluations
        try:
            with interrupts.noted(), np.errstate(all="ignore"):
                while self._improve(rng):
                    pass
        except KeyboardInterrupt:
            if not self._stages:
                raise
            was_interrupted = True
        problems, (_, _, error) = list[Problem](self._result.problems), self._stages[-1]
        if not dict(problems).keys() - _BENIGN:
            if self._is_floored and self._shortfall > 1:
                message = f"The error of log Z is {error:.2g}, and more evaluations would not lower it. Loosen atol."
                problems.append(Problem("imprecise", message))
            else:
                problems += self.goal.missed("log Z", error, self._shortfall, self._evaluations, was_interrupted)
        return Estimate.ending(
            History(*map(np.array, zip(*self._stages))), (), self._evaluations, problems, self._freedom
        )

    @property
    def _shortfall(self) -> float:
        return self._stages[-1][2] / (self.goal.atol or 1e-300)

    @property
    def _is_floored(self) -> bool:
        return self._floor > 0.95 * (self.goal.atol or 0)

    @property
    def _room(self) -> float:
        """The evaluations that are left."""
        if self.goal.is_late or dict(self._result.problems).keys() - self._benign:
            return 0
        return (self.goal.most or _BUDGETS[self._result.engine == "python"]) - self._evaluations

    def _improve(self, rng: np.random.Generator) -> bool:
        """Take a reading. If it is not good enough and more draws can be had, make them and return True."""
        result, modes = self._result, list[Mode]()
        if not result.state["has_draws"] or result.kept.length < 4:
            self._stages.append((self._evaluations, math.nan, math.inf))
            return False
        if constant := result.constant:
            self._stages.append((self._evaluations, constant.value, constant.error))
            self._freedom, growth = constant.freedom, self._shortfall**2
            self._floor = result.findings.get("log_z_floor", 0)
            if self._is_floored:
                return False
        else:
            growth, modes = self._bridged(rng)
        if growth <= 1 or (growth := min(8, 1.15 * growth, 1 + self._room / result.evaluations)) < 1.1:
            return False
        _, chains, length = result.kept.table.shape
        length = min(math.ceil(length * growth), driver.longest_run(result.kept.space, chains))
        if not modes and length <= result.kept.length:
            return False
        self._benign = _BENIGN | {"low_ess"}  # Chains that were sound at first have only shown that they are slow.
        self.call.may_start_over = bool(modes)
        self.call.goal = first_goal(self.call) if modes else driver.Goal(0, length, remedies=False)
        before = 0 if modes else result.evaluations
        new = self.call.temper(result, modes) if modes else self.call.run(result)
        self._result, self._evaluations = new, self._evaluations + new.evaluations - before
        return True

    def _bridged(self, rng: np.random.Generator) -> tuple[float, list[Mode]]:
        """By what factor the draws must grow; and if no number of them would do, the mode to temper from."""
        result = self._result
        with self.call.reopened(result) as density:
            draws, lp = result.kept.in_coordinates(density.space, rng)
            bridge = Bridge(density, isinstance(result.method, NUTS), draws, lp, result.kept.worth, rng)
            self._floor = bridge.unseen / 0.95 * (result.kept.worth > _PATIENCE)
            # Points are independent, and reach where slow chains may not have been, so they get the greater say.
            count = int(max(4096 if density.is_compiled else 0, min(4096, 4 * bridge.ess), 256))
            while True:
                before = bridge.count
                while bridge.count < count and not (bridge.count > before and self.goal.is_late):
                    bridge.add(count - bridge.count, rng)
                    self.goal.report("Bridging", bridge.count, count)
                self._evaluations += bridge.count - before
                reading = _cautious(bridge.read())
                self._stages.append((self._evaluations, reading.log_z, math.sqrt(reading.of_points + reading.of_draws)))
                if self._shortfall <= 1 or self._is_floored:
                    return 1.0, []
                if bridge.count >= 4 * bridge.ess and reading.overlap < _HOPELESS * bridge.ess and not density.is_noisy:
                    return 8.0, [bridge.mode]
                # Whichever lowers the variance more for each evaluation goes next.
                points_pay = reading.of_points / bridge.count >= reading.of_draws / result.evaluations
                growth = max(1.25, self._shortfall**2)
                count = int(min(bridge.count * min(4, 1.1 * growth), bridge.count + self._room, _MOST_POINTS))
                if not points_pay or count < 1.1 * bridge.count:
                    return max(1.5, growth), []


def _cautious(reading: Reading) -> Reading:
    """With few points on the bridge, their scatter is no guide."""
    if reading.overlap >= _LEAST_OVERLAP:
        return reading
    doubt = min(1 / max(reading.overlap, 1e-300), 1 + math.log(max(reading.overlap, 1e-300)) ** 2)
    return reading._replace(of_points=max(reading.of_points, doubt), of_draws=max(reading.of_draws, doubt / 2))
