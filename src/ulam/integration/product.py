"""Charts that map each axis of the unit cube by itself. They take NumPy or JAX arrays, with any leading axes."""

from typing import Any, NamedTuple

import numpy as np

from ulam.core.space import Point, Space
from ulam.engine.random import cell

_BITS = 6
_PIECES = 1 << _BITS
_FLOOR = 0.04  # the share of the points that have some coordinate spread evenly, whatever the integrand


class Placed(NamedTuple):
    """Points, each standing for a volume of `factor * exp(log)`. A `log` of None is 0, and saves an exponential."""

    point: Point
    factor: Any
    log: Any

    def shift_for(self, log: np.ndarray) -> float:
        logs = log if self.log is None else log + self.log
        return float(logs.max(where=np.isfinite(logs), initial=-1e300))

    def weights(self, values: Any, log: Any, shift: Any) -> Any:
        """For an integrand of `values * exp(log)`, in units of e to the `shift`."""
        xp, logs = values.__array_namespace__(), [each for each in (self.log, log) if each is not None]
        if not logs:
            return values * xp.asarray(self.factor)[..., None]
        root = xp.exp((sum(logs) - shift) / 2)[..., None]  # A tiny value may stand for a volume that would overflow.
        return xp.where((values == 0) | (root == 0), 0.0, values * root * root * xp.asarray(self.factor)[..., None])


class Product(NamedTuple):
    """A quadratic spline of each axis, if there are `controls`; then onto a bounded axis evenly, and onto any other
    free coordinate with tails like Cauchy's, at its `centre` and `scale`.

    The spline's slope is continuous. Steps in it would cost quasi-Monte Carlo its rate of convergence.
    """

    centre: Any
    scale: Any
    controls: Any  # two more than there are pieces for each axis in turn, or none

    @staticmethod
    def plain(space: Space) -> Product:
        return Product(np.zeros(space.size), np.ones(space.size), np.empty(0))

    @property
    def size(self) -> int:
        return len(self.centre)

    def following(self, edges: np.ndarray, profiles: np.ndarray) -> Product:
        """With splines that put points in proportion to `profiles`, which are constant between each axis's `edges`."""
        widths = np.diff(edges)
        masses = profiles * widths / np.maximum((profiles * widths).sum(axis=1, keepdims=True), 1e-300)
        # A spline rounds off a cliff, and would starve its top. So the foot gets two pieces, in which to turn.
        beside, heavier = (
            np.maximum(a[:, :-2], a[:, 2:]) for a in np.pad([profiles, masses], [(0, 0), (0, 0), (1, 1)])
        )
        is_foot = (beside > 8 * profiles) & (heavier > 0.01 / masses.shape[1])
        masses = masses + is_foot * 2 / _PIECES + _FLOOR / max(4, len(masses)) * widths
        totals = np.concatenate([np.zeros((len(masses), 1)), np.cumsum(masses, axis=1)], axis=1)
        marks = (np.arange(_PIECES) + 0.5) / _PIECES
        inner = np.array([np.interp(marks * total[-1], total, cuts) for total, cuts in zip(totals, edges)])
        return self._replace(controls=np.hstack([-inner[:, :1], inner, 2 - inner[:, -1:]]).ravel())

    def bent(self, u: Any) -> tuple[Any, Any]:
        """The splines' values, and the product of their slopes."""
        if not self.controls.size:
            return u, 1.0
        xp, (piece, t) = u.__array_namespace__(), cell(u, _BITS)
        first = piece + np.arange(self.size) * (_PIECES + 2)
        left, middle, right = (xp.take(self.controls[k:], first, mode="clip") for k in range(3))
        rise, bend = middle - left, right - 2 * middle + left
        return left + rise / 2 + t * (rise + t * bend / 2), xp.prod((rise + t * bend) * _PIECES, axis=-1)

    def place(self, space: Space, u: Any) -> Placed:
        v, slope = self.bent(u)
        if (box := space.box) is not None:
            low, high = box
            return Placed(space.point(low + (high - low) * v), slope * np.prod(high - low), None)
        point, log_jacobian = space.constrain(free := self.free(space, v))
        return Placed(point, slope, log_jacobian - self.log_base(space, free))

    def free(self, space: Space, v: Any) -> Any:
        xp = v.__array_namespace__()
        heavy = self.centre + self.scale * (v - 0.5) / (2 * v * (1 - v))
        return xp.where(space.is_bounded, xp.log(v / (1 - v)), heavy) if space.is_bounded.any() else heavy

    def cube(self, space: Space, free: Any) -> Any:
        """The inverse of `free`."""
        y = (free - self.centre) / self.scale
        return np.where(space.is_bounded, (1 + np.tanh(free / 2)) / 2, 0.5 + y / (1 + np.hypot(1, 2 * y)))

    def log_base(self, space: Space, free: Any) -> Any:
        """The density of free coordinates, without the splines."""
        xp, logs = free.__array_namespace__(), 0.0
        if not space.is_bounded.all():
            root = xp.sqrt(1 + 4 * ((free - self.centre) / self.scale) ** 2)
            logs = -xp.log(self.scale * root * (1 + root))
        if space.is_bounded.any():
            logs = xp.where(space.is_bounded, -abs(free) - 2 * xp.log1p(xp.exp(-abs(free))), logs)
        return xp.sum(logs, axis=-1)

    def log_density(self, space: Space, free: np.ndarray) -> np.ndarray:
        if not self.controls.size:
            return self.log_base(space, free)
        controls, axes, v = self.controls.reshape(self.size, -1), np.arange(self.size), self.cube(space, free)
        rises, knots = np.diff(controls), (controls[:, 1:-1] + controls[:, :-2]) / 2
        # Laid end to end, the knots of all axes serve for one search.
        piece = np.searchsorted((knots + 2 * axes[:, None]).ravel(), v + 2 * axes, side="right") - 1 - axes * _PIECES
        rise, bend = rises[axes, piece], rises[axes, piece + 1] - rises[axes, piece]
        squares = np.maximum(rise**2 + 2 * bend * (v - knots[axes, piece]), np.minimum(rise, rise + bend) ** 2)
        return self.log_base(space, free) - np.log(_PIECES**2 * squares).sum(axis=1) / 2
