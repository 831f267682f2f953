"""`expect`: the mean of a function under a density, by whichever method suits the density."""

import math
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ulam.core.devices import on_device
from ulam.core.errors import announce
from ulam.core.estimate import Estimate, History
from ulam.core.inputs import deadline_after, generator
from ulam.core.progress import Progress
from ulam.integrals import flat_space
from ulam.integration import ratios
from ulam.integration.goal import Goal
from ulam.integration.integrand import Integrand
from ulam.markov_field import MarkovField
from ulam.mcmc import driver
from ulam.runs.call import Call
from ulam.runs.choice import AnyMethod
from ulam.runs.job import Job
from ulam.sampling import job_for, space_for
from ulam.targets.calls import Noisy
from ulam.targets.pointwise import Pointwise, until_matched
from ulam.targets.workers import check_workers

_SEVERAL = 32  # dimensions, in which a fitted chart is worth a try for a rare event
_FIRST_ESS = 2000
_RARE = 0.15  # the relative error of a function of one sign, after the first draws
_BUDGETS = 2e8, 4e6  # evaluations of a density that is compiled, and of one in Python
_FIELD_NUMBERS = 1 << 25
_NUMBERS_A_RUN = 1 << 22  # Further draws come from fresh runs, so that memory stays flat.


def expect(
    g: Callable[..., Any],
    log_density: Callable[..., Any] | MarkovField,
    space: Any = None,
    *,
    rtol: float = 1e-2,
    atol: float | None = None,
    method: AnyMethod | None = None,
    max_evaluations: int | None = None,
    init: Any = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: bool | None = None,
    workers: int | Executor | None = None,
    device: str | None = None,
    max_seconds: float | None = None,
) -> Estimate:
    """The mean of `g` under a density that is known up to a constant, to an error of `max(atol, rtol * |value|)`.

    In up to ten dimensions it integrates, if a map can be fitted to the density; and in up to 32, if `g` turns out to
    be a rare event with one region. Rare events and separate modes then get their right weight. Otherwise, or with a
    `method` of `sample`'s, it averages over draws.

    `g` takes a point as the density does, without `args`, or only some of its names, and may return an array. The
    options are those of `integrate` and `sample`.

    >>> import ulam
    >>> print(f"{expect(lambda x: x > 6, lambda x: -x * x / 2, ulam.real(), rng=1).value:.0e}")
    1e-09
    """
    deadline = deadline_after(max_seconds)
    check_workers(workers)
    own, generated = space_for(log_density, space, method), generator(rng)
    function = Pointwise.of("g", g, own, is_density=False, may_take_some=True)
    options = {"method": method, "init": init, "args": args, "kwargs": kwargs, "workers": workers, "device": device}
    new_job = partial(job_for, log_density, own, rng=generated, **options)
    may_integrate = method is None and not isinstance(log_density, Noisy | MarkovField)
    may_integrate &= own.size <= (1 if own.whole else _SEVERAL)
    with on_device(device), Progress(progress) as report, np.errstate(all="ignore"):
        goal, estimate = Goal.of(rtol, atol, max_evaluations, deadline, report), None
        if may_integrate and own.size > ratios.FEW:
            try:
                estimate = _over_draws(g, new_job, goal, gives_up=True)
            except _Rare as rare:
                goal = goal._replace(most=goal.most and goal.most - rare.args[0])
        if may_integrate and not estimate:
            density = Pointwise.of("log_density", log_density, own, args, kwargs, is_density=True)
            seed = generated.integers(2**63)

            def integrated() -> Estimate | None:
                with density.on(workers):
                    if own.whole:
                        return ratios.summed(Integrand(own, function, density))
                    integrand = Integrand(flat_space(own), function, density, hints=own.plain().given_starts(init))
                    return ratios.integrated(integrand, goal, np.random.default_rng(seed))

            estimate = until_matched(integrated)
            goal = goal._replace(most=goal.most and max(1, goal.most - density.evaluations))
        estimate = estimate or _over_draws(g, new_job, goal)
    announce(estimate.problems)
    return estimate


class _Rare(Exception):
    """It holds the evaluations that it took to find that out."""


def _over_draws(g: Callable[..., Any], new_job: Callable[[], Job], goal: Goal, gives_up: bool = False) -> Estimate:
    """If it `gives_up`, it raises `_Rare` as soon as `g` shows itself to be a rare event."""
    job, result = new_job(), None
    space = job.caller.user.space
    ess = float(np.clip(_FIELD_NUMBERS / space.size, _FIRST_ESS / 5, _FIRST_ESS) if space.is_compact else _FIRST_ESS)
    most_a_run = max(ess, (_FIELD_NUMBERS if space.is_compact else _NUMBERS_A_RUN) / (8 + len(space.labels)))
    # An update of one whole number counts as an evaluation, and a draw takes many.
    budgets = _BUDGETS[0] * (min(space.size, 1000) if space.whole else 1), _BUDGETS[1]
    finished: list[tuple[float, Estimate]] = []
    stages = []
    while True:
        is_new = result is None
        with Call(job, driver.Goal(ess, remedies=is_new), goal.report, goal.deadline, may_start_over=is_new) as call:
            result, job = call.run(result), call.job
        latest, spread = result.average(g)
        estimate = _pooled([*finished, (ess, latest)])
        stages.append((estimate.evaluations, estimate.value, estimate.error))
        shortfall = float(np.max(goal.shortfalls(estimate.value, estimate.error, spread)))
        kinds, banked = dict(estimate.problems).keys(), sum(each for each, _ in finished)
        total = banked + result.kept.worth
        growth = max(shortfall**2, 8 if "rare_event" in kinds and total < 100 * _FIRST_ESS else 0)
        room = (goal.most or budgets[result.engine == "python"]) / estimate.evaluations
        is_rare = "rare_event" in kinds or np.any((spread == 0) & (estimate.error > _RARE * abs(estimate.value)))
        if gives_up and is_rare and min(growth, room) >= 8 and not (kinds - {"rare_event"} or goal.is_late):
            raise _Rare(estimate.evaluations)
        if growth <= 1 or kinds - {"rare_event"} or room < 1.2 or goal.is_late:
            break
        # The cost goes by the goal that the run has met, which its tails may hold below its worth.
        met = banked + min(
            result.kept.worth, 2 * float(np.fmin.reduce(result.kept.diagnostics.ess_tail, initial=np.inf))
        )
        wanted = min(total * min(8, 1.1 * growth + 0.05), met * room / 1.1) - banked
        if ess >= most_a_run:
            finished.append((ess, latest))
            job, result, wanted = new_job(), None, math.inf
        ess = min(wanted, most_a_run)
    problems = list(estimate.problems)
    if not kinds & {"time", "interrupted"}:
        problems += goal.missed("g", np.max(estimate.error), shortfall, estimate.evaluations, was_interrupted=False)
    return replace(estimate, problems=tuple(problems), history=History(*map(np.array, zip(*stages))))


def _pooled(runs: list[tuple[float, Estimate]]) -> Estimate:
    """Weights go by the effective draws asked for. To go by the errors would favour runs that missed a tail."""
    total = sum(ess for ess, _ in runs)
    value = sum(ess / total * run.value for ess, run in runs)
    error = np.hypot.reduce([ess / total * run.error for ess, run in runs], axis=0)
    problems = {problem.kind: problem for _, run in runs for problem in run.problems}
    return Estimate(
        value, error if error.ndim else error.item(), sum(run.evaluations for _, run in runs), tuple(problems.values())
    )
