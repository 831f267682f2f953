"""Simulate a chain by Walker's alias method: each step is one look-up, whatever the number of states."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ulam.core.recent import Recent

_NATIVE = 200_000  # steps, from which loading the compiler pays
_CHUNK = 1 << 15
_kernels: Recent[Any] = Recent(16)


class Aliases(NamedTuple):
    """A state has a cell for each of its moves. A `place` is the first cell of a state, and above that their number."""

    cells: Any  # (cell, 3): a threshold for 64 random bits, and the places to go to at or under it and over it
    places: Any  # of each state
    owners: Any  # of each cell


def aliases_of(matrix: Any) -> Aliases:
    """All rows at once. In whole numbers, what a row's light cells lack is exactly what its heavy ones have over."""
    rows = sparse.csr_array(matrix)
    counts, firsts, bits = np.diff(rows.indptr), rows.indptr[:-1], min(52, 62 - rows.nnz.bit_length())
    owners, full = np.repeat(np.arange(len(counts), dtype=np.int32), counts), 1 << bits
    weights = (rows.data * counts[owners] * full).astype(np.int64)
    largest = np.flatnonzero(weights == np.maximum.reduceat(weights, firsts)[owners])
    weights[largest[np.searchsorted(largest, firsts)]] += counts.astype(np.int64) * full - np.add.reduceat(
        weights, firsts
    )
    light, heavy = np.flatnonzero(weights < full), np.flatnonzero(weights > full)
    lacking, over, aliases = np.cumsum(full - weights[light]), np.cumsum(weights[heavy] - full), np.arange(rows.nnz)
    aliases[light] = heavy[np.searchsorted(over, lacking - (full - weights[light]), "right")]
    aliases[heavy[:-1]] = heavy[1:]
    weights[heavy] = full - (lacking[np.searchsorted(lacking, over)] - over)
    places = firsts.astype(np.uint64) | (counts.astype(np.uint64) << 32)
    targets = places[rows.indices]
    thresholds = (weights.astype(np.uint64) << (64 - bits)) - np.uint64(1)  # A full cell wraps round to all ones.
    return Aliases(
        np.column_stack([thresholds, np.where(weights > 0, targets, targets[aliases]), targets[aliases]]),
        places,
        owners,
    )


def _step(cell_at: Callable[[Any], Any], place: Any, pick: Any, coin: Any, where: Callable[..., Any]) -> Any:
    """From two random words of 64 bits, as Python's integers or JAX's."""
    threshold, under, over = cell_at((place & 0xFFFFFFFF) + ((pick >> 32) * (place >> 32) >> 32))
    return where(coin <= threshold, under, over)


def walk(aliases: Aliases, start: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    path, place = np.empty(steps + 1, np.int64), int(aliases.places[start])
    path[0] = start
    if steps >= _NATIVE:
        _natively(aliases, place, path[1:], rng)
        return path
    places = []
    for pick, coin in rng.integers(2**64, size=(steps, 2), dtype=np.uint64).tolist():
        place = _step(lambda k: aliases.cells[k].tolist(), place, pick, coin, lambda is_so, a, b: a if is_so else b)
        places.append(place & 0xFFFFFFFF)
    path[1:] = aliases.owners[places]
    return path


def _natively(aliases: Aliases, place: int, path: np.ndarray, rng: np.random.Generator) -> None:
    import jax.numpy as jnp
    from jax import lax

    from ulam.engine import Batched, random
    from ulam.engine.batch import grouped, requested_engine

    def chunk(aliases: Aliases, carry: Any) -> Any:
        def at(array: Any, index: Any) -> Any:
            return lax.dynamic_index_in_dim(array, index.astype(jnp.uint32), 0, False, allow_negative_indices=False)

        def advance(carry: Any, _: None) -> Any:
            stream, pick = random.next_bits(carry[1])
            stream, coin = random.next_bits(stream)
            place = _step(lambda k: at(aliases.cells, k), carry[0], pick, coin, jnp.where)
            return (place, stream), at(aliases.owners, place)

        return lax.scan(advance, carry, length=_CHUNK)

    words = [np.array([[word]], np.uint64) for word in (place, *rng.integers(1, 2**63, size=4))]
    example, carry = (words[0][0], tuple(word[0] for word in words[1:])), (words[0], tuple(words[1:]))
    key = aliases.cells.shape, aliases.places.shape, requested_engine()
    states = grouped(1, (_CHUNK,), np.int32, 1)
    call = _kernels.get(key, lambda: Batched(chunk, aliases, example, width=1)).bound(aliases, carry, (carry, states))
    for first in range(0, len(path), _CHUNK):
        call()
        path[first : first + _CHUNK] = states[0, : len(path) - first, 0]
