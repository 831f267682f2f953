"""Poles and heavy tails, where some of the mass lies beyond what floats can reach. There a power law stands in."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from ulam.core.errors import InputError
from ulam.exact.panels import DEPTH, NODES, Panels
from ulam.exact.search import HUGE, TINY, Line, Peaks, Seen, usable

_OVERFLOW = (
    1e75  # A density that stops this far out, or this near to 0, does so because a power left the range of floats.
)
_LEAST_POWER = 1e-9  # The power must differ from −1 by this much.


class NotIntegrable(InputError):
    def __init__(self, line: Line, why: str, advice: str) -> None:
        super().__init__(f"{line.name} has no finite integral, so is not normalisable: {why}. {advice}.")
        self.why = why

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return InputError, self.args


class End(NamedTuple):
    """At a distance d to one `side` of `origin`, the log density is `log + power log(d / reach) + tilt (d - reach)`.

    That holds within `reach` of a pole, and beyond it in a tail.
    """

    origin: float
    side: int
    reach: float
    log: float
    power: float
    tilt: float = 0.0
    is_tail: bool = False

    @property
    def last(self) -> float:
        """The distance of the last float."""
        return HUGE if self.is_tail else max(TINY, abs(np.nextafter(self.origin, self.side * np.inf) - self.origin))

    @property
    def span(self) -> list[float]:
        return sorted(self.origin + self.side * d for d in (self.reach, np.inf if self.is_tail else 0))

    def logs(self, distance: np.ndarray | float) -> np.ndarray:
        return self.log + self.power * (np.log(distance) - np.log(self.reach)) + self.tilt * (distance - self.reach)

    @property
    def log_beyond(self) -> float:
        """The mass beyond the last float."""
        return float(self.logs(self.last) + math.log(self.last) - math.log(abs(self.power + 1)))

    def panels(self) -> Panels:
        least, most = sorted([self.reach, self.last])
        steps = np.ldexp(least, np.arange(math.ceil(math.log2(most) - math.log2(least))))
        edges = np.unique(self.origin + self.side * np.append(steps, most))
        low, high = edges[:-1], edges[1:]
        distances = abs((low - self.origin)[:, None] + (high / 2 - low / 2)[:, None] * (1 + NODES))
        x, mean_log = self.origin + self.side * self.last, self.logs(self.last) - self.power / (self.power + 1)
        beyond = Panels._make(
            [*np.array([[x, x, mean_log, self.log_beyond - math.log(2)]]).T, np.ones((1, len(NODES)))]
        )
        return Panels.join([Panels.through(low, high, self.logs(distances)), beyond])


def find(line: Line, seen: Seen, peaks: Peaks, log_z: float) -> list[End]:
    """Raises if one of them has no finite mass."""
    tails = [_tail(line, seen, side, log_z) for side, end in ((-1, line.low), (1, line.high)) if np.isinf(end)]
    poles = [_pole(line, seen, x, side, log_z) for x in sorted(set(_suspects(line, peaks))) for side in (-1, 1)]
    return [end for end in tails + poles if end]


def _suspects(line: Line, peaks: Peaks) -> Iterator[float]:
    yield from (x for x in (line.low, 0.0, line.high) if math.isfinite(x) and line.low <= x <= line.high)
    is_point = (peaks.width <= 2 * np.spacing(abs(peaks.x))) & (abs(peaks.x) > 1 / _OVERFLOW)
    for x in peaks.x[is_point][np.argsort(-peaks.log[is_point])[:64]]:
        # The pole itself is the float at which the function fails, if there is one.
        beside = np.nextafter(x, [-np.inf, np.inf])
        yield float([*beside[~np.isfinite(line(beside))], x][0])


def _pole(line: Line, seen: Seen, origin: float, side: int, log_z: float) -> End | None:
    if origin == (line.high if side > 0 else line.low):
        return None
    reaches = np.spacing(abs(origin)) * 2.0 ** np.array([18, 10, 4])
    if origin == 0:
        nearest = np.min(side * seen.x, where=(side * seen.x > 0) & np.isfinite(seen.raw), initial=np.inf)
        reaches = np.array([1e20 * max(nearest, 1e-300)] if nearest < 1 / _OVERFLOW else [])
    for reach in reaches:
        distances = abs(origin + side * reach * np.array([1, 2, 4, 1 / 16]) - origin)
        logs = usable(line(origin + side * distances))
        if not np.isfinite(logs).all() or logs[0] + math.log(reach) < log_z - 40:
            continue
        ratios = distances[1:3] / distances[0]
        power, tilt = np.linalg.solve(np.column_stack([np.log(ratios), ratios - 1]), logs[1:3] - logs[0])
        if origin == 0:  # There is no room for a tilt, and a long lever measures the power better.
            power, tilt = (logs[2] - logs[3]) / math.log(64), 0.0
        end = End(origin, side, distances[0], logs[0], power, tilt / distances[0])
        if abs(end.logs(distances[3]) - logs[3]) < 1e-9 + 1e-14 * abs(logs[0]) + 0.05 * abs(min(power, 0)):
            return end if power > -1 + _LEAST_POWER else refuse_pole(line, origin, power)
    return None


def _tail(line: Line, seen: Seen, side: int, log_z: float) -> End | None:
    x, raw = side * seen.x[::side], seen.raw[::side]
    masses = usable(raw) + np.log(np.maximum(x, 0))  # for each factor e in x
    if not len(alive := np.flatnonzero(masses >= log_z - DEPTH + 100)):
        return None
    last = alive[-1]
    if x[last] > 1e40:
        reach = x[last] / 1e20
        nearer, log = usable(line(side * np.array([reach / 1e4, reach])))
        end = End(0.0, side, reach, log, (log - nearer) / math.log(1e4), is_tail=True)
        if abs(end.logs(x[last]) - raw[last]) < 1:
            return end if end.power < -1 - _LEAST_POWER else refuse_tail(line, side)
    overflows = x[last] > _OVERFLOW or (last + 1 < len(x) and raw[last + 1] == np.inf)
    return refuse_tail(line, side) if overflows and masses[last] >= log_z - 14 else None


def refuse_tail(line: Line, side: int) -> NoReturn:
    which, limit = ("right", "+inf") if side > 0 else ("left", "-inf")
    why = f"the {which} tail is not integrable, as it falls no faster than 1/|{line.variable}| towards {limit}"
    raise NotIntegrable(line, why, f"Check the signs, or give {line.variable} bounds")


def refuse_pole(line: Line, origin: float, power: float) -> NoReturn:
    why = f"the pole at {line.variable}={origin:.12g} is not integrable, as its power is {power:.3g}"
    raise NotIntegrable(line, why, "Check the exponent, or keep that point out of the domain")
