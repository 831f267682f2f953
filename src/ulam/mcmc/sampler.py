"""What the driver needs of a Markov chain method."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ulam.core.errors import Problem
from ulam.targets.density import Density


class Chunk(NamedTuple):
    """Consecutive transitions of all chains."""

    positions: np.ndarray  # (chain, draw, size), in free coordinates
    stats: dict[str, np.ndarray]  # each (chain, draw), under ArviZ's names; `lp` is in free coordinates too

    @staticmethod
    def join(chunks: Sequence[Chunk]) -> Chunk:
        if len(chunks) == 1:
            return chunks[0]
        stats = {name: np.concatenate([chunk.stats[name] for chunk in chunks], axis=1) for name in chunks[0].stats}
        return Chunk(np.concatenate([chunk.positions for chunk in chunks], axis=1), stats)

    def take(self, draws: slice) -> Chunk:
        return Chunk(self.positions[:, draws], {name: values[:, draws] for name, values in self.stats.items()})


# Makes that many transitions through the driver, which keeps the clock and the progress bar.
Run = Callable[[int], Chunk]


class Sampler(Protocol):
    """Chains under way."""

    chains: int
    capacity: int  # the most transitions that one call of `advance` can make
    engine: str
    engine_reason: str

    def advance(self, count: int) -> Chunk:
        """Move every chain on. The result must not depend on how the transitions are divided between calls."""

    def warm_up(self, run: Run, length: int | None) -> None:
        """Find the mass and tune, in `length` transitions or as many as it takes."""

    def freeze(self) -> None:
        """End all tuning, and forget any trouble so far: the draws that follow are kept."""

    def remedy(self, run: Run, effort: int) -> bool:
        """Tune again, if that could cure the trouble since `freeze` or there are `effort` transitions to spend on it.

        Returns whether it did. It must not do so for ever.
        """

    def problems(self, slow: bool) -> list[Problem]:
        """The trouble since `freeze`."""

    def fork(self, density: Density) -> Sampler:
        """A copy that carries on independently, on an equal density."""

    def describe(self) -> str: ...
