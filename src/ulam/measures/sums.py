"""For arrays of probabilities, and for Gaussians. Every term of a divergence is positive, so nothing cancels."""

import math

import numpy as np

from ulam.core.threads import for_each

_TAYLOR = [1 / math.factorial(k) for k in range(16, 1, -1)]
_BLOCK = 1 << 15  # numbers, which stay in the processor's cache


def excess(x: np.ndarray) -> np.ndarray:
    """exp(x) − 1 − x."""
    with np.errstate(all="ignore"):
        result = np.array(np.expm1(x) - x)
    near = np.asarray(x)[is_near := abs(x) < 0.5]
    series = np.full(near.shape, _TAYLOR[0])
    for coefficient in _TAYLOR[1:]:
        series *= near
        series += coefficient
    result[is_near] = series * near * near
    return result


def divergence_terms(log_p: np.ndarray, log_q: np.ndarray) -> np.ndarray:
    """p log(p/q) − p + q."""
    with np.errstate(all="ignore"):
        gap, p = log_q - log_p, np.exp(log_p)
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
    p, logs = p.ravel(), _logs(q.ravel())
    logs[p == 0] = 0
    return float(0 - np.sum(np.multiply(p, logs, out=logs)))


def conditional_entropy(joint: np.ndarray) -> float:
    """Of the second axis, given the first."""
    totals, largest = joint.sum(axis=1, keepdims=True), joint.argmax(axis=1)[:, None]
    is_most = np.arange(joint.shape[1]) == largest
    with np.errstate(all="ignore"):
        rest = joint.sum(axis=1, keepdims=True, where=~is_most)
        logs = np.where(is_most, np.log1p(-rest / totals), np.log(joint / totals))
        return float(0 - np.sum(joint * logs, where=joint > 0))


def kl(p: np.ndarray, q: np.ndarray) -> float:
    p, q = p.ravel(), q.ravel()
    return math.fsum(for_each(lambda k: _kl(p[k : k + _BLOCK], q[k : k + _BLOCK]), range(0, len(p), _BLOCK)))


def _kl(p: np.ndarray, q: np.ndarray) -> float:
    with np.errstate(all="ignore"):
        terms, is_near = p * (np.log(p) - np.log(q) - 1) + q, abs(q - p) < p / 8
    terms[p == 0] = q[p == 0]
    p, q = p[is_near], q[is_near]
    terms[is_near] = p * excess(np.log1p((q - p) / p))
    return float(terms.sum())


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
