"""Stationary laws, and the chances and times of hitting: by elimination where it fits, and else by iteration."""

from typing import Any

import numpy as np
from scipy import sparse

from ulam.core.errors import InputError, Problem
from ulam.markov import dissection, fronts, structure
from ulam.markov.matrices import for_work, off_diagonal, part_of

_RESIDUAL = 1e-11
_ROUNDS, _STEPS = 8, 500  # of iteration
_FAINT = 1e-7  # An iterated answer says nothing sure about moves whose chances are this small.


def solve(moves: Any, slack: np.ndarray, load: np.ndarray, is_left: bool, problems: list[Problem]) -> np.ndarray:
    """The system of `fronts`. If floats overflow on the way, the answer is in long doubles."""
    states, moves = np.arange(len(slack)), off_diagonal(moves) if sparse.issparse(moves) else moves
    for width in (fronts.WIDTH, 16, 1):  # The time spent in many states together may overflow.
        with np.errstate(all="ignore"):
            if not sparse.issparse(moves):
                steps = fronts.eliminate(moves.copy(), slack.copy(), load.copy(), states, len(states), is_left, width)
            else:
                try:
                    steps = dissection.eliminate(
                        dissection.System(moves, slack.copy(), load.copy(), states),
                        is_left,
                        width,
                    )
                except dissection.TooWide:
                    return _iterated(moves, slack, load, is_left, problems)
            solution = np.zeros(len(states), float if width == fronts.WIDTH else np.longdouble)
            for own, rest, base, coupling in reversed(steps):
                solution[own] = base + coupling @ solution[rest]
        if np.isfinite(solution).all() and not (is_left and _has_sunk(solution)):
            break
    return solution


def _has_sunk(weights: np.ndarray) -> bool:
    """Beyond a valley too deep for floats, there may be states that count."""
    return weights.dtype == float and bool(weights.min() < 1e-300)


def _iterated(moves: Any, slack: np.ndarray, load: np.ndarray, is_left: bool, problems: list[Problem]) -> np.ndarray:
    from scipy.sparse import linalg

    leaving = slack + moves.sum(axis=1)
    jumps = sparse.diags_array(1 / leaving) @ moves
    jumps, load = (jumps.T.tocsr(), load) if is_left else (jumps, load / leaving)
    system, solution = linalg.LinearOperator(jumps.shape, lambda x: x - jumps @ x, dtype=float), load.copy()
    for round_ in range(_ROUNDS + 1):
        residual = load - system @ solution
        if (miss := abs(residual).sum() / abs(solution).sum()) < _RESIDUAL / 1000 or round_ == _ROUNDS:
            break
        unit = abs(residual).max()
        # A shadow residual with few nonzero entries would break the method down.
        guess = np.random.default_rng(round_).random(len(load)) / len(load)
        change, _ = linalg.bicgstab(system, residual / unit, guess, rtol=1e-9, maxiter=_STEPS)
        solution += unit * np.nan_to_num(change)
    if not miss < _RESIDUAL or np.r_[jumps.data, (slack / leaving)[slack > 0]].min() < _FAINT:
        cause = (
            f"left a relative residual of {miss:.1g}"
            if not miss < _RESIDUAL
            else f"cannot weigh moves with chances under {_FAINT:g}"
        )
        message = f"The chain is too large to eliminate, and iteration {cause}, so the answer may be far off."
        problems.append(Problem("imprecise", message))
    return np.maximum(solution / leaving if is_left else solution, 0)


def stationary(matrix: Any, problems: list[Problem]) -> np.ndarray:
    """Of one class. Each state's weight is the time spent there between two visits to a pinned one."""
    count, pin = matrix.shape[0], matrix.shape[0] - 1
    for attempt in range(4 if count > 1 else 0):
        # A tree is the quickest way for a sparse chain. For a dense one it is worth its cost only after an overflow.
        if attempt == (0 if sparse.issparse(matrix) else 1):
            logs, is_balanced = structure.potentials(matrix)
            if is_balanced:
                return _shares(np.exp(logs - logs.max()))
            pin = int(logs.argmax())
        others, only = np.flatnonzero(np.arange(count) != pin), np.array([pin])
        moves = matrix[:-1, :-1] if pin == count - 1 else part_of(matrix, others, others)
        to_pin, from_pin = part_of(matrix, others, only) @ np.ones(1), np.ones(1) @ part_of(matrix, only, others)
        weights = np.insert(solve(moves, to_pin, from_pin, True, problems), pin, 1)
        if np.isfinite(weights).all():
            return _shares(weights)
        pin = int(np.nan_to_num(weights, nan=0).argmax())  # The pinned state was too rare for floats.
    if count > 1:
        raise InputError("The chain has moves between its likely states that are too rare for floats. Split it there.")
    return np.ones(1)


def _shares(weights: np.ndarray) -> np.ndarray:
    weights = weights / weights.max()
    return (weights / weights.sum()).astype(float)


def hitting(matrix: Any, is_target: np.ndarray, wants_time: bool, problems: list[Problem]) -> np.ndarray:
    """The chance of ever being in a target, or the mean number of steps until then."""
    can_hit = structure.reached(matrix.T, is_target)
    may_miss = structure.reached(matrix.T, ~can_hit, ~is_target) & ~is_target
    result = np.where(may_miss, np.inf, 0.0) if wants_time else 1.0 - may_miss
    is_open = ~may_miss & ~is_target if wants_time else may_miss & can_hit
    if is_open.any():
        states, rows = np.flatnonzero(is_open), matrix[is_open]
        load = np.ones(len(states)) if wants_time else rows @ result
        moves = for_work(part_of(matrix, states, states))
        with np.errstate(over="ignore"):
            found = solve(moves, rows @ (1.0 - is_open), load, False, problems).astype(float)
        result[states] = np.nan_to_num(found, nan=np.inf, posinf=np.inf) if wants_time else np.minimum(found, 1)
    return result
