"""The constant from draws of the density, by bridge sampling (Meng and Wong, 1996).

It is importance sampling from a law fitted to some of the draws, in which the other draws make up for whatever the
law's own points seldom reach. Every term is bounded, so tails that are too light do no harm.
"""

import math
from typing import NamedTuple

import numpy as np

from ulam.core.domains import Interval
from ulam.core.space import as_rows
from ulam.exact.search import usable
from ulam.mcmc import metric
from ulam.smc.clouds import Cloud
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
        self,
        density: Density,
        has_gradient: bool,
        draws: np.ndarray,
        lp: np.ndarray,
        ess: float,
        rng: np.random.Generator,
    ) -> None:
        self._density, (chains, length, size) = density, draws.shape
        # A law looks too good to the draws that it was fitted to, and to their successors. Other chains are fair.
        step, thin = -(-draws.size // 3 // _MOST_NUMBERS), max(1, int(lp.size / ess / 8))
        parts = [np.s_[: chains // 3, ::step], np.s_[chains // 3 :, ::thin]]
        if chains < 3:
            parts = [np.s_[:, : max(1, length // 3) : step], np.s_[:, length // 2 :: thin]]  # type: ignore[list-item]
        early, later = (Cloud(draws[part].reshape(-1, size), lp[part].ravel()) for part in parts)
        count, prior = min(len(early.lp), ess / 3), None
        if size > _FEW and has_gradient and (density.is_compiled or size > 64):
            x = draws[parts[0]]
            gradients = density.evaluate(early.points)[1].reshape(x.shape)
            prior = of_metric(metric.estimate(x, gradients, metric.Metric.of(x.std(axis=(0, 1)))))
        self._law, self._is_plain = cover(*early, count, prior, rng), False
        self.mode = Mode(self._law.laws[0], 0.0, 0.0, early.points[0])
        ratios = self._ratios(later)
        # The map from a bounded coordinate to a free one bends whatever is straight, and crumples a parabola.
        if (
            size <= _FEW
            and density.space.is_bounded.any()
            and all(isinstance(each, Interval) for each in density.space.domains.values())
        ):
            rival, own = cover(*self._plain(early), count, None, rng), self._law
            self._law, self._is_plain = rival, True
            if (others := self._ratios(self._plain(later))).var() < ratios.var():
                ratios = others
            else:
                self._law, self._is_plain = own, False
        self._draws = ratios.reshape(lp[parts[1]].shape)
        self.unseen = 0.0 if has_gradient else self._law.unseen(ratios)
        self.ess = min(self._draws.size, ess * 2 / 3)
        self._points: list[np.ndarray] = []

    def _ratios(self, cloud: Cloud) -> np.ndarray:
        blocks = np.array_split(cloud.points, 1 + cloud.points.size // _MOST_NUMBERS)
        return cloud.lp - np.concatenate([self._law.log_density(x) for x in blocks])

    def _plain(self, cloud: Cloud) -> Cloud:
        point, log_jacobian = self._density.space.constrain(cloud.points)
        return Cloud(as_rows(point), cloud.lp - log_jacobian)

    @property
    def count(self) -> int:
        return sum(map(len, self._points))

    def add(self, count: int, rng: np.random.Generator) -> None:
        """At most so many points of the law."""
        effort = self._density.means.effort
        points = self._law.draw(min(count, _MOST_NUMBERS // self._density.space.size, effort**2 >> 14), rng)
        space = self._density.space
        free = space.unconstrain(space.point(points)) if self._is_plain else points
        lp = self._density.values(free) - (space.constrain(free)[1] if self._is_plain else 0)
        self._points.append(self._ratios(Cloud(points, usable(lp))))
        self._density.forget([])

    def read(self) -> Reading:
        points = np.concatenate(self._points)
        if points.max() == -np.inf:
            return Reading(float(np.median(self._draws)), math.inf, 0.0, 0.0)
        log_z, of_points, of_draws = solve(points, self._draws, self.ess)
        overlap = log_sum(of_points)
        mean, _, error = mean_error(np.exp(of_draws - of_draws.max())[None])
        shares = np.exp(of_points - overlap)
        # A part of the density too small for any draw to have hit is worth up to one draw. Chains enter the
        # arms of a curved one less often than their ESS suggests.
        doubt = np.nan_to_num(error[0] / mean[0]) ** 2 + ((1 if len(self._law.laws) == 1 else 6) / self.ess) ** 2
        return Reading(log_z, float(len(points) * shares.var()), float(doubt) + self.unseen**2, math.exp(overlap))
