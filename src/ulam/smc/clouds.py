"""Make modes of the clouds into which chains' draws fall."""

import math
from typing import NamedTuple

import numpy as np

from ulam.smc.law import Law, fit
from ulam.smc.search import MOST_MODES, Mode, Search

_FEWEST = 12  # distinct draws, to fit a law to


class Cloud(NamedTuple):
    points: np.ndarray
    lp: np.ndarray

    @property
    def distinct(self) -> int:
        return len(np.unique(self.points[:, 0]))

    def take(self, rows: np.ndarray) -> Cloud:
        return Cloud(self.points[rows], self.lp[rows])

    def fitted(self, prior: Law | None) -> Mode:
        return Mode.of_draws(fit(self.points, self.distinct / 2, prior), *self)

    def is_gaussian(self, top: Mode) -> bool:
        return bool(np.var(self.lp + top.law.radii(self.points) / 2) < 1)


def is_same(level: float, top: Mode | None, other_level: float, other: Mode | None) -> bool:
    """A spike and the slab around it share their summit, but not their level."""
    return bool(top and other and top.law.radii(other.summit) < 2 and abs(level - other_level) < 5 + len(top.summit))


def polished(clouds: list[Cloud], prior: Law | None, finder: Search) -> list[Mode]:
    """Clouds that climb to one summit are one mode. A few draws give a poor law, and a summit may give a better one."""
    found: list[tuple[Cloud, Mode | None]] = []
    pending = [(cloud, prior or cloud.fitted(None).law) for cloud in sorted(clouds, key=lambda each: len(each.lp))]
    while pending and len(found) <= MOST_MODES:
        cloud, frame = pending.pop()
        if (top := finder.summit(*cloud, frame)) and (is_far := _strangers(cloud, top)).any():
            pending.append((cloud.take(is_far), top.law))
            cloud = cloud.take(~is_far)
        for k, (other, known) in enumerate(found):
            if is_same(other.lp.mean(), known, cloud.lp.mean(), top):
                found[k] = Cloud(*map(np.concatenate, zip(other, cloud))), known
                break
        else:
            found += [(cloud, top)] * bool(top or cloud.distinct >= _FEWEST or not found)
    return [
        top if top and (cloud.distinct < _FEWEST or cloud.is_gaussian(top)) else cloud.fitted(prior)
        for cloud, top in found
    ]


def _strangers(cloud: Cloud, top: Mode) -> np.ndarray:
    """The draws that belong to other modes, if this one is a clean peak with nothing on its outskirts."""
    beyond = np.sqrt(top.law.radii(cloud.points)) - math.sqrt(len(top.summit))
    is_near, is_far = beyond < 3, beyond > 5
    is_clean = (
        is_near.any() and np.sum(~is_near & ~is_far) <= is_near.sum() / 30 and cloud.take(is_near).is_gaussian(top)
    )
    return is_far & is_clean
