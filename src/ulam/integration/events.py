"""Find each region of a rare event, at its likeliest point.

In many dimensions, points that are scattered at random reach some regions only far from there, so no climb starts in
those. Here the density's own draws are stretched until they hit, and every hit is then drawn back in.
"""

import numpy as np

from ulam.integration.climbing import Cloud, Summits, inverse
from ulam.integration.integrand import Integrand

_STRETCHES = 1.3, 12
_MOST_HITS, _TRIES, _MOST_ROUNDS = 64, 8, 80


def likeliest(integrand: Integrand, draws: np.ndarray, columns: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Points where the function's `columns` are off their origin. They and the `draws` are in free coordinates."""
    centre, effort = np.median(draws, axis=0), integrand.means.effort

    def offsets(*shape: int) -> np.ndarray:
        first, second = draws[rng.integers(len(draws), size=(2, *shape))]
        return (first - second) / 2**0.5

    def heights(free: np.ndarray) -> np.ndarray:
        return integrand.heights(free.reshape(-1, len(centre)))[:, 1 + columns].max(axis=1).reshape(free.shape[:-1])

    points = centre + np.geomspace(*_STRETCHES, effort // 8)[:, None] * offsets(effort // 8)
    hits = np.flatnonzero((levels := heights(points)) > -np.inf)[: min(_MOST_HITS, effort // 256)]
    points, levels, each = points[hits], levels[hits], np.arange(len(hits))
    for _ in range(_MOST_ROUNDS if len(hits) else 0):
        sizes = rng.uniform(0, 0.5, (len(hits), _TRIES, 1))
        trials = centre + (points - centre)[:, None] * (1 - sizes**2 / 2) + sizes * offsets(len(hits), _TRIES) / 2
        best = (found := heights(trials)).argmax(axis=1)
        is_better = found[each, best] > levels
        points[is_better], levels[is_better] = trials[each, best][is_better], found[each, best][is_better]
    return points


def lie_one_way(points: np.ndarray, draws: np.ndarray) -> bool:
    """Seen from the middle of the draws, in units of their spread."""
    offsets = (points - np.median(draws, axis=0)) / draws.std(axis=0)
    products = offsets @ np.linalg.pinv(np.corrcoef(draws.T)) @ offsets.T
    return bool((products > 0.25 * np.sqrt(np.outer(*[products.diagonal()] * 2))).all())


def with_region(summits: Summits, lacking: Cloud) -> Summits:
    """With one more, for the region of the highest of these points. Its shape is the density's, but thin outwards."""
    best, layer = np.unravel_index(lacking.heights.argmax(), lacking.heights.shape)
    centre, frame = (each[summits.layer.argmin()] for each in summits[:2])
    z = (lacking.free - centre) @ inverse(frame).T
    middle = z[(z @ z[best] > z[best] @ z[best] / 2) & (lacking.heights[:, layer] > -np.inf)].mean(axis=0)
    reach = max(2.0, float(np.linalg.norm(middle)))
    thin = frame - (1 - 1.5 / reach) * np.outer(frame @ middle, middle) / reach**2
    new = centre + frame @ middle, thin, lacking.heights[best, layer], layer, 0.5
    return Summits(*(np.concatenate([[one], others]) for one, others in zip(new, summits)))
