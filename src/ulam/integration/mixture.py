"""A law with heavy tails on free coordinates, fitted to a function's peaks. It is a chart, and a proposal."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError
from ulam.core.space import Space
from ulam.engine.random import box_muller
from ulam.integration import peaks
from ulam.integration.climbing import LARGEST, Summits, inverse
from ulam.integration.product import Placed, Product
from ulam.integration.sobol import REPLICATES, Scrambles
from ulam.stats.weights import effective_size, normalised
from ulam.targets.terrain import Terrain

MOST_PARTS = 64
_MOST_SPLIT, _MOST_ROUNDS = 12, 12
_LEAST_BASE, _LEAST_SKIRT, _LEAST_PART = 0.03, 0.08, 0.01
_STRETCH = 0.35
_GOOD = 0.7  # effective draws a draw


class Mixture(NamedTuple):
    """Each part is a Gaussian core and a Cauchy skirt of one shape. The base covers whatever they miss."""

    base: Product
    centres: Any
    factors: Any
    inverses: Any
    log_volumes: Any
    shares: Any  # of the first core, the first skirt, and so on, and last of the base

    @staticmethod
    def of(base: Product, centres: np.ndarray, factors: np.ndarray, masses: np.ndarray, rest: float) -> Mixture:
        """`masses` has a row for each part, with its core's and its skirt's. `rest` is the base's."""
        parts = np.maximum(masses.sum(axis=1) / (masses.sum() + rest), _LEAST_PART / max(1, len(masses) / 8))
        skirts = np.maximum(masses[:, 1] / (masses.sum(axis=1) + 1e-300), _LEAST_SKIRT)
        shares = np.append(np.column_stack([1 - skirts, skirts]) * parts[:, None], rest / (masses.sum() + rest))
        shares[-1] = max(shares[-1], _LEAST_BASE)
        # Shares that are whole numbers of Sobol's cells cut none of them.
        cells = 256 if len(parts) <= 4 else 4096
        counts = 1 + np.diff(np.round(np.cumsum(shares) / shares.sum() * (cells - len(shares))), prepend=0)
        return Mixture(base, centres, factors, inverse(factors), np.linalg.slogdet(factors)[1], counts / cells)

    @property
    def size(self) -> int:
        """Of the cube. Its first axis picks a term, and the rest make normals, with one to spare for a skirt."""
        return 3 + self.base.size // 2 * 2

    def widened(self) -> Mixture:
        """Weights that die away in the tails are safer than even ones, and suit quasi-random points better."""
        stretch = 1 + _STRETCH / math.sqrt(size := self.base.size)
        return self._replace(
            factors=self.factors * stretch,
            inverses=self.inverses / stretch,
            log_volumes=self.log_volumes + size * math.log(stretch),
        )

    def _picks(self, u: Any) -> Any:
        """For each term, whether it is the one that places the point."""
        ends = u.__array_namespace__().cumsum(self.shares)
        return (u[..., :1] >= ends - self.shares) & (u[..., :1] < ends)

    def free(self, space: Space, u: Any) -> Any:
        xp, size, picks = u.__array_namespace__(), self.base.size, self._picks(u)
        normals = box_muller(u[..., 1 : 2 + size // 2], u[..., 2 + size // 2 :])
        is_skirt = picks[..., 1::2].any(axis=-1, keepdims=True)
        z = normals[..., :size] * xp.where(is_skirt, 1 / abs(normals[..., size : size + 1]), 1.0)
        each = self.centres + xp.tensordot(z, self.factors, (-1, 2))
        own = xp.where((picks[..., :-1:2] | picks[..., 1::2])[..., None], each, 0.0).sum(axis=-2)
        return xp.where(picks[..., -1:], self.base.free(space, u[..., 1 : 1 + size]), own)

    def radii(self, free: Any) -> Any:
        """The squared distance from each part, in its own frame."""
        z = free.__array_namespace__().einsum(
            "...kj,kij->...ki", free[..., None, :] - self.centres, self.inverses, optimize=True
        )
        return (z * z).sum(axis=-1)

    def logs(self, space: Space, free: Any, radii: Any) -> Any:
        """The terms of the density, along a last axis in the order of `shares`."""
        xp, size = free.__array_namespace__(), self.base.size
        core = -radii / 2 - size / 2 * math.log(2 * math.pi)
        skirt = math.lgamma((size + 1) / 2) - (size + 1) / 2 * (math.log(math.pi) + xp.log1p(radii))
        parts = (xp.stack([core, skirt], axis=-1) - self.log_volumes[:, None]).reshape(*free.shape[:-1], -1)
        return xp.concatenate([parts, self.base.log_base(space, free)[..., None]], axis=-1) + xp.log(self.shares)

    def log_density(self, space: Space, free: Any) -> Any:
        return _log_sum(self.logs(space, free, self.radii(free)))

    def place(self, space: Space, u: Any) -> Placed:
        """The terms share the integrand by their squares (Veach and Guibas, 1995).

        That leaves the skirts next to nothing of what a core covers well.
        """
        point, log_jacobian = space.constrain(free := self.free(space, u))
        logs = self.logs(space, free, self.radii(free))
        own = u.__array_namespace__().where(self._picks(u), logs, 0.0).sum(axis=-1)
        return Placed(point, 1.0, log_jacobian + own - _log_sum(2 * logs))


def _log_sum(logs: Any) -> Any:
    xp, top = logs.__array_namespace__(), logs.max(axis=-1)
    return xp.where(top > -np.inf, top + xp.log(xp.exp(logs - top[..., None]).sum(axis=-1)), top)


def around(summits: Summits, space: Space) -> Product:
    """A chart whose unbounded axes have the place and the spread of the first summit."""
    return Product.plain(space)._replace(
        centre=summits.centre[0], scale=np.hypot.reduce(summits.frame[0], axis=1, initial=0)
    )


def fit(terrain: Terrain, summits: Summits, rng: np.random.Generator) -> Mixture:
    """Begin with a part for each summit. Then draw, weigh and refit (Cappé and others, 2008), splitting if need be."""
    space, first = terrain.space, slice(MOST_PARTS)
    masses = summits.share[first, None] * [1, 0]
    mixture = best = Mixture.of(around(summits, space), summits.centre[first], summits.frame[first], masses, 0)
    count = (
        1
        << (
            min(terrain.means.effort // 4, max(2048, 8 * space.size**2, 256 * len(masses))) // REPLICATES - 1
        ).bit_length()
    )
    best_worth, patience = 0.0, 0
    for turn in range(_MOST_ROUNDS):
        free = mixture.free(space, Scrambles(mixture.size, rng).points(0, count))
        logs = terrain.heights(free) - mixture.log_density(space, free)[:, None]
        logs = logs[:, (logs > -np.inf).any(axis=0)]
        logs = _log_sum(logs - _log_sum(logs.T)) if logs.size else np.full(len(free), -np.inf)
        worth = effective_size(logs) / len(logs)
        patience = 0 if worth > 1.1 * best_worth or worth < 0.02 else patience + 1
        if worth >= 0.9 * best_worth:
            best, best_worth = mixture, max(worth, best_worth)
        if worth > _GOOD or patience >= 3 or not worth:
            break
        free, logs = free[logs > -np.inf], logs[logs > -np.inf]
        while effective_size(logs) < min(len(logs) / 2, 50 + 5 * space.size):  # Too few points would decide the fit.
            logs = logs * 0.7
        if turn >= 2 and worth < 0.5 and len(mixture.centres) < _MOST_SPLIT and space.size <= 16:
            mixture = _split(mixture, space, free, normalised(logs))
        for _ in range(3):
            mixture = _refitted(mixture, space, free, normalised(logs))
    return best.widened()


def proposal(terrain: Terrain, rng: np.random.Generator) -> Mixture:
    """For importance sampling and rejection, which have no other way to go on."""
    if (size := terrain.space.size) > LARGEST:
        raise InputError(
            f"A proposal can be fitted in up to {LARGEST} dimensions, but this has {size:,}. Leave method out."
        )
    if not (summits := peaks.search(terrain, rng)):
        raise InputError(
            f"{terrain.name} must have mass somewhere, but none was found. Pass init= with a point where it has, "
            "narrow the space, and look for NaN in the data."
        )
    if summits.share[MOST_PARTS:].sum() > 1e-3:
        raise InputError(f"A proposal can be fitted to {MOST_PARTS} peaks, but {terrain.name} has more. Give one.")
    return fit(terrain, summits, rng)


def _ownership(mixture: Mixture, space: Space, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each part's squared distance from each point, and each term's share of the density there."""
    logs = mixture.logs(space, free, radii := mixture.radii(free))
    return radii.T, np.nan_to_num(np.exp(logs - _log_sum(logs)[:, None])).T


def _refitted(old: Mixture, space: Space, free: np.ndarray, weights: np.ndarray) -> Mixture:
    """A step of expectation–maximisation, in each part's own frame. A part with few points stays nearly as it was."""
    size, (radii, owned) = space.size, _ownership(old, space, free)
    owned *= weights
    centres, factors = old.centres.copy(), old.factors.copy()
    for k, radius in enumerate(radii):
        own, pulls = owned[2 * k] + owned[2 * k + 1], owned[2 * k] + owned[2 * k + 1] * (size + 1) / (1 + radius)
        if not pulls.sum() > 1e-9:
            continue
        z = np.where(pulls[:, None] > 0, (free - centres[k]) @ old.inverses[k].T, 0)
        count = own.sum() ** 2 / (own @ own)
        mean = pulls @ z / pulls.sum() * count / (count + 1)
        scatter = ((z - mean).T * pulls) @ (z - mean) / own.sum()
        # Noise in the entries is told from signal as by Ledoit and Wolf (2004).
        level = np.trace(scatter) / size if count > 5 else 1.0
        trust = 1 - min(
            1, size * (size + 1) * level**2 / count / (((scatter - level * np.eye(size)) ** 2).sum() + 1e-300)
        )
        values, axes = np.linalg.eigh(trust * scatter + (1 - trust) * level * np.eye(size))
        centres[k] += factors[k] @ mean
        factors[k] = factors[k] @ axes * np.sqrt(np.clip(values, 0.1, 100))
    masses = owned.sum(axis=1)
    return Mixture.of(old.base, centres, factors, masses[:-1].reshape(-1, 2), masses[-1])


def _split(old: Mixture, space: Space, free: np.ndarray, weights: np.ndarray) -> Mixture:
    """The part with the most uneven weights becomes two, along the line on which those weights lie."""
    radii, owned = _ownership(old, space, free)
    owned = (owned[:-1:2] + owned[1::2]) * weights**2
    k = int(owned.sum(axis=1).argmax())
    z = np.nan_to_num((free - old.centres[k]) @ old.inverses[k].T / np.sqrt(1 + radii[k] / (4 * space.size))[:, None])
    step = old.factors[k] @ np.linalg.eigh((z.T * owned[k]) @ z)[1][:, -1] * 0.8
    centres, masses = np.vstack([old.centres, old.centres[k] + step]), old.shares[:-1].reshape(-1, 2).copy()
    centres[k] -= step
    masses[k] /= 2
    return Mixture.of(
        old.base, centres, old.factors[[*range(len(radii)), k]], np.vstack([masses, masses[k]]), old.shares[-1]
    )
