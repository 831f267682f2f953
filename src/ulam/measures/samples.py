"""From independent samples alone: by their counts, or by their distances to their nearest neighbours."""

import math
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import special
from scipy.spatial import KDTree

from ulam.core.errors import InputError, Problem
from ulam.core.estimate import Estimate
from ulam.core.threads import thread_count

_NEAR, _FAR = 4, 12  # neighbours
_FEWEST = 30
_UNSEEN = 0.05  # the share of the mass that may lie on values that were never seen


def as_samples(name: str, given: Any) -> np.ndarray:
    """Rows `(sample, number)`."""
    try:
        array = np.asarray(given)
    except ValueError:
        raise InputError(f"{name} must be an array, but has rows of different lengths.") from None
    if array.ndim not in (1, 2) or len(array) < 2 or not array.size or array.dtype.kind == "c":
        raise InputError(f"{name} must be two or more real values, or rows of them, but has shape {array.shape}.")
    rows = array.reshape(len(array), -1)
    if rows.dtype == object:
        import pandas as pd

        is_missing = pd.isna(rows)
        rows = rows if is_missing.any() else np.array(rows.tolist())
    else:
        is_missing = ~np.isfinite(rows) if rows.dtype.kind == "f" else np.zeros(1, bool)
    if is_missing.any():
        raise InputError(
            f"{name} must be finite, but has {rows[is_missing][0]} in row {np.argwhere(is_missing)[0, 0]}."
        )
    return rows


def is_discrete(asked: bool | None, *samples: np.ndarray) -> bool:
    if asked is not None and not (asked or all(rows.dtype.kind in "biuf" for rows in samples)):
        raise InputError("Samples of a continuous law must be numbers, but these are not. Leave discrete out.")
    are_whole = (rows.dtype.kind != "f" or ((rows == np.round(rows)) & (abs(rows) < 2**31)).all() for rows in samples)
    return all(are_whole) if asked is None else bool(asked)


def _codes(rows: np.ndarray) -> np.ndarray:
    codes = np.zeros(len(rows), np.int64)
    for column in rows.T:
        values, numbers = np.unique(column.astype(str) if column.dtype == object else column, return_inverse=True)
        codes = np.unique(codes * len(values) + numbers, return_inverse=True)[1] if codes.any() else numbers
    return codes


def _log_count(counts: np.ndarray) -> np.ndarray:
    """Grassberger's (2003): `counts` times this is nearly unbiased for the mean count times its log."""
    return (
        special.digamma(counts)
        + (-1.0) ** counts * (special.digamma((counts + 1) / 2) - special.digamma(counts / 2)) / 2
    )


def _unseen(share: float, what: str) -> tuple[Problem, ...]:
    message = (
        f"{share:.0%} of {what}, so much of the law is unseen, and the estimate may be too low. Give more samples."
    )
    return (Problem("unseen", message),) * bool(share > _UNSEEN)


def discrete_entropy(rows: np.ndarray) -> Estimate:
    counts, total = np.bincount(_codes(rows)), len(rows)
    terms, shares = special.digamma(total) + 0.5 / total - _log_count(counts), counts / total
    # That counts each value's Poisson noise, of which a fixed total removes one part.
    value = shares @ terms - 0.5 / total if len(counts) > 1 else 0.0
    variance = shares @ (np.log(shares) - shares @ np.log(shares)) ** 2 / total + len(counts) / (2 * total**2)
    singles = np.sum(counts == 1)
    problems = _unseen(singles / total, "the samples are values that came only once")
    return Estimate(float(value), math.sqrt(variance + (singles / total / 2) ** 2), total, problems)


def discrete_kl(first: np.ndarray, second: np.ndarray) -> Estimate:
    codes, n, m = _codes(np.vstack([first, second])), len(first), len(second)
    own, other = (np.bincount(part, minlength=codes.max() + 1) for part in (codes[:n], codes[n:]))
    values, (own, other) = len(own), (counts[own > 0] for counts in (own, other))
    p, q = own / n, other / m
    value = p @ (_log_count(own) - special.digamma(n) - special.digamma(other + 1) + special.digamma(m + 1))
    ratios = p / np.maximum(q, 0.5 / m)
    variance = p @ (np.log(ratios) - p @ np.log(ratios)) ** 2 / n + max(0, float(p @ ratios) - 1) / m
    variance += values / 2 * (1 / n + 1 / m) ** 2
    message = (
        f"{p[other == 0].sum():.1%} of samples_p are values that samples_q lacks, so the divergence may be infinite."
    )
    # Chance explains a lack that is no greater than the share of samples_q that came only once.
    is_lacking = p[other == 0].sum() > min(_UNSEEN, 3 * (np.sum(other == 1) + 3) / min(n, m))
    return Estimate(float(value), math.sqrt(variance), n + m, (Problem("unseen", message),) * bool(is_lacking))


def _untied(name: str, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Numbers that were rounded to a grid are spread over their cells again."""
    if len(rows) < _FEWEST:
        raise InputError(f"{name} must have at least {_FEWEST} samples of a continuous law, but has {len(rows)}.")
    rows = rows.astype(float)
    for column in rows.T:
        if len(gaps := np.diff(np.unique(column))) + 1 < 0.99 * len(rows) and len(gaps) > 3:
            step = gaps.min()
            if (abs(gaps / step - np.round(gaps / step)) < 0.01)[gaps < 100 * step].all() and np.median(
                gaps
            ) < 50 * step:
                column += step * (rng.random(len(rows)) - 0.5)
    if (ties := len(rows) - 1 - _codes(rows).max()) > 0.005 * len(rows):
        raise InputError(
            f"{name} must be independent draws of a continuous law, but has {ties:,} ties. Thin the draws of a Markov "
            "chain; or if the law is discrete, pass discrete=True."
        )
    return np.unique(rows, axis=0) if ties else rows


def _whitening(name: str, rows: np.ndarray) -> tuple[np.ndarray, float]:
    """A linear map that gives the bulk of the samples a unit spread, and its log determinant."""
    centred = rows - np.median(rows, axis=0)
    scale = np.median(abs(centred), axis=0)
    if scale.all():
        lengths = np.linalg.norm(centred / scale, axis=1, keepdims=True)
        tamed = centred / scale / np.maximum(1, lengths / np.quantile(lengths, 0.9))
        _, spreads, directions = np.linalg.svd((tamed - tamed.mean(axis=0)) / math.sqrt(len(rows)), full_matrices=False)
    if not scale.all() or len(spreads) < len(scale) or spreads[-1] < 1e-10 * spreads[0]:
        raise InputError(f"{name} must have a density, but one column is constant or follows from the others. Drop it.")
    return directions.T / spreads / scale[:, None], -float(np.log(spreads).sum() + np.log(scale).sum())


def _along_a_line(ordered: np.ndarray, rank: int) -> np.ndarray:
    """The distance to the neighbour of this rank: the least reach of the runs of so many more that hold the point."""
    padded, count = np.pad(ordered, rank, constant_values=(-np.inf, np.inf)), len(ordered)
    reach = np.full(count, np.inf)
    for k in range(rank + 1):
        np.minimum(reach, np.maximum(ordered - padded[k : k + count], padded[k + rank :][:count] - ordered), out=reach)
    return reach


def _log_volumes(points: np.ndarray, among: np.ndarray) -> np.ndarray:
    """`(point, 2)`: estimates of −log density, from a near neighbour and a far one (Kozachenko and Leonenko, 1987)."""
    (count, size), is_own, ranks = among.shape, points is among, np.array([_NEAR, _FAR])
    distances, order = np.empty((len(points), 2)), np.argsort(points[:, 0])  # In order, they are found in the cache.
    if size == 1 and is_own:
        distances[order] = np.column_stack([_along_a_line(points[order, 0], rank) for rank in ranks])
    else:
        tree = KDTree(among, balanced_tree=False)
        order = tree.indices if is_own else order
        distances[order] = tree.query(points[order], (ranks + is_own).tolist(), workers=thread_count())[0]
    ball = size / 2 * math.log(math.pi) - math.lgamma(size / 2 + 1)
    return ball + size * np.log(distances) + special.digamma(count + 1 - is_own) - special.digamma(ranks)


def _corrected(terms: np.ndarray, like: np.ndarray, variance: float, count: int, size: int) -> Estimate:
    """`like` are the errors of the same terms for Gaussians like the samples. Their bias is taken to be the same.

    What bias is left grows with the neighbour's distance, so the gap between the two estimates shows its size.
    """
    near, far = terms.mean(axis=0) - like.mean(axis=0)
    error = math.sqrt(variance + like[:, 0].var() / len(like))
    bias = abs(far - near) / ((_FAR / _NEAR) ** (2 / max(2, size)) - 1)
    message = f"The estimate has a bias of roughly {bias:.2g}. Give more samples or fewer columns."
    return Estimate(float(near), math.hypot(error, bias), count, (Problem("biased", message),) * bool(bias > 6 * error))


def continuous_entropy(rows: np.ndarray) -> Estimate:
    rng = np.random.default_rng(0)  # The same samples always give the same estimate.
    rows = _untied("samples", rows, rng)
    transform, log_determinant = _whitening("samples", rows)
    terms = _log_volumes(points := (rows - rows[0]) @ transform, points) - log_determinant
    like = []
    for _ in range(_copies(rows)):
        normal = rng.normal(size=rows.shape)
        transform, log_determinant = _whitening("samples", normal)
        exact = (normal**2 + math.log(2 * math.pi)).sum(axis=1, keepdims=True) / 2
        like.append(_log_volumes(points := normal @ transform, points) - log_determinant - exact)
    return _corrected(terms, np.vstack(like or [np.zeros((1, 2))]), terms[:, 0].var() / len(rows), *rows.shape)


def _copies(rows: np.ndarray) -> int:
    """In one dimension the bias is far below the error."""
    return 0 if rows.shape[1] == 1 else int(np.clip(20_000 // len(rows), 1, 8))


def _bulk_of(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the Cholesky factor of a Gaussian like most of the samples. Moments would follow a heavy tail."""
    centre, (transform, _) = np.median(rows, axis=0), _whitening("samples", rows)
    stretch = np.median(np.sum(((rows - centre) @ transform) ** 2, axis=1)) / special.chdtri(rows.shape[1], 0.5)
    root = np.linalg.inv(transform)
    return centre, np.linalg.cholesky(stretch * root.T @ root)


def continuous_kl(first: np.ndarray, second: np.ndarray) -> Estimate:
    """Wang, Kulkarni and Verdú (2009)."""
    rng = np.random.default_rng(0)
    first, second = _untied("samples_p", first, rng), _untied("samples_q", second, rng)

    def terms_of(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        (mine, my_log), (theirs, their_log) = _whitening("samples_p", own), _whitening("samples_q", other)
        crossed = _log_volumes((own - other[0]) @ theirs, (other - other[0]) @ theirs) - their_log
        return crossed - _log_volumes(points := (own - own[0]) @ mine, points) + my_log

    terms, like = terms_of(first, second), []
    laws = _bulk_of(first), _bulk_of(second)
    for _ in range(_copies(first)):
        own, other = (
            mean + rng.normal(size=rows.shape) @ factor.T for rows, (mean, factor) in zip((first, second), laws)
        )
        p, q = (
            np.sum(np.linalg.solve(factor, (own - mean).T) ** 2, axis=0) / 2 + np.log(factor.diagonal()).sum()
            for mean, factor in laws
        )
        like.append(terms_of(own, other) - (q - p)[:, None])
    # Where p is far above q, few samples of q serve many of p.
    crowding = np.mean(np.exp(np.minimum(terms[:, 1], math.log(len(second))))) / len(second)
    estimate = _corrected(
        terms,
        np.vstack(like or [np.zeros((1, 2))]),
        terms[:, 0].var() / len(first) + crowding / 2,
        len(first) + len(second),
        first.shape[1],
    )
    tree = KDTree(second @ (transform := _whitening("samples_q", second)[0]))
    gaps, nearest = tree.query(first @ transform)
    is_beyond = np.bincount(nearest)[nearest] > 25 * max(1, len(first) / len(second))
    # Where q only tails off, its own last samples are as far apart. Where it ends, they are close.
    spacings = tree.query(tree.data[nearest[is_beyond]], [_FAR + 1])[0][:, 0]
    beyond, cut_off = is_beyond.mean(), np.sum(gaps[is_beyond] > 2 * spacings) / len(first)
    message = f"{beyond:.1%} of samples_p lie far from samples_q, so the divergence may be larger, or infinite."
    problems = (Problem("unseen", message),) * bool(beyond > _UNSEEN or cut_off > 0.01)
    return replace(estimate, error=math.hypot(estimate.error, beyond), problems=estimate.problems + problems)
