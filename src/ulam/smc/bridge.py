"""The constant from draws of the density, by bridge sampling (Meng and Wong, 1996).

It is importance sampling from a law fitted to some of the draws, in which the other draws make up for whatever the
law's own points seldom reach. Every term is bounded, so tails that are too light do no harm.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ulam.exact.search import usable
from ulam.mcmc import metric
from ulam.smc.cover import cover
from ulam.smc.law import of_metric
from ulam.smc.search import Mode
from ulam.stats.diagnostics import mean_error
from ulam.stats.weights import log_sum
from ulam.targets.density import Density

_MOST_NUMBERS = 1 << 20  # to work on at a time
_FEW = 12  # dimensions, in which draws alone give the shape


class Reading(NamedTuple):
    log_z: float
    of_points: float  # the variance that the law's points add
    of_draws: float
    overlap: float  # effective points on the bridge


def solve(points: np.ndarray, draws: np.ndarray, ess: float) -> tuple[float, np.ndarray, np.ndarray]:
    """The log of one density's constant over another's, from the log of their ratio at `draws` of it, which are worth
    `ess`, and at `points` of the other. Also the log of the chance that each would be taken for one of the other kind.
    """
    odds, log_z = math.log(ess / points.size), float(np.median(draws))
    for _ in range(100):
        of_points, of_draws = -np.logaddexp(0, log_z - odds - points), -np.logaddexp(0, draws - log_z + odds)
        step = log_sum(of_points) - log_sum(of_draws) - math.log(ess / draws.size)
        log_z += step
        if abs(step) < 1e-2 / math.sqrt(points.size):
            break
    return log_z, of_points, of_draws


class Bridge:
    """From draws `(chain, draw, size)` in free coordinates, which are worth `ess` independent ones."""

    def __init__(
        self, density: Density, draws: np.ndarray, lp: np.ndarray, ess: float, rng: np.random.Generator
    ) -> None:
        self._density, (chains, length, size) = density, draws.shape
        # A law looks too good to the draws that it was fitted to, and to their successors. Other chains are fair.
        step, thin = -(-draws.size // 3 // _MOST_NUMBERS), max(1, int(lp.size / ess / 8))
        some: Any
        later: Any
        some, later = np.s_[: chains // 3, ::step], np.s_[chains // 3 :, ::thin]
        if chains < 3:
            some, later = np.s_[:, : max(1, length // 3) : step], np.s_[:, length // 2 :: thin]
        early, prior = draws[some], None
        if size > _FEW and density.has_gradient and (density.is_compiled or size > 64):
            gradients = density.evaluate(early.reshape(-1, size))[1].reshape(early.shape)
            prior = of_metric(metric.estimate(early, gradients, metric.Metric.of(early.std(axis=(0, 1)))))
        points = early.reshape(-1, size)
        self._law = cover(points, lp[some].ravel(), min(len(points), ess / 3), prior, rng)
        self.mode = Mode(self._law.laws[0], 0.0, 0.0, points[0])
        blocks = np.array_split(draws[later].reshape(-1, size), 1 + draws[later].size // _MOST_NUMBERS)
        self._draws = lp[later] - np.concatenate([self._law.log_density(x) for x in blocks]).reshape(lp[later].shape)
        self.ess = min(self._draws.size, ess * 2 / 3)
        self._points: list[np.ndarray] = []

    @property
    def count(self) -> int:
        return sum(map(len, self._points))

    def add(self, count: int, rng: np.random.Generator) -> None:
        """At most so many points of the law."""
        effort = self._density.means.effort
        points = self._law.draw(min(count, _MOST_NUMBERS // self._density.space.size, effort**2 >> 14), rng)
        self._points.append(usable(self._density.values(points)) - self._law.log_density(points))
        self._density.forget([])

    def read(self) -> Reading:
        points = np.concatenate(self._points)
        if points.max() == -np.inf:
            return Reading(float(np.median(self._draws)), math.inf, 0.0, 0.0)
        log_z, of_points, of_draws = solve(points, self._draws, self.ess)
        overlap = log_sum(of_points)
        mean, _, error = mean_error(np.exp(of_draws - of_draws.max())[None])
        shares = np.exp(of_points - overlap)
        # A part of the density too small for any draw to have hit is worth up to one draw.
        doubt = np.nan_to_num(error[0] / mean[0]) ** 2 + self.ess**-2
        return Reading(log_z, float(len(points) * shares.var()), float(doubt), math.exp(overlap))
