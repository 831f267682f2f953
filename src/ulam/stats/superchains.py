"""Hundreds of short chains, in superchains: runs of neighbours that started from one point.

No such chain need be long enough to show its own autocorrelation, so they are judged by the scatter of their means.
"""

import numpy as np

SUPERCHAINS = 16
_FROZEN = 1.5  # an ordinary R-hat that counts even so, if the chains are not very short


def superchain_of(chains: int) -> np.ndarray:
    """The last takes any that are left over."""
    return np.minimum(np.arange(chains) // (chains // SUPERCHAINS), SUPERCHAINS - 1)


def nested_r_hat(means: np.ndarray, variance: np.ndarray, length: int) -> np.ndarray:
    """From the means `(quantity, chain, 2)` of half chains of this length, and the variance of all draws.

    It compares the halves of the superchains, as split R-hat does those of chains.
    """
    count, chains, _ = means.shape
    pooled = (
        means[:, : chains // SUPERCHAINS * SUPERCHAINS].reshape(count, SUPERCHAINS, -1, 2).mean(axis=2, dtype=float)
    )
    nested, plain = (
        np.sqrt(variance / np.maximum(variance - each.var(axis=(1, 2), dtype=float), 0)) for each in (pooled, means)
    )
    return np.where((plain > _FROZEN) & (length >= 16), plain, nested)


def effective_size(means: np.ndarray, variance: np.ndarray, length: int) -> np.ndarray:
    total = means[0].size * length
    return np.minimum(
        means.shape[1] * variance / means.mean(axis=2).var(axis=1, ddof=1, dtype=float), total * np.log10(total)
    )
