"""The state of an ensemble."""

from typing import NamedTuple

import numpy as np

from ulam.mcmc.ensemble import quadratic
from ulam.mcmc.ensemble.moves import Settings
from ulam.mcmc.ensemble.probes import Newton, Sweep
from ulam.mcmc.sampler import Chunk, Plan, margin


class Memory(NamedTuple):
    """What the next guide is fitted to, beside the next window."""

    draws: np.ndarray  # (chain, draw, size)
    lp: np.ndarray  # of the draws, once they are being kept
    points: np.ndarray  # tried lately, with finite values
    values: np.ndarray
    travel: np.ndarray  # (2, move): the squared distance that each has covered, and its turns
    mean: np.ndarray
    deviation: np.ndarray
    reach: float = 0.0  # the squared distance a turn of the best move, which is 1 for independent draws

    def with_points(self, window: Chunk) -> Memory:
        if (size := len(self.mean)) > quadratic.LARGEST:
            return self
        finite, room = np.isfinite(window.stats["_value"].T), max(600, 4 * quadratic.terms(size))
        points, values = (window.stats[name].swapaxes(0, 1)[finite] for name in ("_point", "_value"))
        return self._replace(points=np.vstack([self.points, points])[-room:], values=np.r_[self.values, values][-room:])


class Chains(NamedTuple):
    keys: np.ndarray
    position: np.ndarray
    lp: np.ndarray
    sweep: Sweep
    newton: Newton
    settings: Settings
    memory: Memory
    undefined_at: np.ndarray  # one row, or none
    plan: Plan
    wanted: float  # effective draws, which say how much warm-up is worth
    transitions: int = 0
    rounds: int = 0  # windows in this stage
    settling_since: int = 0
    efficiency: float = 0.0  # effective draws a draw in the last window
    retunings: int = 0
    outings: int = 0  # of chains to arms that the guide lacked
    arms: np.ndarray = np.empty(0)  # points in those that it lacks still

    @property
    def size(self) -> int:
        return self.position.shape[1]

    def strays(self, heights: np.ndarray, best: float) -> np.ndarray:
        """The chains that are where the mass is negligible. Width counts too, so a low, wide mode keeps its chains."""
        widths = np.log(self.sweep.steps).sum(axis=1)
        return heights + np.maximum(widths - widths[heights.argmax()], 0) < best - self.size - margin(self.size)
