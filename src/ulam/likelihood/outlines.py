"""A climb as seen along one or two coordinates, for a figure."""

from collections.abc import Sequence

import numpy as np

from ulam.core.space import as_rows
from ulam.likelihood.climb import Stop
from ulam.likelihood.surface import Surface

_MOST_REGIONS, _GRID = 25, 31


def outlines(
    surface: Surface, stops: Sequence[Stop], rows: Sequence[int], spread: np.ndarray
) -> tuple[np.ndarray, np.ndarray, list[np.ndarray], np.ndarray]:
    """The path, its heights, the shadows of its regions and a grid through its end, in these numbers of a point.

    `spread` is the covariance in free coordinates.
    """
    space, end = surface.space, stops[-1].free
    stops = [stops[k] for k in np.linspace(0, len(stops) - 1, min(len(stops), _MOST_REGIONS)).round().astype(int)]

    def numbers(free: np.ndarray) -> np.ndarray:
        return as_rows(space.constrain(free)[0])[:, rows].T

    # Where numbers are tied, as in a simplex, each goes with the coordinate that moves it most.
    effects, axes = abs(numbers(end + np.diag(surface.steps(end))) - numbers(end[None])), list[int]()
    for effect in effects:
        axes.append(int(np.where(np.isin(np.arange(len(end)), axes), -1, np.nan_to_num(effect)).argmax()))

    def moved(free: np.ndarray, places: np.ndarray) -> np.ndarray:
        points = np.tile(free, (len(places), 1))
        points[:, axes] = places
        return points

    turn = np.linspace(0, 2 * np.pi, 81)
    circle, regions = np.c_[np.cos(turn), np.sin(turn)][:, : len(axes)], []
    for stop in stops[:-1]:
        shape = np.diag(stop.shape[axes]) if stop.shape.ndim == 1 else stop.shape[np.ix_(axes, axes)]
        squares, directions = np.linalg.eigh(np.nan_to_num(shape, posinf=0))
        regions.append(
            numbers(moved(stop.free, stop.free[axes] + stop.radius * circle * np.sqrt(squares.clip(0)) @ directions.T))
        )

    path = np.array([stop.free for stop in stops])
    low, high = path[:, axes].min(axis=0), path[:, axes].max(axis=0)
    errors = np.nan_to_num(np.sqrt(spread.diagonal()[axes]), posinf=0)
    margin = np.maximum(0.3 * (high - low), np.minimum(2 * errors, np.where(space.is_mapped[axes], 1, np.inf)))
    lines = np.linspace(low - margin, high + margin, _GRID if len(axes) > 1 else 4 * _GRID).T
    mesh = np.array(np.meshgrid(*lines))
    points = moved(end, mesh.reshape(len(axes), -1).T)
    grid = np.vstack([numbers(points), list(map(surface.value, points))]).reshape(-1, *mesh.shape[1:])
    return numbers(path), np.array([stop.value for stop in stops]), regions, grid
