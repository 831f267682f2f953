"""The cluster move of Swendsen and Wang (1987), for couplings of either sign, with fields.

A random pairing of the values makes each variable a spin between its value and that value's partner.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import random
from ulam.engine.arrays import at, only_if, put
from ulam.gibbs.model import Stream

_FEW = 0.1  # the share of the couplings that may be against agreement


class Bonds(NamedTuple):
    """The log density is the sum of `unary` at the values, and of the `couplings` of the edges whose ends agree."""

    edges: Any
    couplings: Any
    unary: Any


def flip_clusters(bonds: Bonds, beta: Array, state: Array, stream: Stream) -> tuple[Array, Stream]:
    count, k = bonds.unary.shape
    stream, u = random.next_uniform(stream)
    pivot = jnp.floor(u * k).astype(jnp.int32)

    def partner(value: Array) -> Array:
        return 1 - value if k == 2 else jnp.where(value > pivot, pivot + k - value, pivot - value).astype(value.dtype)

    def root(parents: Array, variable: Array) -> Array:
        return lax.while_loop(lambda here: at(parents, here) != here, lambda here: at(parents, here), variable)

    def join(carry: tuple[Array, Stream], bond: tuple[Array, Array]) -> tuple[tuple[Array, Stream], None]:
        (parents, stream), ((first, second), coupling) = carry, bond
        stream, u = random.next_uniform(stream)
        a, b = at(state, first), at(state, second)
        is_bound = (b == jnp.where(coupling > 0, a, partner(a))) & (u > jnp.exp(-beta * abs(coupling)))

        def merged() -> Array:
            roots = root(parents, first), root(parents, second)
            lowest, result = jnp.minimum(*roots), parents
            for variable in (*roots, first, second):
                result = put(result, variable, lowest)
            return result

        return (only_if(is_bound, merged, parents), stream), None

    def weigh(variable: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        parents, losses = carry
        top = at(parents, at(parents, variable))  # A parent has a lower number, so it knows its root already.
        own, value = at(bonds.unary, variable), at(state, variable)
        return put(parents, variable, top), put(losses, top, at(losses, top) + at(own, value) - at(own, partner(value)))

    def flip(variable: Array, carry: tuple[Array, Array, Stream]) -> tuple[Array, Array, Stream]:
        new, losses, stream = carry
        stream, u = random.next_uniform(stream)
        top, value = at(parents, variable), at(state, variable)
        flips = lax.cond(
            top == variable,
            lambda: u * (1 + jnp.exp(beta * at(losses, top))) < 1,
            lambda: at(losses, top) == -jnp.inf,
        )
        marked = put(losses, variable, jnp.where(flips, -jnp.inf, jnp.inf))
        return put(new, variable, jnp.where(flips, partner(value), value)), marked, stream

    (parents, stream), _ = lax.scan(join, (jnp.arange(count, dtype=jnp.uint32), stream), bonds[:2])
    parents, losses = lax.fori_loop(0, count, weigh, (parents, jnp.zeros(count)))
    new, _, stream = lax.fori_loop(0, count, flip, (state, losses, stream))
    return new, stream


def clusters_pay(bonds: Bonds) -> bool:
    """Whether the couplings are nearly free of frustration. If not, one cluster soon spans everything."""
    from scipy.sparse import coo_array, csgraph

    (count, k), is_against = bonds.unary.shape, bonds.couplings < 0
    if -bonds.couplings[is_against].sum() < _FEW * abs(bonds.couplings).sum():
        return True
    # With a node for each value of each spin, a frustrated loop leads from one value to the other.
    first, second = bonds.edges.T.astype(np.int64)
    ends = np.r_[first, first + count], np.r_[second + count * is_against, second + count * ~is_against]
    _, parts = csgraph.connected_components(coo_array((np.ones(len(ends[0]), bool), ends), (2 * count,) * 2), False)
    return bool(k == 2 and is_against.any() and (parts[:count] != parts[count:]).all())
