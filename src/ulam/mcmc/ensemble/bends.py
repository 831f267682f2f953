"""Find the parabolic ridges in a cloud of draws.

A bend needs only two vectors, so a few draws fix it, and it follows a ridge out into tails that they never reached.
"""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ulam.mcmc.ensemble import quadratic

MOST = 12
_LEAST_SHARE = 0.08  # of the variance in some direction, that a bend must explain


class Bend(NamedTuple):
    across: np.ndarray
    level: float
    shift: np.ndarray  # at right angles to `across`, so that the shear is undone by changing its sign

    def straightened(self, x: np.ndarray) -> np.ndarray:
        return x - ((x @ self.across - self.level) ** 2)[..., None] * self.shift


def straightened(shears: list[Bend], x: np.ndarray) -> np.ndarray:
    for bend in shears:
        x = bend.straightened(x)
    return x


def refined(shears: list[Bend], points: np.ndarray, values: np.ndarray, weights: np.ndarray) -> list[Bend]:
    """Gauss–Newton steps that make the log density more nearly quadratic once straightened.

    Its values pin down a true parabola exactly, which draws never could.
    """

    def fitted(shears: list[Bend]) -> quadratic.Quadratic | None:
        return quadratic.fit(straightened(shears, points), values, weights)

    found = fitted(shears) if shears else None
    for _ in range(8):
        if found is None or found.misfit < 1e-3:
            break
        stages = list(accumulate(shears, lambda x, bend: bend.straightened(x), initial=points))
        gradients = found.gradients(stages[-1])
        columns: list[np.ndarray] = []
        for bend, x in reversed(list(zip(shears, stages))):
            along, pull = (x @ bend.across - bend.level)[:, None], (gradients @ bend.shift)[:, None]
            columns[:0] = -2 * along * pull * x, -(along**2) * gradients
            gradients = gradients - 2 * along * pull * bend.across
        if (linear := quadratic.fit(stages[-1], values, weights, columns)) is None:
            break
        for share in (1, 0.3):
            trial = [_nudged(b, *steps) for b, steps in zip(shears, share * linear.extras.reshape(len(shears), 2, -1))]
            if (better := fitted(trial)) and better.misfit < 0.95 * found.misfit:
                shears, found = trial, better
                break
        else:
            break
    return shears


def _nudged(bend: Bend, across: np.ndarray, shift: np.ndarray) -> Bend:
    across, shift = bend.across + across, bend.shift + shift
    return Bend(across, bend.level, shift - across * (across @ shift) / (across @ across))


def find(blocks: np.ndarray, held_out: np.ndarray) -> list[Bend]:
    """In draws `(chain, draw, size)` of about unit spread. Each must also narrow the chains that are `held_out`."""
    size = blocks.shape[2]
    found: list[Bend] = []
    while len(found) < MOST:
        train, test = blocks[~held_out].reshape(-1, size), blocks[held_out].reshape(-1, size)
        try:
            cloud = _Cloud(train)
            across = cloud.best_direction()
            bend = cloud.bend(across)
            normal = cloud.normal(across)
            if np.var(bend.straightened(test) @ normal) > (1 - _LEAST_SHARE) * np.var(test @ normal):
                break
            whole = _Cloud(blocks.reshape(-1, size))
            found.append(whole.bend(whole.refined(np.linalg.solve(whole.whitening, cloud.whitening @ across), 3)[1]))
        except np.linalg.LinAlgError:
            break
        blocks = found[-1].straightened(blocks)
    return found


class _Cloud:
    """Whitened points z. A direction `across` scores the share of the variance of (across @ z)² that z explains."""

    def __init__(self, x: np.ndarray) -> None:
        self.mean = x.mean(axis=0)
        x = x - self.mean
        self.factor = np.linalg.cholesky(x.T @ x / len(x))
        self.whitening = np.linalg.inv(self.factor).T
        self.z = x @ self.whitening

    def _regression(self, across: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each row: the square, less its part that is linear in `across @ z`; and its covariance with z."""
        along = across @ self.z.T
        squares = along**2 - 1 - (along**3).mean(axis=-1, keepdims=True) * along
        return squares, squares @ self.z / len(self.z)

    def _scores(self, across: np.ndarray) -> np.ndarray:
        squares, covariances = self._regression(across)
        return (covariances**2).sum(axis=-1) / ((squares**2).mean(axis=-1) + 1e-12)

    def best_direction(self) -> np.ndarray:
        """Starting from the cloud's own axes, and from the directions in which its third moments are largest."""
        z = self.z[:: -(-len(self.z) // 1024)]
        thirds = np.array([(z.T * column) @ z for column in z.T]).reshape(z.shape[1], -1)
        leading = np.linalg.eigh(thirds @ thirds.T)[1][:, -3:].T
        partners = np.linalg.eigh((leading @ thirds).reshape(-1, z.shape[1], z.shape[1]))[1][..., [0, -1]]
        starts = np.vstack([self.factor, leading, *partners.mT])
        starts /= np.linalg.norm(starts, axis=1, keepdims=True)
        return max(
            (self.refined(starts[k], 6) for k in np.argsort(-self._scores(starts))[:3]), key=lambda pair: pair[0]
        )[1]

    def refined(self, across: np.ndarray, steps: int) -> tuple[float, np.ndarray]:
        """Gauss–Newton steps towards the parabola that fits best. Returns the score and the direction."""
        z, size = self.z, len(across)
        across = across / np.linalg.norm(across)
        score = float(self._scores(across))
        for _ in range(steps):
            along = z @ across
            design = np.column_stack([-2 * along[:, None] * (z - np.outer(along, across)), z, np.ones(len(z))])
            gram = design.T @ design + 1e-9 * len(z) * np.eye(2 * size + 1)
            turned = across + np.linalg.solve(gram, along**2 @ design)[:size]
            turned /= np.linalg.norm(turned)
            if (better := float(self._scores(turned))) <= score + 1e-3 * (1 - score):
                break
            score, across = better, turned
        return score, across

    def normal(self, across: np.ndarray) -> np.ndarray:
        """The linear function of the points that the bend narrows most."""
        return self.whitening @ self._regression(across)[1]

    def bend(self, across: np.ndarray) -> Bend:
        squares, covariances = self._regression(across)
        outer = self.whitening @ across
        return Bend(outer, float(outer @ self.mean), self.factor @ covariances / ((squares**2).mean() + 1e-12))
