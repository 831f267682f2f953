"""The two ways in which ulam says that something is wrong: an error for bad input, a problem for doubt."""

import warnings
from collections.abc import Iterable
from contextvars import ContextVar
from pathlib import Path
from sys import _getframe
from typing import NamedTuple

PACKAGE = str(Path(__file__).parent.parent / "_")[:-1]

is_muted = ContextVar("is_muted", default=False)  # within a noisy density, whose inner estimates may well be poor


class InputError(ValueError):
    """The input cannot be used. The message says what was needed, what came, and what to do."""


class WorkerError(RuntimeError):
    """A worker died, or could not be given the function."""


class ReliabilityWarning(UserWarning):
    """Raised once for each problem of a result, which it holds as `problem`."""

    problem: Problem


class Problem(NamedTuple):
    """A reason to doubt a result. `kind` is a short, stable name; `message` says where, and what to do."""

    kind: str
    message: str

    def __str__(self) -> str:
        return self.message


def undefined_problem(what: str, where: str) -> Problem:
    message = (
        f"{what} at {where}, next to the mass. Such points were given zero density. If that is right, put the "
        "bound in the space, or return -inf there; if not, mend the formula."
    )
    return Problem("nan", message)


def announce(problems: Iterable[Problem]) -> None:
    """Raise a warning for each problem, attributed to the line that called into the library."""
    level, frame = 1, _getframe()
    while frame.f_back and frame.f_code.co_filename.startswith(PACKAGE):
        level, frame = level + 1, frame.f_back
    for problem in () if is_muted.get() else problems:
        warning = ReliabilityWarning(problem.message)
        warning.problem = problem
        warnings.warn(warning, stacklevel=level)
