"""Hundreds of short chains, in superchains: runs of neighbours that started from one point.

No such chain need be long enough to show its own autocorrelation, so they are judged by the scatter of their means.
The arrays may be NumPy's or JAX's.
"""

from typing import Any

import numpy as np

SUPERCHAINS = 16


def superchain_of(chains: int) -> np.ndarray:
    """The last takes any that are left over."""
    return np.minimum(np.arange(chains) // (chains // SUPERCHAINS), SUPERCHAINS - 1)


def nested_r_hat(means: Any, variance: Any, length: Any, began_apart: Any) -> Any:
    """From the means `(quantity, chain, 2)` of half chains of this length, and the variance of all draws.

    It compares the halves of the superchains, as split R-hat does those of chains. Unless each began at a point of
    its own, they would agree however little they had mixed. So chains that plainly remember their starts get the
    ordinary R-hat, unless the superchains `began_apart` and the chains are too short to be expected to forget.
    """
    (count, chains, _), xp = means.shape, means.__array_namespace__()
    pooled = (
        means[:, : chains // SUPERCHAINS * SUPERCHAINS].reshape(count, SUPERCHAINS, -1, 2).mean(axis=2, dtype=float)
    )
    nested, plain = (
        xp.sqrt(variance / xp.maximum(variance - each.var(axis=(1, 2), dtype=float), 0)) for each in (pooled, means)
    )
    is_excused = (length < 16) & began_apart
    return xp.where(is_excused | ~_remember(means, variance, length), nested, plain)


def _remember(means: Any, variance: Any, length: Any) -> Any:
    """Whether a chain's halves share more of the variance than chance, or a correlation time of 8 draws, explains."""
    products = (means - means.mean(axis=1, keepdims=True, dtype=float)).prod(axis=2)
    error = products.std(axis=1) / products.shape[1] ** 0.5
    allowed = means.__array_namespace__().clip(16 / length**2, 0.02, 0.3 + 0.4 / length)
    return products.mean(axis=1) - 4 * error > variance * allowed


def effective_size(means: Any, variance: Any, length: Any) -> Any:
    total, xp = means[0].size * length, means.__array_namespace__()
    return xp.minimum(
        means.shape[1] * variance / means.mean(axis=2).var(axis=1, ddof=1, dtype=float), total * xp.log10(total)
    )
