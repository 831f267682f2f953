"""`log_z`: the log of the constant that a density leaves out."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from ulam.core.devices import on_device
from ulam.core.errors import announce
from ulam.core.estimate import Estimate
from ulam.core.inputs import deadline_after, generator, number_between
from ulam.core.progress import Progress
from ulam.independent.methods import Inversion
from ulam.integrals import flat_space
from ulam.integration import ratios
from ulam.integration.goal import Goal
from ulam.integration.integrand import Integrand
from ulam.markov_field import MarkovField
from ulam.mcmc import driver
from ulam.runs.call import Call
from ulam.runs.choice import AnyMethod
from ulam.runs.constant import Constant, discrete_constant, first_goal
from ulam.runs.job import Job
from ulam.sampling import job_for, space_for
from ulam.targets.pointwise import Mismatch, Pointwise

_FEW = 3  # dimensions


def log_z(
    log_density: Callable[..., Any] | MarkovField,
    space: Any = None,
    *,
    atol: float = 0.05,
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
    """The log of the integral of a density over its space, to an error of `atol`.

    If the density is a normalised prior times a likelihood, that is the log evidence. No prior transform is needed.
    Whole numbers are summed over. A `MarkovField` needs no space, and its constant is exact if it is narrow enough.
    The options are those of `sample`, and `max_evaluations` ends the refinement that follows the first estimate.

    >>> import ulam
    >>> constant = log_z(lambda x: -x @ x / 2, ulam.real(10), rng=1)
    >>> bool(abs(constant.value - 5 * np.log(2 * np.pi)) < 4 * constant.error < 0.2)
    True
    """
    deadline, own = deadline_after(max_seconds), space_for(log_density, space, None)
    generated = generator(rng)
    job = job_for(
        log_density,
        own,
        method=method,
        init=init,
        args=args,
        kwargs=kwargs,
        rng=generated,
        workers=workers,
        device=device,
    )
    with on_device(device), Progress(progress) as report:
        goal = Goal.of(0, number_between("atol", atol), max_evaluations, deadline, report)
        if not (estimate := _integrated(job, goal, generated)):
            with Call(replace(job, is_thorough=True), driver.Goal(0), report, deadline) as call:
                if own.whole and (own.size > 1 or job.factors or not isinstance(method, Inversion | None)):
                    estimate = discrete_constant(call, goal, may_be_exact=method is None)
                else:
                    call.goal = first_goal(call)
                    estimate = Constant(call, goal).estimate(call.run())
    announce(estimate.problems)
    return estimate


def _integrated(job: Job, goal: Goal, rng: np.random.Generator) -> Estimate | None:
    """In a few dimensions, quasi-random points under a fitted map are quicker than chains, if the function is cheap."""
    space = job.caller.user.space
    if job.method or job.is_opaque or job.caller.noisy or space.whole or not 1 < len(space.labels) <= _FEW:
        return None
    density = Pointwise(replace(job.caller, forgives=True))
    integrand = Integrand(flat_space(space), None, density, hints=space.plain().given_starts(job.init))
    with np.errstate(all="ignore"), suppress(Mismatch):
        return ratios.constant(integrand, goal, rng) if density.closure else None
    return None
