"""Read observations, in which NaN, None, pandas' NA and masked entries are missing."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError


class Observations(NamedTuple):
    rows: np.ndarray  # one for each time
    is_seen: np.ndarray

    @staticmethod
    def of(given: Any, first: int = 0) -> Observations:
        """From time `first` on. Whole numbers stay whole, unless some row is partly missing."""
        try:
            values, is_missing = _read(given)
            is_seen = ~np.asarray(is_missing.all(axis=tuple(range(1, values.ndim))))
        except TypeError, ValueError:
            raise InputError(
                f"observations must be real numbers, in a row of one shape for each time, but are {given!r:.60}."
            ) from None
        if np.isinf(values).any():
            t = np.argwhere(np.isinf(values))[0, 0]
            raise InputError(
                f"observations must be finite, or NaN if missing, but at t={first + t} there is {values[t]}."
            )
        is_whole = values.dtype.kind != "f" and not is_missing[is_seen].any()
        return Observations(
            values.astype(np.int64) if is_whole else np.where(is_missing, np.nan, 1.0 * values), is_seen
        )


def _read(given: Any) -> tuple[np.ndarray, np.ndarray]:
    """Numbers, and which of them stand in for missing ones."""
    if isinstance(given, Mapping | set):
        raise TypeError
    if not hasattr(given, "__array__"):
        given = list(given)
        if all(type(row) is float for row in given):
            return _numbers(given)
        rows = [_numbers(row) for row in given]
        # A lone missing value stands for a whole row.
        seen = [row for row in rows if row[0].ndim or not row[1]] or [(np.zeros(()), np.ones((), bool))]
        blank = np.zeros_like(seen[0][0]), np.ones_like(seen[0][1])
        rows = [row if row[0].ndim or not row[1] else blank for row in rows]
        return np.array([row[0] for row in rows]), np.array([row[1] for row in rows], bool)
    if not np.ndim(given):
        raise TypeError
    return _numbers(given)


def _numbers(given: Any) -> tuple[np.ndarray, np.ndarray]:
    values, is_missing = np.array(given), given.mask if np.ma.isMaskedArray(given) else False
    if values.dtype == object:
        absent = None, getattr(sys.modules.get("pandas"), "NA", None)
        is_missing = np.reshape([any(x is each for each in absent) for x in values.flat], values.shape)
        values = np.array(np.where(is_missing, 0, values).tolist())
    if values.dtype.kind not in "biuf":
        raise TypeError
    return np.where(is_missing, 0, values), is_missing | np.isnan(values)
