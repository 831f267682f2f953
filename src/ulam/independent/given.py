"""A proposal that the user gave: one of SciPy's distributions, old or new, or a `Distribution`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ulam.core.domains import Simplex
from ulam.core.errors import InputError
from ulam.core.space import Space, describe

_STRETCHES = np.array([-3, -1, 1.02, 1.1, 1.5, 3, 10])[:, None, None]
_HEAVIEST = 1 / 3  # From here the third moment is infinite, and intervals are slow to come right.

Logs = Callable[[np.ndarray], np.ndarray]


def signature(law: Any) -> list[str] | None:
    """Text by which to tell whether a run is carried on with the proposal that it began with."""
    return None if law is None else [f"{x:.9g}" for x in np.ravel(_one(law))[:4]]


def _one(law: Any) -> np.ndarray:
    rng = np.random.default_rng(0)
    try:
        return np.asarray(law.sample((), rng=rng) if hasattr(law, "sample") else law.rvs(random_state=rng))
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(f"proposal must have valid parameters, as scipy.stats.gamma(2) has, but: {error}.") from None


class Given:
    """Its points are rows of all the numbers of a space. A law of one number serves for each of them independently."""

    def __init__(self, law: Any, space: Space) -> None:
        self._law, self._space, self._length = law, space, len(space.labels)
        one = _one(law)
        # An old-style law with arrays for parameters takes the whole shape; other laws of vectors take the count.
        self._takes_count = one.size > 1 and (hasattr(law, "sample") or not hasattr(law, "support"))
        self._is_dirichlet = type(law).__name__.startswith("dirichlet")  # It takes its points in columns.
        if one.size not in (1, self._length):
            raise InputError(
                f"proposal must give 1 or {self._length} numbers, as a point has, but gives shape {one.shape}."
            )
        domains = list(space.domains.values())
        if (
            (domains[1:] or not isinstance(domains[0], Simplex))
            if self._is_dirichlet
            else any(d.is_tied for d in domains)
        ):
            raise InputError(
                "A scipy.stats.dirichlet is the proposal for a space of one simplex, and for nothing else. "
                "With any other simplex, or a correlation matrix, leave the proposal out."
            )
        try:
            is_usable = one.dtype.kind == "f" and len(self.log_density(1.01 * self.draw(3, np.random.default_rng(0))))
        except ValueError:
            is_usable = False
        if not is_usable:
            raise InputError(f"proposal must have a density over all {self._length} real numbers, but is {law!r:.60}.")

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        shape = (count,) if self._takes_count else (count, self._length)
        rows = (
            self._law.sample(shape, rng=rng)
            if hasattr(self._law, "sample")
            else self._law.rvs(size=shape, random_state=rng)
        )
        return np.array(rows, float).reshape(count, self._length)

    def log_density(self, rows: np.ndarray) -> np.ndarray:
        if self._is_dirichlet:
            inside, logs = (rows > 0).all(axis=1) & (abs(rows.sum(axis=1) - 1) < 1e-9), np.full(len(rows), -np.inf)
            logs[inside] = self._law.logpdf(rows[inside].T) if inside.any() else 0
            return logs
        return np.reshape(self._law.logpdf(rows), (len(rows), -1)).sum(axis=1)

    def examine(self, name: str, logs: Logs, rows: np.ndarray, ratios: np.ndarray) -> float:
        """Look beyond some draws, whose log weights are `ratios`, for what no number of them would show.

        It raises if there is mass where the proposal never goes. It returns the Pareto k of the weights far out, if
        that is too large for an error bar, and else 0.
        """
        middle = np.median(rows, axis=0)
        chosen = [*np.argsort(-ratios)[:8], *rows.argmin(axis=0)[:4], *rows.argmax(axis=0)[:4], *range(8)]
        probes = middle + _STRETCHES * (rows[chosen] - middle)
        own, theirs = (f(probes.reshape(-1, self._length)).reshape(probes.shape[:2]) for f in (self.log_density, logs))
        # A density that has underflowed on the way out is no gap in the support.
        missed = np.where((own == -np.inf) & ~((own > -np.inf) & (own < own.max() - 200)).any(axis=0), theirs, -np.inf)
        if np.nanmax(missed) > (ratios + self.log_density(rows)).max() - 12:
            where = describe(self._space.point(probes.reshape(-1, self._length)[np.nanargmax(missed)]))
            raise InputError(
                f"The proposal must be positive wherever {name} is, but is zero at {where}. Choose a wider one, or put "
                "its bounds in the space."
            )
        # A weight that grows as the proposal's density to the power −k has a tail of shape k.
        far = (theirs - own)[-3:]
        falls = -np.diff(own[-3:], axis=0)
        shapes = np.diff(far, axis=0) / falls
        shapes = np.fmin(shapes[0], np.where(np.isfinite(shapes[1]), shapes[1], np.inf))
        shape = float(np.max(shapes, where=(falls[0] > 1) & np.isfinite(shapes) & (far[1] > ratios.max()), initial=0))
        return shape if shape > _HEAVIEST else 0.0
