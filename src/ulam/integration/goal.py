"""When an estimate is good enough, and what to say if it is not."""

import math
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.core.inputs import number_between, whole_number

FEWEST_HITS = 50
_SIGNIFICANT = 4  # errors


class Goal(NamedTuple):
    rtol: float
    atol: float | None
    most: int | None  # evaluations, if the user has limited them
    deadline: float
    report: Callable[[str, float, float], None]

    @staticmethod
    def of(rtol: Any, atol: Any, most: Any, deadline: float, report: Callable[[str, float, float], None]) -> Goal:
        most = None if most is None else whole_number("max_evaluations", most, least=32)
        rtol, atol = (
            x if x is None or (np.ndim(x) == 0 and x == 0) else number_between(name, x)
            for name, x in (("rtol", rtol), ("atol", atol))
        )
        if not (rtol or atol or most or deadline < math.inf):
            raise InputError("rtol or atol must be above 0, unless max_evaluations or max_seconds ends the run.")
        return Goal(rtol or 0.0, atol, most, deadline, report)

    def tolerance(self, value: Any, error: Any, spread: Any) -> Any:
        """Without `atol`, a value that cannot be told from zero is measured against the `spread` of its terms."""
        if self.atol is not None:
            return np.maximum(self.atol, self.rtol * abs(value))
        return self.rtol * np.where(abs(value) < _SIGNIFICANT * error, np.maximum(spread, abs(value)), abs(value))

    def shortfalls(self, value: Any, error: Any, spread: Any) -> Any:
        return np.where(error == 0, 0.0, np.fmin(error / self.tolerance(value, error, spread), np.inf))

    @property
    def is_open_ended(self) -> bool:
        """Whether the user has said how long to go on, so that the run must not give up sooner."""
        return bool(self.most) or self.deadline < math.inf

    @property
    def is_late(self) -> bool:
        return time.monotonic() > self.deadline

    def missed(
        self, name: str, error: float, shortfall: float, evaluations: int, was_interrupted: bool
    ) -> list[Problem]:
        """With no tolerance at all, the user has asked for just so many evaluations."""
        if was_interrupted:
            return [Problem("interrupted", f"Ctrl-C stopped the run after {evaluations:,} evaluations. Run it again.")]
        if shortfall <= 1 or not (self.rtol or self.atol):
            return []
        kind, advice = ("time", "Allow more time") if self.is_late else ("budget", "Raise max_evaluations")
        message = (
            f"After {evaluations:,} evaluations the error for {name} is {error:.2g}, which is {shortfall:.2g} times "
            f"the tolerance. {advice}, or loosen rtol or atol."
        )
        return [Problem(kind, message)]


def rare_event(name: str, hits: float, evaluations: int) -> Problem:
    if hits:
        what = f"{name} left its usual value at only {hits:.0f} points, too few for an error bar"
    else:
        what = f"Nothing was hit: {name} never left its usual value in {evaluations:,} evaluations"
    return Problem(
        "rare_event", f"{what}. Unless it is constant, narrow the space, or pass init= with a point that counts."
    )


def heavy_tail(name: str, shape: float) -> Problem:
    message = (
        f"The weights of {name} have a heavy tail (Pareto k = {shape:.2f}), so the error bar cannot be trusted, and "
        "the answer may not exist. Look for a pole or a slow tail, and give any proposal the heavier tails."
    )
    return Problem("heavy_tail", message)
