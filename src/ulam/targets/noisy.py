"""A black box that gives only an unbiased estimate of the density."""

import numpy as np

from ulam.core.errors import Problem
from ulam.core.space import Point, Space
from ulam.targets.black_box import BlackBox
from ulam.targets.calls import SEED, Caller
from ulam.targets.density import Witness
from ulam.targets.starts import Starts


class NoisyBox(BlackBox):
    """Each evaluation has a seed of its own, from `key` and its number. Values cannot be checked by repeating them."""

    is_noisy = True

    def __init__(self, caller: Caller, space: Space, key: np.ndarray) -> None:
        super().__init__(caller, space, f"{caller.user.name} is noisy")
        self._key = key

    def values(self, free: np.ndarray) -> np.ndarray:
        """Chains that propose the same point must not share its noise. The earlier answer stays, for its blobs."""
        keys = [row.tobytes() for row in free]
        earlier = {key: self._known.pop(key) for key in keys if key in self._known}
        if len(set(keys)) < len(keys):
            values = np.concatenate([self.values(row[None]) for row in free])
        else:
            values = super().values(free)
        self._known |= earlier
        return values

    def _batch(self, points: Point, rows: list[int]) -> Point:
        seeds = np.column_stack([np.tile(self._key, (len(rows), 1)), self.evaluations + np.arange(len(rows))])
        return super()._batch(points, rows) | {SEED: seeds}

    def disagreement(self, witnesses: list[Witness]) -> Problem | None:
        return None

    def check(self, starts: Starts, has_own_workers: bool) -> None:
        pass

    def fingerprint(self) -> np.ndarray:
        return np.empty(0)

    def matches(self, fingerprint: np.ndarray) -> bool:
        return True
