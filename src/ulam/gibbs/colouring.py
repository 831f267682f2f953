"""Colour a graph so that no neighbours are alike."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import Batched
from ulam.engine.arrays import at, put

_MOST = 64  # colours: the bits of a word. It also stands for none.


def colours_of(matrix: Any) -> np.ndarray | None:
    """Each variable in turn takes the first that is free, which gives a lattice two. None if that takes too many."""
    arguments = (matrix.indptr, matrix.indices), np.full((1, matrix.shape[0]), _MOST, np.uint8)
    colours = (
        Batched(_greedy, *arguments, engine="lanes", width=1)(*arguments)[0] if matrix.nnz else 0 * arguments[1][0]
    )
    return colours if colours.max() < _MOST else None


def _greedy(graph: tuple[Array, Array], blank: Array) -> Array:
    starts, neighbours = graph

    def choose(variable: Array, colours: Array) -> Array:
        def include(edge: Array, used: Array) -> Array:
            return used | (jnp.uint64(1) << at(colours, at(neighbours, edge)).astype(jnp.uint64))

        used = lax.fori_loop(at(starts, variable), at(starts, variable + 1), include, jnp.uint64(0))
        return put(colours, variable, lax.population_count(used & ~(used + 1)))

    return lax.fori_loop(0, len(blank), choose, blank)
