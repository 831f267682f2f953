"""A density's constant; and the mean of a function under it, as a ratio of two integrals over the same points."""

from dataclasses import replace

import numpy as np

from ulam.core.errors import InputError
from ulam.core.estimate import Estimate, History
from ulam.core.space import as_rows
from ulam.exact.ends import NotIntegrable
from ulam.exact.survey import law_of, undefined
from ulam.integration import events
from ulam.integration.converge import Run
from ulam.integration.faults import blame
from ulam.integration.goal import Goal
from ulam.integration.integrand import Integrand
from ulam.integration.pilot import Pilot
from ulam.integration.sobol import REPLICATES
from ulam.stats.weights import resampled
from ulam.targets.pointwise import row

_PLAIN = 3  # dimensions, in which scattered points find every region of a rare event
FEW = 10  # dimensions, in which a chart can be fitted to several regions
_GOOD_FIT = 0.4  # effective points a point; with fewer, the chart may well have missed a part of the density


def _charted(alone: Integrand, goal: Goal, rng: np.random.Generator) -> Run | None:
    """A trial of the density by itself, if some chart fits it."""
    first = (pilot := Pilot(alone, goal, rng)).choose()
    worth, space = max(first.sample.worth[0], pilot.worth), alone.space
    # On a box the chart's even share leaves nothing out, so a poorer fit will do.
    fits = worth > (_GOOD_FIT * len(first.sample.u) if space.box is None else 100) and alone.problems.keys() <= {"nan"}
    return first if (fits if space.size > 1 else worth) else None


def constant(density: Integrand, goal: Goal, rng: np.random.Generator) -> Estimate | None:
    """Its log, or None if no chart fits."""
    # The pilot looks for peaks as closely as its tolerance calls for.
    if not (first := _charted(density, goal._replace(atol=min(goal.atol or 1, 0.01)), rng)):
        return None
    return Run(density, first.rule, goal, rng, len(first.sample.u) // REPLICATES).finish()


def integrated(integrand: Integrand, goal: Goal, rng: np.random.Generator) -> Estimate | None:
    """None if no chart fits the density."""
    alone, space = replace(integrand, function=None), integrand.space
    if not (first := _charted(alone, goal._replace(rtol=max(goal.rtol, 1e-3), atol=None), rng)):
        return None
    integrand.evaluations = alone.evaluations
    if not _centre(integrand, first, rng) and space.size > FEW:
        return None
    try:
        return Pilot(integrand, goal, rng).estimate(first.rule.chart if space.size > 1 else None)
    except NotIntegrable as cause:
        raise InputError(
            f"The mean of g does not exist: for |g| times the density, {cause.why}. Use a quantile, or a bounded "
            "function."
        ) from None


def _centre(integrand: Integrand, trial: Run, rng: np.random.Generator) -> bool:
    """Measure the function from its median. An offset then costs no digits, and a rare event stands alone.

    Returns False if such an event has several regions.
    """
    space, rows = integrand.space, resampled(np.log(trial.sample.weights[:, 0]), rng)
    values = integrand(typical := row(trial.sample.point, rows[:33]))[0][:, 1:]
    integrand.origin = np.sort(np.nan_to_num(values, posinf=0, neginf=0), axis=0)[len(values) // 2]
    integrand.hints = np.vstack([integrand.hints, as_rows(typical)[:4]])
    if space.size <= _PLAIN or not len(columns := np.flatnonzero((values == integrand.origin).all(axis=0))):
        return True
    draws = space.unconstrain(row(trial.sample.point, rows))
    draws = draws[np.isfinite(draws).all(axis=1)]
    if not len(found := events.likeliest(integrand, draws, columns, rng)):
        return True
    integrand.events, integrand.hints = found, np.vstack([integrand.hints, as_rows(space.constrain(found)[0])])
    return events.lie_one_way(found, draws)


def summed(integrand: Integrand) -> Estimate:
    """Exactly, on a space of one whole number."""
    assert integrand.density and integrand.function
    space, density = integrand.space, integrand.density
    ((variable, domain),) = space.domains.items()

    def own(x: int) -> float:
        return float(density.own(space.point(np.array([x])))[0])

    law = law_of(integrand.terrain._replace(name=density.user.name, heights=lambda x: density(space.point(x))), own)
    point = space.point(np.arange(int(domain.limits[1]) + 1)[:, None])
    values, log = integrand(point)
    terms = np.where(log[:, None] > -np.inf, values * np.exp(log - law.log_z)[:, None], 0)
    integrand.check(point, values, log, terms)
    if not (is_finite := np.isfinite(terms).all(axis=1)).all():
        blame(integrand, row(point, is_finite.argmin()))
    history = History(np.array([len(log)]), terms[:, 1:].sum(axis=0)[None], 1e-14 * abs(terms[:, 1:]).sum(axis=0)[None])
    return Estimate.ending(
        history, integrand.function.shape, len(log), undefined(law, density.user.name, variable, own)
    )
