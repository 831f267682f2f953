"""Run any Markov chain method until its draws are good enough: chunks, the clock, Ctrl-C, the stopping rule."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ulam.core import interrupts
from ulam.core.devices import CROWD, is_on_gpu
from ulam.core.errors import InputError, Problem
from ulam.core.space import Space
from ulam.mcmc import verdict
from ulam.mcmc.kept import Kept
from ulam.mcmc.sampler import Chunk, Sampler
from ulam.stats.diagnostics import Diagnostics, r_hat_limit, stickiness

_MOST_NUMBERS = 1 << 27  # that a run keeps, parameters, blobs and statistics together: 1 GB, or 4 with a crowd
_MOST_BYTES = 1 << 32  # of a field's draws
_MOST_IN_WINDOW = 1 << 23  # Of a window with more numbers in its positions, only the end counts.
_STATS = 8
_DRAWS_PER_ESS = 1000  # The budget of a run is this many draws for each effective draw asked for.
_KNOWN_CHUNKS = 64  # of a window, for which a black box keeps its answers, since tuning asks for their gradients
_FIRST_LOOK = 64
_LEAST_BUDGET = 4000  # draws a chain, before which no run is given up
_CHUNK_SECONDS = 1.0  # Native code cannot be interrupted, so this is how long Ctrl-C may have to wait.

Report = Callable[[str, float, float], None]


class _OutOfTime(Exception):
    pass


class Goal(NamedTuple):
    ess: float
    draws: int | None = None  # If given, it takes the place of `ess`.
    remedies: bool = True
    r_hat: float | None = None  # a looser limit than usual, for draws that are only a means to an end

    def limit(self, numbers: int, chains: int) -> float:
        return max(self.r_hat or 0, r_hat_limit(numbers, chains, self.ess))


class Run(NamedTuple):
    """All that a run needs to go on. It is replaced whole, so that Ctrl-C or a crash never finds it half changed."""

    state: Any
    latest: Chunk | None = None  # the last transition
    window: tuple[Chunk, ...] = ()  # of the tuning under way
    kept: tuple[Kept, ...] = ()
    made: int = 0  # transitions a chain that the kept draws came from
    discarded: int = 0  # and those before them
    target: int = 0  # the draws a chain at which to look next
    expected: float = 0.0  # and how many it will probably take in all
    slowest: np.ndarray = np.empty(0, int)  # the quantities to look at first
    reach: float = 0.0  # how far out the density was last seen to fall
    evaluations: int = 0
    began_apart: bool = False  # as in `Kept`


def longest_run(space: Space, chains: int, blobs: int = 0) -> int:
    """The most draws a chain that fit in memory, with so many numbers in the blobs of each."""
    numbers = len(space.labels)
    if space.is_compact:
        return _MOST_BYTES // ((numbers * space.domains["x"].stored.itemsize + 8) * chains)
    return _MOST_NUMBERS * (4 if chains >= CROWD else 1) // ((numbers + blobs + _STATS) * chains)


@dataclass
class Driver:
    sampler: Sampler
    run: Run
    thin: int
    report: Report
    deadline: float = math.inf
    after_chunk: Callable[[], None] = lambda: None
    after_window: Callable[[Any, Chunk], None] = lambda state, window: None  # of the first warm-up, once it has tuned
    affordable: Callable[[Any], float] = lambda state: math.inf  # transitions, for a method whose own may be long
    first_share: float = 0.25  # of the draws that `ess` independent ones would take, at which to look first
    _pace: float = field(default=math.inf, repr=False)  # seconds a transition

    def reach(self, goal: Goal) -> tuple[Problem, ...]:
        """Go on until the goal is met, or the budget or the time is spent, and report the problems that remain."""
        try:
            with interrupts.noted():
                try:
                    if goal.draws:
                        self._tune()
                        self._keep(goal.draws, goal.draws)
                    else:
                        self._until(goal)
                    return self._problems(goal)
                except _OutOfTime:
                    problems = self._problems(goal)
                    if self.run.made // self.thin == goal.draws or not (goal.draws or problems):
                        return problems
                    return self._cut_short("time", "The run reached max_seconds", "Allow more time"), *problems
        except KeyboardInterrupt:
            if self.run.latest is None:
                raise
            return self._cut_short("interrupted", "Ctrl-C stopped the run", "Run it again"), *self._mixing(goal)

    def pass_over(self, length: int) -> str:
        """Tune, and go on to `length` transitions after that, keeping none. Returns what cut it short, if anything."""
        try:
            with interrupts.noted():
                self._tune()
                while (remaining := length - self.run.made) > 0:
                    state, chunk = self._advance(remaining)
                    self._commit(state=state, made=self.run.made + chunk.transitions, latest=chunk)
                    self.sampler.density.forget([state.position])
                    self.report("Sampling", self.run.made, length)
        except _OutOfTime:
            return "time"
        except KeyboardInterrupt:
            if self.run.latest is None:
                raise
            return "interrupted"
        return ""

    def kept(self) -> Kept:
        """The draws so far, or the chains' present points if there is none."""
        run = self.run
        if len(run.kept) > 1:
            self.run = run = run._replace(kept=(Kept.join(run.kept),))
        if run.kept and run.kept[0].began_apart != run.began_apart:
            self.run = run = run._replace(kept=(replace(run.kept[0], began_apart=run.began_apart),))
        assert run.latest
        return run.kept[0] if run.kept else Kept.of(self.sampler.density.space, run.latest, {})

    def describe(self) -> str:
        sampler, (_, chains, length) = self.sampler, self.kept().table.shape
        discarded = self.run.discarded if self.run.kept else self.run.state.transitions - 1
        shape = f"{chains} chains × {length:,} draws, after {discarded:,} of warm-up"
        return f"{sampler.describe(self.run.state)}, on {sampler.engine}: {shape}"

    def _commit(self, **changes: Any) -> None:
        self.run = self.run._replace(evaluations=self.sampler.density.evaluations, **changes)

    def _advance(self, most: int) -> tuple[Any, Chunk]:
        """Make up to `most` transitions: few enough to stay responsive. How many never changes the result."""
        interrupts.check()
        began = time.monotonic()
        if began > self.deadline and self.run.latest:
            raise _OutOfTime
        seconds = min(_CHUNK_SECONDS * (5 if is_on_gpu() else 1), max(0.0, self.deadline - began))
        count = min(most, self.sampler.capacity, max(1, int(seconds / self._pace)))
        state, chunk = self.sampler.advance(self.run.state, count)
        self._pace = max(1e-9, (time.monotonic() - began) / (chunk.transitions or count))
        return state, chunk

    def _tune(self) -> None:
        """Finish whatever tuning is planned. Any draws so far are then part of the warm-up."""
        density = self.sampler.density
        while (state := self.run.state).plan.stage:
            longest = max(16, _MOST_IN_WINDOW // state.position.size)
            if remaining := state.plan.end - state.transitions:
                state, chunk = self._advance(remaining)
                window = (*self.run.window, chunk) if state.plan.end - state.transitions < longest else ()
                self._commit(state=state, window=window, latest=chunk.take(slice(-1, None)))
                density.forget([part.positions for part in window[-_KNOWN_CHUNKS:]] or [state.position])
                done = state.transitions
                self.report("Warming up", done, state.plan.limit if state.plan.limit > 0 else max(100, 1.25 * done))
                self.after_chunk()
                continue
            reach = self._watch_for_escape()
            state, whole = _tidy((state, Chunk.join(self.run.window).take(slice(-longest, None))))
            state = self.sampler.learn(state, whole)
            if not self.run.kept:
                self.after_window(state, whole)
            afresh = {} if state.plan.stage else {"kept": (), "made": 0, "target": 0, "discarded": state.transitions}
            self._commit(state=state, window=(), reach=reach, **afresh)

    def _keep(self, length: int, expected: float) -> Kept:
        """Go on until each chain has `length` draws."""
        density = self.sampler.density
        while (remaining := length * self.thin - self.run.made) > 0:
            state, chunk = self._advance(remaining)
            every = slice((-1 - self.run.made) % self.thin, None, self.thin)
            chosen = chunk if chunk.spans or self.thin == 1 else chunk.take(every)
            part = (Kept.of(density.space, chosen, density.blobs(chosen.positions)),) if chosen.positions.size else ()
            made = self.run.made + chunk.transitions
            latest = chunk.take(slice(-1, None)) if chunk.positions.size else self.run.latest
            discarded = self.run.discarded + (0 if made else state.transitions - self.run.state.transitions)
            self._commit(state=state, kept=self.run.kept + part, made=made, latest=latest, discarded=discarded)
            density.forget([state.position])
            self.report("Sampling", made, expected * self.thin)
            self.after_chunk()
        self._commit(reach=self._watch_for_escape())
        return self.kept()

    def _watch_for_escape(self) -> float:
        if self.run.reach == math.inf:
            return math.inf
        # Far points may upset a black box, and each costs time, so it is given much more rope.
        rope = 10 if self.sampler.density.is_compiled else 1e12
        positions = self.run.state.position
        reaches = abs(positions).max(axis=1)
        if reaches.max() <= rope * max(10.0, self.run.reach):
            return self.run.reach
        verdict.check_normalisable(self.sampler.density, positions[reaches.argmax()])
        return float(reaches.max())

    def _until(self, goal: Goal) -> None:
        ess, chains, space = goal.ess, len(self.run.state.keys), self.sampler.density.space
        wished = max(_LEAST_BUDGET, int(_DRAWS_PER_ESS * ess / chains / self.thin))
        limit, least = goal.limit(len(space.labels), chains), _FIRST_LOOK / (2 if goal.r_hat else 1)
        while True:
            self._tune()
            first_look = min(longest_run(space, chains), _even(max(least, ess / chains * self.first_share)))
            kept = self._keep(self.run.target or first_look, self.run.expected or ess / chains)
            room = longest_run(space, chains, sum(blob[:1, :1].size for blob in kept.blobs.values()))
            budget = int(min(wished, room, self.affordable(self.run.state) / self.thin))
            factor, slowest = _look(kept, self.run.slowest, ess, limit)
            needed = kept.length * factor
            if goal.remedies and (state := self.sampler.remedy(_tidy(self.run.state), min(needed, budget) * self.thin)):
                self._commit(state=state, expected=0.0)
                continue
            hopeless = needed > 1.5 * budget and kept.length >= max(_LEAST_BUDGET, budget / 32)
            if factor <= 1 or hopeless or kept.length >= budget:
                return
            # Overshooting a little costs less than another look. A long way off, the estimate is too rough to trust.
            target = min(budget, _even(kept.length * min(8.0, 1.06 * factor + 0.04)))
            self._commit(target=target, expected=float(min(budget, max(target, needed))), slowest=slowest)

    def _mixing(self, goal: Goal) -> list[Problem]:
        kept = self.kept()
        if goal.draws:
            return verdict.of_fixed_run(kept)
        return verdict.of_mixing(kept, goal.ess, goal.limit(*kept.table.shape[:2]))

    def _problems(self, goal: Goal) -> tuple[Problem, ...]:
        mixing = self._mixing(goal)
        if not self.run.kept:
            return tuple(mixing)
        own = [] if self.run.state.plan.stage else self.sampler.problems(self.run.state, slow=bool(mixing))
        return *mixing, *own, *verdict.of_density(self.sampler.density, self.kept())

    def _cut_short(self, kind: str, cause: str, advice: str) -> Problem:
        when = f"at draw {self.kept().length:,} of each chain" if self.run.kept else "before it had a draw to keep"
        return Problem(kind, f"{cause} {when}. {advice}, or call extend().")


def _tidy(tree: Any) -> Any:
    """Sums round by the layout of their arrays, which chunks and checkpoints would otherwise alter."""
    return jax.tree.map(lambda x: np.ascontiguousarray(x) if isinstance(x, np.ndarray) else x, tree)


def _look(kept: Kept, slowest: np.ndarray, ess: float, limit: float) -> tuple[float, np.ndarray]:
    """By what factor the run must grow, and the quantities to look at first next time.

    A look at the few that were slowest is often enough to tell that the run must go on.
    """
    count = len(kept.table)
    if not len(slowest) and count >= 6 and kept.length >= 8 and kept.table.shape[1] < CROWD and not kept.space.whole:
        slowest = np.argsort(-stickiness(kept.table))[: 2 + count // 16]
    if (
        len(slowest)
        and kept.log_weights is None
        and (factor := _shortfalls(kept.diagnose(slowest), ess, limit).max()) > 1
    ):
        return factor, slowest
    factors = _shortfalls(kept.watched, ess, limit)
    return factors.max(), np.argsort(-factors[:count])[: 0 if count < 6 else 1 + count // 16]


def _shortfalls(diagnostics: Diagnostics, ess: float, limit: float) -> np.ndarray:
    """By what factor the run must grow for each quantity to meet its goal."""
    bulk, tail, r_hat = diagnostics
    factors = np.max([ess / bulk, ess / 2 / tail, (r_hat - 1) / (limit - 1) * (1 + 1e-6)], axis=0)
    return np.where(np.isnan(factors), np.inf, factors)


def _even(length: float) -> int:
    return 2 * math.ceil(length / 2)


def check_room(space: Space, chains: int, *, draws: int | None = None, ess: float = 0) -> None:
    """Refuse a run whose draws could not be kept. No chain gives more than about four effective draws a draw."""
    most = longest_run(space, chains)
    if (draws or max(4, ess / chains / 4)) > most:
        gigabytes = 4 if space.is_compact or chains >= CROWD else 1
        raise InputError(
            f"A run keeps at most {gigabytes} GB of draws, which is {most:,} for each of {chains:,} "
            f"chains of this space. Ask for fewer chains or {'draws' if draws else 'a smaller ess'}, and use "
            "thin= if they mix slowly."
        )
