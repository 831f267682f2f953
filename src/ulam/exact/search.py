"""Find all the mass of a density of one variable: scan every scale, then close in on each peak."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ulam.targets.terrain import Means

TINY, HUGE = float(np.finfo(float).tiny), 2.0**1020
_SHARP = 0.1  # A peak is resolved once its neighbours' log densities are this near its own.
_SIDE = np.linspace(0, 1, 9)[:-1]
_ROUND_NUMBERS = np.outer(10.0 ** np.arange(-3, 6), np.arange(10, 100)).ravel()


class Line(NamedTuple):
    """A log density on an interval. `name` and `variable` are for messages."""

    function: Callable[[np.ndarray], np.ndarray]
    low: float
    high: float
    means: Means
    name: str
    variable: str

    @property
    def inner(self) -> tuple[float, float]:
        """The outermost floats at which it may be called."""
        low, high = np.nextafter(self.low, np.inf), np.nextafter(self.high, -np.inf)
        return TINY if self.low == 0 else max(low, -HUGE), -TINY if self.high == 0 else min(high, HUGE)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        inside, logs = (x > self.low) & (x < self.high), np.full(x.shape, -np.inf)
        if inside.any():
            logs[inside] = self.function(x[inside])
        return logs


def usable(logs: np.ndarray) -> np.ndarray:
    """NaN counts as zero density. So does +inf, which is a pole's one point, or an overflow, unless it is refused."""
    return np.where(logs < np.inf, logs, -np.inf)


class Seen(NamedTuple):
    x: np.ndarray  # in order
    raw: np.ndarray  # what the function gave

    def plus(self, x: np.ndarray, raw: np.ndarray) -> Seen:
        x, raw = np.concatenate([self.x, x.ravel()]), np.concatenate([self.raw, raw.ravel()])
        order = np.argsort(x, kind="stable")  # It merges sorted runs quickly.
        order = order[np.append(True, np.diff(x[order]) > 0)]
        return Seen(x[order], raw[order])

    def log_masses(self) -> np.ndarray:
        """Roughly, the mass about each point."""
        gaps = np.diff(self.x, prepend=self.x[0], append=self.x[-1])
        nearer = np.minimum(gaps[1:], gaps[:-1])
        return usable(self.raw) + np.log(np.where(nearer > 0, nearer, gaps[1:] + gaps[:-1]))


class Peaks(NamedTuple):
    x: np.ndarray
    log: np.ndarray
    width: np.ndarray  # of the last bracket, which is a float or two at a pole or a wall


def search(line: Line) -> tuple[Seen, Peaks]:
    effort, seen = line.means.effort, Seen(np.empty(0), np.empty(0))
    for count in (effort, 32 * effort):
        seen = _scanned(line, seen, _grid(line, count))
        if np.isfinite(seen.raw).any():
            break
    seen, first = _closed_in(line, seen)
    # What lies beside a narrow peak is likely to be as narrow.
    main = np.argsort(-first.log - np.log(first.width))[:4]
    main = main[first.width[main] > 16 * np.spacing(abs(first.x[main]))]
    around = first.x[main, None] + first.width[main, None] * np.sinh(np.linspace(-9, 9, effort // 16))
    seen, second = _closed_in(line, _scanned(line, seen, around.ravel())) if len(main) else (seen, first)
    return seen, Peaks(*map(np.concatenate, zip(first, second)))


def _scanned(line: Line, seen: Seen, x: np.ndarray) -> Seen:
    x = x[(x >= line.inner[0]) & (x <= line.inner[1])]
    return seen.plus(x, line(x))


def _ladder(count: int) -> np.ndarray:
    """Distances from 1e-300 to 1e300, closest together between 0.01 and 10,000."""
    return np.exp(2 + 8 * np.sinh(np.linspace(-5.155, 5.15, count)))


def _grid(line: Line, count: int) -> np.ndarray:
    low, high = line.low, line.high
    is_bounded = np.isfinite(low) and np.isfinite(high)
    ladder = _ladder(count // (8 if is_bounded else 2))
    parts: list[Any] = [line.inner, line.means.numbers(), -_ROUND_NUMBERS[::-1], _ROUND_NUMBERS]
    if low < 0 < high:
        parts += [-ladder[::-1], ladder]
    for end, side in ((low, 1), (high, -1)):
        if np.isfinite(end):
            parts.append((end + side * ladder[ladder >= np.spacing(abs(end))])[::side])
    if is_bounded:
        parts.append(2 * np.linspace(low / 2, high / 2, count // 2 + 1))
    return np.concatenate(parts)


def _closed_in(line: Line, seen: Seen) -> tuple[Seen, Peaks]:
    """Narrow the bracket of each local maximum eightfold a round, until its top is flat or floats run out."""
    x, logs = seen.x, usable(seen.raw)
    left, here, right = logs[:-2], logs[1:-1], logs[2:]
    drop = here - np.minimum(left, right)
    tops = np.flatnonzero((here > left) & (here >= right) & (drop > _SHARP + 1e-14 * abs(here)))
    # A peak can rise above its highest point so far by about as much as its neighbours lie below that.
    promise = here[tops] + np.minimum(drop[tops], 1e300) + np.log(x[tops + 2] - x[tops])
    tops = tops[np.argsort(-promise)[: line.means.effort // 64]]
    brackets, heights = x[tops[:, None] + np.arange(3)], here[tops]
    active, found = np.arange(len(tops)), []
    for _ in range(24):
        if not len(active):
            break
        start, top, end = brackets[active].T[:, :, None]
        points = np.hstack([start + (top - start) * _SIDE, top + (end - top) * _SIDE, end])
        found.append((points.ravel(), (raw := line(points)).ravel()))
        around = np.arange(len(active))[:, None], usable(raw[:, 1:-1]).argmax(axis=1)[:, None] + np.arange(3)
        brackets[active], levels = points[around], usable(raw[around])
        heights[active] = levels[:, 1]
        is_wide = brackets[active, 2] - brackets[active, 0] > 2 * np.spacing(abs(brackets[active, 1]))
        active = active[is_wide & (levels[:, 1] - levels.min(axis=1) > _SHARP + 1e-14 * abs(levels[:, 1]))]
    peaks = Peaks(brackets[:, 1], heights, brackets[:, 2] - brackets[:, 0])
    return seen.plus(*map(np.concatenate, zip(*found))) if found else seen, peaks
