"""Cut a cloud of draws wherever an empty gap with a valley in it divides them."""

from collections.abc import Callable

import numpy as np

from ulam.mcmc.sampler import margin

Heights = Callable[[np.ndarray], np.ndarray]

_MOST_POINTS, _FLANK = 256, 6
_DEPTH = 2.0  # Chains cross a shallower valley often enough.
_WAY = np.array([0.15, 0.33, 0.5, 0.67, 0.85])[:, None, None]


def split(heights_at: Heights, points: np.ndarray, lp: np.ndarray, by_height: bool) -> list[np.ndarray]:
    """The rows of each group. `by_height` also parts a spike from the slab around it, though no valley lies between."""
    groups, pending = [], [np.arange(len(points))]
    while pending:
        rows = pending.pop()
        if (is_above := _cut(heights_at, points[rows], lp[rows], by_height)) is None:
            groups.append(rows)
        else:
            pending += [rows[is_above], rows[~is_above]]
    return groups


def _cut(heights_at: Heights, points: np.ndarray, lp: np.ndarray, by_height: bool) -> np.ndarray | None:
    z = points - points[0]
    z -= z.mean(axis=0)
    z /= np.maximum(abs(z).mean(axis=0), 1e-300)
    radii = np.vecdot(z, z)
    axis = z[radii.argmax()]
    for _ in range(6):  # towards the longest axis
        axis = z @ axis @ z
        axis /= abs(axis).max() + 1e-300
    views = np.column_stack([z, z @ axis, np.sqrt(radii), lp])
    some = np.unique(views[:, -3], return_index=True)[1]  # A chain that lingers counts once.
    if len(some := np.sort(some)[:: -(-len(some) // _MOST_POINTS)]) < 2 * _FLANK:
        return None
    ranked = np.sort(views[some], axis=0)
    spans = ranked[_FLANK - 1 :] - ranked[: 1 - _FLANK]
    gaps = np.diff(ranked, axis=0)[_FLANK - 1 : 1 - _FLANK]
    scores = gaps / (ranked[-1] - ranked[0] + 1e-300) * (gaps > 1.2 * np.maximum(spans[:-_FLANK], spans[_FLANK:]))
    for view in np.argsort(-scores.max(axis=0))[:3]:
        if scores[place := scores[:, view].argmax(), view] < 0.06:
            break
        order = some[np.argsort(views[some, view])]
        below, above = order[place : place + _FLANK], order[place + _FLANK : place + 2 * _FLANK]
        is_spike = by_height and view == views.shape[1] - 1 and gaps[place, view] > margin(z.shape[1]) / 3
        if is_spike or _has_valley(heights_at, points, lp, below[::-1], above):
            return views[:, view] > ranked[place + _FLANK - 1, view] + gaps[place, view] / 2
    return None


def _has_valley(heights_at: Heights, points: np.ndarray, lp: np.ndarray, *flanks: np.ndarray) -> bool:
    """Between the flanks' means, which in many dimensions lie far higher than draws do. A hollow flank sends a draw."""
    rows = np.array(flanks)
    means = points[rows].mean(axis=1)
    heights = heights_at(means)
    is_solid = heights > lp[rows].min(axis=1)
    ends, heights = np.where(is_solid[:, None], means, points[rows[:, 0]]), np.where(is_solid, heights, lp[rows[:, 0]])
    return bool(are_parted(heights_at, ends[:1], ends[1:], heights.min())[0])


def are_parted(heights_at: Heights, starts: np.ndarray, ends: np.ndarray, lower: np.ndarray) -> np.ndarray:
    """Whether the straight line between each pair dips well below the `lower` of its ends."""
    way = starts + _WAY * (ends - starts)
    return ~(heights_at(np.concatenate(way)).reshape(len(way), -1) > lower - _DEPTH).all(axis=0)
