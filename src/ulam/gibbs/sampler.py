"""Gibbs sampling as a method that the driver can run."""

import math
from typing import Any

import numpy as np

from ulam.core.errors import Problem
from ulam.gibbs import annealing
from ulam.gibbs.field import Field
from ulam.gibbs.ladder import Kernel, Records, Span, lone_level
from ulam.gibbs.model import Model
from ulam.gibbs.tuning import BUDGET, Chains, Tuner
from ulam.mcmc import verdict
from ulam.mcmc.sampler import Chunk, Plan
from ulam.targets.starts import Starts

_WATCHED = 2048  # variables of a field, in warm-up
_MOST_RECORDED = 1 << 28  # numbers in one chunk
_SLOW = 30  # transitions for an effective draw, where warm-up led one to expect two or three


class Sweeps:
    """A transition is as many sweeps as warm-up finds that a draw needs, or one if `thin` or `warmup` is given.

    It records only every `thin`-th transition. With `thin=0` it records none, and serves for the marginals if it
    `tallies`, and else for the constant.
    """

    def __init__(self, model: Model, ess: float, thin: int, name: str = "Gibbs", tallies: bool = False) -> None:
        self.model, self.density, self._ess, self._thin, self._name = model, model.density, ess, thin, name
        self.engine, self.engine_reason, self.capacity = self.density.engine, "", 1 << 30
        watched = np.arange(self.density.space.size)
        if isinstance(model, Field) and len(watched) > _WATCHED:
            watched = np.sort(np.random.default_rng(0).choice(len(watched), _WATCHED, replace=False))
        self.tuner = Tuner(model, watched, name == "Gibbs", not (thin or tallies), tallies)

    def blank(self, starts: Starts, keys: np.ndarray, warmup: int | None) -> Chains:
        model, position, count = self.model, starts.position, len(keys)
        notes = model.blank_notes(model.first_aid, count, False)
        ladder = lone_level(model.states(position, starts.lp), notes)
        plan, seen = Plan(limit=-1 if warmup is None else warmup), np.empty((count, 0, 0))
        return Chains(
            keys, position, ladder, np.ones(1), model.blank_tuning, seen, model.is_free, plan, model.first_aid
        )

    def start(self, chains: Chains) -> Chains:
        position = starts = chains.position
        if isinstance(self.model, Field) and self.model.has_walls(()):
            position, are_own = annealing.allowed_states(self.model, chains.keys, position)
            starts = starts if are_own else position
            chains = chains._replace(position=position, ladder=chains.ladder._replace(states=position[:, None]))
        chains = chains._replace(began_alike=starts.min(axis=0) == starts.max(axis=0))
        return self.tuner.window(chains) if chains.plan.limit < 0 else self.tuner.fixed(chains)

    def advance(self, chains: Chains, count: int) -> tuple[Chains, Chunk]:
        model, stage, size = self.model, chains.plan.stage, chains.position.shape[1]
        every = {"tune": 1, "burn": 0, "": self._thin}[stage]
        stride = chains.stride if stage or every < 2 else 1
        count = min(count, (every or count) * max(1, _MOST_RECORDED // chains.position.size))
        due = every - (chains.transitions - chains.plan.end) % every if every else count
        moves = model.moves(chains.aid, chains.tuning, chains.rungs, self.tuner.tallies and not stage)
        kernel = Kernel(model, moves, model.weights(chains.warmth), chains.keys, chains.ladder)
        ladder, records = kernel(
            chains.ladder, Span(chains.sweeps, count * stride, (every or count) * stride, due * stride)
        )
        self.engine, self.engine_reason = kernel.engine, kernel.reason
        positions, lp = records.states[..., :size], model.log_density(chains.aid, records.terms[:, :, 0])
        chains = chains._replace(
            position=ladder.states[:, 0, :size],
            ladder=ladder,
            seen=self._seen(chains, records, lp) if stage == "tune" else chains.seen,
            transitions=chains.transitions + count,
            sweeps=chains.sweeps + count * stride,
        )
        chunk = Chunk(positions, {"lp": lp}, count)
        return chains, chunk.take(slice(-1, None)) if stage else chunk

    def _seen(self, chains: Chains, records: Records, lp: np.ndarray) -> np.ndarray:
        new = np.dstack([records.states[..., self.tuner.watched], lp, records.terms[:, :, 1:-1, 0]])
        return np.concatenate([chains.seen, new], axis=1) if chains.seen.size else new

    def learn(self, chains: Chains, window: Chunk) -> Chains:
        return self.tuner.learn(chains)

    def remedy(self, chains: Chains, needed: float) -> Chains | None:
        """Warm-up watches only part of a large field, and only for a short while."""
        if needed < _SLOW * max(64, self._ess / len(chains.keys)) or not chains.is_mixed:
            return None
        other = self.tuner.escalated(chains._replace(plan=Plan(end=chains.transitions)))
        return other and self.tuner.window(other)

    def affordable(self, chains: Chains) -> float:
        """The transitions that a run may take. If they are known to mix, that is never fewer than it should need."""
        within_budget = 2 * BUDGET * max(1, self._ess / 2000) / (self.tuner.cost(chains) * chains.stride)
        return max(within_budget, 16 * math.ceil(self._ess / len(chains.keys)) if chains.is_mixed else 64)

    def may_be_frozen(self, chains: Chains, given: Any) -> np.ndarray:
        """Exact blocks, or trips from the hottest level, would have moved any variable that can move."""
        is_exact = self.model.moves(chains.aid, chains.tuning, chains.rungs, False).is_exact
        is_free = self.model.is_free & (not is_exact and chains.ladder.sums.trips.mean() < 1)
        return verdict.suspects(self.density.space, chains.began_alike, given) & is_free[self.density.space.counts > 0]

    def problems(self, chains: Chains, slow: bool) -> list[Problem]:
        return self.model.problems(chains.ladder.notes)

    def describe(self, chains: Chains) -> str:
        helps = self.model.describe(chains.aid) + [f"tempering on {chains.rungs} levels"] * (chains.rungs > 1)
        listed = " and ".join(filter(None, [", ".join(helps[:-1]), *helps[-1:]]))
        pace = f" ({chains.stride:,} sweeps a draw)" * (chains.stride > 1 and self._thin == 1)
        return self._name + f" with {listed}" * bool(helps) + pace
