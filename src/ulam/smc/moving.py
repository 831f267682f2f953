"""Move particles by short chains of the usual kernels. Each chain yields a particle at the end of each of its legs."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ulam.engine import random
from ulam.mcmc import nuts
from ulam.mcmc.ensemble import guides, moves, settling
from ulam.mcmc.ensemble.parts import Part
from ulam.mcmc.metropolis import Here, Kernel
from ulam.mcmc.trajectories import Trajectories
from ulam.smc.cover import MOST_PIECES, Cover
from ulam.stats.weights import normalised
from ulam.targets.density import Target

LEGS = 4
_CAPACITY = 16
_DEPTH, _ACCEPTANCE = 8, 0.8


class Tuning(NamedTuple):
    """Each stage is tuned by the one before."""

    travel: np.ndarray = np.zeros((2, len(moves.KINDS)))
    stride: float = 1.0  # relative to the law's shape
    length: float = 1.0  # transitions in a leg

    def after(self, correlation: float, longest: float) -> Tuning:
        """A leg should halve a particle's memory."""
        factor = math.log(0.45) / math.log(min(0.99, max(0.1, correlation)))
        return self._replace(length=min(longest, max(1.0, round(self.length) * min(3.0, max(0.6, factor)))))


def by_gradients(
    target: Target, cover: Cover, start: Here, tuning: Tuning, rng: np.random.Generator
) -> tuple[np.ndarray, Tuning]:
    """Particles `(chain, leg, size)` by NUTS."""
    kernel, keys, metric = Trajectories(target, _CAPACITY), random.keys(rng, len(start.lp)), cover.laws[0].metric
    steps = np.full(len(keys), tuning.stride * 0.9 * target.space.size**-0.25)
    position, length, ends, rates = start.position, round(tuning.length), [], []
    for first in range(0, LEGS * length, _CAPACITY):
        count = min(_CAPACITY, LEGS * length - first)
        chain = nuts.Chain(keys, position, steps)
        positions, record, _, _ = kernel(chain, metric, first, count, nuts.Tuning(_ACCEPTANCE, _DEPTH), stint=4)
        position = positions[:, -1]
        ends.append(positions[:, (-1 - first) % length :: length])
        rates.append(record.acceptance_rate.mean())
    stride = tuning.stride * math.exp(2 * (float(np.mean(rates)) - _ACCEPTANCE))
    return np.concatenate(ends, axis=1), tuning._replace(stride=min(stride, 1.5))


def by_values(
    target: Target, cover: Cover, start: Here, tuning: Tuning, rng: np.random.Generator
) -> tuple[np.ndarray, Tuning]:
    """The same, by the ensemble's moves, with the cover for a guide."""
    (laws, log_weights), length, keys = cover, round(tuning.length), random.keys(rng, len(start.lp))
    pieces, shares = laws[len(laws) > 1 :], normalised(log_weights[len(laws) > 1 :])
    parts = [Part(law.mean, tuning.stride * law.factor, law.freedom, share) for law, share in zip(pieces, shares)]
    guide = guides.of_parts(Part(laws[0].mean, laws[0].factor), parts, pieces[0].bends, MOST_PIECES)
    settings = moves.Settings(guide, settling.shares(tuning.travel, walks_only=False, is_final=False))
    kernel, ends, travel, rates = (
        Kernel(target, "pieces", moves.propose, settings, _CAPACITY),
        [],
        tuning.travel / 4,
        [],
    )
    here = start
    for first in range(0, LEGS * length, _CAPACITY):
        count = min(_CAPACITY, LEGS * length - first)
        made, trial, chance = kernel(settings, keys, here, first, count)
        origins = np.concatenate([here.position[:, None], made.position[:, :-1]], axis=1)
        travel = travel + settling.travel_of((trial.position - origins) / laws[0].scale, chance, trial.tag)
        here = Here(made.position[:, -1], made.lp[:, -1])
        ends.append(made.position[:, (-1 - first) % length :: length])
        rates.append(chance.mean())
    stride = tuning.stride * (0.5 if np.mean(rates) < 0.1 else 1.4 if np.mean(rates) > 0.35 else 1)
    return np.concatenate(ends, axis=1), tuning._replace(travel=travel, stride=min(stride, 1.0))
