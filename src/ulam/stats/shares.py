"""Vectors of probabilities, as people give them."""

from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.core.inputs import LARGEST_ARRAY, real_array


def is_whole_of_one(shares: np.ndarray) -> bool:
    """Whether they sum to 1 but for rounding: to three places, or to two if all are equal, as 0.33 three times."""
    kept = shares[shares > 0]
    return bool(
        abs(kept.sum() - 1) <= 2e-3 or (kept.size and (kept == round(1 / kept.size, 2)).all() and kept.size < 20)
    )


def as_weights(name: str, value: Any, most: int = LARGEST_ARRAY) -> np.ndarray:
    weights = real_array(name, value, most)
    if not weights.size:
        raise InputError(f"{name} must hold some numbers, but is empty.")
    if (is_bad := ~((weights >= 0) & (weights < np.inf))).any():
        place = tuple(map(int, np.unravel_index(is_bad.argmax(), weights.shape)))
        raise InputError(f"{name} must be finite and at least 0, but has {weights[place]:g} at {list(place)}.")
    return weights


def as_shares(name: str, value: Any) -> np.ndarray:
    """A copy that sums to 1."""
    shares = as_weights(name, value)
    if not is_whole_of_one(shares):
        raise InputError(
            f"{name} must sum to 1, but sums to {shares.sum():.6g}. If those are counts, divide by the sum."
        )
    return shares if abs(shares.sum() - 1) < 1e-15 else shares / shares.sum()
