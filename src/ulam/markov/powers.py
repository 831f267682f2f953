"""The law after many steps, and how many it takes to forget the start."""

from typing import Any

import numpy as np
from scipy import sparse

from ulam.core.errors import InputError

MOST_DENSE = 4000  # states
_MOST_WORK = 1e11  # multiplications


def _squared(power: np.ndarray) -> np.ndarray:
    """Rounding in the sums of the rows would otherwise double each time."""
    square = power @ power
    return square / square.sum(axis=1, keepdims=True)


def advanced(matrix: Any, law: np.ndarray, steps: int) -> np.ndarray:
    count, each = len(law), matrix.size + 5000.0
    if count <= MOST_DENSE and steps * each > steps.bit_length() * (count**3 / 20 + 5000):
        power = matrix.toarray() if sparse.issparse(matrix) else matrix
        while steps:
            law = law @ power if steps & 1 else law
            power = _squared(power) if (steps := steps >> 1) else power
    elif steps * each > _MOST_WORK:
        raise InputError(
            f"For a chain of this size, steps may be at most {_MOST_WORK / each:.2g}. Ask for stationary()."
        )
    for _ in range(steps):
        law = law @ matrix
    return law / law.sum()


def mixing_time(matrix: Any, law: np.ndarray, tolerance: float) -> int:
    """The distance never grows, so square until it is small enough, and then settle the binary digits in turn."""

    def is_far(power: np.ndarray) -> bool:
        return bool(abs(power - law).sum(axis=1).max() / 2 > tolerance)

    reached, steps = np.eye(len(law)), 0
    if not is_far(reached):
        return 0
    powers = [matrix.toarray() if sparse.issparse(matrix) else matrix]
    while is_far(powers[-1]):
        if len(powers) > 1100 or len(powers) * reached.size > 1 << 29:
            raise InputError(f"The mixing time is beyond 2**{len(powers) - 1} steps, and too long to find.")
        powers.append(_squared(powers[-1]))
    for digit in reversed(range(len(powers) - 1)):
        if is_far(further := reached @ powers[digit]):
            reached, steps = further, steps + (1 << digit)
    return steps + 1
