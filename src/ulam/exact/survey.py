"""From a log density of one variable to its law."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from ulam.core.domains import Integers
from ulam.core.errors import InputError, Problem, undefined_problem
from ulam.exact import ends, panels
from ulam.exact.law import FiniteLaw, Law
from ulam.exact.search import Line, Seen, search, usable
from ulam.stats.weights import log_sum
from ulam.targets.terrain import Terrain

_SPOTS = np.outer([-1, 1], [0.037, 0.37, 1.7, 13.7, 170.3]).ravel()
_LARGEST_LOG = 1e14
_MOST_VALUES = 1 << 26


def line_of(terrain: Terrain) -> Line:
    """For a space of one number. The terrain's heights must be at the number itself, with no Jacobian."""
    ((variable, domain),) = terrain.space.domains.items()
    return Line(lambda x: terrain.heights(x[:, None])[:, 0], *domain.limits, terrain.means, terrain.name, variable)


def law_of(terrain: Terrain, own: Callable[[Any], float]) -> Law | FiniteLaw:
    """`own` calls the user's function itself at one point. It raises `Mismatch` if the terrain differs."""
    line, (domain,) = line_of(terrain), terrain.space.domains.values()
    try:
        return _enumerated(line) if isinstance(domain, Integers) else survey(line)
    except InputError as refusal:
        if isinstance(refusal, NothingFound):
            own(refusal.at)  # If the function raises there, that says most.
        for x in _SPOTS[(line.low < _SPOTS) & (line.high > _SPOTS) & (not isinstance(domain, Integers))]:
            with suppress(ArithmeticError, ValueError):
                own(x)
        raise


def undefined(law: Law | FiniteLaw, name: str, variable: str, own: Callable[[Any], float]) -> list[Problem]:
    if law.undefined_at is None or not np.isnan(own(law.undefined_at)):
        return []
    return [undefined_problem(f"{name} is NaN", f"{variable}={law.undefined_at:.6g}")]


def _enumerated(line: Line) -> FiniteLaw:
    if (count := int(line.high) + 1) > _MOST_VALUES:
        raise InputError(f"A law on integers may have at most {_MOST_VALUES:,} values, but this has {count:,}.")
    logs = np.concatenate([line.function(np.arange(k, min(k + (1 << 20), count))) for k in range(0, count, 1 << 20)])
    if (logs == np.inf).any():
        raise InputError(f"{line.name} must be below +inf, but is +inf at {line.variable}={np.argmax(logs == np.inf)}.")
    if not np.isfinite(logs).any():
        raise NothingFound(line, Seen(np.arange(count), logs))
    return FiniteLaw(logs)


def survey(line: Line) -> Law:
    """Raises if the density has no mass, or no finite mass."""
    with np.errstate(all="ignore"):
        seen, peaks = search(line)
        line, seen = _without_floor(line, seen)
        if not np.isfinite(seen.raw).any():
            raise NothingFound(line, seen)
        found, seen = ends.find(line, seen, peaks)
        rough_log_z = log_sum(seen.log_masses())
        _refuse_infinities(line, seen, rough_log_z)
        if abs(rough_log_z) > _LARGEST_LOG:
            raise InputError(
                f"{line.name} is about {rough_log_z:.3g} at its top, where floats cannot tell its values apart. "
                "Subtract that constant inside the formula."
            )
        spans = np.clip(np.reshape([end.span for end in found], (-1, 2)), *line.inner)
        tops = peaks.x[(peaks.log + np.log(peaks.width) > rough_log_z - 40) & np.isin(peaks.x, seen.x)]
        starts = panels.edges_from(seen, rough_log_z, line.means.effort // 8)
        edges = np.unique(np.concatenate([line.inner, starts, tops, spans.ravel()]))
        low, high = edges[:-1], edges[1:]
        is_own = ~((low[:, None] >= spans[:, 0]) & (high[:, None] <= spans[:, 1])).any(axis=1)
        pieces, error = panels.refined(line, seen, low[is_own], high[is_own], [end.panels() for end in found])
        law = Law(pieces, line, found, error)
        law.undefined_at = _undefined_near_mass(seen, law)
    return law


class NothingFound(InputError):
    def __init__(self, line: Line, seen: Seen) -> None:
        self.at = seen.x[np.argmin(abs(seen.x - np.clip(1.0, *np.quantile(seen.x, [0.25, 0.75]))))]
        super().__init__(
            f"{line.name} must be finite somewhere, but is {seen.raw[seen.x == self.at][0]} at "
            f"{line.variable}={self.at:.6g}, and not finite at any of {len(seen.x):,} points tried. Pass init= with a "
            "point where the density is positive, narrow the domain, and look for NaN in the data."
        )

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return InputError, self.args


def _without_floor(line: Line, seen: Seen) -> tuple[Line, Seen]:
    """`log(f + 1e-300)` is meant to be zero far out, though on an infinite domain the floor would outweigh the rest."""
    logs, function = usable(seen.raw), line.function
    floors = [logs[k] for k, inner in ((0, 2), (-1, -3)) if abs(seen.x[k]) > 1e300 and logs[k] == logs[inner]]
    floor = max(floors, default=-np.inf)
    if not -np.inf < floor < logs.max() - 200:
        return line, seen

    def cut(raw: np.ndarray) -> np.ndarray:
        return np.where(raw <= floor + 1e-9, -np.inf, raw)

    return line._replace(function=lambda x: cut(function(x))), seen._replace(raw=cut(seen.raw))


def _runs(flags: np.ndarray) -> np.ndarray:
    """The first and last index of each run of true flags."""
    return np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2) - [0, 1]


def _refuse_infinities(line: Line, seen: Seen, log_z: float) -> None:
    """An overflow is harmless where the density around it is negligible."""
    logs = np.pad(usable(seen.raw), 1, constant_values=-np.inf)
    for first, last in _runs(seen.raw == np.inf):
        low, high = seen.x[first], seen.x[last]
        width = min(high - low, max(1.0, abs(low if logs[first] > logs[last + 2] else high)))
        if max(logs[first], logs[last + 2]) + np.log(width) >= log_z - 14:
            raise InputError(
                f"{line.name} must be below +inf, but is +inf from {line.variable}={low:.6g} to {high:.6g}. Keep that "
                "region out of the domain, or write the formula so that it cannot overflow."
            )


def _undefined_near_mass(seen: Seen, law: Law) -> float | None:
    """A point where the density is NaN, unless that is only far away or on next to nothing."""
    if not len(runs := _runs(np.isnan(seen.raw))):
        return None
    low, median, high = law.rough_quantiles(np.array([1e-3, 0.5, 1 - 1e-3]))
    width = high - low
    stretches = np.clip(seen.x[runs], low - width / 2, high + width / 2)
    if not (lengths := stretches[:, 1] - stretches[:, 0]).max() > 1e-6 * width:
        return None
    first, last = runs[lengths.argmax()]
    near, far = sorted(stretches[lengths.argmax()], key=lambda x: abs(x - median))
    return float(seen.x[np.clip(np.searchsorted(seen.x, 0.99 * near + 0.01 * far), first, last)])
