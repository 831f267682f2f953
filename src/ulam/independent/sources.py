"""Where independent points come from, and the bound on the density over that of their source."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ulam.core.space import Space, as_rows
from ulam.exact.search import usable
from ulam.independent.given import Given
from ulam.integration import climbing
from ulam.integration.mixture import Mixture
from ulam.targets.terrain import Means, Terrain

_DEPTH = 30.0  # A bound need not hold where the log density is this far below its top: no draw will ever fall there.


class Fitted(NamedTuple):
    """A mixture as a source of free coordinates."""

    mixture: Mixture
    space: Space

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.mixture.free(self.space, rng.uniform(1e-300, 1, (count, self.mixture.size)))

    def log_density(self, free: np.ndarray) -> np.ndarray:
        return self.mixture.log_density(self.space, free)


Source = Given | Fitted


def highest_ratio(
    values: Callable[[np.ndarray], np.ndarray], source: Source, space: Space, known: np.ndarray, means: Means
) -> tuple[float, np.ndarray]:
    """The greatest log of the density over the source's, and where it is, by climbing from the `known` points.

    Those, and the arguments of `values`, are in the source's coordinates. Climbing is in those of the user's `space`.
    """

    def own(free: np.ndarray) -> tuple[np.ndarray, np.ndarray | float]:
        if isinstance(source, Fitted):
            return free, 0.0
        point, log_jacobian = space.constrain(free)
        return as_rows(point), log_jacobian

    free = known if isinstance(source, Fitted) else space.unconstrain(space.point(known))
    free = free[np.isfinite(free).all(axis=1)]
    rows, log_jacobian = own(free)
    floor = (usable(values(rows)) + log_jacobian).max() - _DEPTH - space.size

    def heights(free: np.ndarray) -> np.ndarray:
        rows, log_jacobian = own(free)
        logs = usable(values(rows))
        ratios = np.minimum(logs - source.log_density(rows), 1e300)
        return np.where(logs + log_jacobian > floor, ratios, -np.inf)[:, None]

    cloud = climbing.Cloud(free, heights(free)).highest()
    if space.size <= climbing.LARGEST:
        summits = climbing.climb(Terrain("", space, heights, means), cloud, enough=1e-3)
        cloud = cloud.plus(climbing.Cloud(summits.centre, summits.height[:, None]))
    best = cloud.heights.argmax()
    return float(cloud.heights[best, 0]), own(cloud.free[best, None])[0][0]
