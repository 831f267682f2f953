"""State-space models for the benchmarks and the tests, and the Kalman filter that gives the linear ones' answers."""

from typing import NamedTuple

import numpy as np

import ulam


class Linear(NamedTuple):
    """x ← move @ x + N(0, noise), y = look @ x + N(0, blur), from x ~ N(0, I)."""

    move: np.ndarray
    noise: np.ndarray
    look: np.ndarray
    blur: np.ndarray

    def model(self):
        move, root, look, precision = self.move, np.linalg.cholesky(self.noise), self.look, np.linalg.inv(self.blur)
        constant, size = np.linalg.slogdet(precision / (2 * np.pi))[1] / 2, len(move)

        def log_likelihood(y, x, t):
            gap = y - look @ x
            return constant - gap @ precision @ gap / 2

        return ulam.StateSpace(
            lambda rng: rng.standard_normal(size),
            lambda rng, x, t: move @ x + root @ rng.standard_normal(size),
            log_likelihood,
        )

    def simulate(self, steps, rng):
        x, rows = rng.normal(size=len(self.move)), []
        for _ in range(steps):
            rows.append(rng.multivariate_normal(self.look @ x, self.blur))
            x = rng.multivariate_normal(self.move @ x, self.noise)
        return np.array(rows)

    def kalman(self, observations):
        """The log-likelihood; and the means and the variances, filtered and then smoothed."""
        move, look = self.move, self.look
        mean, covariance, log_likelihood, steps = np.zeros(len(move)), np.eye(len(move)), 0.0, []
        for y in observations:
            if not np.isnan(y).all():
                spread, gap = look @ covariance @ look.T + self.blur, y - look @ mean
                log_likelihood -= (gap @ np.linalg.solve(spread, gap) + np.linalg.slogdet(2 * np.pi * spread)[1]) / 2
                gain = covariance @ look.T @ np.linalg.inv(spread)
                mean, covariance = mean + gain @ gap, covariance - gain @ look @ covariance
            steps.append((mean, covariance))
            mean, covariance = move @ mean, move @ covariance @ move.T + self.noise
        smooth = steps[-1:]
        for mean, covariance in steps[-2::-1]:
            ahead = move @ covariance @ move.T + self.noise
            gain, (later, spread) = covariance @ move.T @ np.linalg.inv(ahead), smooth[0]
            smooth.insert(0, (mean + gain @ (later - move @ mean), covariance + gain @ (spread - ahead) @ gain.T))
        moments = [
            (np.array([m for m, _ in each]), np.array([np.diag(c) for _, c in each])) for each in (steps, smooth)
        ]
        return log_likelihood, *moments


def autoregression(memory=0.9, noise=1.0, blur=0.5):
    return Linear(*(np.array([[x]]) for x in (memory, noise**2, 1.0, blur**2)))


TRACKING = Linear(
    np.eye(4) + np.eye(4, k=2), np.kron([[1 / 3, 0.5], [0.5, 1]], np.eye(2)) / 10, np.eye(2, 4), np.eye(2)
)
LEVEL, MEMORY, SHOCK = -1.0, 0.97, 0.18


def volatility():
    return ulam.StateSpace(
        lambda rng: rng.normal(LEVEL, SHOCK / np.sqrt(1 - MEMORY**2)),
        lambda rng, x, t: rng.normal(LEVEL + MEMORY * (x - LEVEL), SHOCK),
        lambda y, x, t: -(np.log(2 * np.pi) + x + y * y * np.exp(-x)) / 2,
    )


def returns(steps, rng):
    x = [rng.normal(LEVEL, SHOCK / np.sqrt(1 - MEMORY**2))]
    for _ in range(steps - 1):
        x.append(rng.normal(LEVEL + MEMORY * (x[-1] - LEVEL), SHOCK))
    return np.exp(np.array(x) / 2) * rng.normal(size=steps)
