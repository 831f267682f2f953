"""Find the walls against which draws pile up, as those of x^−½ do at 0.

Much of the mass may then lie in a sliver that no smooth guide would ever propose. The log of the distance from the wall
opens it out.
"""

import math

import numpy as np

from ulam.mcmc.ensemble.moves import Edges

# How far the nearest tenth of the draws reaches from a wall, over how far four tenths do. It is 0.21 for an
# exponential, and 0.25 ** (1 / a) for x ** (a - 1).
_PILED_UP = 0.15


def none(size: int) -> Edges:
    return Edges(np.full(size, -np.inf), np.full(size, np.inf), np.zeros(size), np.ones(size))


def find(x: np.ndarray, old_low: np.ndarray, old_high: np.ndarray, is_open: bool) -> tuple[np.ndarray, np.ndarray]:
    """The low and the high wall of each column, which are infinite where nothing piles up.

    No new one is looked for if the chains are in the open, since those that have not mixed also lie in piles. An old
    wall stands until a point is beyond it: draws that are not yet deep in the sliver may not show it again.
    """

    def walls(x: np.ndarray, old: np.ndarray) -> np.ndarray:
        new = np.array([-np.inf if is_open else _wall(column) for column in x.T])
        return np.where(np.isinf(new) & (old < x.min(axis=0)), old, new)

    return walls(x, old_low), -walls(-x, -old_high)


def _wall(column: np.ndarray) -> float:
    """The roundest number just below the draws. A chain that lingers somewhere counts once."""
    if len(values := np.unique(column)) < 50:
        return -np.inf
    least, tenth, more = np.quantile(values, [0, 0.1, 0.4]).tolist()
    if not tenth - least < _PILED_UP * (more - least):
        return -np.inf
    if least - (tenth - least) <= 0 < least:
        return 0.0
    for digits in range(-math.floor(math.log10(abs(least) + (more - least))) - 1, 320):
        wall = round(least, digits)
        wall = wall if wall < least else round(wall - 10.0**-digits, digits)
        if least - (tenth - least) <= wall < least:
            return wall
    return -np.inf


def fit(x: np.ndarray, low: np.ndarray, high: np.ndarray) -> Edges:
    """The map of the points `x` that opens these walls out, and keeps each coordinate's spread."""
    bare = Edges(low, high, 0 * x[0], 1 + 0 * x[0])
    with np.errstate(all="ignore"):
        opened = bare.opened(x)[0]
        return bare._replace(centre=opened.mean(axis=0), scale=np.nan_to_num(x.std(axis=0) / opened.std(axis=0), nan=1))
