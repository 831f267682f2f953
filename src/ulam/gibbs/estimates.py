"""Marginals and the normalising constant, from sums that the chains keep. No draw is stored."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ulam.core.devices import CROWD, is_on_gpu
from ulam.core.errors import Problem
from ulam.core.estimate import Estimate, History
from ulam.engine import random
from ulam.fields.factors import Factors
from ulam.gibbs.field import FEWEST_COLOURED, Field, FieldDensity
from ulam.gibbs.ladder import OUTSIDE
from ulam.gibbs.sampler import Sweeps
from ulam.gibbs.tuning import Chains
from ulam.integration.goal import Goal
from ulam.mcmc.driver import Driver, Run
from ulam.mcmc.sampler import CHAINS, Plan

_SMALL = 400, 16_384  # Up to each of these sizes, a field gets twice the chains, for surer errors.
_TRIFLE = 5e7  # work that nobody would notice, and that gives rare values a chance to show
_FIRST_LOOK = 16  # transitions
_MARGIN = 0.85  # A run that stopped as soon as a noisy error dipped below the tolerance would understate it.
_LEAST_OVERLAP = 0.05  # the share of swaps that are taken, in every gap


def marginals(factors: Factors, goal: Goal, rng: np.random.Generator) -> Estimate:
    """The means of the conditional laws that the sweeps draw from."""
    model, count = Field(FieldDensity(factors)), CHAINS << sum(factors.unary.size <= size for size in _SMALL)
    count = CROWD if is_on_gpu() and len(factors.sizes) < FEWEST_COLOURED else count
    sampler = Sweeps(model, 0.25 / (goal.atol or 1) ** 2, 0, tallies=True)
    chains = sampler.start(sampler.blank(model.density.starts(None, count, rng), random.keys(rng, count), None))
    return _refine(sampler, chains, goal, "a marginal", lambda chains: _read_marginals(model, chains))[0]


def rough_marginals(factors: Factors, count: int, sweeps: int, rng: np.random.Generator, atol: float = 0) -> Estimate:
    """From plain sweeps of `count` random starts, after half as many of warm-up. They may end early, at `atol`."""
    model = Field(FieldDensity(factors))
    sampler, starts = Sweeps(model, 0, 0, tallies=True), model.density.starts(None, count, rng, has_level=False)
    driver = _driver(sampler, sampler.start(sampler.blank(starts, random.keys(rng, count), sweeps // 2)))
    for length in [sweeps // 16] * (sweeps > 1000) + [sweeps]:
        if driver.pass_over(length):
            raise KeyboardInterrupt
        value, error = _read_marginals(model, driver.run.state)
        if error.max() < _MARGIN * atol:
            break
    return Estimate(value, error, model.density.evaluations, freedom=count - 1)


def _driver(sampler: Sweeps, chains: Chains, goal: Goal | None = None) -> Driver:
    report, deadline = (goal.report, goal.deadline) if goal else (lambda *_: None, math.inf)
    return Driver(sampler, Run(chains, reach=math.inf), 1, report, deadline)


def _read_marginals(model: Field, chains: Chains) -> tuple[np.ndarray, np.ndarray]:
    count, transitions = len(chains.keys), chains.transitions - chains.plan.end
    total, squares = np.zeros((2, *model.density.factors.unary.shape))
    for tallies in chains.ladder.notes:
        shares = model.shares(tallies, transitions * chains.stride)
        total += shares
        squares += np.square(shares, out=shares)
    mean = total / count
    variance = np.maximum(squares / count - mean**2, 0) / (count - 1)
    # A few chains can agree by chance, and none may have met the rare state of its neighbours that frees a variable.
    spread, draws = mean * (1 - mean), count * transitions
    usual = variance.sum() / max(spread.sum(), 1e-300)
    error = np.sqrt(np.maximum(variance, usual * spread) + draws**-2.0)
    return mean, np.where(model.density.factors.allowed & model.is_free[:, None], error, 0.0)


def constant(sampler: Sweeps, chains: Chains, goal: Goal) -> tuple[Estimate, Chains]:
    """By bridges between the levels. The error is the jackknife's, over chains."""

    def read(chains: Chains) -> tuple[float, float]:
        rising, falling, *_ = chains.ladder.sums
        if chains.rungs == 1 or rising.max(axis=0).min() < OUTSIDE * 1e-200:
            return math.nan, math.inf
        others = ~np.eye(len(rising) + 1, len(rising), dtype=bool)[..., None]
        ratios = sum(
            sign * np.logaddexp.reduce(np.where(others, x, -np.inf), axis=1) for sign, x in ((1, rising), (-1, falling))
        )
        *without_one, value = np.sum(ratios, axis=1)
        error = np.std(without_one) * math.sqrt(len(rising) - 1)
        return value + sampler.model.log_reference(chains.aid), error + 1e-13 * (1 + abs(value))

    return _refine(sampler, chains, goal, "log Z", read)


def _refine(
    sampler: Sweeps, start: Chains, goal: Goal, name: str, read: Callable[[Chains], tuple[Any, Any]]
) -> tuple[Estimate, Chains]:
    driver, stages, length = _driver(sampler, start, goal), [], _FIRST_LOOK
    while True:
        cause = driver.pass_over(length)
        if is_early := bool(driver.run.state.plan.stage or not driver.run.made):  # It was cut short in warm-up.
            chains = driver.run.state._replace(plan=Plan(end=driver.run.state.transitions), is_mixed=False, stride=1)
            driver = _driver(sampler, sampler.tuner.finished(chains))
            driver.pass_over(1)
        chains, evaluations = driver.run.state, sampler.density.evaluations
        value, error = read(chains)
        stages.append((evaluations, value, error))
        shortfall = float(np.max(error)) / (goal.atol or 1e-300)
        room = math.inf if goal.is_open_ended else sampler.affordable(chains)
        room = length * goal.most / max(1, evaluations) if goal.most else room
        # The largest of many errors errs on the safe side.
        margin = 1 if np.ndim(error) or len(stages) > 3 else _MARGIN
        is_trifling = length < 256 and 4 * length * chains.stride * sampler.tuner.cost(chains) < _TRIFLE
        if cause or (shortfall <= margin and not is_trifling) or room < 1.1 * length:
            break
        if retuning := np.ndim(error) and sampler.remedy(chains, length * shortfall**2):
            driver, length = _driver(sampler, retuning, goal), _FIRST_LOOK
            continue
        length = math.ceil(min(room, length * float(np.clip((shortfall / margin) ** 2, 4 if is_trifling else 1.2, 4))))
    if is_early:
        problems = [Problem(cause, f"The run was stopped in warm-up, so {name} may be far off. Allow it more time.")]
    else:
        problems = _doubts(sampler, chains, name)
        problems += goal.missed(name, np.max(error), shortfall, evaluations, cause == "interrupted")
    history = History(*map(np.array, zip(*stages))) if np.size(value) <= 1 << 16 else None
    value, error = (each if np.ndim(each) else float(each) for each in (value, error))
    return Estimate(value, error, evaluations, tuple(problems), history, len(chains.keys) - 1), chains


def _doubts(sampler: Sweeps, chains: Chains, name: str) -> list[Problem]:
    sweeps = (chains.transitions - chains.plan.end) * chains.stride
    is_torn = name == "log Z" and (chains.ladder.sums.refusals.mean(axis=0) > (1 - _LEAST_OVERLAP) * sweeps).any()
    message = (
        f"The chains had not mixed after {chains.sweeps - sweeps:,} sweeps of warm-up, so the error for {name} may be "
        "too small. Weaken the strongest couplings, or observe or sum out some variables."
    )
    is_frozen = chains.waits_until > 0 and sampler.may_be_frozen(chains, True).any()
    return [Problem("not_mixed", message)] * bool(is_torn or is_frozen or not chains.is_mixed) + sampler.problems(
        chains, False
    )
