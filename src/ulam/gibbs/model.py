"""What the Gibbs sampler needs of a field or a function."""

from collections.abc import Hashable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from ulam.core.errors import Problem
from ulam.targets.density import Density

Stream = tuple[Array, ...]  # for `random.next_uniform`


class Level(NamedTuple):
    """A rung of the ladder. Its log density is the product of `weights` with the two terms of a state."""

    rung: Any
    weights: Any
    is_hottest: Any  # whether it is the reference, whose constant is known

    @property
    def is_cold(self) -> Any:
        """Whether it is the target."""
        return self.rung == 0


class Form(Hashable, Protocol):
    """JAX functions of one chain. Equal forms do the same, and hold no data."""

    def prepared(self, data: Any, weights: np.ndarray) -> Any:
        """In NumPy, before a run of sweeps on these levels."""

    def move(self, data: Any, level: Level, state: Array, notes: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        """One sweep. `notes` are whatever the model gathers on the way."""

    def terms(self, data: Any, state: Array) -> Array: ...


class Moves(NamedTuple):
    form: Form
    data: Any
    cost: float  # of a sweep of one chain: very roughly, in nanoseconds. Budgets go by it, never by the clock.
    is_exact: bool = False  # whether a sweep forgets the state altogether


class Model(Protocol):
    first_aid: str  # the aid to begin with, or ""
    is_free: np.ndarray  # whether each coordinate has more than one value
    blank_tuning: Any  # None if there is nothing to learn

    @property
    def density(self) -> Density: ...

    @property
    def aids(self) -> tuple[str, ...]:
        """Kinds of move that change several variables at once, in the order in which to try them."""

    def moves(self, aid: str, tuning: Any, rungs: int, tallies: bool) -> Moves:
        """For a ladder of so many levels; or with 0, for one level at any temperature."""

    def weights(self, warmth: np.ndarray) -> np.ndarray:
        """`(level, 2)`, for points on the path from the reference at 0 to the target at 1."""

    def log_reference(self, aid: str) -> float:
        """The log of the constant of the hottest level."""

    def log_density(self, aid: str, terms: np.ndarray) -> np.ndarray: ...

    def states(self, position: np.ndarray, lp: np.ndarray) -> np.ndarray:
        """Rows that begin with the positions."""

    def blank_notes(self, aid: str, chains: int, tallies: bool) -> Any: ...

    def retune(self, tuning: Any, notes: Any, window: np.ndarray) -> tuple[Any, bool]:
        """Learn from the positions of a window. Also returns whether there was little to learn."""

    def set_learning(self, tuning: Any, is_on: bool, may_hold: bool) -> Any:
        """If it `may_hold`, the whole numbers may be kept at their starts for the first few windows."""

    def other_modes(self, tuning: Any, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """States in the modes of the reals that a search finds beside this one's."""

    def has_walls(self, notes: Any) -> bool:
        """Whether zero density may part the states."""

    def account(self, before: Any, after: Any, sweeps: int) -> None:
        """After so many sweeps of all chains and levels together, count evaluations, and raise what was held back."""

    def problems(self, notes: Any) -> list[Problem]: ...

    def describe(self, aid: str) -> list[str]: ...
