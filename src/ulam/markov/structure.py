"""What follows from which moves are possible: classes, periods, and potentials along a tree."""

from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ulam.markov.matrices import part_of

_BALANCED = 1e-13  # the relative error of detailed balance that rounding alone explains


def reached(matrix: Any, sources: np.ndarray, passable: np.ndarray | None = None) -> np.ndarray:
    """Whether each state can be reached from the `sources`, a mask, going on only from those that are `passable`."""
    passable = np.ones(len(sources), bool) if passable is None else passable | sources
    if sparse.issparse(matrix):
        graph = sparse.vstack(
            [sparse.diags_array(passable * 1.0) @ (matrix > 0), sparse.csr_array(sources[None] * 1.0)]
        )
        graph = sparse.csr_array(graph)
        graph.resize((len(sources) + 1,) * 2)
        graph.eliminate_zeros()
        seen = np.zeros(len(sources) + 1, bool)
        seen[csgraph.breadth_first_order(graph, len(sources), return_predecessors=False)] = True
        return seen[:-1]
    seen, front = sources.copy(), sources
    while front.any() and not seen.all():
        front = matrix[front & passable].any(axis=0) & ~seen
        seen |= front
    return seen


def recurrent_classes(matrix: Any) -> list[np.ndarray]:
    """In the order of their first states."""
    count = matrix.shape[0]
    if not sparse.issparse(matrix) and all(reached(each, np.arange(count) == 0).all() for each in (matrix, matrix.T)):
        return [np.arange(count)]
    graph = sparse.csr_array(matrix)
    _, labels = csgraph.connected_components(graph, connection="strong")
    origins = np.repeat(labels, np.diff(graph.indptr))
    states = np.flatnonzero(~np.isin(labels, origins[origins != labels[graph.indices]]))
    states = states[np.argsort(labels[states], kind="stable")]
    return sorted(np.split(states, np.flatnonzero(np.diff(labels[states])) + 1), key=lambda each: each[0])


def period(matrix: Any, states: np.ndarray, is_sticky: np.ndarray) -> int:
    """Of a class: the greatest divisor of the amounts by which its moves fall short of going one level deeper."""
    if is_sticky[states].any():
        return 1
    graph = sparse.coo_array(part_of(matrix, states, states))
    depths = depths_from(graph.tocsr(), 0)
    return int(np.gcd.reduce(depths[graph.row] + 1 - depths[graph.col]))


def depths_from(graph: Any, root: int) -> np.ndarray:
    """The fewest moves to each state; −1 where there is no way."""
    order, parents = csgraph.breadth_first_order(graph, root)
    depths = np.full(len(parents), -1)
    depths[order] = _along_tree(parents, (parents >= 0).astype(int))[order]
    return depths


def _along_tree(parents: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """The sums of `steps` from the roots, where they are 0. Each round doubles the stretch that a state has summed."""
    ancestors = np.where(parents < 0, np.arange(len(parents)), parents)
    while (ancestors != ancestors[ancestors]).any():
        steps, ancestors = steps + steps[ancestors], ancestors[ancestors]
    return steps


def potentials(matrix: Any, tolerance: float = _BALANCED) -> tuple[np.ndarray, bool]:
    """The log weights that detailed balance gives along a tree of two-way moves, and whether all moves then balance."""
    graph = sparse.csr_array(matrix)
    two_way = graph.multiply(graph.T > 0).tocsr()
    order, parents = csgraph.breadth_first_order(two_way, 0)
    steps, children = np.zeros(len(parents), np.longdouble), order[1:]
    if len(children):
        forth, back = (
            graph[pair].astype(np.longdouble) for pair in ((parents[children], children), (children, parents[children]))
        )
        steps[children] = np.log(forth / back)
    logs = _along_tree(parents, steps)
    if len(order) < len(parents) or two_way.nnz < graph.nnz:
        return logs, False
    table, back = graph.sorted_indices().tocoo(), graph.T.tocsr().sorted_indices().data
    misses = (logs[table.row] - logs[table.col]).astype(float) + np.log(table.data) - np.log(back)
    return logs, bool(abs(misses).max() <= tolerance + 100 * np.finfo(logs.dtype).eps * abs(logs).max())
