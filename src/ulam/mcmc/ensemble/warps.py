"""Make skewed or walled coordinates more nearly Gaussian, by matching their quantiles."""

from statistics import NormalDist

import numpy as np

from ulam.mcmc.ensemble.moves import Warp

_SCORES = np.array([-2.2, -1.6, -1.0, -0.35, 0.35, 1.0, 1.6, 2.2])
_SHARES = list(map(NormalDist().cdf, _SCORES))
_LEAST_FREEDOM = 0.1  # of its variance, that a coordinate must keep when the others are fixed


def identity(size: int) -> Warp:
    knots, slopes = np.zeros((size, len(_SCORES))), np.ones((size, len(_SCORES) + 1))
    return Warp(knots, knots, slopes, 0 * slopes)


def fit(x: np.ndarray, chosen: np.ndarray) -> Warp:
    """Of points about the origin. The `chosen` coordinates keep their spread, and the others stay as they are."""
    knots = np.quantile(x, _SHARES, axis=0).T
    images = x.std(axis=0)[:, None] * _SCORES
    chosen = chosen & (np.diff(knots) > 1e-4 * np.diff(images)).all(axis=1)
    with np.errstate(all="ignore"):
        inner = np.diff(images) / np.diff(knots)
        # Few draws lie out there, so each tail is made longer than either of the last two stretches suggests.
        outer = 0.7 * np.minimum(inner[:, [0, -1]], 1.5 * inner[:, [1, -2]])
    slopes = np.where(chosen[:, None], np.column_stack([outer[:, 0], inner, outer[:, 1]]), 1.0)
    return Warp(chosen[:, None] * knots, chosen[:, None] * images, slopes, np.log(slopes))


def worth_warping(train: np.ndarray, test: np.ndarray) -> np.ndarray:
    """The coordinates whose own law a warp predicts better. Warping those of a narrow ridge would crumple it."""
    deviation = train.std(axis=0)
    with np.errstate(all="ignore"):
        is_free = 1 / np.diag(np.linalg.pinv(np.nan_to_num(np.atleast_2d(np.corrcoef(train.T))), hermitian=True))
        warp = fit(train, is_free > _LEAST_FREEDOM)
        pieces = (test[..., None] > warp.knots).sum(axis=-1)
        log_slopes = warp.log_slopes[np.arange(len(deviation)), pieces]
        gains = ((test - train.mean(axis=0)) ** 2 - warp(test)[0] ** 2) / 2 / deviation**2 + log_slopes
    return (gains.mean(axis=0) > 0.005) & warp.log_slopes.any(axis=1)
