"""What is wrong with a run, whatever its method."""

from functools import partial
from typing import Any, NoReturn

import numpy as np

from ulam.core.errors import InputError, Problem, undefined_problem
from ulam.core.space import Space
from ulam.mcmc.kept import Kept
from ulam.stats.diagnostics import chance_r_hat
from ulam.targets.density import Density, Witness

_ENOUGH_ESS = 200  # With fewer effective draws, error bars and the diagnostics themselves are unreliable.
_FALSE_ALARMS = 1e-5  # A run of fixed length cannot go on until a chance R-hat has passed, so it must seldom see one.
_PROBED_DRAWS = 32
_FAR = 1e150  # Beyond this, squares overflow.


def of_fixed_run(kept: Kept) -> list[Problem]:
    """A run of a given length has no goal, so only a clear failure is a problem."""
    numbers, chains, _ = kept.table.shape
    # R-hat also compares the chains' spreads, which mix about half as fast as their tails.
    ess = max(_ENOUGH_ESS, np.fmin.reduce(np.fmin(*kept.watched[:2]), initial=kept.table[0].size) / 2)
    return of_mixing(kept, _ENOUGH_ESS, chance_r_hat(numbers, chains, ess, _FALSE_ALARMS))


def of_mixing(kept: Kept, ess: float, limit: float) -> list[Problem]:
    bulk, tail, r_hat = kept.watched
    names, problems = partial(_names, kept.space), []
    if kept.length < 4:
        return [Problem("low_ess", "With fewer than 4 draws a chain nothing can be checked. Draw at least 100.")]
    if kept.table[0].size < _ENOUGH_ESS:  # So few cannot show that they are worth more than their number.
        bulk = np.minimum(bulk, kept.table[0].size)
    if (still := np.isnan(bulk)).any():
        message = (
            f"{names(still, still * 1.0)} never moved. Check that the density is smooth and finite around the start, "
            "and wider than the spacing of floats there."
        )
        problems.append(Problem("never_moved", message))
    if (apart := r_hat >= limit).any():
        advice, digits = "Run longer", 3 if limit >= 1.01 else 6
        if np.nanmax(r_hat) > 1.2 and kept.length >= 200:
            cure = "leave warmup and method out" if kept.space.whole else "try method=ulam.SMC()"
            advice = f"The density may have separate modes: plot each chain, and {cure}"
        message = (
            f"The chains have not mixed in {names(apart, r_hat)}: R-hat is {np.nanmax(r_hat):.{digits}f}, "
            f"not under {limit:.{digits}g}. {advice}."
        )
        problems.append(Problem("not_mixed", message))
    if (few := (bulk < ess) | (tail < ess / 2)).any():
        shortfall = np.fmax(1 / bulk, 0.5 / tail)
        worst = np.nanargmax(shortfall)
        message = (
            f"There are too few effective draws of {names(few, shortfall)}: {bulk[worst]:.0f} in the bulk and "
            f"{tail[worst]:.0f} in the tails, where {ess:.0f} and {ess / 2:.0f} are needed. Run longer, or choose "
            "parameters that depend less on each other."
        )
        problems.append(Problem("low_ess", message))
    return problems


def _names(space: Space, bad: np.ndarray, badness: np.ndarray) -> str:
    """The worst few. One beyond the last label is the log density."""
    labels, found = space.labels, np.flatnonzero(bad)
    scores = np.nan_to_num(badness[found])
    third = np.partition(scores, -3)[-3] if len(found) > 3 else -np.inf
    candidates = found[scores >= third]
    worst = candidates[np.argsort(-badness[candidates], kind="stable")[:3]]
    names = (labels[k] if k < len(labels) else "the log density" for k in worst)
    return ", ".join(names) + f" and {len(found) - 3:,} more" * (len(found) > 3)


def suspects(space: Space, began_alike: np.ndarray, is_given: Any) -> np.ndarray:
    """The whole numbers for which one value in all draws would prove nothing.

    It does prove something if the chains came to it from other values, or if each found it by a search of its own.
    """
    counts = space.counts
    return began_alike[counts > 0] & (counts[counts > 0] > 1) & (is_given | began_alike.all())


def of_stillness(kept: Kept, is_suspect: np.ndarray) -> list[Problem]:
    if not is_suspect.any() or kept.length < 4:
        return []
    still = kept.is_whole
    still[kept.is_whole] = is_suspect
    still &= kept.table.min(axis=(1, 2)) == kept.table.max(axis=(1, 2))
    message = (
        f"{_names(kept.space, still, still * 1.0)} never moved, and all chains started alike there, so they may be "
        "frozen and not certain. Start several chains apart, or leave init, warmup and method out."
    )
    return [Problem("never_moved", message)] * bool(still.any())


def of_density(density: Density, kept: Kept) -> list[Problem]:
    """Check kept draws against the user's own function, and against the limits of floats."""
    if kept.space.is_compact:  # A field is no function.
        return []
    witnesses = kept.telling() + density.beyond(kept.some(_PROBED_DRAWS), kept.stats["lp"].max())
    problems = [problem] if (problem := density.disagreement(witnesses)) else []
    for name, domain in kept.space.domains.items():
        table = kept.table[kept.space.rows[name]]
        lowest, highest = table.min(axis=(1, 2)), table.max(axis=(1, 2))
        if max(-lowest.min(), highest.max()) > 1e300:
            refuse(density, name)
        if domain.touches_edge(lowest, highest):
            message = (
                f"Draws of {name} reach the edge of {domain}, as near as floats can tell, so any mass beyond is lost. "
                "If the density can be normalised there, sample the logarithm of the distance from the edge instead."
            )
            problems.append(Problem("edge", message))
    return problems


def of_undefined(density: Density, position: np.ndarray) -> list[Problem]:
    """For a point next to the draws at which a sampler met NaN or +inf."""
    name, where = density.user.name, density.space.describe(position)
    point = density.space.constrain(position)[0]
    own = density.call_user(point)  # If the function raises there, that says most.
    if own == np.inf:
        raise InputError(f"{name} must be below +inf, but is +inf at {where}. Keep that region out of the space.")
    if own == -np.inf:  # It catches an exception where the compiled formula gives NaN.
        return []
    if np.isfinite(own) and not np.isfinite(value := density.values(position[None]))[0]:
        return [problem] if (problem := density.disagreement([Witness(point, value[0])])) else []
    what = f"{name} is NaN" if np.isnan(own) else f"The gradient of {name} is not finite"
    return [undefined_problem(what, where)]


def check_normalisable(density: Density, position: np.ndarray) -> None:
    """Raise if the density fails to fall on the way from a far position, in free coordinates, out to infinity."""
    furthest = int(abs(position).argmax())
    if (reach := abs(position[furthest])) < _FAR:
        factors = np.geomspace(1, _FAR / reach, 8)[:, None]
        rays = [position * factors, np.where(np.arange(len(position)) == furthest, position * factors, position)]
        values = density.values(np.concatenate(rays)).reshape(2, -1)
        if not (values >= values[0, 0] - 10).all(axis=1).any():
            return
    refuse(density, density.space.free_label(furthest))


def refuse(density: Density, parameter: str) -> NoReturn:
    raise InputError(
        f"{density.user.name} must fall away in every direction, but the chains ran off without bound in {parameter}: "
        "the density is not normalisable. Give that parameter a prior or bounds, and check the sign of the log density."
    )
