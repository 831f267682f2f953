"""Find points at which a density, and its gradient if that is wanted, are finite."""

from typing import NamedTuple, NoReturn

import numpy as np

from ulam.core.errors import InputError
from ulam.core.space import label
from ulam.targets.density import Density, finite_rows

# The search begins in (−2, 2), and then widens and narrows by turns.
_RADII = (2, 0.2, 10, 0.01, 100, 1e3, 1e4, 1e6)
_TRIES = 256  # at each radius


class Starts(NamedTuple):
    position: np.ndarray
    lp: np.ndarray
    gradient: np.ndarray  # with no columns unless it was asked for
    usable: np.ndarray


def find_starts(
    density: Density, given: np.ndarray, chains: int, rng: np.random.Generator, with_gradient: bool
) -> Starts:
    """The points `given`, with random values where they have NaN. Any that will not do copy one that will."""

    def attempt(rows: np.ndarray, radius: float) -> Starts:
        points = density.space.scatter(given[rows % len(given)], rng, radius)
        lp, gradient = density.evaluate(points) if with_gradient else (density.values(points), points[:, :0])
        return Starts(points, lp, gradient, finite_rows(lp, gradient) & ~_is_stand_in(density, points, lp))

    starts = Starts(*map(np.array, attempt(np.arange(chains), _RADII[0])))
    # A black box may be slow, so it is asked only for what is missing, and only until some start is found.
    copies = 16 if density.is_compiled else 1
    radii = np.repeat(_RADII, -(-_TRIES // (chains * copies))) if np.isnan(given).any() else ()
    for count, radius in enumerate(radii):
        if starts.usable.all() or (starts.usable.any() and count >= 4):
            break
        rows = np.tile(np.flatnonzero(~starts.usable), copies)
        found = attempt(rows, radius)
        for old, new in zip(starts, found):
            old[rows[found.usable]] = new[found.usable]
    if chains > 1 and not with_gradient and np.count_nonzero(density.space.counts) > 1 and np.isnan(given).any():
        _level_every_other(density, starts, given)
    if not starts.usable.any():
        return starts
    sources = np.where(starts.usable, np.arange(chains), np.resize(np.flatnonzero(starts.usable), chains))
    return Starts(*(array[sources] for array in starts))


def level_starts(count: int, values: np.ndarray) -> np.ndarray:
    """Starts with all whole numbers alike, from low to high. Random ones could all miss an ordered phase."""
    return np.floor(np.outer(np.linspace(0, 1, count), values - 1) + 0.5)


def _level_every_other(density: Density, starts: Starts, given: np.ndarray) -> None:
    rows = np.arange(1, len(starts.lp), 2)
    own = given[rows % len(given)]
    counts = density.space.counts
    points = np.where(np.isnan(own) & (counts > 0), level_starts(len(rows), counts), starts.position[rows])
    lp = density.values(points)
    good = np.isfinite(lp) & (lp > -1e20)
    starts.position[rows[good]], starts.lp[rows[good]], starts.usable[rows[good]] = points[good], lp[good], True


def _is_stand_in(density: Density, points: np.ndarray, lp: np.ndarray) -> np.ndarray:
    """Where the function returns a vast, round number such as −1e30 to mean zero density: the same a little way off."""
    own = lp - density.space.constrain(points)[1]
    is_constant = (own <= -1e9) & np.isfinite(own)
    is_constant[is_constant] = [abs(float(f"{x:.3g}") / x - 1) < 1e-8 or x < -1e307 for x in own[is_constant].tolist()]
    if is_constant.any():
        nearby = points[is_constant] * 1.001 + 1e-3
        there = density.values(nearby) - density.space.constrain(nearby)[1]
        is_constant[is_constant] = np.isclose(there, own[is_constant], rtol=1e-14, atol=0)
    return is_constant


def refuse(density: Density, starts: Starts, searched: bool) -> NoReturn:
    """Say why none of these will do."""
    name, space, k = density.user.name, density.space, int(np.argmax(np.isfinite(starts.lp)))
    free, value, gradient = starts.position[k], starts.lp[k], starts.gradient[k]
    density.call_user(space.constrain(free)[0])  # If the function raises there, that says most.
    where = f"{'every start tried, such as' if searched else 'the start'} {space.describe(free)}"
    if np.isfinite(value) and not np.isfinite(gradient).all():
        parameter = space.free_label(int(np.argmin(np.isfinite(gradient))))
        raise InputError(
            f"{name} needs a finite gradient, but has none in {parameter} at {where}. Look for a root, a norm or a "
            "power at 0, or for NaN in the data; or pass another init=, or method=ulam.Ensemble()."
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
        "positive, put any bounds in the space, as in ulam.interval(0, 1), and look for NaN in the data."
    )
