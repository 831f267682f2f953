"""What is integrated: a function, a density, or a density and its products with a function."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from ulam.core.errors import InputError, Problem, undefined_problem
from ulam.core.space import Point, Space, describe, label
from ulam.exact.search import usable
from ulam.integration.peaks import Cloud
from ulam.targets.pointwise import Pointwise, row
from ulam.targets.terrain import Means, Terrain

_NEGLIGIBLE = 14.0  # in log units, below the top


class OutOfBudget(Exception):
    pass


@dataclass
class Integrand:
    """At a point it is a row of `values` times e to a `log`, which is None without a density.

    With a density, the first value is 1, and the others are the function's, less `origin`.
    """

    space: Space
    function: Pointwise | None
    density: Pointwise | None = None
    origin: Any = 0.0
    hints: np.ndarray = field(default_factory=lambda: np.empty((0, 1)))
    evaluations: int = 0
    limit: float = math.inf  # the user's `max_evaluations`
    allowance: float = math.inf  # while a search is under way
    problems: dict[str, Problem] = field(default_factory=dict)

    @property
    def parts(self) -> list[Pointwise]:
        return [part for part in (self.function, self.density) if part]

    @property
    def name(self) -> str:
        return f"{self.parts[0].user.name} times the density" if len(self.parts) > 1 else self.parts[0].user.name

    def label(self, column: int) -> str:
        if not self.function or (self.density and not column):
            return self.parts[-1].user.name
        shape = self.function.shape
        return label(self.function.user.name, np.unravel_index(column - bool(self.density), shape) if shape else ())

    @property
    def means(self) -> Means:
        means = reduce(Means.beside, (part.means for part in self.parts)).near(self.hints)
        return means._replace(
            work=means.work + 16 * self.space.size,
            effort=min(means.effort, 1 << int(math.log2(max(1024, min(self.limit, 1e9) / 32)))),
        )

    @property
    def terrain(self) -> Terrain:
        return Terrain(self.name, self.space, self.heights, self.means)

    @property
    def is_compiled(self) -> bool:
        return all(part.closure for part in self.parts)

    @property
    def may_jump(self) -> bool:
        return any(part.closure and part.closure.may_jump for part in self.parts)

    def formula(self) -> tuple[Hashable, Any, Callable[[Any, Point], tuple[Any, Any]]] | None:
        """If all is compiled: a key, the data, and a JAX function of those and one point."""
        closures = [part.closure for part in self.parts if part.closure]
        if not self.is_compiled:
            return None
        names, has_function = [list(part.user.space.domains) for part in self.parts], bool(self.function)
        functions, has_density = [closure.function for closure in closures], bool(self.density)

        def at(data: Any, point: Point) -> tuple[Any, Any]:
            results = [
                jnp.asarray(function(own, *(point[name] for name in taken))[0], float)
                for function, own, taken in zip(functions, data[1], names)
            ]
            if not has_density:
                return results[0].ravel(), None
            return jnp.concatenate([jnp.ones(1), *[results[0].ravel() - data[0]] * has_function]), results[-1]

        key = tuple(closure.key for closure in closures), tuple(map(tuple, names)), has_density, np.shape(self.origin)
        return (key, tuple(self.space.domains)), (np.asarray(self.origin), [closure.data for closure in closures]), at

    def __call__(self, point: Point) -> tuple[np.ndarray, Any]:
        """No function is called outside its domain, nor where the density is zero."""
        count = len(next(iter(point.values())))
        if self.evaluations + count > self.allowance:
            raise OutOfBudget
        self.evaluations += count
        inside = np.broadcast_to(self.space.holds(point), count)
        if not self.density:
            assert self.function
            return _where(inside, self.function, point, 0.0), None
        log, ones = _where(inside, self.density, point, -np.inf)[:, 0], np.ones((count, 1))
        if not self.function:
            return ones, log
        return np.hstack([ones, _where(log > -np.inf, self.function, point, 0.0) - self.origin]), log

    def levels(self, point: Point) -> np.ndarray:
        """The log of each column's size. It is NaN or +inf where the integrand is not finite."""
        return levels(*self(point))

    def heights(self, free: np.ndarray) -> np.ndarray:
        """The same in free coordinates, for a search: whatever is not finite counts as zero."""
        return usable(self._raw_heights(free))

    def _raw_heights(self, free: np.ndarray) -> np.ndarray:
        point, log_jacobian = self.space.constrain(free)
        return self.levels(point) + np.reshape(log_jacobian, (-1, 1))

    def check(self, point: Point, values: np.ndarray, log: Any, weights: np.ndarray) -> None:
        """Compare compiled values with the user's own functions, at points that carry weight."""
        if not any(part.closure for part in self.parts):
            return
        sizes = abs(weights)
        rows = np.unique([*sizes.argmax(axis=0)[:4], sizes[:, -1].argmin() * self.may_jump, 0, 1])
        is_called = self.space.holds(row(point, rows)) & (
            np.isfinite(values[rows]).all(axis=1) if log is None else weights[rows, 0] > 0
        )
        rows = rows[is_called]
        if self.density:
            self.density.check(point, log[:, None], rows)
        if self.function and len(rows):
            values = values[:, 1:] + self.origin if self.density else values
            floor = 1e-6 * (abs(values[rows]).max(axis=0) + abs(self.origin))  # for float32 data, and cancellation
            self.function.check(_own_part(self.function, point), values, rows, floor)

    def account_for(self, bad: Point, top: Cloud) -> None:
        """Raise for points at which the integrand is not finite, unless it dies out on the way from its `top`.

        That excuses overflow, as in `x**3 * exp(-x)` far out.
        """
        ends = np.nan_to_num(self.space.unconstrain(bad), posinf=1e300, neginf=-1e300)
        for k, end in enumerate(ends):
            if not (len(top.free) and self._dies_out(top.free[0], end, top.heights.max(axis=0))):
                self.blame(row(bad, k))

    def _dies_out(self, start: np.ndarray, end: np.ndarray, tops: np.ndarray) -> bool:
        near, far, last = 1e-17, 1.0, np.inf  # shares of the way
        for _ in range(2):
            shares = np.geomspace(near, far, 16)
            heights = self._raw_heights(start + shares[:, None] * (end - start))
            if not (first_bad := int(np.append((heights[:-1] < np.inf).all(axis=1), False).argmin())):
                return False
            near, far, last = shares[first_bad - 1], shares[first_bad], heights[first_bad - 1]
        return bool((last <= tops - _NEGLIGIBLE).all())

    def look_beyond(self, tops: Cloud, spreads: np.ndarray, tolerance: float) -> None:
        """No peak may lean on an overflow; and all but this share of the first must lie within the reach of floats."""
        space, size, centre, scales = self.space, self.space.size, tops.free[0], spreads[0]
        offsets = np.vstack([np.eye(size), -np.eye(size)]) * 4 * spreads[:8, None]
        for k, near in enumerate(tops.free[:8, None] + offsets):
            if len(bad := near[~(self._raw_heights(near) < np.inf).all(axis=1)]):
                self.account_for(space.constrain(bad[:2])[0], Cloud(tops.free[k:], tops.heights))
        steps = np.vstack([np.eye(size), -np.eye(size)]) * np.where(space.is_bounded, 1, scales)
        low, high = np.zeros(2 * size), np.full(2 * size, 345.0)  # logs of the number of steps
        for _ in range(12):
            free = centre + steps * np.exp(middle := (low + high) / 2)[:, None]
            is_inside = space.holds(space.constrain(free)[0]) & (abs(free) < 1e150).all(axis=1)
            low, high = np.where(is_inside, middle, low), np.where(is_inside, high, middle)
        free = np.vstack([centre + steps * np.exp(low)[:, None], centre])
        heights = self.heights(free)
        lost = np.fmax.reduce(heights[:-1] - np.where(heights[-1] > -np.inf, heights[-1], np.inf), axis=1)
        lost += np.log(abs(free[:-1] - centre).max(axis=1) / np.tile(scales, 2) / 10)
        if lost.max() > math.log(tolerance):
            message = (
                f"{self.name} has not died out at {space.describe(free[lost.argmax()])}, which is as far as floats can "
                "follow it. Its integral may not exist: look for a pole or a slow tail."
            )
            self.problems.setdefault("edge", Problem("edge", message))

    def blame(self, point: Point) -> None:
        """If the user's function raises at this point, that is passed on. NaN in a density is only a problem."""
        for part in reversed(self.parts):
            own, batch = _own_part(part, point), {name: np.asarray(x)[None] for name, x in point.items()}
            part.check(_own_part(part, batch), part(_own_part(part, batch)), [0], np.inf)
            value = part.own(own)
            if part is self.density and np.isnan(value[0]):
                self.problems.setdefault("nan", undefined_problem(f"{part.user.name} is NaN", describe(point)))
            if part is self.density and not value[0] > -np.inf:
                return
            if not np.isfinite(value).all():
                raise InputError(
                    f"{part.user.name} must be finite, but is {value.reshape(part.shape)} at {describe(point)}. Keep "
                    "such points out of the space, or return 0 there. If it is a pole, the integral may not exist."
                )


def levels(values: np.ndarray, log: Any) -> np.ndarray:
    return (
        np.log(abs(values))
        if log is None
        else np.where(log[:, None] == -np.inf, -np.inf, np.log(abs(values)) + log[:, None])
    )


def _own_part(function: Pointwise, point: Point) -> Point:
    return {name: point[name] for name in function.user.space.domains}


def _where(wanted: np.ndarray, function: Pointwise, point: Point, filler: float) -> np.ndarray:
    point = _own_part(function, point)
    if wanted.all():
        return function(point)
    found = function(row(point, wanted)) if wanted.any() else np.empty((0, math.prod(function.shape)))
    result = np.full((len(wanted), found.shape[1]), filler)
    result[wanted] = found
    return result
