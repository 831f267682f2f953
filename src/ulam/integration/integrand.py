"""What is integrated: a function, a density, or a density and its products with a function."""

import math
import time
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from ulam.core.errors import Problem
from ulam.core.space import Point, Space, label
from ulam.exact.search import usable
from ulam.targets.pointwise import Pointwise, row
from ulam.targets.terrain import Means, Terrain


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
    events: np.ndarray | None = None  # the likeliest points of a rare event, in free coordinates
    evaluations: int = 0
    limit: float = math.inf  # the user's `max_evaluations`
    allowance: tuple[float, float] = (math.inf, math.inf)  # the evaluations and the deadline that end a search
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
        if not self.is_compiled:
            return None
        closures = [part.closure for part in self.parts if part.closure]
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
        if self.evaluations + count > self.allowance[0] or time.monotonic() > self.allowance[1]:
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
        return usable(self.raw_heights(free))

    def raw_heights(self, free: np.ndarray) -> np.ndarray:
        point, log_jacobian = self.space.constrain(free)
        return self.levels(point) + np.reshape(log_jacobian, (-1, 1))

    def check(self, point: Point, values: np.ndarray, log: Any, weights: np.ndarray) -> None:
        """Compare compiled values with the user's own functions, at points that carry weight."""
        if not any(part.closure for part in self.parts):
            return
        sizes = abs(weights)
        rows = np.unique([*sizes.argmax(axis=0)[:4], sizes[:, -1].argmin() * self.may_jump, 0, 1])
        counts = np.isfinite(values[rows]).all(axis=1) if log is None else weights[rows, 0] > 0
        rows = rows[counts & self.space.holds(row(point, rows))]
        if self.density:
            self.density.check(point, log[:, None], rows)
        if self.function and len(rows):
            values = values[:, 1:] + self.origin if self.density else values
            floor = 1e-6 * (abs(values[rows]).max(axis=0) + abs(self.origin))  # for float32 data, and cancellation
            self.function.check(own_part(self.function, point), values, rows, floor)


def levels(values: np.ndarray, log: Any) -> np.ndarray:
    sizes = np.log(abs(values))
    return sizes if log is None else np.where(log[:, None] == -np.inf, -np.inf, sizes + log[:, None])


def own_part(function: Pointwise, point: Point) -> Point:
    return {name: point[name] for name in function.user.space.domains}


def _where(wanted: np.ndarray, function: Pointwise, point: Point, filler: float) -> np.ndarray:
    point = own_part(function, point)
    if wanted.all():
        return function(point)
    found = function(row(point, wanted)) if wanted.any() else np.empty((0, math.prod(function.shape)))
    result = np.full((len(wanted), found.shape[1]), filler)
    result[wanted] = found
    return result
