"""The diagnostics of many chains, on the GPU that holds their draws.

Ranks are taken among a few thousand of the draws, which saves a sort and moves the bulk ESS by under 1%, and
the tail ESS by up to 10%.
The draws come in blocks of one shape, so that a longer run compiles nothing new.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri

from ulam.engine import gpu
from ulam.stats import superchains
from ulam.stats.diagnostics import TAILS, Diagnostics

_KNOTS, _ROOM = 4095, 32


class Block(NamedTuple):
    table: Any  # (quantity, chain, room)
    length: int  # the draws that it holds


def blocks_of(table: np.ndarray) -> list[Block]:
    """For draws that are not on the GPU."""
    length = table.shape[2]
    return [
        Block(table.take(np.arange(start, start + _ROOM), axis=2, mode="clip"), min(_ROOM, length - start))
        for start in range(0, length, _ROOM)
    ]


def diagnose(table: np.ndarray, blocks: Sequence[Block], began_apart: bool) -> Diagnostics:
    """As `stats.diagnostics.diagnose` on `table`, of which `blocks` are a copy."""
    _, chains, length = table.shape
    half, first, numbers = length // 2, 0, np.arange(_KNOTS)
    knots = np.sort(table[:, numbers * chains // _KNOTS, numbers % length], axis=1)
    folded = np.sort(abs(knots - knots[:, _KNOTS // 2, None]), axis=1)
    with gpu.in_use():
        landmarks, sums = jax.device_put((knots, folded)), jnp.zeros((len(table), 4, 2, chains, 2))
        for block in blocks:
            places = np.where(np.arange(block.table.shape[2]) < block.length, first, np.nan)
            places += np.arange(len(places))
            sums = _tallied(sums, block.table, np.c_[places < half, places >= length - half], *landmarks)
            first += block.length
        return Diagnostics(*jax.device_get(_judged(sums, np.float64(half), began_apart)))


@jax.jit
def _tallied(sums: Any, table: Any, halves: Any, knots: Any, folded: Any) -> Any:
    """Add to the sums `(quantity, series, power, chain, half)` of the scores, the folded scores and the two tails."""
    scores = ndtri((jnp.arange(_KNOTS + 1) + 0.5) / (_KNOTS + 1))

    def of_quantity(draws: Any, knots: Any, folded: Any) -> Any:
        pairs = (knots, draws), (folded, abs(draws - knots[_KNOTS // 2]))
        ranks = [jnp.searchsorted(*pair, method="scan_unrolled") for pair in pairs]
        series = jnp.stack([*(scores[rank] for rank in ranks), *(draws <= knots[int(_KNOTS * p)] for p in TAILS)])
        return (jnp.stack([series, series**2], axis=1)[..., None] * halves).sum(axis=3)

    return sums + jax.vmap(of_quantity)(table, knots, folded)


@jax.jit
def _judged(sums: Any, half: Any, began_apart: Any) -> tuple[Any, Any, Any]:
    means, squares = jnp.moveaxis(sums.reshape(-1, *sums.shape[2:]) / half, 1, 0)
    square = squares.mean(axis=(1, 2))
    variance = square - means.mean(axis=(1, 2)) ** 2
    variance = jnp.where(variance > 1e-12 * square, variance, jnp.nan)
    bulk, _, *tails = superchains.effective_size(means, variance, half).reshape(-1, 4).T
    r_hat = superchains.nested_r_hat(means, variance, half, began_apart).reshape(-1, 4)
    tail = jnp.nan_to_num(jnp.stack(tails), nan=means[0].size * half).min(axis=0)
    return bulk, jnp.where(jnp.isnan(bulk), jnp.nan, tail), jnp.fmax(r_hat[:, 0], r_hat[:, 1])
