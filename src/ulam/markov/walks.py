"""Simulate a chain by Walker's alias method: each step is one look-up, whatever the number of states."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ulam.core.recent import Recent
from ulam.core.threads import for_each

_NATIVE = 200_000  # steps, from which loading the compiler pays
_ABREAST = 6  # walks on one thread
_LOW = 2**32 - 1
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


def _step(word_at: Callable[[Any], Any], place: Any, bits: Any, ones: Any) -> Any:
    """On Python's integers or JAX's. The top of 64 random bits times the count picks a cell; the rest is a coin."""
    count = place >> 32
    first = 3 * ((place & _LOW) + ((bits >> 32) * count + ((bits & _LOW) * count >> 32) >> 32))
    return word_at(first + 1 + ((bits * count & ones) > word_at(first)))


def walk(aliases: Aliases, start: int, steps: int, rng: np.random.Generator) -> np.ndarray:
    path = np.empty(steps + 1, np.int64)
    path[0] = start
    if steps >= _NATIVE:
        _in_stretches(aliases, path, rng)
        return path
    place, places = int(aliases.places[start]), []
    for bits in rng.integers(2**64, size=steps, dtype=np.uint64).tolist():
        places.append((place := _step(aliases.cells.item, place, bits, 2**64 - 1)) & _LOW)
    path[1:] = aliases.owners[places]
    return path


def _in_stretches(aliases: Aliases, path: np.ndarray, rng: np.random.Generator) -> None:
    """One walk would wait for each look-up in turn. So several set out from the present state at once.

    Each is cut where it first comes back to that state after a set time. The chain starts afresh there, so the next can
    follow on. One that does not come back ends the round, and if that keeps happening, one walks alone.
    """
    count, done, failures = len(aliases.places), 0, 0
    length = 1 << min(18, max(16, (48 * count).bit_length()))
    late = length - min(length // 2, 6 * count + 256)
    while (left := len(path) - 1 - done) > 0:
        home, is_alone = path[done], failures > 2 or left < 3 * length
        before, team, pieces = done, (1, 1, 1 << 15) if is_alone else (2, _ABREAST, length), []
        for stretch in _walkers(aliases, home, *team, rng):
            returns = np.flatnonzero(stretch[late:] == home)
            used = stretch[: late + returns[0] + 1 if len(returns) and not is_alone else None][: len(path) - 1 - done]
            pieces.append((path[done + 1 : done + 1 + len(used)], used))
            done += len(used)
            if not len(returns):
                break
        for_each(lambda piece: np.copyto(*piece), pieces)
        failures = failures + 1 if done - before <= 2 * length else 0


def _walkers(
    aliases: Aliases, home: int, threads: int, abreast: int, length: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Independent walks from one state. How many there are does not depend on the processor."""
    import jax.numpy as jnp
    from jax import lax

    from ulam.engine import Batched, random
    from ulam.engine.arrays import at
    from ulam.engine.batch import requested_engine

    def run(shared: Any, stream: Any) -> Any:
        words, owners, place = shared

        def advance(carry: Any, _: None) -> Any:
            stream, places = carry[0], []
            for place in carry[1]:
                stream, bits = random.next_bits(stream)
                places.append(_step(lambda k: at(words, k.astype(jnp.uint32)), place, bits, np.uint64(2**64 - 1)))
            return (stream, places), [at(owners, place.astype(jnp.uint32)) for place in places]

        return lax.scan(advance, (stream, [place] * abreast), length=length)[1]

    arguments = (
        (aliases.cells.ravel(), aliases.owners, aliases.places[home]),
        tuple(rng.integers(1, 2**63, (4, threads), np.uint64)),
    )
    key = len(aliases.cells), abreast, length, requested_engine()
    return [row for rows in _kernels.get(key, lambda: Batched(run, *arguments, width=1))(*arguments) for row in rows]
