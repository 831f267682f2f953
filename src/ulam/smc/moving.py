"""Move particles by short chains of the usual kernels. Each chain yields a particle at the end of each of its legs."""

import math
from collections.abc import Callable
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
    stint: int = 4  # and in one call of the kernel

    def after(self, correlation: float, longest: float) -> Tuning:
        """A leg should halve a particle's memory."""
        factor = math.log(0.45) / math.log(min(0.99, max(0.1, correlation)))
        return self._replace(length=min(longest, max(1.0, round(self.length) * min(3.0, max(0.6, factor)))))


class ByGradients:
    """NUTS, in the shape of the whole mode."""

    def __init__(self, target: Target, cover: Cover, tuning: Tuning) -> None:
        self._kernel, self._metric, self._tuning = Trajectories(target, _CAPACITY), cover.laws[0].metric, tuning
        self._step, self._rates = tuning.stride * 0.9 * target.space.size**-0.25, list[float]()

    def __call__(self, keys: np.ndarray, here: Here, first: int, count: int) -> Here:
        chain, usual = nuts.Chain(keys, here.position, np.full(len(keys), self._step)), nuts.Tuning(_ACCEPTANCE, _DEPTH)
        positions, record, _, _ = self._kernel(chain, self._metric, first, count, usual, stint=4)
        self._rates.append(record.acceptance_rate.mean())
        return Here(positions[:, -1], record.lp[:, -1])

    def tuned(self) -> Tuning:
        stride = self._tuning.stride * math.exp(2 * (float(np.mean(self._rates)) - _ACCEPTANCE))
        return self._tuning._replace(stride=min(stride, 1.5))


class ByValues:
    """The ensemble's moves, with the cover for a guide."""

    def __init__(self, target: Target, cover: Cover, tuning: Tuning) -> None:
        whole, has_pieces = cover.laws[0], len(cover.laws) > 1
        pieces, shares = cover.laws[has_pieces:], normalised(cover.log_weights[has_pieces:])
        parts = [Part(law.mean, tuning.stride * law.factor, law.freedom, share) for law, share in zip(pieces, shares)]
        guide = guides.of_parts(Part(whole.mean, whole.factor), parts, pieces[0].bends, MOST_PIECES)
        self._settings = moves.Settings(guide, settling.shares(tuning.travel, walks_only=False, is_final=False))
        self._kernel = Kernel(target, "pieces", moves.propose, self._settings, _CAPACITY)
        self._tuning, self._scale, self._travel, self._rates = tuning, whole.scale, tuning.travel / 4, list[float]()

    def __call__(self, keys: np.ndarray, here: Here, first: int, count: int) -> Here:
        made, trial, chance = self._kernel(self._settings, keys, here, first, count)
        origins = np.concatenate([here.position[:, None], made.position[:, :-1]], axis=1)
        self._travel += settling.travel_of((trial.position - origins) / self._scale, chance, trial.tag)
        self._rates.append(chance.mean())
        return Here(made.position[:, -1], made.lp[:, -1])

    def tuned(self) -> Tuning:
        rate = np.mean(self._rates)
        stride = self._tuning.stride * (0.5 if rate < 0.1 else 1.4 if rate > 0.35 else 1)
        return self._tuning._replace(travel=self._travel, stride=min(stride, 1.0))


def move(
    kernel: ByGradients | ByValues,
    here: Here,
    tuning: Tuning,
    log_share: Callable[[np.ndarray], np.ndarray],
    rng: np.random.Generator,
) -> tuple[np.ndarray, Tuning]:
    """Particles `(chain, leg, size)` that follow the kernel's target times a share of it, given by its log.

    A stint of transitions is reversible, so it serves as one proposal, which the share alone may refuse.
    """
    keys, share, ends, refusals = random.keys(rng, len(here.lp)), log_share(here.position), [], []
    length = round(tuning.length)
    for leg in range(LEGS):
        for done in range(0, length, tuning.stint):
            there = kernel(keys, here, leg * length + done, min(tuning.stint, length - done))
            takes = (new := log_share(there.position)) - share > -rng.standard_exponential(len(share))
            here = Here(np.where(takes[:, None], there.position, here.position), np.where(takes, there.lp, here.lp))
            share = np.where(takes, new, share)
            refusals.append(1 - takes.mean())
        ends.append(here.position)
    factor = 0.5 if np.mean(refusals) > 0.3 else 2 if np.mean(refusals) < 0.1 else 1
    return np.stack(ends, axis=1), kernel.tuned()._replace(stint=int(np.clip(tuning.stint * factor, 1, _CAPACITY)))
