"""Read observations, in which NaN, None and masked entries are missing."""

from typing import Any

import numpy as np

from ulam.core.errors import InputError


def as_observations(given: Any, first: int = 0) -> np.ndarray:
    """A copy with a row for each time from `first`. Whole numbers stay whole, unless some are missing."""
    try:
        if hasattr(given, "to_numpy") and np.asarray(given).dtype == object:  # pandas has missing values of its own.
            given = given.astype("Float64").to_numpy(float, na_value=np.nan)
        if isinstance(given, np.ma.MaskedArray):
            given = np.ma.filled(given.astype(float), np.nan)
        array = np.array(given) if hasattr(given, "__array__") else _stacked(list(given))
        array = array.astype(float) if array.dtype == object else array
        array = array.astype(np.int64 if array.dtype.kind in "biu" else float, casting="same_kind")
        len(array)
    except (TypeError, ValueError):
        raise InputError(
            f"observations must be real numbers, in a row of one shape for each time, but are {given!r:.60}."
        ) from None
    if np.isinf(array).any():
        row = np.argwhere(np.isinf(array))[0, 0]
        raise InputError(
            f"observations must be finite, or NaN if missing, but at t={first + row} there is {array[row]}."
        )
    return array


def _stacked(rows: list[Any]) -> np.ndarray:
    """A lone NaN or None stands for a whole row."""
    shape = next((np.shape(row) for row in rows if np.ndim(row)), ())
    blank = np.full(shape, np.nan)
    return np.array([blank if row is None or (isinstance(row, float) and row != row) else row for row in rows])
