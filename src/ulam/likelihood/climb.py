"""Newton's method within a trust region. SciPy finds each step; the region's shape is chosen here."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np
from scipy import optimize

_MOST_STEPS = 2000
_POLISHES = 6

Metric = Callable[[np.ndarray], np.ndarray]


class Smooth(Protocol):
    @property
    def is_mapped(self) -> np.ndarray: ...

    def value(self, free: np.ndarray) -> float: ...

    def derivatives(self, free: np.ndarray, value: float) -> tuple[np.ndarray, np.ndarray]: ...


class Stop(NamedTuple):
    free: np.ndarray
    value: float
    radius: float  # of the region about it
    shape: np.ndarray  # of that region at a radius of 1, as a covariance or the diagonal of one


class Top(NamedTuple):
    path: list[Stop]
    gradient: np.ndarray
    information: np.ndarray
    has_arrived: bool  # whether Newton's step promises nothing more

    @property
    def free(self) -> np.ndarray:
        return self.path[-1].free

    @property
    def value(self) -> float:
        return self.path[-1].value


def _best_step(gradient: np.ndarray, information: np.ndarray, radius: float) -> np.ndarray:
    """The top of the quadratic model in a ball (Moré and Sorensen, 1983): one step of SciPy's on that model."""
    unit = radius * np.linalg.norm(gradient) + radius**2 * abs(information).max()
    slope, bend = radius * gradient / unit, radius**2 * information / unit
    if not np.isfinite(slope + bend).all():
        return 0 * gradient
    options = {"maxiter": 1, "gtol": 0, "initial_trust_radius": 1.0}
    try:
        found = optimize.minimize(
            lambda x: x @ bend @ x / 2 - slope @ x,
            0 * slope,
            method="trust-exact",
            jac=lambda x: bend @ x - slope,
            hess=lambda _: bend,
            options=options,
        )
    except ValueError, ArithmeticError, UnboundLocalError:  # as it does on a model that is flat
        return radius * np.nan_to_num(gradient / np.linalg.norm(gradient))
    return radius * found.x


def newton_step(gradient: np.ndarray, information: np.ndarray) -> tuple[np.ndarray, float]:
    """With the gain that it promises, which is infinite unless the model has a top. Flat directions are left alone."""
    scale = np.sqrt(abs(information.diagonal()))
    scale[scale == 0] = 1
    bends, axes = np.linalg.eigh(information / np.outer(scale, scale))
    slopes = gradient / scale @ axes
    lengths = slopes / np.maximum(bends, 1e-14)
    return axes @ np.where(bends > 1e-14, lengths, 0) / scale, slopes @ lengths / 2 if bends.min() > -1e-6 else np.inf


class Region(NamedTuple):
    """With `fisher`, a radius is √(2 KL). Otherwise it is in units of each coordinate's curvature.

    One that `is_wary` goes by each coordinate's size instead, and does not follow a surface that bends upwards, which
    can lead far astray. From a poor start either kind may find the higher top.
    """

    fisher: Metric | None = None
    is_wary: bool = False

    def frame(self, free: np.ndarray, is_open: np.ndarray, is_mapped: np.ndarray, units: np.ndarray) -> np.ndarray:
        if self.fisher:
            return _whitening(self.fisher(free)[np.ix_(is_open, is_open)])
        return np.diag(np.where(is_mapped | (free == 0), 1, abs(free))[is_open] if self.is_wary else 1 / units)

    def model(self, slope: np.ndarray, bend: np.ndarray, value: float) -> np.ndarray:
        if not (self.is_wary and np.isfinite(bend).all()):
            return bend
        bends, axes = np.linalg.eigh(bend)
        tamed = axes * abs(bends) @ axes.T
        # At a saddle, that is the only way on.
        return tamed if bends.min() < 0 and newton_step(slope, tamed)[1] > 1e-6 * abs(value) else bend


def climb(
    surface: Smooth, start: np.ndarray, is_open: np.ndarray, region: Region, most_steps: int = _MOST_STEPS
) -> Top:
    """Move the coordinates that are open."""
    free, value, radius, scale = start, surface.value(start), np.nan, np.zeros(is_open.sum())
    path, axes = list[Stop](), np.eye(len(start))[:, is_open]
    while True:
        gradient, information = surface.derivatives(free, value) if value < np.inf else (0 * free, np.eye(len(free)))
        slope, bend = gradient[is_open], information[np.ix_(is_open, is_open)]
        if not is_open.any() or value == np.inf:
            return Top([*path, Stop(free, value, 0.0, 0 * free)], gradient, information, not is_open.any())
        # Scales that are remembered for a while keep one step from running off along a plateau.
        scale = np.maximum(0.8 * scale, np.sqrt(abs(bend.diagonal())))
        units = np.where(scale > 0, scale, np.where(slope != 0, abs(slope), 1))
        frame, remaining = region.frame(free, is_open, surface.is_mapped, units), newton_step(slope, bend)[1]
        if np.isnan(radius):
            natural = max(0.1 * float(np.linalg.norm(slope / units)), 1e-6 * np.sqrt(abs(value)), 1e-300)
            radius = 0.1 if region.is_wary else 1.0 if region.fisher else natural
        reach = axes @ frame
        path.append(Stop(free, value, radius, reach @ reach.T if region.fisher else (reach**2).sum(axis=1)))
        if remaining <= 1e-13 * abs(value) + 1e-300 or len(path) > most_steps:
            break
        slope, bend = slope @ frame, region.model(slope @ frame, frame.T @ bend @ frame, value)
        for _ in range(60):
            step = _best_step(slope, bend, radius)
            trial, length = free + axes @ (frame @ step), float(np.linalg.norm(step))
            gain, promise = (new := surface.value(trial)) - value, slope @ step - step @ bend @ step / 2
            if not gain > 0.25 * promise:
                radius = length / 4
            elif gain > 0.75 * promise and length > 0.8 * radius:
                radius *= 2
            if gain > 0 or (trial == free).all():
                break
        if not gain > 0:
            break
        free, value = trial, new
    top = Top(path, gradient, information, bool(remaining <= 1e-7 * abs(value) + 1e-9))
    return _polished(surface, top, is_open) if top.has_arrived else top


def _whitening(metric: np.ndarray) -> np.ndarray:
    scale = np.sqrt(metric.diagonal())
    scale[~(scale > 0)] = 1
    sizes, axes = np.linalg.eigh(metric / np.outer(scale, scale))
    return axes / np.sqrt(np.maximum(sizes, 1e-8)) / scale[:, None]


def _polished(surface: Smooth, top: Top, is_open: np.ndarray) -> Top:
    """Near the top, rounding hides any gain in value, but the gradient still shows the way."""
    rows = np.ix_(is_open, is_open)
    for _ in range(_POLISHES):
        step, promise = newton_step(top.gradient[is_open], top.information[rows])
        free = top.free.copy()
        free[is_open] += step
        if (free == top.free).all() or not top.value - 1e-9 * (1 + abs(top.value)) < (
            value := surface.value(free)
        ) < np.inf:
            break
        gradient, information = surface.derivatives(free, value)
        if not newton_step(gradient[is_open], information[rows])[1] < promise / 4:
            break
        top = Top([*top.path[:-1], top.path[-1]._replace(free=free, value=value)], gradient, information, True)
    return top
