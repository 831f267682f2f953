"""Student t laws that stand in for modes. Their constants are known, and they take only as much room as they need."""

import math
from typing import Any, NamedTuple

import numpy as np

from ulam.mcmc.ensemble import parts
from ulam.mcmc.ensemble.bends import Bend, straightened
from ulam.mcmc.ensemble.moves import log_t
from ulam.mcmc.metric import Metric

_LARGEST_DENSE = 128  # dimensions, if a gradient has given the shape already


class Law(NamedTuple):
    """Its shape is a `Metric`'s: a scale for each coordinate, after stretches along orthonormal directions.

    It may lie along a curved ridge, which `shears` straighten. `spread`, `force`, `factor` and `metric` omit those.
    """

    mean: Any
    scale: Any
    directions: Any  # (rank, size)
    stretches: Any
    freedom: Any
    log_constant: Any
    shears: Bend  # stacked

    @staticmethod
    def of(mean: np.ndarray, scale: np.ndarray, directions: np.ndarray, stretches: np.ndarray, freedom: float) -> Law:
        log_volume = np.log(scale).sum() + np.log(stretches).sum()
        none = Bend(directions[:0], stretches[:0], directions[:0])  # type: ignore[arg-type]
        return Law(
            mean, scale, directions, stretches, freedom, parts.log_constant(freedom, len(mean)) - log_volume, none
        )

    @staticmethod
    def of_factor(mean: np.ndarray, factor: np.ndarray, freedom: float | None = None) -> Law:
        scale = np.hypot.reduce(factor, axis=1, initial=0)
        axes, stretches, _ = np.linalg.svd(factor / scale[:, None])
        return Law.of(mean, scale, axes.T, np.maximum(stretches, 1e-9), freedom or parts.most_freedom(len(mean)))

    def whitened(self, x: Any) -> Any:
        """It takes NumPy's or JAX's arrays, as `log_density` does."""
        return _stretched((straightened(self.bends, x) - self.mean) / self.scale, self.directions, 1 / self.stretches)

    def spread(self, z: np.ndarray) -> np.ndarray:
        """Whitened offsets, in free coordinates."""
        return self.scale * _stretched(z, self.directions, self.stretches)

    def force(self, gradients: np.ndarray) -> np.ndarray:
        """Gradients, in whitened coordinates."""
        return _stretched(self.scale * gradients, self.directions, self.stretches)

    def radii(self, x: Any) -> Any:
        """Squared."""
        return x.__array_namespace__().einsum("...i,...i", z := self.whitened(x), z)

    def log_density(self, x: Any) -> Any:
        return self.log_constant + log_t(self.radii(x), self.freedom, len(self.mean))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        radii = np.sqrt(self.freedom / rng.chisquare(self.freedom, (count, 1)))
        straight = self.mean + self.spread(radii * rng.standard_normal((count, len(self.mean))))
        return straightened([bend._replace(shift=-bend.shift) for bend in reversed(self.bends)], straight)

    @property
    def bends(self) -> list[Bend]:
        return [Bend(*(each[k] for each in self.shears)) for k in range(len(self.shears.across))]  # type: ignore[index]

    def along(self, bends: list[Bend]) -> Law:
        return self._replace(shears=Bend(*map(np.array, zip(*bends)))) if bends else self  # type: ignore[arg-type]

    @property
    def factor(self) -> np.ndarray:
        return self.spread(np.eye(len(self.mean))).T

    @property
    def metric(self) -> Metric:
        is_used = self.stretches != 1
        return Metric.of(self.scale, self.directions[is_used], self.stretches[is_used])


def _stretched(z: Any, directions: Any, stretches: Any) -> Any:
    return z + (z @ directions.T * (stretches - 1)) @ directions if len(stretches) else z


def of_metric(metric: Metric) -> Law:
    size, rank = len(metric.scale), metric.rank
    return Law.of(
        0 * metric.scale, metric.scale, metric.directions.reshape(-1, size)[:rank], 1 + metric.gains.ravel()[:rank], 30
    )


def resized(prior: Law, points: np.ndarray) -> Law:
    """With the place and the size of the points, and its own shape."""
    mean = points.mean(axis=0)
    stretch = math.sqrt(prior._replace(mean=mean).radii(points).mean() / len(mean))
    return Law.of(mean, prior.scale * stretch, prior.directions, prior.stretches, prior.freedom)


def fit(points: np.ndarray, count: float, prior: Law | None = None) -> Law:
    """To points that are worth `count` independent ones. Where they cannot tell, it keeps the shape of `prior`."""
    size, mean = points.shape[1], points[0] + (points - points[0]).mean(axis=0)
    is_dense = size <= _LARGEST_DENSE or prior is None
    if prior is None:
        scale = abs(points - mean).max(axis=0)
        prior = Law.of(
            mean, np.where(scale > 0, scale, 1e-12 * abs(mean) + 1e-150), np.empty((0, size)), np.empty(0), 30
        )
    prior = prior._replace(mean=mean)
    z = prior.whitened(points)
    radii = np.vecdot(z, z)
    z = z / np.sqrt(np.maximum(1, radii / (6 * np.median(radii) + 1e-300)))[:, None]  # Far points count less.
    logs = np.log(np.maximum(np.vecdot(z.T, z.T) / len(z), 1e-12)) / 2
    trust = max(0.0, 1 - 0.5 / count / (logs.var() + 1e-300))
    widths = np.exp(trust * logs + (1 - trust) * logs.mean())
    if is_dense:
        values, axes = np.linalg.eigh((z / widths).T @ (z / widths) / len(z))
        law = Law.of_factor(mean, prior.factor * widths @ axes * np.sqrt(_denoised(values, count)))
    else:
        law = Law.of(mean, prior.scale * widths, prior.directions, prior.stretches, 30)
    freedom, stretch = parts.tails(law.radii(points[:: -(-len(points) // 1024)]), size)
    return Law.of(mean, law.scale * math.sqrt(stretch), law.directions, law.stretches, freedom)


def _denoised(values: np.ndarray, count: float) -> np.ndarray:
    """Eigenvalues that chance alone could have parted (Marchenko and Pastur, 1967) are made equal."""
    reach = math.sqrt(len(values) / count)
    level = values.mean() if reach > 0.7 else np.median(values) / (1 - reach**2 / 3)
    is_usual = (values < level * (1 + reach) ** 2) & ((values > level * (1 - reach) ** 2) | (reach > 0.7))
    values = np.where(is_usual, values[is_usual].sum() / max(1, is_usual.sum()), values)
    return np.maximum(values, 1e-14 * values[-1] + 1e-24)
