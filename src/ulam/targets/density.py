"""What samplers need of a log density, whether it is compiled or called in Python."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import Problem
from ulam.core.space import Point, Space
from ulam.targets.function import UserFunction
from ulam.targets.terrain import Means


def finite_rows(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Which results of `Density.evaluate` have both a finite value and a finite gradient."""
    return np.isfinite(values) & np.isfinite(gradients).all(axis=1)


def agree(own: float, other: float) -> bool:
    """The allowance is for rounding in ill-conditioned algebra. It is far too small to show in any estimate."""
    if own == np.inf:
        return other == np.inf
    return abs(own - other) <= 1e-3 + 1e-9 * abs(own) if own > -np.inf else not other > -np.inf


class Witness(NamedTuple):
    point: Point
    value: float  # without the Jacobian
    blobs: dict[str, Any] | None = None  # None if they are not known

    def differing_blob(self, other: Witness) -> str | None:
        if self.blobs is None or other.blobs is None or not self.value > -np.inf:
            return None
        names = self.blobs | other.blobs
        return next((name for name in names if not _same(self.blobs.get(name), other.blobs.get(name))), None)


def _same(first: Any, second: Any) -> bool:
    a, b = np.asarray(first), np.asarray(second)
    if a.shape != b.shape or a.dtype.kind not in "biufc" or b.dtype.kind not in "biufc":
        return a.shape == b.shape and (a.dtype.kind == b.dtype.kind == "O" or np.array_equal(a, b))
    return np.allclose(
        a, b, rtol=1e-6, atol=1e-9 * np.nan_to_num(abs(a * 1.0), posinf=0).max(initial=1e-3), equal_nan=True
    )


class Target(ABC):
    """What a kernel needs: a log density of the free coordinates of `space`."""

    is_compiled: bool
    work = 0  # roughly, the operations of one evaluation
    model: Any = None  # If it is compiled, this has `log_density` and `value_and_gradient`, as JAX functions.

    def __init__(self, space: Space) -> None:
        self.space, self.evaluations = space, 0
        self.data: Any = ()  # what the model's functions take as their first argument

    @abstractmethod
    def values(self, free: np.ndarray) -> np.ndarray:
        """The log density in free coordinates at each row of `free`."""

    @abstractmethod
    def evaluate(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, with its gradients."""

    @abstractmethod
    def kernel[Item](self, key: Hashable, make: Callable[[], Item]) -> Item:
        """Keep an algorithm's compiled code for all densities that could share it."""


class Searchable(Target):
    """What a search for modes needs."""

    @property
    @abstractmethod
    def means(self) -> Means: ...

    def probe(self, free: np.ndarray, with_gradients: bool) -> tuple[np.ndarray, np.ndarray]:
        """A search goes where the function need not work. Whatever fails there has zero density."""
        return self.evaluate(free) if with_gradients else (self.values(free), free[:, :0])


class Density(Searchable):
    """The user's, on a space that may be narrower than the one that they gave."""

    has_gradient: bool
    may_jump: bool
    is_noisy = False

    def __init__(self, user: UserFunction, space: Space) -> None:
        super().__init__(space)
        self.user = user
        self.reason = ""  # why it is called in Python

    @property
    @abstractmethod
    def engine(self) -> str:
        """What `values` runs on."""

    @abstractmethod
    def blobs(self, free: np.ndarray) -> dict[str, np.ndarray]:
        """The function's further results at points `(chain, draw, size)` that were evaluated lately."""

    @abstractmethod
    def answer(self, point: Point) -> Witness:
        """What the user's own function gives, on real numbers."""

    def call_user(self, point: Point) -> float:
        return self.answer(point).value

    @abstractmethod
    def disagreement(self, witnesses: list[Witness]) -> Problem | None:
        """Compare what a run used with what the user's function gives now."""

    def beyond(self, draws: Point, highest: float) -> list[Witness]:
        """What a run would have used at points around these draws that it kept away from, if that could be wrong."""
        return []

    @abstractmethod
    def fingerprint(self) -> np.ndarray:
        """Numbers by which `matches` can tell a change in regions that no draw has visited."""

    @abstractmethod
    def matches(self, fingerprint: np.ndarray) -> bool: ...

    def forget(self, but: Iterable[np.ndarray]) -> None:
        """Drop the answers that are kept to save calls, but for those at these arrays of points."""
