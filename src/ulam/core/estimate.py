"""A random answer with its error bar."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ulam.core.errors import Problem
from ulam.core.inputs import number_between
from ulam.core.sheets import Sheet, Shown, abridged
from ulam.core.space import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 4


class History(NamedTuple):
    """An estimate as it stood after so many evaluations. Each array has a leading axis for the stages."""

    evaluations: np.ndarray
    value: np.ndarray
    error: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Shown):
    """A value with one standard error. Both are floats, or arrays of one shape.

    >>> print(Estimate(3.14159, 0.00021, evaluations=10_000))
    3.1416 ± 0.0002
    """

    value: Any
    error: Any
    evaluations: int
    problems: tuple[Problem, ...] = ()
    history: History | None = None  # for a convergence plot
    freedom: float = math.inf  # Student's, if the error comes from a few replicates

    @staticmethod
    def ending(
        history: History,
        shape: tuple[int, ...],
        evaluations: int,
        problems: Iterable[Problem],
        freedom: float = math.inf,
    ) -> Estimate:
        """The last stage of a history whose values are flat."""
        value, error = (array.reshape(len(array), *shape) for array in history[1:])
        last = (array[-1].copy() if shape else array[-1].item() for array in (value, error))
        return Estimate(
            next(last), next(last), evaluations, tuple(problems), History(history.evaluations, value, error), freedom
        )

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of an interval that holds the true value with probability `level`."""
        from scipy.special import stdtrit

        reach = -stdtrit(self.freedom, (1 - number_between("level", level, 0, 1)) / 2).item() * self.error
        return self.value - reach, self.value + reach

    def plot(self) -> Figure:
        """How it converged; for an array, the few elements with the largest errors. Without a history, its values."""
        from ulam.plots import estimates

        value, error = np.asarray(self.value), np.asarray(self.error)
        if not self.history or len(self.history.evaluations) < 2:
            return estimates.values(value, error, "" if value.ndim else str(self))
        shown = np.sort(np.argsort(-error, axis=None, kind="stable")[:_MOST_PANELS])
        values, errors = (each.reshape(len(each), -1)[:, shown] for each in self.history[1:])
        title = (
            f"The {len(shown)} least sure of {value.size:,} elements" * (len(shown) < value.size)
            if value.ndim
            else str(self)
        )
        return estimates.convergence(self.history.evaluations, values, errors, list(map(self._label, shown)), title)

    def _label(self, k: int) -> str:
        return label("value", np.unravel_index(k, np.shape(self.value)) if np.ndim(self.value) else ())

    def _sheet(self) -> Sheet:
        value, error, low, high = map(np.ravel, (self.value, self.error, *self.interval()))

        def row(k: int) -> list[str]:
            return [self._label(k), *(rounded(each[k], error[k]) for each in (value, error, low, high))]

        rows = abridged(["", "estimate", "error", "2.5%", "97.5%"], value.size, row)
        return Sheet(f"From {self.evaluations:,} evaluations" * bool(self.evaluations), rows, self.problems)

    def __float__(self) -> float:
        return float(self.value)

    def __str__(self) -> str:
        if np.ndim(self.value) == 0:
            return _with_error(self.value, self.error)
        value, error = np.ravel(self.value), np.ravel(self.error)
        positions = np.arange(value.size).reshape(np.shape(self.value))
        return np.array2string(positions, separator=", ", formatter={"int": lambda k: _with_error(value[k], error[k])})

    def __repr__(self) -> str:
        return "\n".join([str(self), *(f"Problem: {problem}" for problem in self.problems)])

    def __format__(self, spec: str) -> str:
        return f"{self.value:{spec}} ± {self.error:{spec}}" if spec else str(self)


def last_place(error: float) -> int:
    """The power of ten of the last digit worth showing: the error's first, or its second if the first is 1."""
    return math.floor(math.log10(error / 1.95))


def rounded(value: float, error: float) -> str:
    """`value`, to the last digit that its error leaves meaningful."""
    if not (math.isfinite(value) and 0 < error < math.inf):
        return f"{value:.6g}"
    place = last_place(error)
    leading = math.floor(math.log10(max(abs(value), error)))
    if leading >= -4 and leading < 7 and place < 4:
        return f"{value:z.{max(0, -place)}f}"
    return f"{value:z.{min(16, max(0, leading - place))}e}"


def _with_error(value: float, error: float) -> str:
    return f"{rounded(value, error)} ± {rounded(error, error)}"
