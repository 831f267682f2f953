"""Find the arms of a curved density that a law fitted to its draws does not cover.

Chains without a gradient seldom get there, so the next law would lack them too, and no diagnostic would tell. They
show as summits of f² / q, for the density f and the law q.
"""

import math
from collections.abc import Callable

import numpy as np

from ulam.core.domains import real
from ulam.core.errors import Problem
from ulam.core.space import Space
from ulam.exact.search import usable
from ulam.integration.climbing import Cloud, climb
from ulam.targets.density import Density
from ulam.targets.terrain import Terrain

_SIZES = range(2, 13)  # In more dimensions, the climb costs too much.
_CLOSE_FIT = 0.45  # the deviation of log f / q among the draws
# Logs of f / q over its usual value, at which a place is worth a better law, and at which it is as good as lost.
STICKY, LOST = 3.0, 5.0
_LEAST_SHARE = 5e-3  # of the mass, around a summit


def uncovered(
    density: Density, log_q: Callable[[np.ndarray], np.ndarray], draws: np.ndarray, lp: np.ndarray, seldom: float
) -> np.ndarray:
    """A point in each that is this `seldom` reached, given rows of `draws` and their log densities."""
    if (
        (size := draws.shape[1]) not in _SIZES
        or density.is_noisy
        or not np.std(ratios := lp - log_q(draws)) > _CLOSE_FIT
    ):
        return draws[:0]
    # In whitened coordinates the climbers' first frames have the right size, whatever the units.
    log_z, mean, scale = np.median(ratios), draws.mean(axis=0), draws.std(axis=0)
    factor = scale[:, None] * np.linalg.cholesky(np.corrcoef(draws.T) + 1e-12 * np.eye(size))

    def heights(z: np.ndarray) -> np.ndarray:
        x = mean + z @ factor.T
        return usable(2 * (density.probe(x, False)[0] - log_z) - log_q(x))[:, None]

    rows = np.unique(lp + ratios, return_index=True)[1][::-1][:256]
    cloud = Cloud(np.linalg.solve(factor, (draws[rows] - mean).T).T, (lp + ratios - 2 * log_z)[rows, None])
    with np.errstate(all="ignore"):
        terrain = Terrain(density.user.name, Space(real(size)), heights, density.means)
        summits = climb(terrain, cloud, enough=0.1, most=8, steps=25)
    guided = log_q(points := mean + summits.centre @ factor.T)
    weights = (summits.height - guided) / 2
    masses = weights + guided + np.linalg.slogdet(factor @ summits.frame)[1] + size / 2 * math.log(4 * math.pi)
    # The further a summit lies beyond the law, the more of the arm lies before it.
    return points[(weights > seldom) & (masses + weights / 5 > math.log(_LEAST_SHARE))]


def problems(density: Density, points: np.ndarray) -> list[Problem]:
    message = (
        "The density has a thin, curved arm near {}, which chains without a gradient seldom reach, so it may have too "
        "little weight. Choose parameters that straighten it, or give a gradient."
    )
    return [Problem("not_mixed", message.format(density.space.describe(point, digits=3))) for point in points[:1]]
