"""What the driver needs of a Markov chain method."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from ulam.core.errors import Problem
from ulam.targets.density import Density
from ulam.targets.starts import Starts

CHAINS = 16  # By default: two groups of lanes. It must not depend on the core count, or results would too.


class Chunk(NamedTuple):
    """Consecutive transitions of all chains."""

    positions: np.ndarray  # (chain, draw, size), in free coordinates
    # Each is (chain, draw, ...), under ArviZ's names; `lp` is in free coordinates too. Those that begin with an
    # underscore are for tuning alone.
    stats: dict[str, np.ndarray]
    spans: int = 0  # If the sampler has left out the transitions that would not be kept: how many it made.
    resident: Any = None  # the same draws in the user's coordinates, as a `Block` that stays on the GPU

    @property
    def transitions(self) -> int:
        return self.spans or self.positions.shape[1]

    @staticmethod
    def join(chunks: Sequence[Chunk]) -> Chunk:
        if len(chunks) == 1:
            return chunks[0]
        stats = {name: np.concatenate([chunk.stats[name] for chunk in chunks], axis=1) for name in chunks[0].stats}
        return Chunk(np.concatenate([chunk.positions for chunk in chunks], axis=1), stats)

    def take(self, draws: slice) -> Chunk:
        stats = {name: values[:, draws] for name, values in self.stats.items()}
        return Chunk(self.positions[:, draws], stats, self.spans)


class Plan(NamedTuple):
    """Where tuning stands. It goes in windows, whose bounds count transitions from the start of the run."""

    stage: str = ""  # empty once tuning is over
    start: int = 0
    end: int = 0
    limit: int = -1  # the length of the warm-up, if the user has fixed it

    def then(self, stage: str, length: int) -> Plan:
        return self._replace(stage=stage, start=self.end, end=self.end + length)

    @property
    def length(self) -> int:
        return self.end - self.start


class Unsuitable(Exception):
    """A method that was chosen for the user does not suit the density. The message says why."""


class Sampler(Protocol):
    """A method on a density. It never changes: the chains and their tuning are a separate state.

    A state is a tree of named tuples whose leaves are arrays, numbers and strings, so that a checkpoint can hold it.
    It has the fields `position`, `transitions` and `plan`.
    """

    density: Density
    capacity: int  # the most transitions that one call of `advance` can make
    engine_reason: str

    @property
    def engine(self) -> str: ...

    def blank(self, starts: Starts, keys: np.ndarray, warmup: int | None) -> Any:
        """A state that costs nothing to make, and has the form of all others."""

    def start(self, state: Any) -> Any:
        """Plan the first window of tuning."""

    def advance(self, state: Any, count: int) -> tuple[Any, Chunk]:
        """Move every chain on. The result must not depend on how the transitions are divided between calls.

        Once tuning is over it may make fewer than `count`, or none, as long as the state gets nearer to making some.
        """

    def learn(self, state: Any, window: Chunk) -> Any:
        """Tune from a finished window, and plan the next, or none. Trouble so far is then forgotten."""

    def remedy(self, state: Any, needed: float) -> Any | None:
        """Plan more tuning, if that could cure the trouble or shorten the `needed` transitions. Not for ever."""

    def problems(self, state: Any, slow: bool) -> list[Problem]:
        """The trouble since tuning ended."""

    def describe(self, state: Any) -> str: ...


def generator_at(state: Any) -> np.random.Generator:
    """Random numbers for tuning, which depend on the seed and the transition alone."""
    return np.random.default_rng([*state.keys[0].tolist(), state.transitions])


def pooled(state: Any, length: float, power: float = 0.7) -> int:
    """The length of a window: a few chains pool less, so theirs are longer."""
    return round(length * max(1.0, CHAINS / len(state.position)) ** power)


def spread_between(positions: np.ndarray) -> float:
    """The variance between the means of half chains over that within them, in the coordinate where it is worst."""
    count, length, size = positions.shape
    if length < 4:
        return np.inf
    halves = positions[:, length % 2 :].reshape(2 * count, -1, size)
    with np.errstate(all="ignore"):
        ratios = halves.mean(axis=1).var(axis=0, ddof=1) / halves.var(axis=1, ddof=1).mean(axis=0)
    return float(np.nan_to_num(ratios, nan=np.inf, posinf=np.inf).max())


def sources_for(strays: np.ndarray) -> np.ndarray:
    """For each chain, itself, or for a stray, one of the others to restart from."""
    sources = np.arange(len(strays))
    sources[strays] = np.resize(np.flatnonzero(~strays), np.count_nonzero(strays))
    return sources


def noise(size: int) -> float:
    """Among the mass, the log density has a spread of about √(size / 2)."""
    return float(2 + 2 * np.sqrt(size))


def margin(size: int) -> float:
    """A chain this far below the best is somewhere else, or not there yet."""
    return float(20 + 5 * np.sqrt(size))
