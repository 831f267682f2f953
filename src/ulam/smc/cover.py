"""Cover a mode with one law, or with several where it is curved; and stack the covers of all modes as one mixture."""

import math
from collections.abc import Sequence
from operator import itemgetter
from typing import Any, NamedTuple

import jax
import numpy as np

from ulam.mcmc.ensemble import bends, parts
from ulam.mcmc.ensemble.bends import Bend
from ulam.mcmc.ensemble.parts import Part
from ulam.smc.law import Law, fit
from ulam.stats.weights import log_sums

MOST_PIECES = 16
_LARGEST = 32  # dimensions, in which pieces are tried
_BLOCKS = 12  # of neighbours, of which some are held out
_WHOLE = 0.12  # the weight that the law of the whole keeps beside them


class Cover(NamedTuple):
    laws: list[Law]  # The first is of the whole mode.
    log_weights: np.ndarray

    @staticmethod
    def of(law: Law) -> Cover:
        return Cover([law], np.zeros(1))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return log_sums(np.stack([law.log_density(x) for law in self.laws], axis=-1) + self.log_weights)

    def unseen(self, ratios: np.ndarray) -> float:
        """The share of the mass that chains without a gradient may lack, from the density over the cover at draws.

        They follow a curved ridge only a little further than a guide does, and a guide that fits loosely ends too soon.
        """
        is_curved = len(self.laws[-1].shears.across) > 0
        return float(np.interp(ratios.std(), [0.35, 0.6, 1.2, 2], [0, 0.04, 0.04, 0.1])) * is_curved

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if len(self.laws) == 1:
            return self.laws[0].draw(count, rng)
        counts = rng.multinomial(count, np.exp(self.log_weights - log_sums(self.log_weights)))
        return rng.permutation(np.vstack([law.draw(own, rng) for law, own in zip(self.laws, counts)]))


def cover(points: np.ndarray, lp: np.ndarray, count: float, prior: Law | None, rng: np.random.Generator) -> Cover:
    """For draws that are worth `count` independent ones, and in which relatives are neighbours."""
    whole, size = fit(points, count, prior), points.shape[1]
    if size > _LARGEST or np.var(lp - whole.log_density(points)) < 0.25:
        return Cover.of(whole)
    z, lp = whole.whitened(points[:: -(-len(points) // 2048)]), lp[:: -(-len(points) // 2048)]
    is_held_out = held_out(len(z))
    distinct = len(np.unique(z[:, 0]))
    floor = Part(np.zeros(size), np.eye(size), whole.freedom, _WHOLE).log_density(z[is_held_out])
    shears = _shears(z, lp) if size > 1 and distinct > 6 * size else []
    train, test = (bends.straightened(shears, z[rows]) for rows in (~is_held_out, is_held_out))
    best, found = float(floor.mean()) - math.log(_WHOLE), None
    for pieces in (1, 4, MOST_PIECES)[not shears :]:
        if distinct < 2 * pieces * (size + 2):
            break
        trial = parts.mixture(train, parts.far_apart(train, pieces, rng) / 2, distinct)
        logs = np.logaddexp.reduce([floor, *(part.log_density(test) + math.log1p(-_WHOLE) for part in trial)])
        if logs.mean() > best + 0.03:
            best, found = float(logs.mean()), trial
        elif size > 4 and pieces > 1:
            break
    if found is None:
        return Cover.of(whole)
    frame, inverse = whole.factor, whole.whitened(whole.mean + np.diag(whole.scale)) / whole.scale[:, None]
    shears = [
        Bend(across := inverse @ each.across, each.level + across @ whole.mean, frame @ each.shift) for each in shears
    ]
    seen = [part.seen_from(whole.mean, frame) for part in found]
    laws = [Law.of_factor(part.mean, 1.1 * part.factor, min(part.freedom, 3 + size)).along(shears) for part in seen]
    return Cover([whole, *laws], np.log([_WHOLE, *(part.weight * (1 - _WHOLE) for part in seen)]))


def held_out(count: int) -> np.ndarray:
    """Of so many draws, those that a cover's pieces are not fitted to."""
    return np.arange(count) * _BLOCKS // count % 4 == 0


def _shears(z: np.ndarray, lp: np.ndarray) -> list[Bend]:
    blocks = z[: len(z) // _BLOCKS * _BLOCKS].reshape(_BLOCKS, -1, z.shape[1])
    return bends.refined(bends.find(blocks, held_out(_BLOCKS)), z, lp, np.ones(len(lp)))


class Stack(NamedTuple):
    """Covers as arrays: laws along a leading axis, each with its weight and the label of its mode."""

    laws: Law
    log_weights: Any
    labels: Any

    @staticmethod
    def of(covers: Sequence[Cover], log_masses: np.ndarray) -> Stack:
        """Lengths are rounded up, so that many mixtures share compiled code."""
        laws = [law for each in covers for law in each.laws]
        size, rank = len(laws[0].mean), max(len(law.stretches) for law in laws)
        rank = size if size <= 16 else min(size, 1 << (rank - 1).bit_length()) * bool(rank)

        depth = -(-max(len(law.shears.across) for law in laws) // 4) * 4

        def padded(law: Law) -> Law:
            def longer(array: np.ndarray, length: int, filler: float = 0) -> np.ndarray:
                return np.concatenate([array, np.full((length - len(array), *array.shape[1:]), filler)])

            shears = jax.tree.map(lambda each: longer(each, depth), law.shears)
            return law._replace(
                directions=longer(law.directions, rank), stretches=longer(law.stretches, rank, 1), shears=shears
            )

        return Stack(
            jax.tree.map(lambda *column: np.array(column, float), *map(padded, laws)),
            np.concatenate([each.log_weights + mass for each, mass in zip(covers, log_masses - log_sums(log_masses))]),
            np.repeat(np.arange(len(covers)), [len(each.laws) for each in covers]),
        )

    @property
    def modes(self) -> int:
        return int(self.labels[-1]) + 1

    def _cover(self, label: int) -> Cover:
        rows = np.flatnonzero(self.labels == label)
        laws = [jax.tree.map(itemgetter(k), self.laws) for k in rows]
        laws = [law._replace(shears=jax.tree.map(itemgetter(law.shears.shift.any(axis=1)), law.shears)) for law in laws]
        return Cover(laws, self.log_weights[rows] - log_sums(self.log_weights[rows]))

    def opened(self) -> Mixture:
        log_shares = np.log(np.bincount(self.labels, np.exp(self.log_weights)))
        return Mixture([self._cover(k) for k in range(self.modes)], log_shares, self)


class Mixture(NamedTuple):
    covers: list[Cover]
    log_shares: np.ndarray
    stack: Stack

    def logs(self, x: np.ndarray) -> np.ndarray:
        """`(point, mode)`: the terms of the density."""
        return np.column_stack([each.log_density(x) for each in self.covers]) + self.log_shares
