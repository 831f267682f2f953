"""Sweeps of a field in which a pair of neighbours counts only by whether they agree.

Every field of binary variables with finite tables over pairs is of this kind.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import random
from ulam.engine.arrays import at, only_if, put
from ulam.fields.factors import Factors
from ulam.gibbs.clusters import Bonds, flip_clusters
from ulam.gibbs.model import Level, Stream

_DEGREES = np.array([2, *np.outer(2 ** np.arange(29), [4, 6]).flat])  # Rows are padded to these lengths.
_UNROLLED = 12
_LARGEST_LOG = 600  # of a product of weights


class Rows(NamedTuple):
    """Variables with as many neighbours each. With two values, `own` and `couplings` make up the odds of value 0."""

    variables: Any
    neighbours: Any
    couplings: Any
    own: Any


class Network(NamedTuple):
    rows: tuple[Rows, ...]
    bonds: Bonds


class Potts(NamedTuple):
    """If it `multiplies`, each level has rows of its own, with weights for logs. A sweep then needs no exponential."""

    values: int
    multiplies: bool
    has_clusters: bool
    tallies: bool
    is_coloured: bool = False  # whether no variables of one `Rows` are neighbours, so that they are drawn at once

    def prepared(self, data: Network, weights: np.ndarray) -> Network:
        if not self.multiplies or len(weights) == 1:  # Those of the target are kept with the field.
            return data
        return data._replace(rows=weighed(data.rows, weights[:, 0]))

    def move(self, data: Network, level: Level, state: Array, notes: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        def update(carry: tuple[Array, Any, Stream], row: Rows) -> tuple[tuple[Array, Any, Stream], None]:
            state, notes, stream = carry
            stream, u = random.next_uniform(stream)
            value, shares = self._draw(self._gather(row, state), level.weights[0], u)
            if self.tallies:
                notes = only_if(
                    level.is_cold, lambda: put(notes, row.variables, at(notes, row.variables) + shares), notes
                )
            return (put(state, row.variables, value), notes, stream), None

        for rows in data.rows:
            if self.multiplies:
                rows = rows._replace(couplings=at(rows.couplings, level.rung), own=at(rows.own, level.rung))
            carry = state, notes, stream
            state, notes, stream = (
                self._at_once(level, rows, *carry) if self.is_coloured else lax.scan(update, carry, rows)[0]
            )
        if self.has_clusters:
            state, stream = flip_clusters(data.bonds, level.weights[0], state, stream)
        return state, notes, stream

    def _at_once(self, level: Level, rows: Rows, state: Array, notes: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        stream, key = random.next_key(stream)

        def draw(row: Rows) -> tuple[Array, Array]:
            return self._draw(self._gather(row, state), level.weights[0], random.uniform(key, row.variables, 0))

        values, shares = jax.vmap(draw)(Rows(*(jnp.broadcast_to(x, (len(rows.variables), *x.shape[1:])) for x in rows)))
        options: dict[str, Any] = {"unique_indices": True, "mode": "promise_in_bounds"}
        if self.tallies:
            notes = notes.at[rows.variables].add((shares * level.is_cold).astype(notes.dtype), **options)
        return state.at[rows.variables].set(values.astype(state.dtype), **options), notes, stream

    def _gather(self, row: Rows, state: Array) -> Array:
        def include(total: Array, edge: tuple[Array, Array]) -> tuple[Array, None]:
            value, coupling = at(state, edge[0]), edge[1]
            counts = value > 0 if self.values == 2 else value == jnp.arange(self.values, dtype=value.dtype)
            term = jnp.where(counts, coupling, float(self.multiplies))
            return total * term if self.multiplies else total + term, None

        total = row.own
        if len(row.neighbours) > _UNROLLED:
            return lax.scan(include, total, (row.neighbours, row.couplings))[0]
        for edge in zip(row.neighbours, row.couplings):
            total, _ = include(total, edge)
        return total

    def _draw(self, total: Array, beta: Array, u: Array) -> tuple[Array, Array]:
        """A value, and its conditional law: with two values, the chance of value 1."""
        if self.values == 2:
            whole = 1 + (total if self.multiplies else jnp.exp(beta * total))
            return u * whole < 1, 1 / whole
        weights = total if self.multiplies else jnp.exp(beta * (total - total.max()))
        sums = jnp.cumsum(weights)
        return jnp.sum(sums < u * sums[-1]), weights / sums[-1]

    def terms(self, data: Network, state: Array) -> Array:
        def edge(total: Array, bond: tuple[Array, Array]) -> tuple[Array, None]:
            (first, second), coupling = bond
            return total + jnp.where(at(state, first) == at(state, second), coupling, 0.0), None

        unary = data.bonds.unary
        if self.values == 2:
            own = jnp.where(state > 0, unary[:, 1], unary[:, 0])
        else:
            own = jnp.take_along_axis(unary, state[:, None].astype(jnp.uint32), 1, mode="clip")
        if self.is_coloured:
            return jnp.stack([own.sum() + jax.vmap(edge, (None, 0))(jnp.zeros(()), data.bonds[:2])[0].sum(), 0.0])
        return jnp.stack([lax.scan(edge, own.sum(), data.bonds[:2])[0], 0.0])


def bonds_of(factors: Factors) -> tuple[Bonds, float] | None:
    """The field in this form, and the constant that is left over; or None if it has another form."""
    k, constant = factors.unary.shape[1], factors.constant
    if k == 1 or any(group.tables.shape[1:] != (k, k) or group.tables.min() == -np.inf for group in factors.groups):
        return None
    unary, couplings = factors.unary, [np.empty(0)]
    for scopes, tables, scales in factors.groups:
        ones = np.ones(len(scopes))
        if k == 2:
            (a, b), (c, d) = np.moveaxis(tables, 0, 2)
            coupling = (a + d - b - c) / 2
            base = a - coupling
            for variables, slope in zip(scopes.T, (c - base, b - base)):
                if slope.any():
                    unary = unary + np.bincount(variables, ones * scales * slope, len(unary))[:, None] * [0, 1]
        else:
            base, is_equal = tables[:, 0, 1], np.eye(k, dtype=bool)
            coupling = tables[:, 0, 0] - base
            if (tables != np.where(is_equal, tables[:, :1, :1], tables[:, :1, 1:2])).any():
                return None
        constant += float(ones @ np.broadcast_to(scales * base, len(ones)))
        couplings.append(np.multiply(ones, scales * coupling, out=ones))
    edges = [np.empty((0, 2), np.int32), *(group.scopes for group in factors.groups)]
    return Bonds(_joined(edges).view(np.uint32), _joined(couplings), unary), constant


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    """The first is empty. A lone other one is not copied."""
    return parts[1] if len(parts) == 2 else np.concatenate(parts)


def can_multiply(bonds: Bonds) -> bool:
    count, strengths = len(bonds.unary), abs(bonds.couplings)
    return bool(np.max(sum(np.bincount(ends, strengths, count) for ends in bonds.edges.T)) < _LARGEST_LOG / 3)


def matrix_of(bonds: Bonds) -> Any:
    from scipy.sparse import csr_array

    half = csr_array((bonds.couplings, bonds.edges.view(np.int32).T), shape=(len(bonds.unary),) * 2)
    return half + half.T


def rows_of(bonds: Bonds, is_free: np.ndarray, colours: np.ndarray | None = None) -> tuple[Rows, ...]:
    """With `colours`, each has one; and couplings that all its variables share, or `own` terms, have a single row."""
    matrix, k = matrix_of(bonds), bonds.unary.shape[1]
    degrees, found = np.diff(matrix.indptr), []
    groups = np.searchsorted(_DEGREES, degrees) + (0 if colours is None else len(_DEGREES) * colours.astype(int))
    for group in np.flatnonzero(np.bincount(groups[is_free])):
        kind, variables = group % len(_DEGREES), np.flatnonzero((groups == group) & is_free)
        # A variable's update need not wait for the one before, unless that is its neighbour.
        variables = np.concatenate([variables[::2], variables[1::2]]) if colours is None else variables
        part, is_edge = matrix[variables], np.arange(_DEGREES[kind]) < degrees[variables, None]
        neighbours, couplings = np.zeros(is_edge.shape, np.uint32), np.zeros(is_edge.shape)
        neighbours[is_edge], couplings[is_edge] = part.indices, part.data
        own = bonds.unary[variables]
        if k == 2:
            own = own[:, 0] - own[:, 1] + couplings @ np.ones(_DEGREES[kind])
            couplings *= -2
        else:
            own -= own.max(axis=1, keepdims=True)
        couplings, own = (x[:1].copy() if colours is not None and (x == x[0]).all() else x for x in (couplings, own))
        found.append(Rows(variables.astype(np.uint32), neighbours, couplings, own))
    return tuple(found)


def weighed(logs: tuple[Rows, ...], betas: np.ndarray) -> tuple[Rows, ...]:
    def exp(array: np.ndarray) -> np.ndarray:
        heated = np.multiply.outer(betas, array)
        with np.errstate(over="ignore"):
            return np.exp(heated, out=heated)

    return tuple(rows._replace(couplings=exp(rows.couplings), own=exp(rows.own)) for rows in logs)
