"""Search for the peaks of a function of several variables: where to start from, and when to stop."""

import numpy as np

from ulam.core.domains import Interval
from ulam.core.space import Point, Space
from ulam.integration.climbing import KEPT, LARGEST, Cloud, Summits, climb, climbers
from ulam.integration.product import Product
from ulam.targets.terrain import Means, Terrain

_MOST_SUMMITS, _MOST_ALIKE = 100, 12


def landmark_points(
    space: Space, means: Means, rng: np.random.Generator, borders: bool = True, most: int = 1 << 30
) -> Point:
    """Points made of the numbers in the formula, and with `borders`, points that all but touch a face or a corner.

    Of each kind there are about `most` at most.
    """
    length = len(space.labels)
    middle = np.concatenate([values.ravel() for values in space.constrain(np.full(space.size, 1e-3))[0].values()])
    low, high = np.full((2, length), [[-np.inf], [np.inf]])
    for name, domain in space.domains.items():
        if isinstance(domain, Interval):
            low[space.rows[name]], high[space.rows[name]] = domain.low.ravel(), domain.high.ravel()
    whole = [array.reshape(-1, length)[:KEPT] for array in means.landmarks if array.shape[-1:] == (length,)]
    numbers = means.numbers(between=length == 1)
    firsts, ends = np.searchsorted(numbers, low, side="right"), np.searchsorted(numbers, high)
    count = int(min(means.effort // 64, 3 * np.prod(np.maximum(ends - firsts, 1), dtype=float)))
    picks = np.minimum(firsts + (rng.random((count, length)) * (ends - firsts)).astype(int), len(numbers) - 1)
    diagonal = np.repeat(numbers[firsts.min() : ends.max(), None], length, axis=1)
    kinds = [
        np.vstack([middle, *(sorted(whole, key=len) if most < KEPT else whole)])[: 2 * most],
        diagonal,
        numbers[picks],
    ]
    if borders:
        near = [end + (middle - end) * 1e-9 for end in (low, high)]
        kinds.insert(1, np.where(list(np.ndindex(*[2] * length)), *near) if length <= 4 else middle[None])
        kinds += [np.where(np.eye(min(length, LARGEST), length), each, middle) for each in near]
    table = np.vstack([kinds[0], *(rows[:: 1 + len(rows) // most] for rows in kinds[1:])])
    return space.point(np.where((table > low) & (table < high), table, middle))


def _scattered(terrain: Terrain, rng: np.random.Generator, count: int, decades: float) -> Cloud:
    """Points at sizes spread over so many powers of ten, and at the sizes of the landmarks."""
    space = terrain.space
    free = Product.plain(space).free(space, rng.uniform(1e-12, 1, (count, space.size)))
    if not space.is_bounded.all():
        sizes = np.ones_like(free)
        sizes[1::3] = 10 ** rng.normal(0, decades, (len(sizes[1::3]), 1))
        sizes[2::3] = rng.choice(terrain.means.numbers(), sizes[2::3].shape) * 10 ** rng.normal(size=sizes[2::3].shape)
        free *= np.where(space.is_bounded, 1, sizes)
    return Cloud(free, terrain.heights(free))


def crossed(rng: np.random.Generator, centres: np.ndarray, count: int) -> np.ndarray:
    """Peaks often come in symmetric sets. `count` points mix known ones' coordinates, and as many reorder them."""
    size = centres.shape[1]
    mixed = centres[rng.integers(len(centres), size=(count, size)), np.arange(size)]
    return np.vstack([mixed, rng.permuted(centres[rng.integers(len(centres), size=count)], axis=1)])


def search(terrain: Terrain, rng: np.random.Generator, known: Cloud | None = None) -> Summits | None:
    """None if no point has any mass. Where there are several peaks, it goes on until many starts find no other."""
    space, effort = terrain.space, terrain.means.effort
    if known is None:
        free = space.unconstrain(landmark_points(space, terrain.means, rng))
        free = np.where(np.isfinite(free), free, 0.0)
        known = Cloud(free, terrain.heights(free))
    for count in [effort // 32] + [effort] * (8 + effort // 1024):
        if len((cloud := known.plus(_scattered(terrain, rng, count, decades=3)).highest()).free):
            break
    else:
        return None
    (summits, count), in_vain = _thinned(terrain, climb(terrain, cloud)), 0
    while 1 < count < _MOST_SUMMITS and in_vain < 3 * count:
        more = _scattered(terrain, rng, effort // 8, decades=1)
        more = more.plus(Cloud(free := crossed(rng, summits.centre, KEPT // 2), terrain.heights(free)))
        cloud, before = summits.leave_open(more if in_vain else more.plus(known)).highest(), count
        if len(cloud.free):
            summits, count = _thinned(terrain, climb(terrain, cloud, earlier=summits))
        in_vain = 0 if count > before else in_vain + climbers(terrain)
    return summits


def _thinned(terrain: Terrain, summits: Summits) -> tuple[Summits, int]:
    """Only a few summits of each ridge or plateau; and how many peaks with valleys between them a layer has at most."""
    centre, layer, count = summits.centre, summits.layer, len(summits.layer)
    groups = np.arange(count)
    if count > 1:
        distances = ((np.arcsinh(centre) - np.arcsinh(centre)[:, None]) ** 2).sum(axis=2)
        i = np.repeat(groups, min(4, count - 1))
        j = np.argsort(distances + 1e300 * (layer != layer[:, None]), axis=1)[:, 1:5].ravel()
        way = centre[i] + np.array([0.27, 0.5, 0.77])[:, None, None] * (centre[j] - centre[i])
        lowest = terrain.heights(np.concatenate(way)).reshape(3, len(i), -1).min(axis=0)[np.arange(len(i)), layer[i]]
        is_joined = (layer[i] == layer[j]) & (lowest > np.minimum(summits.height[i], summits.height[j]) - 3)
        for first, second in zip(i[is_joined], j[is_joined]):
            groups[groups == max(groups[first], groups[second])] = min(groups[first], groups[second])
    is_kept = np.tril(groups == groups[:, None]).sum(axis=1) <= _MOST_ALIKE
    totals = np.bincount(groups, summits.share, count)
    shares = summits.share * (totals / np.maximum(np.bincount(groups, summits.share * is_kept, count), 1e-300))[groups]
    thinned = Summits(*(each[is_kept] for each in summits._replace(share=shares)))
    return thinned, int(np.bincount(layer[totals > 1e-6], minlength=1).max())
