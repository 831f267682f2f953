"""A density as a polynomial on each of many panels, through its values at Chebyshev points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.polynomial import chebyshev

from ulam.exact.search import Line, Seen, usable
from ulam.stats.weights import log_sum

NODES = chebyshev.chebpts2(17)
_TO_SERIES = np.linalg.inv(chebyshev.chebvander(NODES, 16)).T
_TO_SLOPES = chebyshev.chebder(_TO_SERIES, axis=1) @ chebyshev.chebvander(NODES, 15).T
_TO_INTEGRAL = chebyshev.chebint(_TO_SERIES, lbnd=-1, axis=1)
WEIGHTS = _TO_INTEGRAL.sum(axis=1)

DEPTH = 700.0  # Tails keep their relative accuracy down to a mass of e to the minus this.
_FIRST_DROP, _LEAST_DROP = 5.0, 1.5  # in log density across a panel: at the start, and for it to be part of a tail
_SMOOTH, _NEGLIGIBLE = 1e-10, 1e-13  # A panel's misfit, beside its own density; and its error, beside the whole mass.
_NOISY = 1e-5
_PIECES = np.linspace(0, 1, 5)


class Panels(NamedTuple):
    """At `low + half * (1 + t)`, the log density is `level + log(polynomial(t))`, and mass is in units of e^`unit`.

    A panel with `low == high` stands for all the mass that lies beyond the last float.
    """

    low: np.ndarray
    high: np.ndarray
    level: np.ndarray
    unit: np.ndarray
    values: np.ndarray  # (panel, node)

    @staticmethod
    def through(low: np.ndarray, high: np.ndarray, logs: np.ndarray) -> Panels:
        level = logs.max(axis=1)
        values = np.exp(logs - np.where(level > -np.inf, level, 0)[:, None])
        return Panels(low, high, level, level + np.log(high / 2 - low / 2), values)

    @staticmethod
    def join(parts: Sequence[Panels]) -> Panels:
        return Panels(*map(np.concatenate, zip(*parts)))

    def take(self, rows: np.ndarray) -> Panels:
        return Panels(*(column[rows] for column in self))

    @property
    def half(self) -> np.ndarray:
        return self.high / 2 - self.low / 2

    def log_masses(self) -> np.ndarray:
        return self.unit + np.log(np.maximum(self.values @ WEIGHTS, 0))

    def integrals(self) -> np.ndarray:
        """For `at`: the mass from each panel's low end, in its own unit."""
        return self.values @ _TO_INTEGRAL

    def series(self) -> np.ndarray:
        return self.values @ _TO_SERIES

    def mirrored(self) -> Panels:
        """The law of −x."""
        return Panels(-self.high[::-1], -self.low[::-1], self.level[::-1], self.unit[::-1], self.values[::-1, ::-1])


def at(series: np.ndarray, t: np.ndarray) -> np.ndarray:
    """Each row's Chebyshev series at its own point, or row of points."""
    return chebyshev.chebval(t.T, np.ascontiguousarray(series.T), tensor=False).T


def edges_from(seen: Seen, log_z: float, most: int) -> np.ndarray:
    """Points that part the scan wherever the density has changed by a good factor."""
    depths, logs = log_z - seen.log_masses(), usable(seen.raw)
    is_deep = depths > DEPTH + 20
    # Beyond, a panel need only be too short to make much of the density at its end.
    steps = np.where(depths > 2 * DEPTH + 60, -np.inf, np.floor(logs / np.where(is_deep, 20, _FIRST_DROP)))
    changes = np.flatnonzero((steps[1:] != steps[:-1]) | np.diff(np.isfinite(seen.raw)))
    changes = changes[:: len(changes) // most + 1]
    # Both sides of a leap are edges, so that a node lies on whatever the scan saw.
    leaps = changes[~(abs(steps[changes + 1] - steps[changes]) < 2)]
    return seen.x[np.concatenate([changes, leaps + 1, np.flatnonzero(~is_deep)[:: len(seen.x) // 32 + 1]])]


def refined(line: Line, seen: Seen, low: np.ndarray, high: np.ndarray, fixed: Sequence[Panels]) -> tuple[Panels, float]:
    """Split these panels until they fit the function, and every point seen. Also the error left, as a share of all."""
    done, errors, room = list(fixed), [], line.means.effort - len(low)
    parents, before = np.arange(len(low)), np.full(len(low), np.inf)
    log_done = log_sum(np.concatenate([[-np.inf], *(part.log_masses() for part in fixed)]))
    masses = seen.log_masses()
    log_seen = log_sum(masses)
    seen = Seen(*(column[(masses > masses.max() - 32) | (usable(seen.raw) == -np.inf)] for column in seen))
    while len(low):
        panels = _measured(line, low, high)
        log_masses = panels.log_masses()
        log_z = min(log_seen, np.logaddexp(log_done, log_sum(log_masses)))  # A coarse panel can overstate it vastly.
        shares = 2 * np.exp(panels.unit - log_z)
        tolerance = np.maximum(_SMOOTH, 4e-15 * abs(panels.level))  # A large log density has fewer digits to spare.
        misfit = abs((series := panels.series())[:, -3:]).sum(axis=1)
        misfit = np.maximum(misfit, _misfit(panels, series, seen, (misfit < tolerance) & (shares > _NEGLIGIBLE)))
        least, most = np.sort(panels.values[:, [0, -1]]).T
        is_steep = (least > 0) & (np.log(most / least) > _LEAST_DROP) & (misfit > 10 * tolerance * least)
        is_steep &= shares > np.exp(-DEPTH)
        is_rough = (misfit > tolerance) & (misfit * shares > _NEGLIGIBLE)
        # A kink leaves some of a panel's pieces smooth. If none is, the misfit is the function's own noise.
        best = np.full(len(before), np.inf)
        np.minimum.at(best, parents, misfit)
        is_noise = (misfit < _NOISY) & (best > before / 8)[parents]
        can_split = (np.nextafter(low, np.inf) < high) & ~is_noise
        wanted = np.flatnonzero((is_steep | is_rough) & can_split)
        # Once room is short, the worst go first.
        chosen = np.sort(wanted[np.argsort(-(misfit * shares)[wanted])[: max(0, room // 8)]])
        rest = np.setdiff1d(np.arange(len(low)), chosen, assume_unique=True)
        done.append(panels.take(rest))
        errors.append(log_sum((np.log(misfit) + panels.unit)[rest[is_rough[rest]]]))
        log_done, room = np.logaddexp(log_done, log_sum(log_masses[rest])), room - 4 * len(chosen)
        (low, high, parents), before = _split(low[chosen], high[chosen]), misfit[chosen]
    panels = Panels.join(done)
    order = np.lexsort((panels.high, panels.low))
    return panels.take(order[panels.log_masses()[order] > -np.inf]), float(np.exp(log_sum(np.array(errors)) - log_done))


def _measured(line: Line, low: np.ndarray, high: np.ndarray) -> Panels:
    half = (high / 2 - low / 2)[:, None]
    x = np.where(NODES < 0, low[:, None] + half * (1 + NODES), high[:, None] - half * (1 - NODES))
    panels = Panels.through(low, high, usable(line(x)))
    # The nodes were rounded to floats, which shows on a narrow panel far from zero. Slopes carry the values back.
    slips = ((x - low[:, None]) / half - 1 - NODES) * (half > 512 * np.spacing(abs(x))) * (panels.values > 0)
    values = panels.values
    for _ in range(3):
        values = panels.values - np.nan_to_num(slips) * (values @ _TO_SLOPES)
    return panels._replace(values=np.maximum(values, 0))


def _misfit(panels: Panels, series: np.ndarray, seen: Seen, chosen: np.ndarray) -> np.ndarray:
    """How far the chosen panels are from the points seen within them, at worst."""
    firsts, ends = np.searchsorted(seen.x, [panels.low, panels.high])
    counts = (ends - firsts) * chosen
    rows = np.repeat(np.arange(len(counts)), counts)
    points = np.arange(len(rows)) + np.repeat(firsts - np.cumsum(counts) + counts, counts)
    t = (seen.x[points] - panels.low[rows]) / panels.half[rows] - 1
    fitted = chebyshev.chebval(t, np.repeat(series.T, counts, axis=1), tensor=False)
    worst = np.zeros(len(counts))
    # The series' last terms, which set the tolerance, understate its misfit a little.
    np.maximum.at(worst, rows, abs(fitted - np.exp(usable(seen.raw[points]) - panels.level[rows])) / 4)
    return worst


def _split(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Into four, by ratios if the panel spans many scales, and else by lengths. Also each piece's parent."""
    a, b = low[:, None], high[:, None]
    spans_scales = (np.sign(a) * np.sign(b) > 0) & (abs(np.log(abs(b)) - np.log(abs(a))) > 1)
    by_ratios = np.sign(a) * np.exp(np.log(abs(a)) * (1 - _PIECES) + np.log(abs(b)) * _PIECES)
    cuts = np.where(spans_scales, by_ratios, a + (b - a) * _PIECES)
    cuts[:, 0], cuts[:, -1] = low, high
    is_real = cuts[:, :-1] < cuts[:, 1:]
    return cuts[:, :-1][is_real], cuts[:, 1:][is_real], np.nonzero(is_real)[0]
