"""For arrays of probabilities, and for Gaussians. Every term of a divergence is positive, so nothing cancels."""

import math

import numpy as np


def excess(x: np.ndarray) -> np.ndarray:
    """exp(x) − 1 − x."""
    series = np.polynomial.polynomial.polyval(
        np.clip(x, -0.5, 0.5), [0, 0, *(1 / math.factorial(k) for k in range(2, 17))]
    )
    with np.errstate(all="ignore"):
        return np.where(abs(x) < 0.5, series, np.expm1(x) - x)


def divergence_terms(log_p: np.ndarray, log_q: np.ndarray, gap: np.ndarray | None = None) -> np.ndarray:
    """p log(p/q) − p + q. `gap` is log(q/p), if that is known more exactly than the difference gives it."""
    with np.errstate(all="ignore"):
        gap, p = log_q - log_p if gap is None else gap, np.exp(log_p)
        return np.where(
            log_p == -np.inf, np.exp(log_q), np.where(gap > 1, np.exp(log_q) - p * (1 + gap), p * excess(gap))
        )


def _logs(p: np.ndarray) -> np.ndarray:
    """A share near 1 has lost the digits that the others still have."""
    with np.errstate(divide="ignore"):
        logs = np.log(p)
    if (is_most := p > 0.5).any():
        logs[is_most] = np.log1p(-p.sum(where=~is_most))
    return logs


def entropy(p: np.ndarray) -> float:
    return cross_entropy(p, p)


def cross_entropy(p: np.ndarray, q: np.ndarray) -> float:
    p, q = p.ravel(), q.ravel()
    return float(0 - np.sum(p[p > 0] * _logs(q)[p > 0]))


def conditional_entropy(joint: np.ndarray) -> float:
    """Of the second axis, given the first."""
    totals, largest = joint.sum(axis=1, keepdims=True), joint.argmax(axis=1)[:, None]
    is_most = np.arange(joint.shape[1]) == largest
    with np.errstate(all="ignore"):
        rest = joint.sum(axis=1, keepdims=True, where=~is_most)
        logs = np.where(is_most, np.log1p(-rest / totals), np.log(joint / totals))
        return float(0 - np.sum(joint * logs, where=joint > 0))


def kl(p: np.ndarray, q: np.ndarray) -> float:
    if ((q == 0) & (p > 0)).any():
        return math.inf
    with np.errstate(all="ignore"):
        log_p, log_q = np.log(p), np.log(q)
        gap = np.where(abs(q - p) < p / 2, np.log1p((q - p) / p), log_q - log_p)
    return float(divergence_terms(log_p, log_q, gap).sum())


def gaussian_kl(shift: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """For means that differ by `shift`, and these covariances."""
    whiten = np.linalg.inv(np.linalg.cholesky(second))
    changes = np.linalg.eigvalsh(whiten @ (first - second) @ whiten.T)
    if changes.min() > -0.5:
        spread = excess(np.log1p(changes)).sum()
    else:
        factor = whiten @ np.linalg.cholesky(first)
        spread = np.sum(factor**2) - len(shift) - 2 * np.log(factor.diagonal()).sum()
    return float(spread + np.sum((whiten @ shift) ** 2)) / 2
