"""Climb from many points at once to the summits of a function, and measure their shapes, from its values alone."""

import math
from typing import NamedTuple

import numpy as np

from ulam.core.space import Point, Space
from ulam.targets.pointwise import row
from ulam.targets.terrain import Terrain

LARGEST = 100  # dimensions
KEPT = 256  # points of a cloud
_MOST_LAYERS = 8
_WALL = 8.0  # A point of zero density counts as lying this far below.
_STRIDES = np.array([1 / 256, 1 / 32, 1 / 8, 1 / 3, 0.6, 1, 1.5, 3, 8, 32])


class Cloud(NamedTuple):
    free: np.ndarray
    heights: np.ndarray  # (point, layer)

    @staticmethod
    def of(space: Space, point: Point, levels: np.ndarray) -> Cloud:
        """The highest of these points, whose `levels` are without the Jacobian."""
        if not len(rows := highest(levels, KEPT)):
            return Cloud(np.empty((0, space.size)), levels[:0])
        free = space.unconstrain(row(point, rows))
        heights, is_inside = levels[rows] + np.reshape(space.constrain(free)[1], (-1, 1)), np.isfinite(free).all(axis=1)
        return Cloud(free[is_inside], heights[is_inside])

    def plus(self, other: Cloud) -> Cloud:
        return Cloud(*map(np.concatenate, zip(self, other)))

    def highest(self) -> Cloud:
        rows = highest(self.heights, KEPT)
        return Cloud(self.free[rows], self.heights[rows])


def highest(heights: np.ndarray, count: int) -> np.ndarray:
    """The rows with the highest finite values of each layer: about `count` in all."""
    each = min(len(heights), max(4, count // heights.shape[1]))
    rows = np.unique(np.argpartition(-heights, each - 1, axis=0)[:each]) if each else np.empty(0, int)
    return rows[(heights[rows] > -np.inf).any(axis=1)]


class Summits(NamedTuple):
    centre: np.ndarray
    frame: np.ndarray  # Its columns are one deviation long.
    height: np.ndarray
    layer: np.ndarray
    share: np.ndarray  # of its layer's mass, roughly

    @property
    def is_single(self) -> bool:
        return bool(self.share[1:].sum() < 1e-6)

    def leave_open(self, cloud: Cloud) -> Cloud:
        """The points that stand clearly above the slopes of all these summits, with zeros in the other layers."""
        slopes = np.full(cloud.heights.shape, -np.inf)
        for centre, frame, height, layer, _ in zip(*self):
            radii = (((cloud.free - centre) @ inverse(frame).T) ** 2).sum(axis=1)
            slopes[:, layer] = np.fmax(slopes[:, layer], height + 1 - radii / 3)
        return Cloud(cloud.free, np.where(cloud.heights > slopes, cloud.heights, -np.inf))


def inverse(frames: np.ndarray) -> np.ndarray:
    """Their rows may differ in scale by any factor."""
    rows = abs(frames).max(axis=-1, keepdims=True)
    return np.linalg.inv(frames / rows) / rows.mT


def climbers(terrain: Terrain) -> int:
    return max(2, min(32, terrain.means.effort // max(512, 8 * terrain.space.size**2)))


def climb(
    terrain: Terrain,
    cloud: Cloud,
    enough: float = 0.05,
    earlier: Summits | None = None,
    most: int = 32,
    steps: int = 60,
) -> Summits:
    """From at `most` so many points with no better one near them, by Newton's steps until they gain less than `enough`.

    The summits come by their share, largest first.
    """
    space = terrain.space
    rows, layer = _starts(cloud, min(most, climbers(terrain)))
    centre, height = cloud.free[rows], cloud.heights[rows, layer]
    sizes = np.where(space.is_bounded | (centre == 0), 1, np.maximum(abs(centre), np.median(abs(cloud.free), axis=0)))
    frame = 0.3 * sizes[:, :, None] * np.eye(space.size)
    is_moving = np.ones(len(rows), bool)
    if earlier:
        centre, frame, height, layer = map(np.concatenate, zip((centre, frame, height, layer), earlier))
        is_moving = np.arange(len(layer)) < len(rows)
    for _ in range(steps):
        k = np.flatnonzero(is_moving)
        centre[k], frame[k], height[k], is_moving[k] = step(terrain, centre[k], frame[k], height[k], layer[k], enough)
        is_new = _distinct(centre, frame, height, layer)
        centre, frame, height, layer, is_moving = (each[is_new] for each in (centre, frame, height, layer, is_moving))
        if not is_moving.any():
            break
    masses = height + np.linalg.slogdet(frame)[1]
    shares = 1 / np.exp(masses - masses[:, None]).sum(axis=1, where=layer == layer[:, None])
    order = np.argsort(-np.nan_to_num(shares), kind="stable")[: max(1, np.count_nonzero(shares > 1e-9))]
    return Summits(centre[order], frame[order], height[order], layer[order], np.nan_to_num(shares[order], nan=1.0))


def _starts(cloud: Cloud, count: int) -> tuple[np.ndarray, np.ndarray]:
    x = np.arcsinh(cloud.free)
    squares = (x * x).sum(axis=1)
    distances = squares + squares[:, None] - 2 * x @ x.T
    layers = np.flatnonzero((cloud.heights > -np.inf).any(axis=0))
    layers = layers[:: -(-len(layers) // _MOST_LAYERS)]
    found = []
    for layer in layers:
        heights = cloud.heights[:, layer]
        order = np.argsort(-heights, kind="stable")[: np.count_nonzero(heights > -np.inf)]
        is_better = np.tri(len(order), k=-1, dtype=bool)
        isolation = np.min(distances[np.ix_(order, order)], axis=1, where=is_better, initial=np.inf)
        # Distance alone would choose only outliers, and rank alone only one peak.
        scores = isolation / (4 + np.arange(len(order))) ** min(1, 2 / x.shape[1])
        found += [(k, layer) for k in order[np.argsort(-scores)[: max(2, count // len(layers))]]]
    rows, which = np.array(found).T
    return rows, which


def step(
    terrain: Terrain, centre: np.ndarray, frame: np.ndarray, height: np.ndarray, layer: np.ndarray, enough: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """One of Newton's steps for each climber. Returns the new centres, frames and heights, and which still move."""
    count, size = centre.shape
    each, (i, j) = np.arange(count), np.triu_indices(size, 1)

    def rises(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = centre[:, None] + offsets @ frame.mT
        heights = terrain.heights(points.reshape(-1, size)).reshape(count, points.shape[1], -1)
        return points, heights[each, :, layer] - height[:, None]

    # Differences over a whole deviation see through kinks and ripples.
    half = np.eye(size)
    if not terrain.gradients:
        half = np.vstack([half, (half[i] + half[j]) * math.sqrt(0.5)])
    stencil, around = rises(np.vstack([half, -half]))
    up, down = np.where(around > -np.inf, around, -_WALL).reshape(count, 2, -1).swapaxes(0, 1)
    is_open = np.minimum(*around.reshape(count, 2, -1).swapaxes(0, 1)) > -np.inf
    bends, slopes = -(up + down), (up - down)[:, :size] / 2
    hessian = np.zeros((count, size, size))
    can_mix = is_open[:, i] & is_open[:, j] & (abs(bends).max(axis=1, keepdims=True) < 1e6)
    if terrain.gradients:
        forces = terrain.gradients(stencil.reshape(-1, size))[1].reshape(stencil.shape) @ frame
        changes = np.nan_to_num(forces[:, size:] - forces[:, :size])
        mixed = (changes[:, i, j] + changes[:, j, i]) / 4
    else:
        mixed, can_mix = bends[:, size:] - (bends[:, i] + bends[:, j]) / 2, can_mix & is_open[:, size:]
    hessian[:, i, j] = hessian[:, j, i] = np.where(can_mix, mixed, 0)
    hessian[:, range(size), range(size)] = bends[:, :size]
    curvatures, axes = np.linalg.eigh(np.nan_to_num(hessian, posinf=1e300, neginf=-1e300))
    curvatures = abs(curvatures)
    newton = (slopes[:, None] @ axes / np.maximum(curvatures, 1e-3)[:, None]) @ axes.mT
    line, along = rises(newton * _STRIDES[:, None])
    points = np.concatenate([centre[:, None], line, stencil], axis=1)
    gains = np.hstack([np.zeros((count, 1)), along, around])
    best = gains.argmax(axis=1)
    gain, walled = gains[each, best], (around == -np.inf).mean(axis=1)
    is_shaped = (abs(np.log(curvatures)) < 1).all(axis=1)
    # At a wall the frame would shrink for ever, though the mass on the open side is no narrower.
    is_held = (walled > 0) & (walled <= 0.5) & (np.where(is_open[:, :size], abs(bends[:, :size]), 0).max(axis=1) < 8)
    is_done = (gain < enough + 1e-14 * abs(height)) & (is_shaped | is_held)
    stretch = np.where(walled[:, None] == 1, 1 / 16, np.clip(curvatures, 1 / 16, 1e8) ** -0.5)
    reshaped = frame @ axes * stretch[:, None]
    lengths = abs(reshaped).max(axis=2)
    is_lost = ~((lengths > 4 * np.spacing(abs(centre))) & (lengths < 1e100)).all(axis=1)
    is_lost |= np.linalg.cond(np.nan_to_num(reshaped / lengths[:, :, None])) > 1e12
    frame = np.where(((is_done & is_held) | is_lost)[:, None, None], frame, reshaped)
    return points[each, best], frame, height + gain, ~(is_done | is_lost)


def _distinct(centre: np.ndarray, frame: np.ndarray, height: np.ndarray, layer: np.ndarray) -> np.ndarray:
    """Which climbers have no higher one within about a deviation, as both see it."""
    z = inverse(frame) @ (centre[None] - centre[:, None]).mT
    is_near = (z * z).sum(axis=1) < 1 + centre.shape[1] / 4
    rank = np.argsort(np.argsort(-height, kind="stable"))
    return ~(is_near & is_near.T & (rank < rank[:, None]) & (layer == layer[:, None])).any(axis=1)
