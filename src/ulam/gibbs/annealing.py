"""Cool a field's chains from hot to cold: to find states that it allows, or its most probable state."""

import numpy as np

from ulam.core.errors import Problem
from ulam.engine import random
from ulam.fields.factors import Factors, no_state
from ulam.gibbs.field import Field, FieldDensity
from ulam.gibbs.ladder import Kernel, Span, lone_level
from ulam.integration.goal import Goal
from ulam.mcmc.sampler import CHAINS, sources_for

_STAGES = 32
_BUDGET = 2e10  # in the units of `Moves.cost`
_AGREEING = 4  # chains that must find the best state
_APART = 1 << 31  # The numbers of these sweeps start here, so that they share no random numbers with a run's.


class Annealer:
    """Each round starts afresh, and takes twice as many sweeps as the one before."""

    def __init__(self, model: Field, aid: str, keys: np.ndarray, position: np.ndarray, coldest: float) -> None:
        self._model, self._aid, self._keys, self._stage = model, aid, keys, 1
        self._moves = model.moves(aid, None, 0, False)
        self._ladder = lone_level(position, model.blank_notes(aid, len(keys), False))
        typical, widest = np.quantile(model.ranges, [0.5, 1])
        warmth = np.geomspace(min(0.3 / typical, coldest / 10), coldest, _STAGES)
        penalties = np.maximum(warmth * widest, np.geomspace(0.3, 30, _STAGES))
        self._weights = np.vstack([np.column_stack([warmth, penalties]), [coldest, 1e6 * penalties[-1]]])

    @property
    def can_go_on(self) -> bool:
        return self._stage == 1 or 2 * self._stage * _STAGES * (self._moves.cost + 20) * len(self._keys) < _BUDGET

    def round(self, greed: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """The states at its end and their log densities. The last stage is `greed` times as cold."""
        ladder, sweeps = self._ladder, self._stage
        for k, weights in enumerate([*self._weights[:-1], greed * self._weights[-1]]):
            count = sweeps if k < _STAGES else max(4, sweeps)
            kernel = Kernel(self._model, self._moves, weights[None], self._keys, ladder)
            ladder, records = kernel(
                ladder, Span(_APART + 2 * (_STAGES + 4) * sweeps + k * sweeps, count, count, count)
            )
        self._stage *= 2
        return records.states[:, 0], self._model.log_density(self._aid, records.terms[:, 0, 0])


def allowed_states(model: Field, keys: np.ndarray, position: np.ndarray) -> tuple[np.ndarray, bool]:
    """Allowed states in the place of these, and whether each chain found its own."""
    annealer, is_found = Annealer(model, model.first_aid, keys, position, 1.0), model.density.values(position) > -np.inf
    position, rounds = position.copy(), 0
    while annealer.can_go_on and not is_found.all() and (rounds < 6 or not is_found.any()):
        states, lp = annealer.round()
        is_new, rounds = (lp > -np.inf) & ~is_found, rounds + 1
        position[is_new], is_found = states[is_new], is_found | is_new
        if not is_found.any() and model.moves(model.first_aid, None, 0, False).is_exact:
            raise no_state("every state breaks one of its zeros")
    if not is_found.any():
        raise no_state("a long search found none. If you know one, pass it as init=")
    return position[sources_for(~is_found)], bool(is_found.all())


def some_states(factors: Factors, keys: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """An allowed start for each key."""
    model = Field(FieldDensity(factors))
    position = model.density.starts(None, len(keys), rng).position
    return allowed_states(model, keys, position)[0] if factors.has_zeros else position


def best_state(factors: Factors, goal: Goal, rng: np.random.Generator) -> tuple[np.ndarray, list[Problem]]:
    """The best that annealing finds, by the time that several chains have found one as good."""
    model, keys = Field(FieldDensity(factors)), random.keys(rng, CHAINS)
    position = some_states(factors, keys, rng)
    best, highest, agreeing = position[0], float(factors.log_density(position[0])), 0
    aid = "blocks" * ("blocks" in model.aids)
    annealer = Annealer(model, aid, keys, position, 20 / np.median(model.ranges))
    while annealer.can_go_on and agreeing < _AGREEING and not goal.is_late:
        states, lp = annealer.round(greed=1e6)
        before = highest
        for state in states[np.argsort(-lp)][: np.count_nonzero(lp > -np.inf)]:
            best = _fused(factors, best, state)
        highest = float(factors.log_density(best))
        # In a large field no one chain is right everywhere, so a round that adds nothing counts too.
        slack = 1e-9 * (1 + abs(highest))
        agreeing = 0 if highest > before + slack else agreeing + max(1, int(np.sum(lp > highest - slack)))
        goal.report("Annealing", agreeing, _AGREEING)
    message = (
        "The search was still finding better states when it had to stop, so there may well be a more probable one."
    )
    return best, [Problem("time" if goal.is_late else "budget", message)] * (not agreeing)


def _fused(factors: Factors, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Where two states differ, in patches that no factor joins, each patch is taken from the better."""
    from scipy.sparse import coo_array, csgraph

    differs, count = first != second, len(first)
    changed = np.flatnonzero(differs)
    owners, gains = [changed], [factors.unary[changed, second[changed]] - factors.unary[changed, first[changed]]]
    links = [np.empty((2, 0), int)]
    for scopes, tables, scales in factors.groups:
        rows = np.flatnonzero(differs[scopes].any(axis=1))
        members, which = scopes[rows], rows % len(tables)
        owners.append(owner := members[np.arange(len(rows)), differs[members].argmax(axis=1)])
        gains.append(
            scales[rows % len(scales)] * (tables[which, *second[members].T] - tables[which, *first[members].T])
        )
        links += [np.array([owner, column])[:, differs[column]] for column in members.T]
    ends = np.hstack(links)
    _, patches = csgraph.connected_components(coo_array((np.ones(ends.shape[1], bool), ends), (count, count)), False)
    is_better = np.bincount(patches[np.concatenate(owners)], np.concatenate(gains), count) > 0
    return np.where(is_better[patches], second, first)
