"""What samplers need of a log density, whether it is compiled or called in Python."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeVar

import numpy as np

from ulam.core.errors import Problem
from ulam.core.space import Point, Space
from ulam.targets.function import UserFunction

Item = TypeVar("Item")


def finite_rows(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Which results of `Density.evaluate` have both a finite value and a finite gradient."""
    return np.isfinite(values) & np.isfinite(gradients).all(axis=1)


def agree(own: float, other: float) -> bool:
    """The allowance is for rounding in ill-conditioned algebra. It is far too small to show in any estimate."""
    return abs(own - other) <= 1e-3 + 1e-9 * abs(own) if own > -np.inf else not other > -np.inf


class Density(ABC):
    """A function of the free coordinates of `space`, which may be narrower than the one that the user gave."""

    is_compiled: bool
    has_gradient: bool
    may_jump: bool

    def __init__(self, user: UserFunction, space: Space) -> None:
        self.user, self.space = user, space
        self.evaluations = 0
        self.reason = ""  # why it is called in Python
        self.data: Any = ()  # what its subroutines take as their first argument

    @abstractmethod
    def values(self, free: np.ndarray) -> np.ndarray:
        """The log density in free coordinates at each row of `free`."""

    @abstractmethod
    def evaluate(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same, with its gradients."""

    @abstractmethod
    def kernel(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """Keep an algorithm's compiled code for all densities that could share it."""

    @abstractmethod
    def blobs(self, free: np.ndarray) -> dict[str, np.ndarray]:
        """The function's further results at points `(chain, draw, size)` that were evaluated lately."""

    @abstractmethod
    def call_user(self, point: Point) -> float:
        """The user's own function, on real numbers."""

    @abstractmethod
    def disagreement(self, points: list[Point], values: np.ndarray) -> Problem | None:
        """Compare values that a run used, without their Jacobians, with what the user's function gives now."""

    @abstractmethod
    def fingerprint(self) -> np.ndarray:
        """Numbers by which `matches` can tell a change in regions that no draw has visited."""

    @abstractmethod
    def matches(self, fingerprint: np.ndarray) -> bool: ...

    def forget(self, but: Iterable[np.ndarray]) -> None:  # noqa: B027
        """Drop the answers that are kept to save calls, but for those at these arrays of points."""
