"""Find points at which a density and its gradient are finite."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from ulam.core.errors import InputError
from ulam.core.space import label
from ulam.targets.density import Density, finite_rows

# After the first try, in (−2, 2), the search widens and narrows by turns.
_RADII = (2, 2, 0.2, 10, 0.01, 100, 1e3, 1e4, 1e6)
_TRIES = 256


def scatter(given: np.ndarray, count: int, rng: np.random.Generator, radius: float = _RADII[0]) -> np.ndarray:
    """`count` points in free coordinates: those `given`, with random values where they have NaN."""
    rows = given[np.arange(count) % len(given)]
    return np.where(np.isnan(rows), rng.uniform(-radius, radius, rows.shape), rows)


def find_starts(density: Density, given: np.ndarray, first_try: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Keep the points of `first_try` that will do, and replace the others."""
    starts, chains = first_try.copy(), len(first_try)
    values, gradients = density.evaluate(starts)
    usable = _usable(values, gradients)
    is_free = np.isnan(given).any()
    for radius in _RADII[1:] if is_free else ():
        if usable.all():
            break
        candidates = scatter(given, chains * -(-_TRIES // chains), rng, radius)
        found, slopes = density.evaluate(candidates)
        for k in np.flatnonzero(_usable(found, slopes)):
            if not usable[chain := k % chains]:
                starts[chain], values[chain], usable[chain] = candidates[k], found[k], True
    if not usable.all() and (len(given) > 1 or not usable.any()):
        worst = int(np.argmin(usable))
        _refuse(density, starts[worst], values[worst], gradients[worst], searched=bool(is_free))
    sources = np.where(usable, np.arange(chains), np.resize(np.flatnonzero(usable), chains))
    density.check(starts[sources], values[sources])
    return starts[sources]


def _usable(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    is_stand_in = (values <= -1e9) & ~gradients.any(axis=1)  # for −inf, such as a constant −1e30
    return finite_rows(values, gradients) & ~is_stand_in


def _refuse(density: Density, free: np.ndarray, value: float, gradient: np.ndarray, searched: bool) -> NoReturn:
    name, space = density.user.name, density.space
    density.call_user(space.constrain(free)[0])  # If the function raises there, that says most.
    where = f"{'every start tried, such as' if searched else 'the start'} {space.describe(free)}"
    if np.isfinite(value) and not np.isfinite(gradient).all():
        parameter = space.free_label(int(np.argmin(np.isfinite(gradient))))
        raise InputError(
            f"{name} needs a finite gradient, but has none in {parameter} at {where}. Look for a root, a norm or a "
            "power at 0, or for NaN in the data or in the unused side of np.where; or pass another init=."
        )
    for array in density.data if np.isnan(value) else ():
        if array.dtype.kind == "f" and np.isnan(array).any():
            place = "a number in its data is NaN"
            if array is not density.data[0]:
                row = label("row ", tuple(np.argwhere(np.isnan(array))[0]))
                place = f"an array of shape {array.shape} in its data has NaN at {row}"
            raise InputError(f"{name} is NaN at {where}: {place}. Remove or fill in the missing values.")
    raise InputError(
        f"{name} must be finite somewhere, but is {value} at {where}. Pass init= with a point where the density is "
        "positive, and put any bounds in the space, as in ulam.interval(0, 1)."
    )
