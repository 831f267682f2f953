"""Count the moves in observed sequences."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from scipy import sparse

from ulam.core.errors import InputError


def _as_sequences(sequences: Any) -> list[Any]:
    """A string, or a flat list, is one sequence."""
    if not isinstance(sequences, Iterable):
        raise InputError(f"sequences must be a list of states, or a list of such lists, but is {sequences!r:.60}.")
    if isinstance(sequences, str):
        return [list(sequences)]
    items = np.asarray(sequences) if hasattr(sequences, "__array__") else list(sequences)
    is_nested = len(items) and all(isinstance(item, Iterable) and not isinstance(item, str) for item in items[:3])
    return list(items) if is_nested else [items]


def counts_of(sequences: Any, states: list[Any] | None) -> tuple[Any, list[Any]]:
    """A sparse matrix, and its states: sorted if they can be. A missing value breaks its sequence."""
    import pandas as pd

    parts = [
        each if isinstance(each, np.ndarray) else pd.Series(list(each), dtype=object).to_numpy()
        for each in _as_sequences(sequences)
    ]
    codes, labels = pd.factorize(
        np.concatenate(parts if len({each.dtype for each in parts}) == 1 else [x.astype(object) for x in parts])
    )
    found = labels.tolist()
    if states is None:
        try:
            states = sorted(found)
        except TypeError:
            states = found
    numbers = {state: k for k, state in enumerate(states)}
    if strangers := [label for label in found if label not in numbers]:
        raise InputError(f"The sequences have the state {strangers[0]!r}, which is not among the states given.")
    codes = np.array([*(numbers[label] for label in found), -1])[codes]
    is_move = (codes[:-1] >= 0) & (codes[1:] >= 0)
    ends = np.cumsum([len(each) for each in parts])[:-1]
    is_move[ends[(ends > 0) & (ends < len(codes))] - 1] = False
    if not is_move.any():
        raise InputError("The sequences must show at least one move, but none has two states in a row.")
    if (count := len(states)) ** 2 <= len(codes):  # Then counting in a full table beats sorting the moves.
        table = np.bincount((codes[:-1] * count + codes[1:])[is_move], minlength=count**2)
        return sparse.csr_array(table.reshape(count, count)), states
    moves = codes[:-1][is_move], codes[1:][is_move]
    return sparse.csr_array((np.ones(len(moves[0]), int), moves), shape=(len(states),) * 2), states
