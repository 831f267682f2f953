"""Fit a mixture to a function, from its summits."""

import math

import numpy as np

from ulam.core.errors import InputError
from ulam.core.space import Space
from ulam.exact.search import usable
from ulam.integration import peaks
from ulam.integration.climbing import LARGEST, Cloud, Summits, climb
from ulam.integration.mixture import Mixture
from ulam.integration.product import Product
from ulam.integration.sobol import REPLICATES, Scrambles
from ulam.stats.weights import effective_size, log_sums, normalised
from ulam.targets.terrain import Terrain

MOST_PARTS = 64
_MOST_SPLIT, _MOST_ROUNDS, _MOST_PATCHES = 12, 12, 4
_GOOD = 0.7  # effective draws a draw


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
    best_worth, patience = 0.0, 0
    for turn in range(max(3, _MOST_ROUNDS * _MOST_SPLIT // max(_MOST_SPLIT, len(masses)))):
        free, logs, _ = _weighed(terrain, mixture, rng)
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
        for _ in range(3 if len(masses) <= _MOST_SPLIT else 1):
            mixture = _refitted(mixture, space, free, normalised(logs))
    if turn and best_worth and space.size <= 16 and len(best.centres) <= _MOST_SPLIT:
        best = _patched(terrain, best, rng)
    return best.widened()


def _weighed(terrain: Terrain, mixture: Mixture, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Draws, their log weights with all layers counting alike, and the log of each layer's integral."""
    wanted = max(2048, 8 * terrain.space.size**2, 128 * len(mixture.centres))
    count = 1 << (min(terrain.means.effort // 4, wanted) // REPLICATES - 1).bit_length()
    free = mixture.free(terrain.space, Scrambles(mixture.size, rng).points(0, count))
    logs = terrain.heights(free) - mixture.log_density(terrain.space, free)[:, None]
    log_sizes = np.nan_to_num(log_sums(logs.T), neginf=np.inf) - math.log(len(free))
    return free, log_sums(logs - log_sizes), log_sizes


def _patched(terrain: Terrain, mixture: Mixture, rng: np.random.Generator) -> Mixture:
    """With further parts where weights are large but seldom drawn, as along the arms of a curved ridge.

    They are found by climbing f² / q, which is the weights' variance.
    """
    space = terrain.space
    for _ in range(_MOST_PATCHES):
        free, logs, log_sizes = _weighed(terrain, mixture, rng)

        def heights(free: np.ndarray, mixture: Mixture = mixture, log_sizes: np.ndarray = log_sizes) -> np.ndarray:
            shares = log_sums(terrain.heights(free) - log_sizes) - math.log(np.isfinite(log_sizes).sum() or 1)
            return usable(2 * shares - mixture.log_density(space, free))[:, None]

        starts = free[np.argsort(-logs)[:32]]
        if not len((cloud := Cloud(starts, heights(starts)).highest()).free):
            break
        found = climb(terrain._replace(heights=heights), cloud, enough=0.3, most=8, steps=12)
        variances = found.height + np.linalg.slogdet(found.frame)[1] + space.size / 2 * math.log(2 * math.pi)
        log_weights = (found.height - mixture.log_density(space, found.centre)) / 2
        if not (chosen := np.flatnonzero((variances > -3) & (log_weights > 3))[:4]).size:
            break
        centres = np.vstack([mixture.centres, found.centre[chosen]])
        factors = np.vstack([mixture.factors, 1.5 * found.frame[chosen]])
        masses = np.vstack([mixture.shares[:-1].reshape(-1, 2), np.full((len(chosen), 2), [0.02, 0.005])])
        mixture = Mixture.of(mixture.base, centres, factors, masses, mixture.shares[-1])
    return mixture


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
    return radii.T, np.nan_to_num(np.exp(logs - log_sums(logs)[:, None])).T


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
