"""What takes all the particles of each time: quantiles, and smoothing by ancestry."""

import math
from collections.abc import Callable, Iterable

import numpy as np

from ulam.filters.swarm import Swarm
from ulam.filters.tallies import Moments, scatter, weigh
from ulam.stats.weights import effective_size

_ENOUGH_ANCESTORS = 400  # effective ones
_BEYOND = 10  # effective particles
_MOST_RUNS, _STRANDS = 40, 256


def quantiles(swarm: Swarm, inbreeding: float, levels: np.ndarray) -> np.ndarray:
    """`(2, level, number)`: the values, and their errors by way of the distribution function's."""
    weights, states = swarm.weights(), swarm.states()
    found = np.empty((2, len(levels), states.shape[1]))
    for k, column in enumerate(states.T):
        order = np.flatnonzero(weights)
        order = order[np.argsort(column[order])]
        sums, values = np.cumsum(weights[order]), column[order]
        found[0, :, k] = values[np.searchsorted(sums[:-1], levels)]
        doubt = np.array([scatter(weights, (column <= value) - level) for value, level in zip(found[0, :, k], levels)])
        doubt = np.hypot(doubt, 2 * inbreeding * np.sqrt(levels * (1 - levels)))
        low, high = (values[np.searchsorted(sums[:-1], levels + side * doubt)] for side in (-3, 3))
        # With few particles beyond a quantile, it may lie a good part of the tail's length further out.
        least = min(0.5, _BEYOND / swarm.ess)
        inner, middle = (values[np.searchsorted(sums[:-1], each)] for each in (np.clip(levels, least, 1 - least), 0.5))
        tail = abs(inner - middle) * (abs(levels - 0.5) > 0.5 - least)
        found[1, :, k] = np.maximum(abs(np.array([low, high, inner]) - found[0, :, k]).max(axis=0) / 3, tail / 5)
    return found


def descent(swarms: Iterable[Swarm]) -> list[tuple[np.ndarray, np.ndarray]]:
    """From a run of the filter: each time's particles that have descendants at the end, and the weight of those."""
    states, parents = [], list[np.ndarray | None]()
    for swarm in swarms:
        states.append(swarm.states().copy())
        parents.append(swarm.parents())
    shares, rows, parents = swarm.weights(), [], [None, *parents[:-1]]
    alive = np.flatnonzero(shares)
    shares = shares[alive]
    while states:
        rows.append((shares, states.pop()[alive]))
        if (own := parents.pop()) is not None:
            starts = np.flatnonzero(np.diff(own[alive], prepend=-1))
            alive, shares = own[alive[starts]], np.add.reduceat(shares, starts)
    return rows[::-1]


def smoothed(run: Callable[[int, int], Iterable[Swarm]]) -> Moments:
    """`run(k, runs)` is the kth independent run of the filter.

    Far enough back, a few ancestors stand for all the particles. Further runs then add ancestors of their own.
    """
    first = descent(run(0, 1))
    runs = min(_MOST_RUNS, math.ceil(_ENOUGH_ANCESTORS / effective_size(np.log(first[0][0]))))

    def tallies(rows: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        return np.array([_tally(*row, _STRANDS // runs) for row in rows])

    parts = [tallies(first), *(tallies(descent(run(k, runs))) for k in range(1, runs))]
    return Moments.of(np.concatenate(parts, axis=2))


def _tally(shares: np.ndarray, states: np.ndarray, strands: int) -> np.ndarray:
    places = np.arange(len(shares)) * (room := -(-len(shares) // strands) * strands) // len(shares)
    weights, table = np.zeros(room), np.zeros((room, states.shape[1]))
    weights[places], table[places] = shares, states
    rows = weights.reshape(strands, -1)
    return weigh(rows, 0.0, 0 * rows, table.reshape(*rows.shape, -1))[1].T
