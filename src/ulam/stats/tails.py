"""How heavy a tail is."""

import math

import numpy as np


def tail_length(total: int) -> int:
    return int(min(total / 5, 3 * math.sqrt(total)))


def pareto_shape(values: np.ndarray, total: int | None = None) -> float:
    """The shape k of a generalised Pareto law fitted to the largest values. Moments of order 1 / k and up are infinite.

    The fit is Zhang and Stephens' (2009), to the tail and with the prior that Vehtari and others (2024) recommend.
    It is NaN if the tail is too short or too tied to fit. The values may be only the largest of a `total`.
    """
    count = min(tail_length(total or values.size), values.size - 1)
    if count < 20:
        return math.nan
    tail = np.sort(np.partition(values.ravel(), -count - 1)[-count - 1 :])
    excess = tail[1:] - tail[0]
    quartile = excess[int(count / 4 + 0.5) - 1]
    if len(np.unique(excess)) < count / 4 or quartile == 0:
        return math.nan
    excess = excess / quartile
    size = 30 + int(math.sqrt(count))
    rates = 1 / excess[-1] + (1 - np.sqrt(size / (np.arange(size) + 0.5))) / 3
    shapes = np.log1p(-rates[:, None] * excess).mean(axis=1)
    profile = count * (np.log(-rates / shapes) - shapes - 1)
    weights = np.exp(profile - profile.max())
    shape = np.log1p(-(weights @ rates / weights.sum()) * excess).mean()
    return float((count * shape + 5) / (count + 10))
