"""Means over Markov chains, with the reasons to doubt their error bars."""

import math
from typing import Any

import numpy as np

from ulam.core.errors import Problem
from ulam.core.estimate import History
from ulam.core.space import label
from ulam.stats import weights
from ulam.stats.diagnostics import mean_error
from ulam.stats.tails import pareto_shape

_HEAVIEST = 0.7  # Beyond this Pareto shape, no practical number of draws gives a reliable mean.
_FEWEST_EVENTS = 5
_SKEW = 4.0  # With this, 95% intervals hold the mean of a log-normal with σ = 2 as often as they should.
_MOST_FOLLOWED = 1000


def average(
    values: np.ndarray, log_weights: np.ndarray | None = None, may_jump: bool = False
) -> tuple[Any, Any, Any, list[Problem]]:
    """The mean of values `(chain, draw, *shape)` of a function g, its error, their deviation, and any problems."""
    shape, total = values.shape[2:], values.shape[0] * values.shape[1]
    table = np.ascontiguousarray(np.moveaxis(values.reshape(*values.shape[:2], -1), 2, 0))
    shares = None if log_weights is None else weights.normalised(log_weights)
    mean, sd, error = mean_error(table) if shares is None else weights.mean_error(shares, table.reshape(-1, total))
    scale = 1.0 if shares is None else total * shares.reshape(table.shape[1:])
    found: dict[str, str] = {}
    for k, row in enumerate(table):
        name = label("g", np.unravel_index(k, shape) if shape else ())
        usual = np.partition(row.ravel(), total // 2)[total // 2]
        unusual = (row != usual) & (scale > 0)
        # A chain lingers, so it is the separate visits that count.
        events = np.count_nonzero(unusual[:, 0]) + np.count_nonzero(unusual[:, 1:] & (row[:, 1:] != row[:, :-1]))
        # Weights make many terms large. Under a heavy tail, one of them makes up much of the error.
        is_extreme = (abs(row - mean[k]) * scale).max() > (10 * sd[k] if shares is None else 0.2 * total * error[k])
        if error[k] > 0:
            batch = 1 if shares is not None else math.ceil(2 * total * (error[k] / sd[k]) ** 2)
            error[k] *= math.hypot(1, _SKEW * _skewness((row - mean[k]) / sd[k] * scale, batch))
        # A constant has an exact mean. One that is 0 or 1, or that `may_jump`, is a rare event that never came.
        if events < _FEWEST_EVENTS and (events or may_jump or usual in (0, 1)):
            error[k] = error[k] if events else max(1, abs(usual)) / total
            message = f"{name} differs from {usual:g} only {events} times in {total:,} draws, too few for an error bar."
            found.setdefault("rare_event", f"{message} Unless it is constant, call extend() with a larger ess.")
        elif sd[k] and is_extreme and (weight := _tail_shape(abs(row - usual) * scale)) > _HEAVIEST:
            message = f"{name} has a heavy tail (Pareto k = {weight:.2f}): its mean may not exist."
            found.setdefault("heavy_tail", f"{message} Use a quantile, or a bounded function.")
        elif not sd[k]:
            error[k] = 0
    problems = [Problem(*item) for item in found.items()]
    mean, error, sd = (each.reshape(shape) if shape else each.item() for each in (mean, error, sd))
    return mean, error, sd, problems


def _skewness(terms: np.ndarray, batch: int) -> float:
    """Of the sum of centred terms `(chain, draw)`, from batches that are long enough to be independent.

    A run that has missed the far end of a long tail is too low in both its mean and its error, so the error must grow.
    """
    sums = np.add.reduceat(terms, np.arange(0, terms.shape[1], batch), axis=1).ravel()
    squares = sums * sums
    return float(squares @ sums / max(squares.sum() ** 1.5, 1e-300))


def _tail_shape(terms: np.ndarray) -> float:
    """A light mode far from the rest looks like a heavy tail to the fit, but its terms are all of one size."""
    largest = np.unique(terms)[-8:]
    return pareto_shape(terms) if largest[-1] > 1.8 * largest[0] else 0.0


def running(values: np.ndarray, log_weights: np.ndarray | None, error: Any, evaluations: int) -> History | None:
    """The mean as the chains grew, with the final error scaled to each length. A large array goes without."""
    chains, length = values.shape[:2]
    if values[0, 0].size > _MOST_FOLLOWED:
        return None
    ends = np.unique(np.geomspace(max(1, length // 100), length, 24).round().astype(int))
    masses = np.ones((chains, length)) if log_weights is None else weights.normalised(log_weights).reshape(chains, -1)
    terms = np.c_[masses.sum(axis=0), np.einsum("cd,cdk->dk", masses, values.reshape(chains, length, -1))]
    with np.errstate(all="ignore"):
        sums = terms.cumsum(axis=0)[ends - 1]
        means = (sums[:, 1:] / sums[:, :1]).reshape(len(ends), *values.shape[2:])
    return History(np.maximum(1, evaluations * ends // length), means, np.multiply.outer(np.sqrt(length / ends), error))
