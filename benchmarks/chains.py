"""Finite chains with known stationary laws, none of them reversible."""

import numpy as np
from scipy import sparse


def from_flows(flows):
    """The chain with these flows between its states, and its law. As much must flow into each state as out of it."""
    totals = flows.sum(axis=1)
    return sparse.diags_array(1 / totals) @ flows if sparse.issparse(flows) else flows / totals[
        :, None
    ], totals / totals.sum()


def nearly_apart(count, blocks, rng, link=1e-14):
    """Dense, in blocks of unequal weight that are joined by probabilities near `link`."""
    labels, flows = np.arange(count) * blocks // count, rng.random((count, count))
    flows = (flows + flows.T) * np.where(labels[:, None] == labels, 1.0 + labels, link * count / blocks)
    for block in range(blocks):
        ring = rng.permutation(np.flatnonzero(labels == block))
        flows[ring, np.roll(ring, 1)] += count / blocks
    return from_flows(flows)


def whirling_grid(side, rng, scales=None):
    """Each square of a grid carries a flow round itself. `scales` multiplies those of each row."""
    corners = np.arange(side**2).reshape(side, side)[:-1, :-1].ravel()
    loop = np.array([corners, corners + 1, corners + side + 1, corners + side])
    strengths = (0.1 + rng.random(len(corners))) * (1 if scales is None else np.repeat(scales, side - 1))
    return from_flows(sparse.csr_array((np.tile(strengths, 4), (loop.ravel(), np.roll(loop, 1, 0).ravel()))))


def random_graph(count, rng):
    """A ring through all states, and random triangles."""
    ring, triangles = rng.permutation(count), rng.integers(count, size=(3, count))
    ends = np.r_[ring, triangles.ravel()], np.r_[np.roll(ring, 1), np.roll(triangles, 1, 0).ravel()]
    return from_flows(sparse.csr_array((np.r_[np.ones(count), np.tile(0.1 + 3 * rng.random(count), 3)], ends)))
