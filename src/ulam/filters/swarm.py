"""The particles, and one time step: move, weigh, and choose ancestors if the weights have grown uneven."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ulam.core.errors import InputError, Problem
from ulam.core.recent import Recent
from ulam.engine import Batched, random
from ulam.engine.batch import grouped, regroup, requested_engine, ungrouped
from ulam.filters.dynamics import Dynamics
from ulam.filters.tallies import FAULTY, LOG_FAULTS, LOG_TOTAL, MOMENTS, weigh
from ulam.filters.tribes import Tribes
from ulam.stats.weights import ancestors, offspring

_LONGEST_STRAND = 128
_WORTH_THREADS = 1 << 21  # operations in one step
_kernels: Recent[Batched] = Recent(32)


class Strands(NamedTuple):
    """In groups of lanes. A strand's weights are in units of its total, which its tally holds."""

    states: np.ndarray
    weights: np.ndarray
    tallies: np.ndarray


class Clock(NamedTuple):
    """What all strands share in one step. It is changed in place."""

    counts: np.ndarray  # the time, whether it has an observation, whether to resample, and the number of particles
    log_total: np.ndarray  # of the old weights
    y: np.ndarray
    key: np.ndarray
    ancestors: np.ndarray


def _advance(move: Callable[..., Any], shared: Any, own: Any) -> Strands:
    (data, clock, old_states), (first, weights, tally) = shared, own
    (t, is_seen, resamples, _), (_, length, _, width) = clock.counts, old_states.shape
    key = random.subkey(clock.key, t, 0)

    def one(_: None, number: Any) -> tuple[None, Any]:
        k = jnp.where(resamples > 0, lax.dynamic_index_in_dim(clock.ancestors, number, keepdims=False), number)
        strand = k >> (length.bit_length() - 1)
        place = strand >> (width.bit_length() - 1), k & (length - 1), 0, strand & (width - 1)
        x = lax.dynamic_slice(old_states, place, (1, 1, old_states.shape[2], 1), allow_negative_indices=False).ravel()
        return None, move(data, key, number, x, clock.y, t, is_seen)

    numbers = first + jnp.arange(length)
    states, logs = lax.scan(one, None, numbers)[1]
    return Strands(states, *weigh(*carried(clock, numbers, weights, tally), logs, states))


def carried(clock: Clock, numbers: Any, weights: Any, tally: Any) -> tuple[Any, Any]:
    """The old weights, and the log of a scale that makes them sum to 1. Spare places have none."""
    xp, (_, _, resamples, count) = weights.__array_namespace__(), clock.counts
    return (
        xp.where(resamples > 0, xp.where(numbers < count, 1.0, 0.0), weights),
        xp.where(resamples > 0, -xp.log(1.0 * count), tally[..., LOG_TOTAL] - clock.log_total),
    )


class Swarm:
    """A step that raises leaves it as it was."""

    def __init__(self, count: int, size: int, key: np.ndarray) -> None:
        self.count, self._key = count, key
        self._lay_out(size)
        self._resamples = True  # That is how the first particles get equal weights.
        self._uniforms: list[float] = []
        self.time, self.ess, self.log_likelihood, self._log_total = 0, 0.0, 0.0, 0.0
        self.tribes, self.problems = Tribes(count), dict[str, Problem]()

    def _lay_out(self, size: int) -> None:
        count = self.count
        room = 1 << (count - 1).bit_length()  # Sizes are rounded up, so that many counts share compiled code.
        self.length = max(
            1, min(_LONGEST_STRAND, 1 << room.bit_length() // 2 >> (room < 64), 1 << (4096 // size).bit_length() >> 1)
        )
        self._strands = -(-count // self.length)
        self._room = [grouped(room // self.length, (self.length, size)) for _ in range(2)]
        self._firsts = grouped(self._strands, (), np.int64)
        regroup(np.arange(self._firsts.size) * self.length, self._firsts)
        shapes = (self.length,), (MOMENTS + 2 * size,)
        self._sides = [
            Strands(x[: len(self._firsts)], *(grouped(self._strands, s) for s in shapes)) for x in self._room
        ]
        # Slicing at every step would take as long as the arithmetic.
        self._views = [(side.weights.mT, side.tallies[:, LOG_TOTAL, :, None]) for side in self._sides]
        for array in self._sides[0]:
            array.fill(0)
        self._ancestors = np.zeros(self._room[0][:, :, 0].size, np.int64)

    def follow(self, dynamics: Dynamics, y: np.ndarray) -> None:
        """Take the next steps under these dynamics, with observations like `y`."""
        self._dynamics, self.engine, self.reason = dynamics, "python", dynamics.reason
        self._clock = Clock(np.full(4, self.count), np.zeros(()), np.array(y), self._key, self._ancestors)
        self._compile()

    def _compile(self) -> None:
        dynamics, y, self._calls = self._dynamics, self._clock.y, [self._in_python] * 2
        if dynamics.reason:
            return
        alone = _WORTH_THREADS // (dynamics.work + 20) // self.length
        arguments = [
            ((dynamics.data, self._clock, room), (self._firsts, *side[1:]))
            for room, side in zip(self._room, self._sides)
        ]

        def compile() -> Batched:
            move, (shared, own) = dynamics.compiled(), arguments[0]
            example = tuple(ungrouped(array[:1]) for array in own)
            return Batched(lambda shared, own: _advance(move, shared, own), shared, example, alone=alone)

        form = self._room[0].shape, y.shape, y.dtype, dynamics.dtype
        kernel = _kernels.get((dynamics.key, form, requested_engine()), compile)
        self._calls = [kernel.bound(*each, results) for each, results in zip(arguments, self._sides[::-1])]
        self.engine, self.reason = kernel.engine, kernel.reason

    @property
    def now(self) -> Strands:
        return self._sides[self.time & 1]

    def tallies(self, stored: np.ndarray) -> np.ndarray:
        """`(time, column, strand)`, from a stack of them as they are stored."""
        return stored.swapaxes(1, 2).reshape(len(stored), stored.shape[2], -1)[..., : self._strands]

    def states(self) -> np.ndarray:
        return self._by_strand(self.now.states).reshape(-1, self.now.states.shape[2])[: self.count]

    def some(self) -> np.ndarray:
        """A few states that have weight."""
        group = self.now.tallies[:, LOG_TOTAL].max(axis=1).argmax(keepdims=True)
        states, weights = (self._by_strand(np.asarray(array)[group]) for array in self.now[:2])
        return states[weights > 0][:4]

    def weights(self) -> np.ndarray:
        weights, log_totals = self._views[self.time & 1]
        return np.multiply(weights, np.exp(log_totals - self._log_total), order="C").ravel()[: self.count]

    def parents(self) -> np.ndarray | None:
        """Of the next step's particles, unless each is its own."""
        return np.array(self._ancestors)[: self.count] if self._resamples else None

    def likelihood_error(self) -> float:
        return self.tribes.error(np.ones(self.count) if self._resamples else self.weights())

    def step(self, y: np.ndarray, is_seen: bool) -> None:
        t, clock = self.time, self._clock
        clock.counts[0], clock.counts[1], clock.counts[2] = t, is_seen, self._resamples
        clock.log_total[()], clock.y[()] = self._log_total, y
        log_total, log_squares, log_faults = self._attempt()
        if log_faults > -np.inf and "nan" not in self.problems:
            self._explain_fault(y, is_seen, is_total=log_total == -np.inf)
        gain = log_total if is_seen else 0.0
        if log_total == -np.inf:  # The observation is impossible. The particles go on without it.
            clock.counts[1] = False
            log_total, log_squares, _ = self._attempt()
            if log_total == -np.inf:
                raise InputError(f"The states must be finite, but none is at t={t}.")
            self.problems.setdefault("impossible", _impossible(t, self.count))
        self.time, self.ess = t + 1, min(self.count, math.exp(2 * log_total - log_squares))
        self._log_total, self.log_likelihood = log_total, self.log_likelihood + gain
        self._resamples = self.ess < self.count / 2
        if self._resamples:
            self._resample()

    def _resample(self) -> None:
        totals = offspring(self.weights(), self.count, self._uniform())
        ancestors(totals, out=self._ancestors[: self.count])
        self.tribes.follow(totals, self.ess)

    def _uniform(self) -> float:
        if self.time >= len(self._uniforms):
            self._uniforms = np.random.default_rng(self._key).random(max(256, 2 * self.time)).tolist()
        return self._uniforms[self.time]

    def _attempt(self) -> list[float]:
        self._calls[self.time & 1]()
        return self._summed(self._sides[~self.time & 1])

    def _summed(self, new: Strands) -> list[float]:
        return np.logaddexp.reduce(new.tallies[:, : LOG_FAULTS + 1], axis=(0, 2)).tolist()

    def _by_strand(self, array: np.ndarray) -> np.ndarray:
        return ungrouped(array)

    def _in_python(self) -> None:
        clock, new, (t, is_seen, resamples, _) = self._clock, self._sides[~self.time & 1], self._clock.counts.tolist()
        numbers = ungrouped(self._firsts)[:, None] + np.arange(self.length)
        weights, log_scale = carried(clock, numbers, ungrouped(self.now.weights), ungrouped(self.now.tallies))
        alive, x = np.flatnonzero(weights), self.states()
        states, logs = np.zeros((weights.size, x.shape[1])), np.zeros(weights.size)
        rng = np.random.default_rng([*self._key.tolist(), 1 + t])
        states[alive], logs[alive] = self._dynamics.in_python(
            rng, x[self._ancestors[alive] if resamples else alive], clock.y, t, is_seen
        )
        states, logs = states.reshape(*weights.shape, -1), logs.reshape(weights.shape)
        for rows, target in zip((states, *weigh(weights, log_scale, logs, states)), new):
            regroup(rows, target)

    def _explain_fault(self, y: np.ndarray, is_seen: bool, is_total: bool) -> None:
        new = self._sides[~self.time & 1]
        places = ungrouped(new.tallies)[:, FAULTY].astype(int)
        strand = int(places.argmax())
        k = strand * self.length + places[strand]
        before = self.states()[np.asarray(self._ancestors)[k] if self._clock.counts[2] else k]
        problem = self._dynamics.explain(
            before, self._by_strand(new.states)[strand, places[strand]], y, self.time, is_seen
        )
        if problem and is_total:
            raise InputError(f"No particle is left: {problem.message.partition('. Such')[0]}. Mend the formula.")
        if problem:
            self.problems.setdefault(problem.kind, problem)


def _impossible(t: int, count: int) -> Problem:
    message = (
        f"The observation at t = {t} is impossible for all {count:,} particles, so the likelihood is 0, and the filter "
        "went on without it. Check that observation, give the noise heavier tails, or use more particles."
    )
    return Problem("impossible", message)
