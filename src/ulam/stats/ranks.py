"""Normal scores of the ranks of draws, which are rows of `values`; and of their distances from the median."""

import math
from functools import cache, lru_cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

_FEWEST_COUNTED = 8192  # draws, below which a sort is about as quick as a histogram
_OCTAVES = 24
_FULLEST = 0.01  # the share of the draws that a cell may hold


class Ranked(NamedTuple):
    scores: np.ndarray
    folded: np.ndarray
    values: np.ndarray  # in the same order as those given, but perhaps shifted and scaled
    ordered: np.ndarray  # those, sorted


def ranked(values: np.ndarray) -> Ranked:
    """Ties share their mean rank."""
    if values.shape[1] >= _FEWEST_COUNTED and (found := _by_counting(values)):
        return found
    scores, ordered = _by_sorting(values)
    return Ranked(scores, _by_sorting(np.abs(values - _median(ordered)))[0], values, ordered)


def _median(ordered: np.ndarray) -> np.ndarray:
    return ordered[:, ordered.shape[1] // 2 - 1, None] / 2 + ordered[:, ordered.shape[1] // 2, None] / 2


def _by_counting(values: np.ndarray) -> Ranked | None:
    """From a histogram whose cells are the top bits of a float: so fine that the scores are right to three digits.

    That moves an ESS in its fifth digit. None if the draws have clumps that such cells cannot resolve.
    """
    count, total = values.shape
    low, centre, high = np.sort(values[:, :: total // 64])[:, [16, 32, 48], None].swapaxes(0, 1)
    if not (high > low).all():
        return None
    with np.errstate(over="ignore"):
        scaled = np.multiply(values - centre, 16 / (high - low), out=np.empty(values.shape, np.float32))
    ordered = np.sort(scaled, axis=1)
    if not (reach := abs(ordered[:, [0, -1]]).max()) < 2**_OCTAVES:
        return None
    bits = min(12, max(9, total.bit_length() - 6))  # for the cells in an octave
    half = (int(math.log2(2 * reach + 2)) + 1) << bits  # cells on either side of the median
    offsets = scaled - _median(ordered)
    cells = ((abs(offsets) + np.float32(1)).view(np.int32) - (127 << 23)) >> (23 - bits)
    cells ^= offsets.view(np.int32) >> 31
    cells = cells + (2 * np.arange(count)[:, None] + 1) * half
    counts = np.bincount(cells.ravel(), minlength=2 * half * count).reshape(count, -1)
    if counts.max() > _FULLEST * total:
        return None
    scores, folded = (
        _scores(total).take(2 * c.cumsum(axis=1) - c) for c in (counts, counts[:, half:] + counts[:, half - 1 :: -1])
    )
    return Ranked(scores.take(cells), np.hstack([folded[:, ::-1], folded]).take(cells), scaled, ordered)


def _by_sorting(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scores, and the sorted rows."""
    count, total = values.shape
    # A plain sort is several times faster than argsort, so each value carries its own index in its lowest bits.
    low_bits = (1 << values.size.bit_length()) - 1
    keys = values.view(np.int64) & ~low_bits
    keys |= np.arange(values.size).reshape(count, total)
    keys.view(float).sort(axis=1)
    order = np.bitwise_and(keys, low_bits, out=keys)
    ordered = values.ravel().take(order)
    for row in np.flatnonzero((ordered[:, 1:] < ordered[:, :-1]).any(axis=1)):  # Those bits did matter.
        repair = ordered[row].argsort(kind="stable")
        order[row], ordered[row] = order[row, repair], ordered[row, repair]
    z = np.empty(values.size, np.float32)
    z[order] = _scores(total)[1::2]

    same = ordered.ravel()[1:] == ordered.ravel()[:-1]
    same[total - 1 :: total] = False
    if (tied := np.flatnonzero(same)).size:  # Each is equal to the next.
        firsts = np.flatnonzero(np.diff(tied, prepend=-2) > 1)
        lengths = np.diff(firsts, append=len(tied))
        shared = np.repeat(_scores(total)[2 * (tied[firsts] % total) + lengths + 1], lengths)
        z[order.ravel()[tied]] = z[order.ravel()[tied + 1]] = shared
    return z.reshape(count, total), ordered


@lru_cache(1)
def _scores(total: int) -> np.ndarray:
    """Entry 2r + 1 is for rank r, counted from 0, which may be a half."""
    shares = (np.arange(total + 1) / 2 + 0.125) / (total + 0.25)
    sizes = np.interp(np.sqrt(-2 * np.log(shares)), *_quantile_table()).astype(np.float32)
    return np.concatenate([-sizes, sizes[-2::-1]])


@cache
def _quantile_table() -> tuple[np.ndarray, np.ndarray]:
    """Normal quantiles against √(−2 log p), in which they are nearly straight. SciPy's take 0.1 s to import."""
    depths = np.geomspace(math.sqrt(2 * math.log(2)), 7, 4096)
    return depths, -np.array(list(map(NormalDist().inv_cdf, np.exp(-(depths**2) / 2).tolist())))
