"""Follow the descendants of equal runs of particles. Each such tribe stays a run, so only its ends need be known."""

import math

import numpy as np

_GENERATIONS = 6  # The older of the two recent sets of tribes has seen between this many resamplings and twice as many.
_USUAL = 50  # Sound runs reach a spread of this over their particles, and the epochs account for that.


class Tribes:
    """One set of tribes gives the error of the log-likelihood: each one's share is an estimate of its own (Chan and
    Lai, 2013). Before any can die out they are drawn afresh, and the variances of these epochs add up.

    Two more sets are drawn afresh by turns, and tell how few the recent ancestors are.
    """

    def __init__(self, particles: int) -> None:
        self.count = min(64, max(2, math.isqrt(particles)))
        self._equal = np.arange(self.count + 1) * particles // self.count
        self._ends = np.tile(self._equal, (3, 1))
        self._generations, self._variance, self._streaks, self._wear = 0, 0.0, 0.0, 0.0
        self.recent = self._equal

    def spread(self, ends: np.ndarray) -> np.ndarray:
        """The variance of the shares, along the last axis: about one over the effective number of ancestors."""
        gaps = ends - self._equal
        gaps = gaps[..., 1:] - gaps[..., :-1]
        return np.vecdot(gaps, gaps) / (float(self._equal[-1]) ** 2 * (1 - 1 / self.count))

    def follow(self, totals: np.ndarray, ess: float) -> None:
        """Given `offspring` of particles with this ESS."""
        turn, age = divmod(self._generations, _GENERATIONS)
        self._ends = ends = np.array(totals[self._ends])
        self._generations, self._wear, self.recent = self._generations + 1, self._wear + 1 / ess, ends[1 + turn % 2]
        if age == _GENERATIONS - 1:
            self.recent, ends[1 + turn % 2] = self.recent.copy(), self._equal
            self._streaks += self._of_streak()
        elif (
            age % 3 == 0 and self._wear * self.count > 0.1
        ):  # A look costs time, and until now would have shown little.
            self._wear = 0.0
            if (spread := self.spread(ends[0])) * self.count > 0.5:
                self._variance, ends[0] = self._variance + _of_log(spread), self._equal

    def _of_streak(self) -> float:
        """The variance that carries over between epochs. When step after step favours the same few families, as after
        a change of level, the likelihood lies with families that were never drawn, and falls far short.
        """
        spread, usual = self.spread(self.recent), np.clip(_USUAL / self._equal[-1], 0.008, 0.06)
        return float(9 * max(0.0, spread - usual) / max(1 - spread, 0.3)) ** 2

    def error(self, weights: np.ndarray) -> float:
        """The log of an unbiased estimate falls short by half its variance, so that counts too."""
        sums = np.append(0, np.cumsum(weights))
        variance = self._variance + _of_log(self.spread(sums[self._ends[0]] * (len(weights) / sums[-1])))
        streak = self._of_streak() if self._generations % _GENERATIONS else 0.0
        return math.sqrt(variance + variance**2 / 4 + self._streaks + streak)


def _of_log(spread: np.ndarray) -> float:
    """The variance of a log-likelihood. A spread is at most 1, and leaves out what carries over between epochs."""
    return float(1.2 * spread / max(1 - spread, 0.05) + 4 * spread**2)
