"""Profile intervals: how far one number can go before the best likelihood that goes with it has fallen by so much."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import optimize

from ulam.likelihood.climb import Region, Top, climb
from ulam.likelihood.surface import Surface

_STIFFNESS = 30.0  # of the tether, over that of the likelihood
_DOUBLINGS = 40
_MOST_STEPS = 40  # from a nearby point of the profile. More would only creep along a plateau.

Quantity = Callable[[np.ndarray], float]


def slopes_of(function: Callable[[np.ndarray], np.ndarray], free: np.ndarray, is_mapped: np.ndarray) -> np.ndarray:
    """Of a map from free coordinates, by central differences: `(..., size)`."""
    steps = np.where(is_mapped, 1e-5, 1e-6 * np.maximum(abs(free), 1e-6))
    return np.stack(
        [(function(free + shift) - function(free - shift)) / (2 * step) for shift, step in zip(np.diag(steps), steps)],
        axis=-1,
    )


class _Tethered(NamedTuple):
    """The likelihood, less a penalty on the quantity's distance from a goal. Its top lies exactly on the profile."""

    surface: Surface
    quantity: Quantity
    goal: float
    unit: float

    @property
    def is_mapped(self) -> np.ndarray:
        return self.surface.is_mapped

    def _stretch(self, free: np.ndarray) -> float:
        return _STIFFNESS * (self.quantity(free) - self.goal) / self.unit

    def value(self, free: np.ndarray) -> float:
        return float(
            np.nan_to_num(self.surface.value(free) - self._stretch(free) ** 2 / 2, nan=-np.inf, neginf=-np.inf)
        )

    def derivatives(self, free: np.ndarray, value: float) -> tuple[np.ndarray, np.ndarray]:
        gradient, information = self.surface.derivatives(free, self.surface.value(free))
        pull = _STIFFNESS / self.unit * slopes_of(lambda z: np.array(self.quantity(z)), free, self.is_mapped)
        return gradient - self._stretch(free) * pull, information + np.outer(pull, pull)


def end_of(surface: Surface, top: Top, quantity: Quantity, unit: float, drop: float) -> np.ndarray | None:
    """The point where the profile has fallen by `drop`, on the side that `unit` points to. None if it never does."""
    found, is_open = {0.0: top.free}, np.ones(len(top.free), bool)

    def excess(distance: float) -> float:
        if distance not in found:
            start = found[max(each for each in found if each < distance)]
            found[distance] = climb(
                _Tethered(surface, quantity, quantity(top.free) + distance * unit, abs(unit)),
                start,
                is_open,
                Region(),
                _MOST_STEPS,
            ).free
        # The root of the fall is nearly linear in the distance, so Brent's method needs few climbs.
        return float(np.sqrt(np.clip(top.value - surface.value(found[distance]), 0, 1e300)) - np.sqrt(drop))

    near, far = 0.0, 1.5
    for _ in range(_DOUBLINGS):
        if excess(far) > 0:
            return found[optimize.brentq(excess, near, far, xtol=1e-8, rtol=1e-12)]
        if near and abs(quantity(found[far]) - quantity(found[near])) < 1e-6 * (far - near) * abs(unit):
            return found[far]  # It stands against a wall.
        near, far = far, 2 * far
    return None
