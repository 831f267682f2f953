"""Diagnostics of very many whole numbers, from the sums of their half chains. They take one pass, and no sort."""

import numpy as np

from ulam.core.devices import CROWD
from ulam.core.threads import for_each
from ulam.stats.diagnostics import Diagnostics
from ulam.stats.superchains import nested_r_hat

_BLOCK = 1 << 13  # quantities at a time


def diagnose_by_moments(draws: np.ndarray, began_apart: bool = True) -> Diagnostics:
    """For `(quantity, chain, draw)`: the split R-hat, and the ESS that the half chains' scatter implies."""
    count, chains, length = draws.shape
    half, found = length // 2, np.full((2, count), np.nan)
    largest = int(draws.max())
    sums_as = np.min_scalar_type(-half * largest**2 - 1)

    def work(start: int) -> None:
        columns = slice(start * _BLOCK, (start + 1) * _BLOCK)
        block = draws[columns].transpose(1, 2, 0)
        halves = block[:, :half], block[:, -half:]
        means = np.vstack([part.sum(axis=1, dtype=sums_as) for part in halves]) / half
        mean = squares = means.mean(axis=0)
        if largest > 1:
            squares = sum(np.einsum("ijk,ijk->k", x, x, dtype=float) for x in halves) / (2 * chains * half)
        total, between = squares - mean**2, means.var(axis=0)
        with np.errstate(divide="ignore", invalid="ignore"):
            unbiased, within = between / (1 - 0.5 / chains), np.maximum(total - between, 0)
            found[0, columns] = 2 * chains * np.minimum(total / unbiased, half * np.log10(2 * chains * half))
            found[1, columns] = np.sqrt((unbiased / within + 1) * (1 - 1 / half))
            if chains >= CROWD:
                found[1, columns] = nested_r_hat(means.reshape(2, chains, -1).T, total, half, began_apart)

    if half >= 2:
        for_each(work, range(-(-count // _BLOCK)))
    return Diagnostics(found[0], found[0], found[1])
