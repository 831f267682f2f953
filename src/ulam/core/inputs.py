"""Checks of the options that many functions share."""

import inspect
import math
import os
import time
from annotationlib import Format
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from ulam.core.errors import InputError

LARGEST_ARRAY = 1 << 30  # numbers


def generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except TypeError, ValueError:
        raise InputError(
            f"rng must be None, a whole number of at least 0 or a NumPy Generator, but is {rng!r}."
        ) from None


def whole_number(name: str, value: Any, least: int = 1) -> int:
    """`value` as an int. A float such as 1e4 will do."""
    if not _is_number(value) or not math.isfinite(value) or value != int(value) or value < least:
        raise InputError(f"{name} must be a whole number of at least {least}, but is {value!r}.")
    return int(value)


def number_between(name: str, value: Any, low: float = 0, high: float = math.inf) -> float:
    if not _is_number(value) or not low < value < high:
        needed = f"a finite number above {low:g}" if high == math.inf else f"a number between {low:g} and {high:g}"
        needed = "a finite number" if (low, high) == (-math.inf, math.inf) else needed
        raise InputError(f"{name} must be {needed}, but is {value!r}.")
    return float(value)


def deadline_after(max_seconds: float | None) -> float:
    if max_seconds is None or (isinstance(max_seconds, float) and max_seconds == math.inf):
        return math.inf
    return time.monotonic() + number_between("max_seconds", max_seconds)


def check_device(device: Any) -> None:
    if device not in (None, "cpu", "gpu"):
        raise InputError(f"device must be 'cpu' or 'gpu', but is {device!r}.")


def signature_of(function: Any) -> inspect.Signature:
    """Its annotations are left as text, since they may name what only a type checker imports."""
    return inspect.signature(function, annotation_format=Format.STRING)


def check_takes(name: str, function: Any, takes: tuple[str, ...]) -> None:
    try:
        with suppress(ValueError):  # Some compiled functions have no signature.
            signature_of(function).bind(*takes)
    except TypeError:
        raise InputError(f"{name} must be a function of ({', '.join(takes)}), but is {function!r}.") from None


def check_size(name: str, numbers: int, most: int = LARGEST_ARRAY) -> None:
    if numbers > most:
        raise InputError(f"{name} may have at most {most:,} numbers, but would have {numbers:,}. Make it smaller.")


def array_shape(shape: Any) -> list[int]:
    """Of an array of draws."""
    lengths = [whole_number("Each length in shape", length, least=0) for length in np.atleast_1d(shape).tolist()]
    check_size("An array of draws", math.prod(lengths))
    return lengths


def real_array(name: str, value: Any, most: int = LARGEST_ARRAY) -> np.ndarray:
    """A float64 copy of `value`."""
    check_size(name, value.size if isinstance(value, np.ndarray) else 1, most)
    try:
        return np.asarray(value).astype(float, casting="same_kind")
    except TypeError, ValueError:
        with suppress(TypeError, ValueError):
            if all(map(_is_number, np.asarray(value).flat)):  # Fractions, say.
                return np.asarray(value).astype(float)
        raise InputError(f"{name} must be a real number or an array of them, but is {value!r:.200}.") from None


def path_to_read(name: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{name} must be the path of a file, but is {path!r:.60}.")
    return Path(path).expanduser()


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
