"""Two ways to probe a density by its values: a parabola along each axis, and a quadratic in a cloud of points."""

import math
from typing import NamedTuple

import numpy as np

from ulam.mcmc.ensemble import quadratic
from ulam.mcmc.metropolis import Here

CALLS_AN_AXIS = 3
_LONGEST_JUMP = 30  # in steps
_LINE = 16  # points tried along each of Newton's steps
_FLATTEST = 0.01  # curvature, so a direction grows at most tenfold at a time


class Sweep(NamedTuple):
    """Each chain tries a step up an axis, a step down, and a jump to about the top of their parabola."""

    steps: np.ndarray  # (chain, size): about the deviation of each coordinate with the others fixed
    before: np.ndarray  # the steps at the start of this sweep
    flanks: np.ndarray  # (2, chain): the log density one step up and one step down this axis

    @staticmethod
    def around(position: np.ndarray) -> Sweep:
        """Starts that differ say something of the scales. Otherwise, only their size does."""
        spread, size = np.ptp(position, axis=0), abs(position).max(axis=0)
        steps = np.where(spread > 1e-13 * size, spread / 8, np.where(size > 0, size, 1.0) / 100)
        steps = np.tile(steps, (len(position), 1))
        return Sweep(steps, steps, np.zeros((2, len(position))))

    def ask(self, here: Here, turn: int, rng: np.random.Generator) -> np.ndarray:
        axis, call = divmod(turn, CALLS_AN_AXIS)
        points = here.position.copy()
        points[:, axis] += self.steps[:, axis] * ((1, -1)[call] if call < 2 else self._jumps(here.lp, rng))
        return points

    def _parabola(self, lp: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """In steps: the way to the top, and the deviation about it. Both are NaN if there is no top."""
        with np.errstate(all="ignore"):
            up, down = self.flanks - lp
            bend = np.where((up + down < -1e-14 * abs(lp)) & (up + down > -np.inf), -up - down, np.nan)
            return (up - down) / 2 / bend, bend**-0.5

    def _jumps(self, lp: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """A draw about the top, not the top itself, which for a hierarchical model would lead into its funnel."""
        (up, down), (top, deviation), noise = self.flanks, self._parabola(lp), rng.normal(size=len(lp))
        uphill = np.where(up == down, np.sign(noise), np.where(up > down, 1.0, -1.0))
        is_cornered = (np.minimum(up, down) == -np.inf) & (np.maximum(up, down) < lp - 1)
        blind = np.where(is_cornered, noise / 5, uphill * (1 + abs(noise)) * 4)
        jumps = np.where(np.isnan(top), blind, top + np.minimum(deviation, _LONGEST_JUMP / 3) * noise)
        return np.clip(jumps, -_LONGEST_JUMP, _LONGEST_JUMP)

    def tell(self, here: Here, tried: Here, turn: int, rng: np.random.Generator) -> tuple[Sweep, Here]:
        axis, call = divmod(turn, CALLS_AN_AXIS)
        value = np.where(np.isfinite(tried.lp), tried.lp, -np.inf)
        if call < 2:
            return self._replace(flanks=np.array([self.flanks[1], value])), here
        x, step, values = here.position[:, axis], self.steps[:, axis], np.array([value, *self.flanks, here.lp])
        odds = values - values.max(axis=0) + rng.gumbel(size=values.shape)
        odds[0] += 4  # The jump is already a draw, and stands unless the parabola was wrong.
        best, position = odds.argmax(axis=0), here.position.copy()
        position[:, axis] = np.choose(best, [tried.position[:, axis], x + step, x - step, x])
        # A step grows while long jumps succeed, and otherwise becomes the deviation, or shrinks from a wall.
        deviation, jump = self._parabola(here.lp)[1], abs(tried.position[:, axis] - x) / step / 4
        without_top = np.choose((self.flanks == -np.inf).sum(axis=0), [3.0, 0.5, 0.05])
        factor = np.where(np.isnan(deviation), without_top, np.clip(deviation, 1e-3, 10))
        factor = np.where(best == 0, np.maximum(factor, jump), np.minimum(factor, np.maximum(jump, 0.5)))
        steps = self.steps.copy()
        steps[:, axis] = np.clip(step * factor, 1e-15 * abs(position[:, axis]) + 1e-300, 1e200)
        return self._replace(steps=steps), Here(position, np.choose(best, values))


class Newton(NamedTuple):
    """It takes turns between a cloud of points around its centre, and a line of them towards their quadratic's top."""

    centre: np.ndarray
    height: float
    factor: np.ndarray  # a root of the covariance that the curvature implies
    points: np.ndarray  # (chain, turn, size): those of this window
    radius: float = 1.0  # of the cloud, in deviations
    doubt: float = np.inf  # of the last curvatures, or 0 once a smaller cloud has proved no better
    is_unsure: bool = True  # whether another cloud would measure the flattest direction better
    failures: int = 0

    def cloud(self, rng: np.random.Generator) -> Newton:
        chains, size = len(self.points), len(self.centre)
        turns = math.ceil((1.3 * quadratic.terms(size) + 8) * 1.5**self.failures / chains)
        return self._replace(points=self.centre + self.radius * rng.normal(size=(chains, turns, size)) @ self.factor.T)

    def line(self, values: np.ndarray) -> Newton | None:
        """Given the values at a cloud; or None if too few of them are finite."""
        chains, size = len(self.points), len(self.centre)
        points, values = self.points.reshape(-1, size), values.ravel()
        if not (usable := np.isfinite(values)).any():
            return None
        middle, high = np.quantile(values[usable], [0.5, 0.9])
        usable &= values > middle - 30 * (high - middle + 1)  # Beyond lies a cliff, or a stand-in for −inf.
        z = np.linalg.solve(self.factor, (points[usable] - self.centre).T).T / self.radius
        if (found := quadratic.fit(z, values[usable])) is None:
            return None
        slopes, doubt = found.slopes / self.radius, found.doubt / self.radius**2
        curvatures = np.maximum(abs(found.curvatures) / self.radius**2, max(doubt, _FLATTEST))
        # Steps shorter than Newton's bend towards the gradient. Longer ones help where the density falls exponentially.
        count = chains * math.ceil(_LINE / chains)
        dampings = np.geomspace(0.3 * curvatures.min(), max(np.hypot.reduce(slopes, initial=0), 1.0), count - 5)
        steps = np.vstack([slopes / (curvatures + dampings[:, None]), np.outer([1, 2, 4, 12, 40], slopes / curvatures)])
        # If the density is smooth, a smaller cloud is more nearly quadratic. If it is rough, a larger one is.
        is_blurred = curvatures.min() < 2 * doubt
        is_rough = self.radius < 1 and doubt > 2 * self.doubt and is_blurred
        shrinks = is_blurred and not is_rough and self.radius > 0.01 and self.doubt > 0
        factor = self.factor @ found.axes
        return self._replace(
            factor=factor / np.sqrt(np.minimum(curvatures, 1) if is_rough else curvatures),
            points=(self.centre + steps @ factor.T).reshape(chains, -1, size),
            radius=1.0 if is_rough else self.radius / 6 if shrinks else self.radius,
            doubt=0.0 if is_rough or not self.doubt else max(doubt, 0.1),
            is_unsure=bool(shrinks or curvatures.min() < 10 * _FLATTEST),
        )

    def moved(self, values: np.ndarray) -> Newton:
        """To the best of the points on a line, if that is better."""
        values = np.where(np.isfinite(values), values, -np.inf)
        if (height := float(values.max())) <= self.height:
            return self
        return self._replace(centre=self.points[np.unravel_index(values.argmax(), values.shape)], height=height)
