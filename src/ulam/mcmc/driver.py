"""Run any Markov chain method until its draws are good enough: chunks, the clock, the stopping rule, remedies."""

from __future__ import annotations

import copy
import math
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.core.space import Space
from ulam.mcmc import verdict
from ulam.mcmc.kept import Kept
from ulam.mcmc.sampler import Chunk, Sampler
from ulam.stats.diagnostics import Diagnostics, diagnose, r_hat_limit
from ulam.targets.density import Density

_MOST_NUMBERS = 1 << 27  # that a run keeps, parameters and statistics together: 1 GB
_STATS = 8
_DRAWS_PER_ESS = 1000  # The budget of a run is this many draws for each effective draw asked for.
_FIRST_LOOK = 64
_LEAST_BUDGET = 4000  # draws a chain, before which no run is given up
_CHUNK_SECONDS = 1.0  # Native code cannot be interrupted, so this is how long Ctrl-C may have to wait.

Report = Callable[[str, float, float], None]


class _OutOfTime(Exception):
    pass


def _longest_run(numbers: int, chains: int) -> int:
    """The most draws a chain that fit in memory, for points of so many numbers."""
    return _MOST_NUMBERS // ((numbers + _STATS) * chains)


@dataclass
class Driver:
    """One run. `start` it, then call `fixed` or `until`; `resumed` gives a copy that can go on."""

    sampler: Sampler
    density: Density
    thin: int
    report: Report
    deadline: float = math.inf
    kept: Kept | None = None
    discarded: int = 0  # transitions a chain before the first draw that was kept
    is_warm: bool = False
    _pace: float = field(default=math.inf, repr=False)  # seconds a transition
    _made: int = field(default=0, repr=False)  # transitions a chain since the discarded ones
    _reach: float = field(default=10.0, repr=False)  # how far out the density was last seen to fall
    _timed_out: bool = field(default=False, repr=False)

    def resumed(self, density: Density, report: Report, deadline: float) -> Driver:
        other = copy.copy(self)
        other.sampler, other.density = self.sampler.fork(density), density
        other.report, other.deadline, other._timed_out = report, deadline, False
        return other

    def describe(self) -> str:
        sampler, length = self.sampler, self.kept.length if self.kept else 0
        shape = f"{sampler.chains} chains × {length:,} draws, after {self.discarded:,} of warm-up"
        reason = f"\nXLA ran it because {sampler.engine_reason}." if sampler.engine_reason else ""
        return f"{sampler.describe()}, on {sampler.engine}: {shape}{reason}"

    def _chunks(self, count: int) -> Iterator[Chunk]:
        """Make `count` transitions, in pieces short enough to stay responsive. The pieces never change the result."""
        while count:
            began = time.monotonic()
            seconds = min(_CHUNK_SECONDS, max(0.0, self.deadline - began))
            size = min(count, self.sampler.capacity, max(1, int(seconds / self._pace)))
            chunk = self.sampler.advance(size)
            self._pace = max(1e-9, (time.monotonic() - began) / size)
            count -= size
            yield chunk
            if time.monotonic() > self.deadline:
                self._timed_out = True
                raise _OutOfTime

    def _watch_for_escape(self, chunk: Chunk) -> None:
        positions = chunk.positions[:, -1]
        reaches = abs(positions).max(axis=1)
        if reaches.max() > 10 * self._reach:
            self._reach = reaches.max()
            verdict.check_normalisable(self.density, positions[reaches.argmax()])

    def _discard(self, count: int) -> Chunk:
        chunks = []
        for chunk in self._chunks(count):
            chunks.append(chunk)
            self.discarded += chunk.positions.shape[1]
            self.report("Warming up", self.discarded, max(100, 1.25 * self.discarded))
        self._watch_for_escape(chunk)
        return Chunk.join(chunks)

    def start(self, warmup: int | None) -> None:
        self._drop_draws()
        with suppress(_OutOfTime):
            self.sampler.warm_up(self._discard, warmup)
            self.is_warm = True
        self.sampler.freeze()

    def _keep(self, length: int, expected: float) -> Kept:
        """Go on until each chain has `length` draws, or time is up. There is always at least one."""
        parts = [self.kept] if self.kept else []
        with suppress(_OutOfTime):
            for chunk in self._chunks(length * self.thin - self._made):
                first = (-1 - self._made) % self.thin
                self._made += chunk.positions.shape[1]
                parts.append(Kept.of(self.density.space, chunk.take(slice(first, None, self.thin))))
                self.report("Sampling", self._made, expected * self.thin)
        self._watch_for_escape(chunk)
        if self._made < self.thin:
            parts.append(Kept.of(self.density.space, chunk.take(slice(-1, None))))
            self._made = self.thin
        self.kept = Kept.join(parts)
        return self.kept

    def fixed(self, draws: int) -> tuple[Problem, ...]:
        """Keep exactly `draws` a chain, and report the problems."""
        kept = self._keep(draws, draws)
        return self._judge(kept, verdict.of_fixed_run(kept), complete=kept.length == draws)

    def until(self, ess: float, remedies: bool) -> tuple[Problem, ...]:
        """Keep drawing until the goal is met or the budget is spent, and report the problems that remain."""
        chains, numbers = self.sampler.chains, len(self.density.space.labels)
        budget = min(_longest_run(numbers, chains), max(_LEAST_BUDGET, int(_DRAWS_PER_ESS * ess / chains / self.thin)))
        limit = r_hat_limit(numbers, chains, ess)
        first_look = min(budget, _even(max(_FIRST_LOOK, ess / chains / 4)))
        kept = self.kept or self._keep(first_look, ess / chains)
        slowest = np.empty(0, int)
        while not self._timed_out:
            factor, slowest = _look(kept, slowest, ess, limit)
            needed = kept.length * factor
            # Tuning again is worth a small share of a run that promises to be long, or to miss its goal.
            is_slow = min(needed, budget) * self.thin > 20 * (self.discarded + self._made)
            if remedies and self._remedy(int(min(500, needed * self.thin / 30)) if is_slow else 0):
                kept = self._keep(first_look, ess / chains)
                continue
            hopeless = needed > 1.5 * budget and kept.length >= max(_LEAST_BUDGET, budget / 32)
            if factor <= 1 or hopeless or kept.length >= budget:
                break
            # Overshooting a little costs less than another look. A long way off, the estimate is too rough to trust.
            length = min(budget, _even(kept.length * min(8.0, 1.06 * factor + 0.04)))
            kept = self._keep(length, min(budget, max(length, needed)))
        mixing = verdict.of_mixing(kept, ess, limit)
        return self._judge(kept, mixing, complete=not mixing)

    def _remedy(self, effort: int) -> bool:
        """Tune again if that may help. The draws so far are then part of the warm-up."""
        before = self.sampler.fork(self.density), self.discarded
        try:
            if not self.sampler.remedy(self._discard, effort):
                return False
        except _OutOfTime:
            self.sampler, self.discarded = before
            return False
        self.sampler.freeze()
        self._drop_draws()
        return True

    def _drop_draws(self) -> None:
        self.kept, self.discarded, self._made = None, self.discarded + self._made, 0

    def _judge(self, kept: Kept, mixing: list[Problem], complete: bool) -> tuple[Problem, ...]:
        problems = [*mixing, *self.sampler.problems(slow=bool(mixing)), *verdict.of_density(self.density, kept)]
        if self._timed_out and not complete:
            message = (
                f"The run reached max_seconds at draw {kept.length:,} of each chain. Allow more time, or call extend()."
            )
            problems.insert(0, Problem("time", message))
        return tuple(problems)


def _look(kept: Kept, slowest: np.ndarray, ess: float, limit: float) -> tuple[float, np.ndarray]:
    """By what factor the run must grow, and the quantities to look at first next time.

    A look at the few that were slowest is often enough to tell that the run must go on.
    """
    if len(slowest) and (factor := _shortfalls(diagnose(kept.unrolled[slowest]), ess, limit).max()) > 1:
        return factor, slowest
    factors = _shortfalls(kept.diagnostics, ess, limit)
    return factors.max(), np.argsort(-factors)[: 0 if len(factors) < 6 else 1 + len(factors) // 16]


def _shortfalls(diagnostics: Diagnostics, ess: float, limit: float) -> np.ndarray:
    """By what factor the run must grow for each quantity to meet its goal."""
    bulk, tail, r_hat = diagnostics
    factors = np.max([ess / bulk, ess / 2 / tail, (r_hat - 1) / (limit - 1) * (1 + 1e-6)], axis=0)
    return np.where(np.isnan(factors), np.inf, factors)


def _even(length: float) -> int:
    return 2 * math.ceil(length / 2)


def check_room(space: Space, chains: int, *, draws: int | None = None, ess: float = 0) -> None:
    """Refuse a run whose draws could not be kept. No chain gives more than about four effective draws a draw."""
    most = _longest_run(len(space.labels), chains)
    if (draws or max(4, ess / chains / 4)) > most:
        raise InputError(
            f"A run keeps at most 1 GB of draws, which is {most:,} for each of {chains:,} chains of this space. "
            f"Ask for fewer chains or {'draws' if draws else 'a smaller ess'}, and use thin= if they mix slowly."
        )
