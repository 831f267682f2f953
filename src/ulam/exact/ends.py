"""Poles and heavy tails, where floats give out before the mass does. There a power law stands in.

They give out by overflow, by their spacing, or sooner, where the user's formula cancels.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple, NoReturn

import numpy as np

from ulam.core.errors import InputError
from ulam.exact.panels import DEPTH, NODES, Panels
from ulam.exact.search import HUGE, TINY, Line, Peaks, Seen, usable
from ulam.stats.weights import log_sum

_OVERFLOW = 1e75  # A density that stops this far out, or this near to 0, does so because a power left the floats.
NOTHING = 45.0  # A tail that diverges e to this many times below the mass, as many with a Cauchy prior do, is ignored.
_STEP = 8.0  # between the distances at which a power is measured
_SEVENTH_DIFFERENCE = np.array([1, -7, 21, -35, 35, -21, 7, -1]) / math.sqrt(3432)  # It keeps the size of white noise.


class NotIntegrable(InputError):
    def __init__(self, line: Line, why: str, advice: str) -> None:
        super().__init__(f"{line.name} has no finite integral, so is not normalisable: {why}. {advice}.")
        self.why = why

    def __reduce__(self) -> tuple[type, tuple[str, ...]]:
        return InputError, self.args


class End(NamedTuple):
    """At r times `reach` from `origin`, to one `side`, the log density is `log + power log r + tilt (r - 1)`.

    That holds within `reach` of a pole. In a tail it holds beyond, with 1 / r for the last r.
    """

    origin: float
    side: int
    reach: float
    is_tail: bool
    log: float
    power: float
    tilt: float
    drift: float  # of the power, from one step to the next

    @staticmethod
    def fitted(line: Line, origin: float, side: int, reach: float, is_tail: bool) -> End | None:
        distances = abs(origin + side * reach * _STEP ** (np.arange(4.0) * (-1 if is_tail else 1)) - origin)
        if not np.isfinite(logs := line(origin + side * distances)).all():
            return None
        ratios = distances / distances[0]
        steps = np.diff([np.log(ratios), 1 / ratios if is_tail else ratios, logs]).T
        (power, tilt), (other, _) = (np.linalg.solve(steps[k : k + 2, :2], steps[k : k + 2, 2]) for k in (0, 1))
        return End(origin, side, distances[0], is_tail, logs[0], power, tilt, abs(power - other))

    @property
    def last(self) -> float:
        """The distance of the last float."""
        return HUGE if self.is_tail else max(TINY, abs(np.nextafter(self.origin, self.side * np.inf) - self.origin))

    @property
    def span(self) -> list[float]:
        return sorted(self.origin + self.side * d for d in (self.reach, np.inf if self.is_tail else 0))

    def covers(self, x: np.ndarray | float) -> np.ndarray:
        low, high = self.span
        return np.logical_and(x >= low, x <= high)

    def logs(self, distance: np.ndarray | float) -> np.ndarray:
        nearness = self.reach / distance if self.is_tail else distance / self.reach
        return self.log + self.power * (np.log(distance) - np.log(self.reach)) + self.tilt * (nearness - 1)

    @property
    def decay(self) -> float:
        """How fast the mass falls away, for each factor e in the distance."""
        return -1 - self.power if self.is_tail else 1 + self.power

    @property
    def margin(self) -> float:
        """The least decay that can be told from none."""
        return 1e-9 + min(3 * self.drift, 0.02)

    def log_beyond(self, distance: float) -> float:
        return float(self.logs(distance) + math.log(distance) - math.log(self.decay))

    @property
    def log_error(self) -> float:
        """Of its mass, if the power goes on drifting."""
        return self.log_beyond(self.reach) + np.log(min(1.0, self.drift / self.decay * (1 + 1 / self.decay)))

    def panels(self) -> Panels:
        least, most = sorted([self.reach, self.last])
        steps = np.ldexp(least, np.arange(math.ceil(math.log2(most) - math.log2(least))))
        edges = np.unique(self.origin + self.side * np.append(steps, most))
        low, high = edges[:-1], edges[1:]
        distances = abs((low - self.origin)[:, None] + (high / 2 - low / 2)[:, None] * (1 + NODES))
        x, mean_log = self.origin + self.side * self.last, self.logs(self.last) - self.power / (self.power + 1)
        columns = np.array([[x], [x], [mean_log], [self.log_beyond(self.last) - math.log(2)]])
        beyond = Panels._make([*columns, np.ones((1, len(NODES)))])
        return Panels.join([Panels.through(low, high, self.logs(distances)), beyond])

    def checked(self, line: Line, log_z: float) -> End:
        """It raises if the mass does not fall away, unless all that floats could ever hold of it is as nothing."""
        if self.decay > self.margin:
            return self
        if max(self.logs(d) + math.log(d) for d in (self.reach, self.last)) < log_z - NOTHING:
            return self._replace(power=-2.0 if self.is_tail else 0.0, drift=0.0)
        if self.is_tail:
            _refuse_tail(line, self.side)
        why = f"the pole at {line.variable}={self.origin:.12g} is not integrable, as its power is {self.power:.3g}"
        raise NotIntegrable(line, why, "Check the exponent, or keep that point out of the domain")


def find(line: Line, seen: Seen, peaks: Peaks) -> tuple[list[End], Seen]:
    """Also what is left of the points seen. It raises if an end has no finite mass."""
    found: list[End] = []

    def add(end: End | None) -> None:
        nonlocal seen
        if end:
            edge = np.array([end.origin + end.side * end.reach])
            seen = Seen(*(column[~end.covers(seen.x)] for column in seen)).plus(edge, np.array([end.log]))
            found.append(end.checked(line, log_sum(seen.log_masses())))

    # Rounding noise can pass for most of the mass, so it goes before anything is judged negligible.
    tails = [side for side, end in ((-1, line.low), (1, line.high)) if np.isinf(end)]
    for side in tails:
        add(_where_noise_begins(line, 0.0, side, is_tail=True))
    for origin in _suspects(line, peaks):
        if not any(end.covers(origin) for end in found):
            for side in (-1, 1):
                if origin != (line.high if side > 0 else line.low):
                    add(_where_noise_begins(line, origin, side, is_tail=False) or _pole(line, seen, origin, side))
    for side in tails:
        if not any(end.is_tail and end.side == side for end in found):
            add(_tail(line, seen, side))
    return found, seen


def _suspects(line: Line, peaks: Peaks) -> Iterator[float]:
    yield from {x: 0 for x in (line.low, 0.0, line.high) if math.isfinite(x) and line.low <= x <= line.high}
    is_point = (peaks.width <= 2 * np.spacing(abs(peaks.x))) & (abs(peaks.x) > 1 / _OVERFLOW)
    for x in list(dict.fromkeys(peaks.x[is_point][np.argsort(-peaks.log[is_point])]))[:32]:
        # The pole itself is the float at which the function fails, if there is one.
        beside = np.nextafter(x, [-np.inf, np.inf])
        yield float([*beside[~np.isfinite(line(beside))], x][0])


def _where_noise_begins(line: Line, origin: float, side: int, is_tail: bool) -> End | None:
    """Cancellation, as in `gammaln(x + 100) - gammaln(x)` or `1 - exp(-x)`, shows as noise that grows slowly.

    A real ripple comes on far faster, and a solver's noise does not grow.
    """
    distances = 1.37 * _STEP ** (np.arange(-10.0, 36) if is_tail else np.arange(10.0, -36, -1))
    if origin:
        spacing = np.spacing(abs(origin)) * 2
        distances = (abs(origin) * _STEP ** np.arange(-1.0, -15, -1) / 128 // spacing * 2 + 1) * 64 * spacing
    logs = line(origin + side * distances[:, None] / 64 * np.arange(64, 72))  # They are evenly spaced, even as floats.
    noise = abs(logs @ _SEVENTH_DIFFERENCE)
    is_mild = (noise > 1e-10 + 1e-11 * abs(logs[:, 0])) & (noise < 0.1)
    for k in np.flatnonzero(is_mild[:-2] & is_mild[1:-1] & is_mild[2:]):
        is_lost = ~(noise[k + 2 : k + 10] < 1e-4) | (noise[k + 2 : k + 10] > 3000 * noise[k : k + 2].max())
        if noise[k] < 1e-6 and is_lost.any():
            reach = float(distances[k + max(0, int(np.argmax(~(noise[k:] < 1e-7))) - 1)])
            return End.fitted(line, origin, side, reach, is_tail)
    return None


def _pole(line: Line, seen: Seen, origin: float, side: int) -> End | None:
    reaches = np.spacing(abs(origin)) * 2.0 ** np.array([18, 10, 4])
    if origin == 0:
        nearest = np.min(side * seen.x, where=(side * seen.x > 0) & np.isfinite(seen.raw), initial=np.inf)
        reaches = np.array([1e20 * max(nearest, 1e-300)] if nearest < 1 / _OVERFLOW else [])
    for reach in reaches:
        if not (end := End.fitted(line, origin, side, reach, is_tail=False)):
            continue
        nearer = origin + side * reach / 16
        misfit = abs(end.logs(abs(nearer - origin)) - line(np.array([nearer]))[0])
        fits = misfit < 1e-9 + 1e-13 * abs(end.log) + 0.05 * abs(min(end.power, 0))
        if fits and end.log + math.log(reach) > log_sum(seen.log_masses()) - 40:
            return end
    return None


def _tail(line: Line, seen: Seen, side: int) -> End | None:
    x, raw, log_z = side * seen.x[::side], seen.raw[::side], log_sum(seen.log_masses())
    masses = usable(raw) + np.log(np.maximum(x, 0))  # for each factor e in x
    if not len(alive := np.flatnonzero(masses >= log_z - DEPTH + 100)):
        return None
    last = alive[-1]
    end = End.fitted(line, 0.0, side, x[last] / 1e20, is_tail=True) if x[last] > 1e40 else None
    if end and abs(end.logs(x[last]) - raw[last]) < 1:
        return end
    is_rising = last + 1 < len(x) and raw[last + 1] == np.inf and masses[last] >= masses[last - 1]
    return _refuse_tail(line, side) if (x[last] > _OVERFLOW or is_rising) and masses[last] >= log_z - 14 else None


def _refuse_tail(line: Line, side: int) -> NoReturn:
    which, limit = ("right", "+inf") if side > 0 else ("left", "-inf")
    why = f"the {which} tail is not integrable, as it falls no faster than 1/|{line.variable}| towards {limit}"
    raise NotIntegrable(line, why, f"Check the signs, or give {line.variable} bounds")
