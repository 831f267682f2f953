"""Fit Student t laws, and mixtures of them, to points of about unit spread."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from ulam.mcmc.ensemble.moves import log_t

MOST = 5
GAUSSIAN = 1000.0  # degrees of freedom


class Part(NamedTuple):
    mean: np.ndarray
    factor: np.ndarray
    freedom: float = 30
    weight: float = 1.0

    def radii(self, x: np.ndarray) -> np.ndarray:
        z = (x - self.mean) @ np.linalg.inv(self.factor).T
        return np.einsum("ij,ij->i", z, z)

    def log_constant(self) -> float:
        return math.log(self.weight) - np.linalg.slogdet(self.factor)[1] + log_constant(self.freedom, len(self.mean))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return self.log_constant() + log_t(self.radii(x), self.freedom, len(self.mean))

    def seen_from(self, origin: np.ndarray, frame: np.ndarray) -> Part:
        """In the coordinates `origin + frame @ z`."""
        return self._replace(mean=origin + frame @ self.mean, factor=frame @ self.factor)


Recipe = Callable[[np.ndarray], list[Part]]


def log_constant(freedom: float, size: int) -> float:
    return math.lgamma((freedom + size) / 2) - math.lgamma(freedom / 2) - size / 2 * math.log(freedom * math.pi)


def most_freedom(size: int) -> float:
    """Draws say little of the far tails, so a fit keeps these heavy. On a Gaussian that costs about a tenth."""
    return 10.0 + 3 * size


def merged(parts: list[Part]) -> Part:
    """One part with the mean and the spread of them all."""
    centre = np.sum([part.weight * part.mean for part in parts], axis=0)
    pieces = [np.column_stack([part.factor, part.mean - centre]) * math.sqrt(part.weight) for part in parts]
    return Part(centre, np.transpose(np.linalg.qr(np.hstack(pieces).T, mode="r")))


def single_recipes(prior: np.ndarray) -> Iterator[Recipe]:
    def recipe(trust: float, x: np.ndarray) -> list[Part]:
        return _with_tails([moments(x, prior, trust)], x)

    return (partial(recipe, trust) for trust in (1e-4, 0.05, 0.3, 0.6, 0.9, 0.99))


def mixture_recipes(chain_means: np.ndarray, distinct: int, rng: np.random.Generator) -> Iterator[Recipe]:
    """Parts for chains that stay apart, and parts that share out one body, if there are `distinct` points enough."""

    size = chain_means.shape[1]
    seeds = [far_apart(chain_means, count, rng) for count in (2, 4) if count <= len(chain_means)]
    seeds += [rng.normal(size=(count, size)) for count in (3, MOST) if distinct > 8 * count * size]
    return (partial(mixture, centres=centres, distinct=distinct) for centres in seeds)


def moments(x: np.ndarray, prior: np.ndarray, trust: float) -> Part:
    """With the covariance shrunk towards the shape of the factor `prior`. Far points count less."""
    z = (x - x.mean(axis=0)) @ np.linalg.inv(prior).T
    radii = np.einsum("ij,ij->i", x, x)
    values, vectors = np.linalg.eigh((z.T / np.maximum(1, radii / (4 * np.median(radii) + 10))) @ z / len(z))
    values = np.maximum(values, 1e-14 * values[-1] + 1e-300)
    # A little trust only fills in directions that the draws lack, and must not swamp those that are truly narrow.
    usual = values.mean() if trust > 0.1 else min(values.mean(), 3 * np.median(values))
    return Part(x.mean(axis=0), prior @ vectors * np.sqrt((1 - trust) * values + trust * usual))


def _with_tails(parts: list[Part], x: np.ndarray) -> list[Part]:
    """With the degrees of freedom, and the common stretch, that suit the points best."""
    size = x.shape[1]
    x = x[:: -(-len(x) // 1024)]
    radii = np.array([part.radii(x) for part in parts])
    radii = radii[np.argmax([[p.log_constant()] for p in parts] + log_t(radii, 30, size), axis=0), np.arange(len(x))]
    freedom, stretch = tails(radii, size)
    return [part._replace(factor=part.factor * math.sqrt(stretch), freedom=freedom) for part in parts]


def tails(radii: np.ndarray, size: int) -> tuple[float, float]:
    """The degrees of freedom for these squared radii, and by what to divide them."""
    freedoms = np.geomspace(3, most_freedom(size), 7)[:, None]
    stretch = np.full_like(freedoms, np.median(radii) / size + 1e-12)
    for _ in range(3):
        weights = 1 / (freedoms + radii / stretch)
        stretch = (weights @ radii / weights.sum(axis=1) / size)[:, None] + 1e-12
    heights = log_t(radii / stretch, freedoms, size).mean(axis=1) - size / 2 * np.log(stretch[:, 0])
    best = int(np.argmax(heights + [log_constant(freedom, size) for freedom in freedoms[:, 0]]))
    return freedoms[best, 0], stretch[best, 0]


def far_apart(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    chosen = [points[rng.integers(len(points))]]
    for _ in range(count):
        chosen.append(points[np.linalg.norm(points[:, None] - chosen, axis=2).min(axis=1).argmax()])
    return np.array(chosen[-count:])


def mixture(x: np.ndarray, centres: np.ndarray, distinct: int) -> list[Part]:
    return _with_tails(_gaussians(x, centres, distinct), x)


def _gaussians(x: np.ndarray, centres: np.ndarray, distinct: int) -> list[Part]:
    """Gaussians by expectation–maximisation. A part with few points borrows the shape that the parts have in common."""
    x = x[:: -(-len(x) // 2048)]
    count, size = x.shape
    logs = x @ centres.T - (centres**2).sum(axis=1) / 2
    shares = (logs == logs.max(axis=1, keepdims=True)).T * 1.0
    borrowed = (size + 2) * max(1.0, count / distinct)
    for _ in range(15):
        shares = shares[shares.sum(axis=1) > 1]
        totals = shares.sum(axis=1)
        means = shares @ x / totals[:, None]
        deviations = x - means[:, None]
        sums = (deviations * shares[..., None]).mT @ deviations
        common = sums.sum(axis=0) / count + 1e-12 * np.eye(size)
        factors = np.linalg.cholesky((sums + borrowed * common) / (totals + borrowed)[:, None, None])
        z = deviations @ np.linalg.inv(factors).mT
        logs = (np.log(totals) - np.linalg.slogdet(factors)[1])[:, None] - np.einsum("kij,kij->ki", z, z) / 2
        shares = np.exp(logs - logs.max(axis=0))
        shares /= shares.sum(axis=0)
    return [Part(mean, factor, weight=total / totals.sum()) for mean, factor, total in zip(means, factors, totals)]
