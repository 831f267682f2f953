"""Hundreds of short chains, in superchains: runs of neighbours that started from one point.

No such chain need be long enough to show its own autocorrelation, so they are judged by the scatter of their means.
"""

import numpy as np

SUPERCHAINS = 16


def superchain_of(chains: int) -> np.ndarray:
    """The last takes any that are left over."""
    return np.minimum(np.arange(chains) // (chains // SUPERCHAINS), SUPERCHAINS - 1)


def nested_r_hat(means: np.ndarray, variance: np.ndarray, length: int, began_apart: bool) -> np.ndarray:
    """From the means `(quantity, chain, 2)` of half chains of this length, and the variance of all draws.

    It compares the halves of the superchains, as split R-hat does those of chains. Unless each began at a point of
    its own, they would agree however little they had mixed. So chains that plainly remember their starts get the
    ordinary R-hat, unless the superchains `began_apart` and the chains are too short to be expected to forget.
    """
    count, chains, _ = means.shape
    pooled = (
        means[:, : chains // SUPERCHAINS * SUPERCHAINS].reshape(count, SUPERCHAINS, -1, 2).mean(axis=2, dtype=float)
    )
    nested, plain = (
        np.sqrt(variance / np.maximum(variance - each.var(axis=(1, 2), dtype=float), 0)) for each in (pooled, means)
    )
    return np.where(_remember(means, variance, length) & (length >= 16 or not began_apart), plain, nested)


def _remember(means: np.ndarray, variance: np.ndarray, length: int) -> np.ndarray:
    """Whether a chain's halves share more of the variance than chance, or a correlation time of 8 draws, explains."""
    first, second = np.moveaxis(means - means.mean(axis=1, keepdims=True, dtype=float), 2, 0)
    products = first * second
    error = products.std(axis=1) / np.sqrt(products.shape[1])
    return products.mean(axis=1) - 4 * error > variance * np.clip(16 / length**2, 0.02, 0.3 + 0.4 / length)


def effective_size(means: np.ndarray, variance: np.ndarray, length: int) -> np.ndarray:
    total = means[0].size * length
    return np.minimum(
        means.shape[1] * variance / means.mean(axis=2).var(axis=1, ddof=1, dtype=float), total * np.log10(total)
    )
