"""Where an integrand is not finite, or has not died out: whether that matters, and whose fault it is."""

import math

import numpy as np

from ulam.core.errors import InputError, Problem, undefined_problem
from ulam.core.space import Point, describe
from ulam.integration.climbing import Cloud
from ulam.integration.integrand import Integrand, own_part
from ulam.targets.pointwise import row

_NEGLIGIBLE = 14.0  # in log units, below the top


def account_for(integrand: Integrand, bad: Point, top: Cloud) -> None:
    """Raise for points at which the integrand is not finite, unless it dies out on the way from its `top`.

    That excuses overflow, as in `x**3 * exp(-x)` far out.
    """
    ends = np.nan_to_num(integrand.space.unconstrain(bad), posinf=1e300, neginf=-1e300)
    for k, end in enumerate(ends):
        if not (len(top.free) and _dies_out(integrand, top.free[0], end, top.heights.max(axis=0))):
            blame(integrand, point := row(bad, k))
            if "nan" not in integrand.problems:  # It is finite itself, but its weight is not.
                _not_died_out(integrand, describe(point))


def _dies_out(integrand: Integrand, start: np.ndarray, end: np.ndarray, tops: np.ndarray) -> bool:
    near, far, last = 1e-17, 1.0, np.inf  # shares of the way
    for _ in range(2):
        shares = np.geomspace(near, far, 16)
        heights = integrand.raw_heights(start + shares[:, None] * (end - start))
        if not (first_bad := int(np.append((heights[:-1] < np.inf).all(axis=1), False).argmin())):
            return False
        near, far, last = shares[first_bad - 1], shares[first_bad], heights[first_bad - 1]
    return bool((last <= tops - _NEGLIGIBLE).all())


def look_beyond(integrand: Integrand, tops: Cloud, spreads: np.ndarray, tolerance: float) -> None:
    """No peak may lean on an overflow; and all but this share of the first must lie within the reach of floats."""
    space, size, centre, scales = integrand.space, integrand.space.size, tops.free[0], spreads[0]
    offsets = np.vstack([np.eye(size), -np.eye(size)]) * 4 * spreads[:8, None]
    for k, near in enumerate(tops.free[:8, None] + offsets):
        if len(bad := near[~(integrand.raw_heights(near) < np.inf).all(axis=1)]):
            account_for(integrand, space.constrain(bad[:2])[0], Cloud(tops.free[k:], tops.heights))
    steps = np.vstack([np.eye(size), -np.eye(size)]) * np.where(space.is_bounded, 1, scales)
    low, high = np.zeros(2 * size), np.full(2 * size, 345.0)  # logs of the number of steps
    for _ in range(12):
        free = centre + steps * np.exp(middle := (low + high) / 2)[:, None]
        is_inside = space.holds(space.constrain(free)[0]) & (abs(free) < 1e150).all(axis=1)
        low, high = np.where(is_inside, middle, low), np.where(is_inside, high, middle)
    free = np.vstack([centre + steps * np.exp(low)[:, None], centre])
    heights = integrand.heights(free)
    lost = np.fmax.reduce(heights[:-1] - np.where(heights[-1] > -np.inf, heights[-1], np.inf), axis=1)
    lost += np.log(abs(free[:-1] - centre).max(axis=1) / np.tile(scales, 2) / 10)
    if lost.max() > math.log(tolerance):
        _not_died_out(integrand, space.describe(free[lost.argmax()]))


def _not_died_out(integrand: Integrand, where: str) -> None:
    message = (
        f"{integrand.name} has not died out at {where}, which is as far as floats can follow it. Its integral may not "
        "exist: look for a pole or a slow tail."
    )
    integrand.problems.setdefault("edge", Problem("edge", message))


def blame(integrand: Integrand, point: Point) -> None:
    """If the user's function raises at this point, that is passed on. NaN in a density is only a problem."""
    for part in reversed(integrand.parts):
        own, batch = own_part(part, point), {name: np.asarray(x)[None] for name, x in point.items()}
        part.check(own_part(part, batch), part(own_part(part, batch)), [0], np.inf)
        value = part.own(own)
        if part is integrand.density and np.isnan(value[0]):
            integrand.problems.setdefault("nan", undefined_problem(f"{part.user.name} is NaN", describe(point)))
        if part is integrand.density and not value[0] > -np.inf:
            return
        if not np.isfinite(value).all():
            raise InputError(
                f"{part.user.name} must be finite, but is {value.reshape(part.shape)} at {describe(point)}. Keep "
                "such points out of the space, or return 0 there. If it is a pole, the integral may not exist."
            )
