"""Cover a mode with one law, or with several where it is curved; and stack the covers of all modes as one mixture."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ulam.mcmc.ensemble import parts
from ulam.mcmc.ensemble.parts import Part
from ulam.smc.law import Law, fit
from ulam.stats.weights import log_sums

MOST_PIECES = 16
_LARGEST = 32  # dimensions, in which pieces are tried
_WHOLE = 0.12  # the weight that the law of the whole keeps beside them


class Cover(NamedTuple):
    laws: list[Law]  # The first is of the whole mode.
    log_weights: np.ndarray

    @staticmethod
    def of(law: Law) -> Cover:
        return Cover([law], np.zeros(1))

    def log_density(self, x: np.ndarray) -> np.ndarray:
        return log_sums(np.stack([law.log_density(x) for law in self.laws], axis=-1) + self.log_weights)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if len(self.laws) == 1:
            return self.laws[0].draw(count, rng)
        counts = rng.multinomial(count, np.exp(self.log_weights - log_sums(self.log_weights)))
        return rng.permutation(np.vstack([law.draw(own, rng) for law, own in zip(self.laws, counts)]))


def cover(points: np.ndarray, lp: np.ndarray, count: float, prior: Law | None, rng: np.random.Generator) -> Cover:
    """For draws that are worth `count` independent ones, and in which relatives are neighbours."""
    whole, size = fit(points, count, prior), points.shape[1]
    if size > _LARGEST or np.var(lp - whole.log_density(points)) < 0.6 + size * size / count:
        return Cover.of(whole)
    z = whole.whitened(points[:: -(-len(points) // 2048)])
    is_held_out = np.arange(len(z)) * 12 // len(z) % 4 == 0
    train, test = z[~is_held_out], z[is_held_out]
    distinct, floor = len(np.unique(z[:, 0])), Part(np.zeros(size), np.eye(size), whole.freedom, _WHOLE).log_density(test)
    best, found = float(floor.mean()) - math.log(_WHOLE), None
    for pieces in (4, MOST_PIECES):
        if distinct < 2 * pieces * (size + 2):
            break
        trial = parts.mixture(train, parts.far_apart(train, pieces, rng) / 2, distinct)
        logs = np.logaddexp.reduce([floor, *(part.log_density(test) + math.log1p(-_WHOLE) for part in trial)])
        if logs.mean() > best + 0.1:
            best, found = float(logs.mean()), trial
        elif size > 4:
            break
    if found is None:
        return Cover.of(whole)
    seen = [part.seen_from(whole.mean, whole.factor) for part in found]
    laws = [Law.of_factor(part.mean, 1.1 * part.factor, min(part.freedom, 6 + size)) for part in seen]
    return Cover([whole, *laws], np.log([_WHOLE, *(part.weight * (1 - _WHOLE) for part in seen)]))


class Mixture(NamedTuple):
    """Laws along a leading axis, each with its weight and the label of its mode."""

    laws: Law
    log_weights: Any
    labels: Any

    @staticmethod
    def of(covers: Sequence[Cover], log_masses: np.ndarray) -> Mixture:
        """Ranks are rounded up, so that many mixtures share compiled code."""
        laws = [law for each in covers for law in each.laws]
        size, rank = len(laws[0].mean), max(len(law.stretches) for law in laws)
        rank = size if size <= 16 else min(size, 1 << (rank - 1).bit_length()) * bool(rank)

        def padded(law: Law) -> Law:
            more = rank - len(law.stretches)
            directions = np.vstack([law.directions, np.zeros((more, size))])
            return law._replace(directions=directions, stretches=np.append(law.stretches, np.ones(more)))

        return Mixture(
            Law(*(np.array(column, float) for column in zip(*map(padded, laws)))),
            np.concatenate([each.log_weights + mass for each, mass in zip(covers, log_masses - log_sums(log_masses))]),
            np.repeat(np.arange(len(covers)), [len(each.laws) for each in covers]),
        )

    @property
    def modes(self) -> int:
        return int(self.labels[-1]) + 1

    @property
    def log_shares(self) -> np.ndarray:
        return np.log(np.bincount(self.labels, np.exp(self.log_weights)))

    def cover(self, label: int) -> Cover:
        rows = np.flatnonzero(self.labels == label)
        laws = [Law(*(column[k] for column in self.laws)) for k in rows]
        return Cover(laws, self.log_weights[rows] - log_sums(self.log_weights[rows]))

    def logs(self, x: np.ndarray) -> np.ndarray:
        """`(point, mode)`: the terms of the density."""
        return np.column_stack([self.cover(k).log_density(x) for k in range(self.modes)]) + self.log_shares
