"""Eliminate a large sparse system: first the states with few neighbours, many at a time, then by nested dissection."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from ulam.core.threads import one_blas_thread
from ulam.markov import fronts
from ulam.markov.fronts import Step
from ulam.markov.matrices import off_diagonal
from ulam.markov.structure import depths_from

_LEAF, _WIDEST = 160, 6000  # states in a front
_MOST_KEPT = 1 << 27  # numbers in all steps: 1 GB
_FEW_NEIGHBOURS = 12


class TooWide(Exception):
    """Elimination would not fit in memory."""


class System(NamedTuple):
    moves: Any
    slack: np.ndarray
    load: np.ndarray
    states: np.ndarray


def eliminate(system: System, is_left: bool, width: int) -> list[Step]:
    steps = []
    while len(system.states) > _LEAF and (thinned := _thinned(system, is_left)):
        system, step = thinned
        steps.append(step)
    with one_blas_thread():
        return steps + _Dissection(system, is_left, width).run()


def _thinned(system: System, is_left: bool) -> tuple[System, Step] | None:
    """Without a set of states of which none is next to another, if there is a large one that adds few moves."""
    moves, slack, load, states = system
    graph = sparse.csr_array(moves + moves.T)
    degrees = np.diff(graph.indptr)
    is_open, is_chosen = degrees <= _FEW_NEIGHBOURS, np.zeros(len(slack), bool)
    ranks = np.random.default_rng(0).random(len(slack)) + 1 / (1 + degrees) * 100
    for _ in range(3):
        rivals = np.maximum.reduceat(np.r_[(ranks * is_open)[graph.indices], 0], graph.indptr[:-1]) * (degrees > 0)
        is_chosen |= is_open & (ranks > rivals)
        is_open &= ~is_chosen & (graph @ (is_chosen * 1.0) == 0)
    if not is_chosen.mean() > 0.08:
        return None
    own, rest = np.flatnonzero(is_chosen), np.flatnonzero(~is_chosen)
    staying = moves[rest]
    out, back = moves[own][:, rest], staying[:, own]
    leaving = slack[own] + out.sum(axis=1)
    onward, base = sparse.diags_array(1 / leaving) @ out, load[own] / leaving
    coupling = sparse.diags_array(1 / leaving) @ back.T if is_left else onward
    new_load = load[rest] + (base @ out if is_left else back @ base)
    smaller = System(
        off_diagonal(staying[:, rest] + back @ onward),
        slack[rest] + back @ (slack[own] / leaving),
        new_load,
        states[rest],
    )
    return smaller, Step(states[own], states[rest], base, coupling)


class _Dissection:
    def __init__(self, system: System, is_left: bool, width: int) -> None:
        self._system, self._is_left, self._width = system, is_left, width
        self._ways = system.moves, system.moves.T.tocsr()
        self._places = np.zeros(len(system.slack), int)  # in the front at hand
        self._is_gone, self._steps, self._kept = np.zeros(len(system.slack), bool), list[Step](), 0

    def run(self) -> list[Step]:
        graph = sparse.csr_array((self._ways[0] + self._ways[1] > 0) * 1.0)
        is_hub = np.diff(graph.indptr) > 200 + 10 * np.sqrt(graph.shape[0])  # It would bring every state near.
        self._front(np.flatnonzero(is_hub), self._pieces(graph, np.arange(len(is_hub)), [~is_hub]))
        return self._steps

    def _pieces(self, graph: Any, states: np.ndarray, masks: list[np.ndarray]) -> list[tuple[np.ndarray, np.ndarray]]:
        """Eliminate each part. What is left of one is the moves that it adds between the states around it."""
        return [
            self._piece(graph[mask][:, mask] if mask.sum() > _LEAF else None, states[mask])
            for mask in masks
            if mask.any()
        ]

    def _piece(self, graph: Any, states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if graph is None:
            return self._front(states, [])
        order = csgraph.breadth_first_order(graph, 0, return_predecessors=False)
        if len(order) < len(states):
            _, labels = csgraph.connected_components(graph, directed=False)
            ends = np.cumsum(np.bincount(labels))
            is_first = labels <= min(np.searchsorted(ends, len(states) / 2), len(ends) - 2)
            return self._front(states[:0], self._pieces(graph, states, [is_first, ~is_first]))
        depths = depths_from(graph, order[-1])
        middle = int(np.median(depths))
        is_cut = (depths == middle) & ((graph @ (depths > middle) > 0) | (middle == depths.max()))
        if is_cut.sum() > _WIDEST:
            raise TooWide
        return self._front(states[is_cut], self._pieces(graph, states, [(depths <= middle) & ~is_cut, depths > middle]))

    def _front(self, own: np.ndarray, updates: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
        _, slack, load, names = self._system
        ways = [way[own] for way in self._ways]
        near = np.unique(np.concatenate([way.indices for way in ways] + [around for around, _ in updates]))
        self._is_gone[own] = True
        states = np.concatenate([own, near[~self._is_gone[near]]])
        self._kept += len(own) * (len(states) - len(own) // 2)
        if len(states) > 1.5 * _WIDEST or self._kept > _MOST_KEPT:
            raise TooWide
        self._is_gone[own], self._places[states] = False, np.arange(len(states))
        moves = np.zeros((len(states),) * 2)
        for view, way in zip((moves, moves.T), ways):
            is_left = ~self._is_gone[way.indices]
            rows = np.repeat(np.arange(len(own)), np.diff(way.indptr))
            view[rows[is_left], self._places[way.indices[is_left]]] = way.data[is_left]
        for around, update in updates:
            moves[np.ix_(self._places[around], self._places[around])] += update
        self._is_gone[own], local = True, (slack[states], load[states])
        self._steps += fronts.eliminate(moves, *local, names[states], len(own), self._is_left, self._width)
        slack[states], load[states] = local
        return states[len(own) :], moves[len(own) :, len(own) :].copy()
