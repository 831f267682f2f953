"""Sums over strands of particles, and the estimates that follow from them.

A strand is a run of neighbours. Resampling keeps the particles in order, so relatives stay neighbours, and the sums of
long runs are nearly independent. Their scatter is the error.
"""

from typing import Any, NamedTuple

import numpy as np

# The columns of a tally: logs of the total weight, of the total squared weight and of the number of faulty particles;
# the place of one of those; and then the state's mean and its variance.
LOG_TOTAL, LOG_SQUARES, LOG_FAULTS, FAULTY, MOMENTS = range(5)
_FINE, _COARSE = 128, 24  # runs


def weigh(weights: Any, log_scale: Any, logs: Any, states: Any) -> tuple[Any, Any]:
    """Multiply strands of `weights * exp(log_scale)` by `exp(logs)`. It takes NumPy's or JAX's arrays.

    Returns weights that sum to 1 in each strand, or to 0, and the tallies.
    """
    xp, is_alive = logs.__array_namespace__(), weights > 0
    is_sound = (logs < np.inf) & (abs(states) < np.inf).all(axis=-1)
    logs = xp.where(is_alive & is_sound, logs, -np.inf)
    top = xp.maximum(logs.max(axis=-1), -1e300)
    weights = weights * xp.exp(logs - top[..., None])
    total, is_faulty = weights.sum(axis=-1), is_alive & ~is_sound
    weights = weights * (1 / xp.maximum(total, 1e-300))[..., None]
    log_total = xp.log(total) + top + log_scale
    faulty = xp.where(is_faulty, xp.arange(logs.shape[-1], dtype=float), -1.0).max(axis=-1)
    columns = (
        log_total,
        2 * log_total + xp.log((weights * weights).sum(axis=-1)),
        xp.where(faulty < 0, -np.inf, 0),
        faulty,
    )
    states = xp.where(weights[..., None] > 0, states, 0.0)
    mean = (weights[..., None] * states).sum(axis=-2)
    variance = (weights[..., None] * xp.where(weights[..., None] > 0, states - mean[..., None, :], 0.0) ** 2).sum(
        axis=-2
    )
    return weights, xp.concatenate([xp.stack(columns, axis=-1), mean, variance], axis=-1)


class Moments(NamedTuple):
    """Each is `(time, number)`."""

    mean: np.ndarray
    mean_error: np.ndarray
    variance: np.ndarray
    variance_error: np.ndarray

    @staticmethod
    def of(tallies: np.ndarray) -> Moments:
        """From tallies `(time, column, strand)`."""
        shares = np.exp(tallies[:, LOG_TOTAL, None] - tallies[:, LOG_TOTAL, None].max(axis=2, keepdims=True))
        shares /= shares.sum(axis=2, keepdims=True)
        means, variances = np.split(tallies[:, MOMENTS:], 2, axis=1)
        mean = np.vecdot(shares, means)
        deviations = np.where(shares > 0, means - mean[..., None], 0)
        squares = variances + deviations * deviations
        variance = np.vecdot(shares, squares)
        mean_error = np.maximum(scatter(shares, deviations), 1e-15 * abs(mean))
        return Moments(mean, mean_error, variance, scatter(shares, squares - variance[..., None]))

    def widened(self, inbreeding: np.ndarray) -> Moments:
        """With the bias that comes of having few ancestors. No scatter shows it, as all the particles share it."""
        share = (2.5 * inbreeding / np.maximum(1 - inbreeding, 0.4))[:, None]
        return self._replace(
            mean_error=np.sqrt(self.mean_error**2 + share**2 * self.variance),
            variance_error=np.sqrt(self.variance_error**2 + 2 * (share * self.variance) ** 2),
        )


def scatter(shares: np.ndarray, deviations: np.ndarray) -> np.ndarray:
    """The error of a weighted mean of neighbours, along the last axis.

    Short runs give it precisely, but cut through families. Long ones do the opposite. The larger of the two counts.
    """
    terms, errors = shares * deviations, []
    for count in (_FINE, _COARSE):
        if (length := terms.shape[-1]) > count:
            starts = np.arange(count) * length // count
            terms, shares = np.add.reduceat(terms, starts, axis=-1), np.add.reduceat(shares, starts, axis=-1)
        # A heavy run draws the mean towards itself. As in the jackknife, each is measured from the mean of the others.
        left_out = terms / np.maximum(1 - shares, 0.01)
        errors.append(np.vecdot(left_out, left_out))
    return np.sqrt(np.maximum(*errors))
