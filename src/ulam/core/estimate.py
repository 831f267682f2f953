"""A random answer with its error bar."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ulam.core.errors import Problem
from ulam.core.inputs import number_between


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A value with one standard error. Both are floats, or arrays of one shape.

    >>> print(Estimate(3.14159, 0.00021, evaluations=10_000))
    3.1416 ± 0.0002
    """

    value: Any
    error: Any
    evaluations: int
    problems: tuple[Problem, ...] = ()

    def interval(self, level: float = 0.95) -> tuple[Any, Any]:
        """The lower and upper ends of an interval that holds the true value with probability `level`."""
        from statistics import NormalDist

        reach = -NormalDist().inv_cdf((1 - number_between("level", level, 0, 1)) / 2) * self.error
        return self.value - reach, self.value + reach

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
