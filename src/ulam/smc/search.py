"""Look for modes other than those that chains have found.

Many dispersed points climb by their gradients. Most soon fall in with a known mode. The few that do not are measured by
Newton's steps, and count if their mass does.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np

from ulam.exact.search import usable
from ulam.integration import climbing, peaks
from ulam.integration.product import Product
from ulam.smc.ascent import Climbers, ascend
from ulam.smc.gaps import are_parted
from ulam.smc.law import Law
from ulam.stats.weights import log_sum
from ulam.targets.density import Searchable
from ulam.targets.terrain import Means, Terrain

LARGEST = 256  # dimensions
MOST_MODES = 64
MATTERS = 1e-4  # the least share of the mass for which a mode counts
_NEGLIGIBLE = math.log(MATTERS / 100)  # Masses are rough here.


class Mode(NamedTuple):
    law: Law
    log_mass: float
    height: float  # the most that the log density should be there
    summit: np.ndarray  # the highest point known
    reach: float = math.inf  # the squared radius of its draws

    @staticmethod
    def of_draws(law: Law, points: np.ndarray, lp: np.ndarray) -> Mode:
        log_mass = math.log(len(lp)) - log_sum(law.log_density(points) - lp)
        return Mode(
            law, log_mass, max(lp.max(), log_mass + law.log_constant), points[lp.argmax()], law.radii(points).max()
        )

    def surrounds(self, points: np.ndarray) -> np.ndarray:
        size = len(self.summit)
        return self.law.radii(points) < min(size + 6 * math.sqrt(size) + 8, 1.5 * self.reach + 4)

    def explains(self, points: np.ndarray, lp: np.ndarray) -> np.ndarray:
        return self.surrounds(points) & (lp < self.height + 2 + math.sqrt(len(self.summit)))


class Effort(NamedTuple):
    evaluations: float  # for one round of climbing
    starts: int
    steps: int


class Search:
    def __init__(self, density: Searchable, has_gradient: bool, hints: np.ndarray, rng: np.random.Generator) -> None:
        self._density, self._has_gradient, self._hints, self._rng = density, has_gradient, hints, rng
        self._size, self._means = density.space.size, density.means

    def run(self, known: list[Mode], first: Effort, later: Effort) -> list[Mode]:
        """The known modes and any others. With several, it goes on until many climbers have found no more."""
        modes, in_vain, effort = list(known), 0, later if len(known) > 1 else first
        allowance = self._density.evaluations + int(first.evaluations)
        while len(modes) <= MOST_MODES:
            before, (points, lp, climbers) = len(modes), self._climbed(modes, effort)
            modes = self._measured(modes, points, lp, effort)
            in_vain, effort = (in_vain + climbers + 1) * (len(modes) == before), later
            if in_vain >= 8 * (len(modes) - 1.5):
                break
        if len(modes) == 1 and first != later and not self._density.is_compiled:
            modes = self._with_spare_calls(modes, allowance - self._density.evaluations, later)
            return self.run(modes, later, later) if len(modes) > 1 else modes
        return modes

    def _with_spare_calls(self, modes: list[Mode], count: int, effort: Effort) -> list[Mode]:
        """Try more points, so that what a run costs does not depend on which numbers the function's code spells out."""
        if count <= 0:
            return modes
        law, sizes = modes[0].law, 4 * 10 ** self._rng.uniform(0, 1, (count, 1))
        points = law.mean + law.spread(sizes * self._rng.standard_normal((count, self._size)))
        lp = self._heights(points)
        is_high = _are_open(modes, points, lp) & (lp > modes[0].height - self._size)
        return self._measured(modes, points[is_high], lp[is_high], effort)

    def _newton(self, centre: np.ndarray, frame: np.ndarray, height: np.ndarray) -> tuple[np.ndarray, ...]:
        density = self._density
        gradients = (lambda free: density.probe(free, True)) if self._has_gradient else None
        terrain = Terrain("", density.space, lambda free: self._heights(free)[:, None], self._means, gradients)
        return climbing.step(terrain, centre, frame, height, np.zeros(len(height), int), enough=0.05)

    def summit(self, points: np.ndarray, lp: np.ndarray, frame: Law) -> Mode | None:
        """What a few of Newton's steps make of the mode that these draws are in, if they arrive."""
        where = points[lp.argmax(), None], frame.factor[None], lp.max(keepdims=True)
        for _ in range(30 if self._density.is_compiled else 8):
            *where, is_moving = self._newton(*where)  # type: ignore[assignment]
            if not is_moving[0]:
                centre, factor, height = (each[0] for each in where)
                return Mode(Law.of_factor(centre, factor), float(_laplace(factor, height)), height, centre)
        return None

    def _scattered(self, modes: list[Mode], count: int) -> np.ndarray:
        """Points made of the numbers in the formula, mirror images of the modes, and points far and wide."""
        space, rng, size, share = self._density.space, self._rng, self._size, max(2, count // 4)
        means = Means(64 * share, 0, self._means.landmarks)
        marks = space.unconstrain(peaks.landmark_points(space, means, rng, borders=False, most=share))
        centres = np.array([mode.law.mean for mode in modes])
        chosen = centres[rng.integers(len(modes), size=share)]
        # A function in Python may be slow or may fail far away, so it is asked only about nearer points.
        is_safe = self._density.is_compiled
        sizes = 10 ** rng.uniform(0, 2 if is_safe else 1, (share, 1))
        even = Product.plain(space).free(space, rng.uniform(0.02, 0.98, (share, size)))
        points = [
            self._hints,
            centres,
            -centres,
            marks,
            chosen + modes[0].law.spread(4 * sizes * rng.standard_normal((share, size))),
            np.where(space.is_bounded, even, rng.uniform(-1.5, 1.5, (share, size)) * sizes),
            (chosen * rng.choice([-1, 1], chosen.shape))[: share // 3],
            peaks.crossed(rng, centres, share // 3),
        ]
        table = np.vstack(points)
        return table[np.isfinite(table).all(axis=1)]

    def _heights(self, points: np.ndarray) -> np.ndarray:
        return usable(self._density.probe(points, False)[0])

    def _climbed(self, modes: list[Mode], effort: Effort) -> tuple[np.ndarray, np.ndarray, int]:
        """Where the climbers that met no known mode got to, their heights, and how many set out."""
        frame, cost = max(modes, key=lambda mode: mode.log_mass).law, 1 if self._has_gradient else self._size + 1
        x, left = self._scattered(modes, int(min(effort.starts, effort.evaluations / 4))), effort.evaluations
        if is_dear := len(x) * cost * effort.steps > left:
            left -= len(x)
            x = self._screened(modes, x, count=int(max(2, left / cost / 7)))
        stint = 1 if not self._density.is_compiled else 6 if is_dear else 12  # steps between two looks
        ends = climbers = Climbers.at(x, frame)
        rows = np.arange(len(x))
        for turn in range(0, effort.steps, stint):
            if not len(rows):
                break
            climbers = ascend(self._density, self._has_gradient, frame, climbers, stint)
            left -= stint * cost * len(rows)
            ends.position[rows], ends.lp[rows] = climbers[:2]
            is_moving = (abs(climbers.gain) > 0.01) | (turn + stint < 3)
            goes_on = np.flatnonzero(_are_open(modes, *climbers[:2]) & is_moving)
            goes_on = goes_on[np.argsort(-climbers.lp[goes_on])[: max(0, int(left / cost / (stint + 1)))]]
            climbers, rows = climbers.take(goes_on), rows[goes_on]
        is_open = _are_open(modes, *ends[:2])
        return ends.position[is_open], ends.lp[is_open], len(x)

    def _screened(self, modes: list[Mode], points: np.ndarray, count: int) -> np.ndarray:
        """Half are those that stand highest above what the known modes would give them, and half are any."""
        lp = self._heights(points)
        depths = np.min([(mode.height - lp) / (mode.law.radii(points) + self._size) for mode in modes], axis=0)
        rows = np.flatnonzero((lp > -np.inf) & _are_open(modes, points, lp))
        rows = rows[np.argsort(depths[rows])]
        return points[np.append(rows[: count // 2], self._rng.permutation(rows[count // 2 :])[: count // 2])]

    def _measured(self, modes: list[Mode], points: np.ndarray, lp: np.ndarray, effort: Effort) -> list[Mode]:
        """With those of the points' summits that matter."""
        size, best = self._size, max(modes, key=lambda mode: mode.log_mass)
        # A mode may be wider and lower than the known ones, and a climber may be short of its top.
        rows = np.flatnonzero(lp > min(mode.height for mode in modes) - max(10, effort.steps) * (size + 3) / 2)
        rows = self._distinct(modes, points, lp, rows[np.argsort(-lp[rows])], most=max(2, effort.steps // 4))
        if not len(rows):
            return modes
        centre, height, modes = points[rows], lp[rows], list(modes)
        frame = np.tile(best.law.factor, (len(rows), 1, 1))
        for turn in range(3 * effort.steps):
            before = height
            centre, frame, height, is_moving = self._newton(centre, frame, height)
            if turn == 3 * effort.steps - 1:  # On a level, curved ridge the frame never settles, but the height does.
                is_moving = is_moving & (height - before > 1e-3)
            masses = _laplace(frame, height)
            floor = max(mode.log_mass for mode in modes) + _NEGLIGIBLE
            for k in np.flatnonzero(~is_moving & (masses > floor)):
                if self._is_new(modes, centre[k], height[k], masses[k]):
                    modes.append(Mode(Law.of_factor(centre[k], frame[k]), masses[k], height[k], centre[k]))
            may_matter = masses + 4 * (height - before) + size * (turn < 1) > floor
            goes_on = is_moving & may_matter & _are_open(modes, centre, height)
            centre, frame, height = centre[goes_on], frame[goes_on], height[goes_on]
            if not goes_on.any():
                break
        return modes

    def _distinct(
        self, modes: list[Mode], points: np.ndarray, lp: np.ndarray, rows: np.ndarray, most: int
    ) -> np.ndarray:
        """Of these rows, the first few that valleys part from the known modes and from each other."""
        rows = rows[: 4 * most]
        if len(rows):
            nearest = np.argmin([mode.law.radii(points[rows]) for mode in modes], axis=0)
            summits = np.array([mode.summit for mode in modes])[nearest]
            heights = np.array([mode.height for mode in modes])[nearest]
            is_spike = lp[rows] > heights
            lower = np.minimum(lp[rows], self._heights(summits))
            rows = rows[is_spike | are_parted(self._heights, points[rows], summits, lower)]
        chosen: list[int] = []
        while len(rows) and len(chosen) < most:
            chosen.append(rows[0])
            if len(rows := rows[1:]):
                rows = rows[are_parted(self._heights, points[rows], points[chosen[-1]], lp[rows])]
        return np.array(chosen, int)

    def _is_new(self, modes: list[Mode], centre: np.ndarray, height: float, mass: float) -> bool:
        if not _are_open(modes, centre[None], np.array([height]))[0]:
            return False
        # Among the draws, a summit is a spike, or the neck of a funnel. Only a spike has mass.
        around = [mode for mode in modes if mode.surrounds(centre[None])[0]]
        return not around or mass > around[0].log_mass + _NEGLIGIBLE / 2


def _laplace(frame: np.ndarray, height: np.ndarray) -> np.ndarray:
    return height + np.linalg.slogdet(frame)[1] + frame.shape[-1] / 2 * math.log(2 * math.pi)


def _are_open(modes: list[Mode], points: np.ndarray, lp: np.ndarray) -> np.ndarray:
    return ~reduce(np.logical_or, (mode.explains(points, lp) for mode in modes))
