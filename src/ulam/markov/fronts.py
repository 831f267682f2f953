"""Elimination without subtraction (Grassmann, Taksar and Heyman, 1985), on a dense block of states.

The system is `D − A`, where A holds the chances of moving between different states, and D the chances of leaving each:
its row of A, and its `slack`, which is the chance of leaving them all. No diagonal is ever read, and every operation
adds or multiplies positive numbers, so the smallest results are as accurate as the largest.
"""

from typing import NamedTuple

import numpy as np

WIDTH = 160  # states that go at once
_SMALL = 20


class Step(NamedTuple):
    """The solution at `own` is `base + coupling @` that at `rest`."""

    own: np.ndarray
    rest: np.ndarray
    base: np.ndarray
    coupling: np.ndarray


def visits(moves: np.ndarray, slack: np.ndarray) -> np.ndarray:
    """The inverse of the system: from each state, the mean time in each before leaving them all."""
    count = len(slack)
    if count <= _SMALL:
        table = np.hstack([moves, slack[:, None], np.eye(count)])
        for k, row in enumerate(table):
            row[: k + 1] = 0
            row /= row[: count + 1].sum()
            column = table[:, k, None].copy()
            table += column * row
        return table[:, count + 1 :]
    half, result = count // 2, np.empty((count, count))
    out, back = moves[:half, half:], moves[half:, :half]
    first = visits(moves[:half, :half], slack[:half] + out.sum(axis=1))
    returns, onward = back @ first, first @ out
    result[half:, half:] = second = visits(moves[half:, half:] + returns @ out, slack[half:] + returns @ slack[:half])
    result[:half, half:], result[half:, :half] = onward @ second, second @ returns
    result[:half, :half] = first + onward @ result[half:, :half]
    return result


def eliminate(
    moves: np.ndarray, slack: np.ndarray, load: np.ndarray, states: np.ndarray, count: int, is_left: bool, width: int
) -> list[Step]:
    """Take out the first `count` states, in place: the ends of the three arrays become the system of the others.

    The solution x is that of `x (D − A) = load` if it `is_left`, and else of `(D − A) x = load`.
    """
    steps, room = [], np.empty(max(0, len(moves) - min(width, count)) ** 2)
    for start in range(0, count, width):
        own, rest = slice(start, stop := min(start + width, count)), slice(stop, None)
        out, back = moves[own, rest], moves[rest, own]
        times = visits(moves[own, own], slack[own] + out.sum(axis=1))
        slack[rest] += back @ (times @ slack[own])
        base = load[own] @ times if is_left else times @ load[own]
        load[rest] += base @ out if is_left else back @ base
        left, right = (back @ times, out) if is_left else (back, times @ out)
        moves[rest, rest] += np.matmul(left, right, out=room[: len(back) ** 2].reshape(len(back), len(back)))
        steps.append(Step(states[own], states[rest], base, left.T if is_left else right))
    return steps
