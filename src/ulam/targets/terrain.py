"""What a search for the mass of a function has to go on."""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from types import CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from ulam.core.origins import is_installed
from ulam.core.space import Space
from ulam.engine import Closure
from ulam.targets.calls import Caller

_MOST_LANDMARKS = 512


class Means(NamedTuple):
    """`effort` is a number of evaluations that is cheap. It depends on the function, never on the clock.

    `landmarks` are the arrays of numbers that its formula holds. A narrow peak is usually at one of them.
    """

    effort: int
    work: int  # of one evaluation, in operations
    landmarks: tuple[np.ndarray, ...] = ()

    @property
    def budget(self) -> int:
        """The evaluations that a run may take by default: about ten seconds' worth, if they are compiled."""
        return 1 << min(30, max(20, 37 - self.work.bit_length()))

    @staticmethod
    def of_formula(closure: Closure) -> Means:
        return Means(1 << min(16, max(12, 27 - closure.work.bit_length())), closure.work, _fit_to_mark(closure.data))

    @staticmethod
    def of_black_box(caller: Caller) -> Means:
        user = caller.user
        found = _constants([user.function, user.args, dict(user.kwargs)], depth=6)
        effort, work = (1 << 14, 1 << 9) if caller.vectorized else (1 << 12, 1 << 14)
        return Means(effort, work, tuple(map(np.array, _fit_to_mark(islice(found, _MOST_LANDMARKS)))))

    def beside(self, other: Means) -> Means:
        return Means(min(self.effort, other.effort), self.work + other.work, self.landmarks + other.landmarks)

    def near(self, points: np.ndarray) -> Means:
        """With rows of numbers that the user has given. Those with a NaN are left out."""
        return self._replace(landmarks=(*(point for point in points if not np.isnan(point).any()), *self.landmarks))

    def numbers(self, between: bool = True) -> np.ndarray:
        """The landmarks and their negatives, in order, and a point `between` each two. Small arrays come first."""
        flat = np.concatenate([[0.0], *(array.ravel() for array in sorted(self.landmarks, key=np.size))])
        flat = flat[:_MOST_LANDMARKS][np.isfinite(flat[:_MOST_LANDMARKS])]
        marks = np.unique([flat, -flat])
        return np.sort(np.concatenate([marks, marks[1:] / 2 + marks[:-1] / 2])) if between else marks


def _fit_to_mark(values: Iterable[Any]) -> tuple[np.ndarray, ...]:
    return tuple(a for a in map(np.asarray, values) if a.dtype.kind in "fi" and 0 < a.size <= 1 << 16)


def _constants(value: Any, depth: int) -> Iterator[Any]:
    """The numbers and arrays that the user's own code spells out or refers to."""
    inner: Iterable[Any] = ()
    if isinstance(value, float | int | np.ndarray | np.number):
        yield value
    elif isinstance(value, list | tuple | dict):
        inner = list(islice(value.values() if isinstance(value, dict) else value, 64))
        if inner and all(isinstance(item, float) for item in inner):
            yield np.array(inner)
    elif isinstance(value, CodeType):
        inner = value.co_consts
    elif isinstance(value, FunctionType) and not is_installed(value.__code__.co_filename):
        with suppress(ValueError):  # A cell may be empty.
            names = inspect.getclosurevars(value)
            inner = [value.__code__, value.__defaults__, *names.nonlocals.values(), *names.globals.values()]
    elif isinstance(value, partial):
        inner = [value.func, value.args, value.keywords]
    for item in inner if depth else ():
        yield from _constants(item, depth - 1)


class Terrain(NamedTuple):
    """`heights` gives the logs `(count, layers)` of one or more positive functions, at rows of coordinates."""

    name: str
    space: Space
    heights: Callable[[np.ndarray], np.ndarray]
    means: Means
    gradients: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None  # with the heights, for one layer
