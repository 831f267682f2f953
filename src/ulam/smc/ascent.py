"""Steepest ascent from many points at once, with Barzilai and Borwein's steps, in the whitened coordinates of a law."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax import lax

from ulam.engine import Batched
from ulam.smc.law import Law
from ulam.targets.density import Searchable

_FIRST_STEP = 0.02  # A short one measures the curvature. A long one could leave a narrow basin.
_NUDGE = 1e-3


class Climbers(NamedTuple):
    position: Any
    lp: Any
    slope: Any
    rate: Any  # The next step is this times the slope,
    longest: Any  # but no longer than this.
    gain: Any  # of the last step

    @staticmethod
    def at(position: np.ndarray, frame: Law) -> Climbers:
        """Their first step goes nowhere, and finds their slopes."""
        nothing = np.zeros(len(position))
        return Climbers(
            position, nothing - np.inf, 0 * position, nothing, 2 * np.sqrt(frame.radii(position)) + 3, nothing
        )

    def take(self, rows: np.ndarray) -> Climbers:
        return Climbers(*(each[rows] for each in self))


def _step(spread: Callable[[Any], Any], look: Callable[[Any], tuple[Any, Any]], old: Climbers) -> Climbers:
    """It takes NumPy's arrays for all climbers, or JAX's for one."""
    xp = old.position.__array_namespace__()
    squares = (old.slope * old.slope).sum(axis=-1) + 1e-300
    rate = xp.minimum(old.rate, old.longest / xp.sqrt(squares))
    lp, slope = look(trial := old.position + spread(rate[..., None] * old.slope))
    slope, is_better = xp.where(abs(slope) < 1e150, slope, 0.0), (lp > old.lp) & (lp < np.inf)
    # The next step would reach the top of the parabola that the two slopes imply. Without one, it grows.
    bend = 1 - (old.slope * slope).sum(axis=-1) / squares
    factor = xp.where(bend > 0, 1 / bend, 10.0)
    rate = rate * xp.where(is_better, factor, xp.maximum(0.1, xp.minimum(0.7 * factor, 0.5)))
    return Climbers(
        xp.where(is_better[..., None], trial, old.position),
        xp.where(is_better, lp, old.lp),
        xp.where(is_better[..., None], slope, old.slope),
        xp.where(rate > 0, rate, _FIRST_STEP / xp.sqrt((slope * slope).sum(axis=-1) + 1e-300)),
        old.longest,
        lp - old.lp,
    )


def _natively(value_and_gradient: Callable[..., Any], shared: Any, start: Climbers) -> Climbers:
    data, metric, count = shared

    def look(position: Any) -> tuple[Any, Any]:
        lp, gradient = value_and_gradient(data, position)
        return lp, metric.force(gradient)

    return lax.fori_loop(0, count, lambda _, old: _step(metric.velocity, look, old), start)


def ascend(density: Searchable, has_gradient: bool, frame: Law, climbers: Climbers, count: int) -> Climbers:
    if density.is_compiled and has_gradient:
        arguments = (density.data, frame.metric, np.int64(count)), climbers
        density.evaluations += count * len(climbers.lp)
        loop = partial(_natively, density.model.value_and_gradient)
        return density.kernel(
            "ascent", lambda: Batched(loop, *arguments, alone=(1 << 18) // (density.means.work + 100))
        )(*arguments)

    def look(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if has_gradient:
            lp, gradients = density.probe(points, True)
            return lp, frame.force(gradients)
        nearby = points[:, None] + frame.spread(_NUDGE * np.eye(points.shape[1] + 1, points.shape[1]))
        heights = density.probe(np.concatenate(nearby), False)[0].reshape(len(points), -1)
        return heights[:, -1], (heights[:, :-1] - heights[:, -1:]) / _NUDGE

    for _ in range(count):
        climbers = _step(frame.spread, look, climbers)
    return climbers
