"""A function of so few states that all can be listed. One block then holds every variable, and draws are exact."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.core.errors import Problem
from ulam.core.estimate import Estimate
from ulam.engine import random
from ulam.engine.arrays import at
from ulam.gibbs.formula import Formula
from ulam.gibbs.model import Level, Moves, Stream
from ulam.mcmc import verdict
from ulam.stats.weights import log_sum
from ulam.targets.density import Density

_MOST_NUMBERS, _MOST_CALLS = 1 << 21, 1 << 13  # in all states; and states, of a function in Python


class Listing(NamedTuple):
    states: Any  # those of positive density, each with its log density
    sums: Any  # running, of their probabilities


@dataclass(frozen=True)
class Lookup:
    def prepared(self, data: Listing, weights: np.ndarray) -> Listing:
        return data

    def move(self, data: Listing, level: Level, state: Array, notes: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        def halve(_: Array, bounds: tuple[Array, Array]) -> tuple[Array, Array]:
            low, high = bounds
            middle = (low + high) >> 1
            is_beyond = at(data.sums, middle) < u * data.sums[-1]
            return jnp.where(is_beyond, middle + 1, low), jnp.where(is_beyond, high, middle)

        stream, u = random.next_uniform(stream)
        row, _ = lax.fori_loop(0, len(data.sums).bit_length(), halve, (jnp.int64(0), jnp.int64(len(data.sums) - 1)))
        return at(data.states, row), notes, stream

    def terms(self, data: Listing, state: Array) -> Array:
        return jnp.stack([state[-1], 0.0])


def can_list(density: Density) -> bool:
    space = density.space
    if space.size > 32 or len(space.whole) < len(space.domains):
        return False
    count = math.prod(space.counts.tolist())
    return count * space.size <= _MOST_NUMBERS if density.is_compiled else count <= _MOST_CALLS


class Listed(Formula):
    def __init__(self, density: Density, position: np.ndarray) -> None:
        super().__init__(density, position, is_plain=True)
        states = np.indices(density.space.counts.tolist(), float).reshape(density.space.size, -1).T
        is_kept = np.isfinite(lp := density.values(states))
        self._undefined = states[lp == np.inf] if np.inf in lp else states[np.isnan(lp)]
        lp = lp[is_kept]
        self._listing = Listing(self.states(states[is_kept], lp), np.cumsum(np.exp(lp - lp.max())))

    def moves(self, aid: str, tuning: Any, rungs: int, tallies: bool) -> Moves:
        return Moves(Lookup(), self._listing, 100, is_exact=True)

    def problems(self, notes: Any) -> list[Problem]:
        return verdict.of_undefined(self.density, self._undefined[0]) if len(self._undefined) else []

    def describe(self, aid: str) -> list[str]:
        return [f"one block of all {len(self._listing.sums):,} states"]

    def constant(self) -> tuple[Estimate, np.ndarray]:
        """Its log, and the states that count most towards it."""
        states = self._listing.states
        value = float(log_sum(states[:, -1]))
        estimate = Estimate(value, 1e-14 * (1 + abs(value)), self.density.evaluations, tuple(self.problems(None)))
        return estimate, states[np.argsort(-states[:, -1])[:8]]
