"""What is wrong with a filter's particles."""

import numpy as np

from ulam.core.errors import Problem
from ulam.filters.tallies import Moments

_FEWEST, _MOST_INBRED = 5, 0.6  # effective particles; one over the effective number of their recent ancestors
_INBRED, _PATIENCE = 30, 10


class Watch:
    """It is shown each stretch of time once."""

    def __init__(self, particles: int) -> None:
        self._particles, self._time, self._is_low = particles, 0, False
        self._collapses: list[tuple[int, float]] = []
        self._inbred: tuple[int, int] | None = None
        self._streaks: np.ndarray | int = 0

    def see(self, ess: np.ndarray, inbreeding: np.ndarray, moments: Moments) -> None:
        ancestors = np.minimum(ess, 1 / inbreeding)
        is_low = np.append(self._is_low, (ess < _FEWEST) | (inbreeding > _MOST_INBRED))
        onsets = np.flatnonzero(is_low[1:] & (~is_low[:-1] | (ess < _FEWEST)))
        self._collapses += zip((self._time + onsets).tolist(), ancestors[onsets].tolist())
        # Families as long as the runs that give the error make that error large beside the spread, and yet too small.
        is_inbred = moments.variance < _INBRED * moments.mean_error**2
        is_inbred &= (ess[:, None] > 10 * _INBRED) & (moments.variance > 1e-28 * moments.mean**2)
        times = np.arange(1, len(ess) + 1)[:, None]
        streaks = times - np.maximum.accumulate(np.where(is_inbred, -self._streaks, times))
        if self._inbred is None and (streaks >= _PATIENCE).any():
            row, number = np.argwhere(streaks >= _PATIENCE)[0].tolist()
            self._inbred = self._time + row + 1 - _PATIENCE, number
        self._time, self._streaks, self._is_low = self._time + len(ess), streaks[-1], is_low[-1]

    def problems(self) -> list[Problem]:
        problems = []
        if self._collapses:
            (t, count), more = self._collapses[0], [t for t, _ in self._collapses[1:]]
            others = f" (and at {', '.join(map(str, more[:3]))}{', …' * (len(more) > 3)})" * bool(more)
            message = (
                f"At t = {t}{others} the weight of {self._particles:,} particles fell on about {count:.0f}, so "
                "the estimates there and the likelihood cannot be trusted. Check that observation, give the noise "
                "heavier tails, use more particles, or guide them with propose=."
            )
            problems.append(Problem("collapse", message))
        if self._inbred:
            message = (
                f"From t = {self._inbred[0]}, number {self._inbred[1]} of the state has only a few ancestors, so "
                "its errors are too small. Use more particles; or if it is a constant, sample it by ulam.noisy."
            )
            problems.append(Problem("few_ancestors", message))
        return problems
