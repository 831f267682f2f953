"""Effective sample sizes and R-hat, as defined by Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021).

Every function takes an array `(quantity, chain, draw)` of finite numbers, and gives one result for each quantity.
Results do not depend on the units. They are NaN for a quantity that never moved, and with fewer than 4 draws.
"""

import math
from collections.abc import Callable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from ulam.core.devices import CROWD
from ulam.core.threads import in_parallel, shares
from ulam.stats import superchains
from ulam.stats.ranks import ranked

_BLOCK = 1 << 17  # numbers to work on at a time, so that they stay in the processor's cache
TAILS = (0.05, 0.95)


class Diagnostics(NamedTuple):
    ess_bulk: np.ndarray
    ess_tail: np.ndarray
    r_hat: np.ndarray


def diagnose(draws: np.ndarray, began_apart: bool = True) -> Diagnostics:
    """Bulk and tail ESS, and the rank-normalised, folded, split R-hat. With many chains see `superchains`."""
    if draws.shape[2] < 4:
        return Diagnostics(*np.full((3, len(draws)), np.nan))
    return Diagnostics(*_by_block(partial(_diagnose, began_apart), draws))


def stickiness(draws: np.ndarray) -> np.ndarray:
    """The variance of the means of short stretches of the chains, over that of the draws: a cheap guide to ESS."""
    stretches = draws[..., : draws.shape[2] // 8 * 8].reshape(len(draws), -1, 8)
    with np.errstate(all="ignore"):
        return (stretches @ np.ones(8)).var(axis=1) / stretches[..., 0].var(axis=1)


def mean_error(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The mean, the standard deviation, and the Monte Carlo error of the mean."""

    def moments(block: np.ndarray) -> list[np.ndarray]:
        # Squares of numbers such as 1e-200 would underflow; and a constant must come out exactly.
        origin = block[:, :1, :1]
        unit = np.abs(block - origin).max(axis=(1, 2), keepdims=True)
        scaled = (block - origin) / np.where(unit > 0, unit, 1)
        sd = scaled.std(axis=(1, 2), ddof=1 if block[0].size > 1 else 0) * unit.ravel()
        ess = _ess(_split(scaled)) if block.shape[2] >= 4 else np.nan
        return [origin.ravel() + scaled.mean(axis=(1, 2)) * unit.ravel(), sd, sd / np.sqrt(ess)]

    mean, sd, error = _by_block(moments, draws)
    return mean, sd, error


@cache
def _keep_memory() -> None:
    """Once glibc has freed a block this large it keeps smaller ones for reuse, and does not fault them in again."""
    np.empty(30 << 20, np.uint8)


def _by_block(compute: Callable[[np.ndarray], list[np.ndarray]], draws: np.ndarray) -> np.ndarray:
    _keep_memory()
    step = max(1, _BLOCK // draws[0].size)

    def work(share: range) -> list[np.ndarray]:
        with np.errstate(divide="ignore", invalid="ignore"):
            return [
                np.array(compute(np.ascontiguousarray(draws[k : min(k + step, share.stop)], float)))
                for k in share[::step]
            ]

    parts = shares(len(draws)) if draws.size > _BLOCK // 2 else [range(len(draws))]
    return np.hstack([block for part in in_parallel(work, parts) for block in part])


def _split(draws: np.ndarray) -> np.ndarray:
    """Each chain as two, without its middle draw if it has an odd number."""
    count, chains, length = draws.shape
    if length % 2:
        draws = np.delete(draws, length // 2, axis=2)
    return draws.reshape(count, 2 * chains, length // 2)


def _diagnose(began_apart: bool, draws: np.ndarray) -> list[np.ndarray]:
    halves = _split(draws)
    total = halves[0].size
    z, folded, values, ordered = ranked(halves.reshape(len(halves), -1))
    z, folded = z.reshape(halves.shape), folded.reshape(halves.shape)
    if halves.size == draws.size:
        halves, cuts = values.reshape(halves.shape), ordered[:, [int((total - 1) * share) for share in TAILS]].T
    else:
        cuts = np.quantile(draws, TAILS, axis=(1, 2))
    series = np.empty((3, *halves.shape), np.float32)
    series[0] = z
    np.less_equal(halves, cuts[:, :, None, None], out=series[1:])
    bulk, lower, upper = _ess(series.reshape(-1, *halves.shape[1:])).reshape(3, -1)
    # A tail that holds no draws at all, as when most are tied, adds no doubt of its own.
    tail = np.minimum(np.nan_to_num(lower, nan=total), np.nan_to_num(upper, nan=total))
    moved = ordered[:, 0] < ordered[:, -1]
    r_hat = np.fmax(_r_hat(z, began_apart), _r_hat(folded, began_apart))
    return [np.where(moved, result, np.nan) for result in (bulk, tail, r_hat)]


def _centre(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Deviations from each chain's mean, and the variance of those means."""
    means = chains.mean(axis=2, keepdims=True)
    return chains - means, means[..., 0].var(axis=1, ddof=1, dtype=float)


def _autocovariance(deviations: np.ndarray, lag: int) -> np.ndarray:
    _, chains, length = deviations.shape
    return np.vecdot(deviations[..., lag:], deviations[..., : length - lag]).sum(axis=1, dtype=float) / (
        chains * length
    )


def _of_many(chains: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
    """Of half chains, what `superchains` needs."""
    count, _, length = chains.shape
    means, flat = chains @ np.full(length, 1 / length, chains.dtype), chains.reshape(count, -1)
    squares = np.einsum("ijk,ijk->ij", chains, chains).sum(axis=1, dtype=float) / flat.shape[1]
    variance = squares - means.mean(axis=1, dtype=float) ** 2
    is_rounding = variance <= 16 * np.finfo(chains.dtype).eps * squares
    return means.reshape(count, -1, 2), np.where(is_rounding, np.nan, variance), length


def _r_hat(chains: np.ndarray, began_apart: bool) -> np.ndarray:
    if chains.shape[1] >= 2 * CROWD:
        return superchains.nested_r_hat(*_of_many(chains), began_apart)
    deviations, between = _centre(chains)
    return np.sqrt((between / _autocovariance(deviations, 0) + 1) * (1 - 1 / chains.shape[2]))


def _ess(chains: np.ndarray) -> np.ndarray:
    count, width, length = chains.shape
    if width >= 2 * CROWD:
        return superchains.effective_size(*_of_many(chains))
    deviations, between = _centre(chains)
    times, pending = np.full(count, np.nan), np.arange(count)
    covariances = np.empty((count, 0))
    # Good chains forget in a few steps, and a few dot products cost far less than a Fourier transform.
    for lags in (8, 16, 48, length):
        if lags <= 48:
            more = [_autocovariance(deviations, lag) for lag in range(covariances.shape[1], min(lags, length))]
            covariances = np.column_stack([covariances, *more])
        else:
            padded = 1 << (2 * length - 1).bit_length()
            power = (np.abs(np.fft.rfft(deviations.astype(float), padded)) ** 2).mean(axis=1)
            covariances = np.fft.irfft(power, padded)[:, :length] / length
        times[pending], finished = _correlation_time(covariances, between[pending], length)
        if finished.all():
            break
        pending, deviations, covariances = pending[~finished], deviations[~finished], covariances[~finished]
    return width * length / np.maximum(times, 1 / math.log10(width * length))


def _correlation_time(covariances: np.ndarray, between: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Geyer's initial monotone sequence, and whether it ended within the lags given."""
    variance = covariances[:, :1]
    rho = 1 - (variance * length / (length - 1) - covariances) / (variance + between[:, None])
    rho[:, 0] = np.where(np.isnan(rho[:, 0]), np.nan, 1)
    allowed = max(0, (length - 3) // 2) + 1
    count = min(allowed, rho.shape[1] // 2)
    pairs = rho[:, : 2 * count].reshape(len(rho), count, 2).sum(axis=2)
    ends = ~(pairs > 0)
    ends[:, -1] |= count == allowed
    last, rows = ends.argmax(axis=1), np.arange(len(rho))
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=np.arange(count) < last[:, None])
    even = rho[rows, 2 * last]
    return 2 * total - 1 + np.where(pairs[rows, last] >= 0, even, np.maximum(even, 0)), ends.any(axis=1)


def chance_r_hat(quantities: int, chains: int, ess: float, chance: float = 0.002) -> float:
    """An R-hat, from 1.01 to 1.1, that the worst quantity of a sound run reaches only by this chance.

    R-hat² − 1 is about χ² / ESS, with a degree of freedom for each half chain. Nested R-hat has half superchains, and
    may be held to less than 1.01, since with many draws even a slight memory of the starts would exceed the error bars.
    """
    from scipy.special import chdtri

    chains, least = (superchains.SUPERCHAINS, 1) if chains >= CROWD else (chains, 1.01)
    return float(np.clip(np.sqrt(1 + chdtri(2 * chains - 1, chance / quantities) / ess), least, 1.1))


def r_hat_limit(quantities: int, chains: int, ess: float) -> float:
    """The R-hat that a run aims to get under: 1.01, unless its many chains or quantities would fail that by chance."""
    if chains >= CROWD:
        return min(1.01, chance_r_hat(quantities, chains, ess / 2))
    return 1.01 if chains <= 16 and quantities <= 100 else min(1.05, chance_r_hat(quantities, chains, ess))
