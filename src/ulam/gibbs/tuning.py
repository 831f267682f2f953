"""Warm-up for the Gibbs sampler: find out what the chains need in order to mix, and how many sweeps make a draw.

A window is 32 transitions. While the chains do not mix within one, its transitions get twice as many sweeps. If that
goes on, moves of several variables at once come in, and then tempering. Tempering also comes in, where it is cheap,
if a variable is stuck or there are walls, since chains that agree may then all be in the same trap.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from ulam.core.devices import is_on_gpu
from ulam.gibbs.ladder import Ladder, blank_sums
from ulam.gibbs.model import Model
from ulam.mcmc.sampler import CHAINS, Plan, generator_at, pooled, spread_between

BUDGET = 6e10  # of tuning, in the units of `Moves.cost`
MOST_RUNGS = 512
_WINDOW = 32
_MIXED = 0.5  # the variance between half chains over that within them; independent draws give 1/16
_LEAST_SWEEPS = 256  # that tuning may take, whatever they cost
_LONGEST_STRIDE = 1 << 16
_PATIENCE = 8  # sweeps a transition, beyond which other moves are tried
_MOST_REPEATS = 24
_MOST_STATES = 1 << 30  # numbers in all ladders


class Chains(NamedTuple):
    keys: np.ndarray
    position: np.ndarray
    ladder: Ladder
    warmth: np.ndarray  # of each level, from 1 down to 0
    tuning: Any  # the model's own
    seen: np.ndarray  # (chain, transition, series) in this window: some coordinates, and then the levels' densities
    began_alike: np.ndarray  # whether all chains started at the same value of each coordinate
    plan: Plan
    aid: str = ""
    transitions: int = 0
    sweeps: int = 0
    stride: int = 1  # sweeps a transition
    spent: float = 0.0
    waits_until: float = 0.0  # the spending up to which tuning goes on for want of trips along the ladder
    repeats: int = 0  # windows that were too unsettled to judge
    is_mixed: bool = False
    has_searched: bool = False  # for other modes of the reals

    @property
    def rungs(self) -> int:
        return len(self.warmth)


class Tuner(NamedTuple):
    model: Model
    watched: np.ndarray  # the coordinates in `seen`
    may_temper: bool
    must_temper: bool  # for the constant
    tallies: bool

    def cost(self, chains: Chains) -> float:
        """Of a sweep of all levels of all chains."""
        each = self.model.moves(chains.aid, chains.tuning, chains.rungs, False).cost
        return (each + 20) * chains.rungs * (min(len(chains.keys), CHAINS) if is_on_gpu() else len(chains.keys))

    def window(self, chains: Chains) -> Chains:
        return self._afresh(chains)._replace(plan=chains.plan.then("tune", pooled(chains, _WINDOW, 0.5)))

    def finished(self, chains: Chains) -> Chains:
        return self._afresh(chains, is_over=True)._replace(plan=chains.plan.then("", 0))

    def _afresh(self, chains: Chains, is_over: bool = False) -> Chains:
        count = len(chains.keys)
        notes = self.model.blank_notes(chains.aid, count, is_over and self.tallies)
        ladder = chains.ladder._replace(sums=blank_sums(count, chains.rungs), notes=notes)
        tuning = self.model.set_learning(chains.tuning, not is_over, may_hold=not is_over and chains.plan.limit < 0)
        return chains._replace(ladder=ladder, tuning=tuning, seen=chains.seen[:, :0])

    def learn(self, chains: Chains) -> Chains:
        model, plan, notes = self.model, chains.plan, chains.ladder.notes
        positions, length = chains.seen[..., : len(self.watched)], chains.seen.shape[1]
        tuning, is_settled = model.retune(chains.tuning, notes, positions) if length > 3 else (chains.tuning, True)
        chains = chains._replace(tuning=tuning, spent=chains.spent + self.cost(chains) * chains.stride * plan.length)
        if plan.limit >= 0:
            return self.fixed(chains)
        respaced, is_spaced = (
            self._respaced(chains, chains.stride * plan.length) if chains.rungs > 1 else (chains, True)
        )
        if not (is_settled and is_spaced) and chains.repeats < _MOST_REPEATS and self._affords(chains):
            return self.window(respaced._replace(repeats=chains.repeats + 1))
        spread = _spread(chains.seen, len(self.watched))
        is_stuck = (np.ptp(positions, axis=(0, 1)) == 0) & model.is_free[self.watched]
        if following := self._following(respaced._replace(is_mixed=spread < _MIXED), spread, is_stuck.any()):
            return self.window(following)
        # The levels stay as they were, since states need a while to suit new ones. If even these transitions are too
        # short, a set number of draws should not have to pay for them.
        stride = chains.stride * (1 + (spread > _MIXED / 2)) if spread < _MIXED else -(-chains.stride // _WINDOW)
        return self.finished(chains._replace(stride=stride, is_mixed=spread < _MIXED))

    def _following(self, chains: Chains, spread: float, is_stuck: bool) -> Chains | None:
        """The chains for a further window, if one is called for and can be afforded."""
        if not chains.is_mixed:
            return (chains.stride >= _PATIENCE and self.escalated(chains, spread)) or self._longer(chains)
        if not chains.has_searched and self.may_temper:
            found = self.model.other_modes(chains.tuning, chains.ladder.states[0, 0], generator_at(chains))
            if len(found) and len(chains.keys) > 1:
                return _spread_over(chains, found)
        if chains.rungs == 1:
            other = self._precaution(chains, is_stuck)
            return other and other._replace(has_searched=True)
        is_waiting = chains.ladder.sums.trips.mean() < 2 and chains.spent < chains.waits_until
        return self._longer(chains._replace(has_searched=True)) if is_waiting else None

    def fixed(self, chains: Chains) -> Chains:
        """A warm-up of a set length brings nothing in. It has windows only if the model has something to learn."""
        plan = chains.plan
        if not (left := plan.limit - plan.end):
            return self.finished(chains)
        length = _WINDOW if chains.tuning and left >= 2 * _WINDOW and plan.end < 16 * _WINDOW else left
        return self._afresh(chains)._replace(plan=plan.then("tune" if length < left else "burn", length))

    def _affords(self, chains: Chains) -> bool:
        return chains.spent + self.cost(chains) * chains.stride * _WINDOW <= BUDGET or chains.sweeps < _LEAST_SWEEPS

    def _longer(self, chains: Chains) -> Chains | None:
        longer = chains._replace(stride=2 * chains.stride)
        return longer if longer.stride <= _LONGEST_STRIDE and self._affords(longer) else None

    def escalated(self, chains: Chains, spread: float = math.inf) -> Chains | None:
        """With the next kind of help, if it can be afforded, and promises a draw for less than going on would take."""
        aids, present = self.model.aids, chains.stride * self.cost(chains)
        if chains.rungs > 1:
            aided = chains._replace(aid=aids[-1], stride=1) if aids and not chains.aid else None
            return aided if aided and present > 2 * _PATIENCE * self.cost(aided) else None
        present *= spread / _MIXED
        if aids and not chains.aid:
            aided = chains._replace(aid=aids[0], stride=1)
            return aided if present > 4 * self.cost(aided) else None
        other = self._tempered(chains, BUDGET / 2)
        whole = self._ladder_cost(other)
        return other if self.may_temper and whole < BUDGET and present > whole / 4 else None

    def _precaution(self, chains: Chains, is_stuck: bool) -> Chains | None:
        model = self.model
        has_walls = model.has_walls(chains.ladder.notes)
        if has_walls and model.aids and not chains.aid:
            return chains._replace(aid=model.aids[0], stride=1)
        is_doubtful = (is_stuck or has_walls) and not model.moves(chains.aid, chains.tuning, 1, False).is_exact
        other = self._tempered(chains, chains.spent + BUDGET / 8 if is_doubtful else 0)
        is_cheap = self.may_temper and self._ladder_cost(other) < BUDGET / 8
        return other if self.must_temper or (is_doubtful and is_cheap) else None

    def _ladder_cost(self, chains: Chains) -> float:
        """A guess. Levels grow as the root of the size, and the sweeps of a trip as the square of the levels."""
        rungs = 4 + math.sqrt(len(self.model.is_free))
        return self.cost(chains) / chains.rungs * rungs * (200 + 2 * rungs**2)

    def _tempered(self, chains: Chains, waits_until: float) -> Chains:
        """Heat does what the aid did, and mostly for less; but it is the aid that gets past walls."""
        aid = chains.aid if self.model.has_walls(chains.ladder.notes) else ""
        return _with_levels(chains, np.linspace(1, 0, 8) ** 2)._replace(aid=aid, stride=1, waits_until=waits_until)

    def _respaced(self, chains: Chains, sweeps: int) -> tuple[Chains, bool]:
        """Give all gaps the same rate of refusal, of about a half or less. Also returns whether they had that."""
        refusals = chains.ladder.sums.refusals.mean(axis=0) / sweeps + 1e-3
        barrier, rungs = np.r_[0, np.cumsum(refusals)], chains.rungs
        most = min(MOST_RUNGS, max(8, _MOST_STATES // chains.position.size))
        if refusals.mean() > 0.6 and 2 * rungs <= most:
            rungs *= 2
        elif refusals.mean() < 0.12 and rungs > 4 and refusals.max() < 0.3:
            rungs //= 2
        is_spaced = rungs == chains.rungs and refusals.max() < refusals.mean() + 0.25
        warmth = np.interp(np.linspace(0, barrier[-1], rungs), barrier, chains.warmth)
        return (_with_levels(chains, warmth) if rungs != chains.rungs else chains._replace(warmth=warmth)), is_spaced


def _with_levels(chains: Chains, warmth: np.ndarray) -> Chains:
    """Each takes the state of the nearest old level that is no hotter, so that the state is sure to be allowed."""
    sources = np.searchsorted(-chains.warmth, -warmth, side="right") - 1
    states = chains.ladder.states[:, sources]
    return chains._replace(
        warmth=warmth, ladder=chains.ladder._replace(states=states, is_fresh=np.zeros(states.shape[:2]))
    )


def _spread_over(chains: Chains, found: np.ndarray) -> Chains:
    """Every other chain moves to one of these states."""
    states = chains.ladder.states.copy()
    states[1::2] = np.resize(found, states[1::2, 0].shape)[:, None]
    return chains._replace(ladder=chains.ladder._replace(states=states), stride=1, has_searched=True)


def _spread(seen: np.ndarray, coordinates: int) -> float:
    """Of the series that move, and of the mean of the coordinates, which shows their common drift."""
    if not np.isfinite(seen).all():
        return np.inf
    series = np.dstack([seen, seen[..., :coordinates].mean(axis=2)])
    # States of equal density may differ in the rounding of it.
    moving = series[..., np.ptp(series, axis=(0, 1)) > 1e-12 * abs(series).max(axis=(0, 1))]
    return spread_between(moving) if moving.size else 0.0
