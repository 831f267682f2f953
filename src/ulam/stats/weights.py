"""Weights, given by their logs: their sum, their worth, the means that they give, and resampling."""

import math
from typing import Any

import numpy as np

from ulam.stats.tails import pareto_shape, tail_length

_HEAVIEST = 0.5  # Beyond this Pareto shape the variance is infinite, so an error bar means nothing.
_DOMINANT = 10  # A tail whose largest term is within this factor of the usual size does no harm, whatever its shape.


def log_sums(logs: Any) -> Any:
    """Along the last axis, of a NumPy or a JAX array."""
    xp, top = logs.__array_namespace__(), logs.max(axis=-1, initial=-np.inf)
    with np.errstate(invalid="ignore", divide="ignore"):
        return xp.where(xp.isfinite(top), top + xp.log(xp.exp(logs - top[..., None]).sum(axis=-1)), top)


def log_sum(logs: np.ndarray) -> float:
    return float(log_sums(logs.ravel()))


def normalised(logs: np.ndarray) -> np.ndarray:
    weights = np.exp(logs - logs.max())
    return weights / weights.sum()


def effective_size(logs: np.ndarray) -> float:
    """Kish's: the number of equal weights that would be as good."""
    return float(1 / (normalised(logs) ** 2).sum()) if logs.max() > -np.inf else 0.0


def tail_shape(terms: np.ndarray, total: int | None = None) -> float:
    """The Pareto k of positive terms, or of the largest of a `total`. It is 0 if they are equal, or too few to tell."""
    is_even = terms.max() <= np.median(terms) * (1 + 1e-6)
    return 0.0 if is_even else float(np.nan_to_num(pareto_shape(terms[terms > 0], total)))


def heavy_tail(terms: np.ndarray, total: int | None = None, mean: float | None = None) -> float | None:
    """The same, if it is too large for their mean to have an error bar."""
    if not terms.max() > _DOMINANT * (terms.sum() / max(1, np.count_nonzero(terms)) if mean is None else mean):
        return None
    doubt = (1 + _HEAVIEST) / math.sqrt(max(1, min(terms.size, tail_length(total or terms.size))))  # the fit's error
    return shape if (shape := tail_shape(terms, total)) > _HEAVIEST + doubt else None


def log_mean(logs: np.ndarray) -> tuple[float, float]:
    """The log of the mean weight, and its error, which is at least the rounding of the logs."""
    value = log_sum(logs) - math.log(logs.size)
    spread = normalised(logs).std() * logs.size
    return value, max(spread / math.sqrt(max(1, logs.size - 1)), 1e-15 * (1 + abs(value)))


def mean_error(weights: np.ndarray, table: np.ndarray) -> tuple[Any, Any, Any]:
    """For each row, under normalised weights: the mean, the deviation, and the mean's error by the delta method."""
    origin = table[:, weights.argmax(), None]
    unit = np.maximum(abs(table - origin).max(axis=1, keepdims=True), 1e-300)  # Squares could under- or overflow.
    scaled = (table - origin) / unit
    squares = (scaled - (mean := scaled @ weights)[:, None]) ** 2
    return origin[:, 0] + mean * unit[:, 0], *(np.sqrt(squares @ each) * unit[:, 0] for each in (weights, weights**2))


def offspring(weights: np.ndarray, count: int, uniform: float) -> np.ndarray:
    """Systematic resampling of `count` from plain weights: how many descend from the first 0, 1, 2, ... of them."""
    sums = np.zeros(len(weights) + 1)
    np.add.accumulate(weights, out=sums[1:])
    return systematic(sums, count, uniform)


def systematic(sums: Any, count: Any, uniform: Any) -> Any:
    """The same from the running sums, which begin with 0. NumPy's are overwritten."""
    sums *= count / sums[-1]
    sums += 1e-15 * count + uniform * (1 - 2e-15 * count)  # Rounding must not gain or lose one.
    return sums.astype(np.int64)


def ancestors(totals: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
    """For the result of `offspring`, with no search. They come in order, so families stay together."""
    return np.add.accumulate(np.bincount(totals[1:])[:-1], out=out)


def in_order(logs: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    return ancestors(offspring(normalised(logs), count, 1 - rng.random()))


def resampled(logs: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """As many indices as there are weights, in random order."""
    return rng.permutation(in_order(logs, len(logs), rng))
