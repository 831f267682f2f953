"""Entropy and divergence of the law behind `Draws`: a mean of log densities, and the constants that they left out."""

import math
from typing import Any

import numpy as np

from ulam.core.errors import InputError, announce
from ulam.core.estimate import Estimate
from ulam.draws import Draws
from ulam.stats.averages import average
from ulam.targets.pointwise import Pointwise, until_matched

_ATOL = 0.01  # of each log Z


def entropy(p: Draws) -> Estimate:
    return _combined(p, -p._result.kept.stats["lp"], [(1, p)])


def cross_entropy(p: Draws, q: Any) -> Estimate:
    return _combined(p, -_logs_under(q, p), [(1, q)])


def kl(p: Draws, q: Any) -> Estimate:
    return _combined(p, p._result.kept.stats["lp"] - _logs_under(q, p), [(-1, p), (1, q)])


def _combined(p: Draws, values: np.ndarray, constants: list[tuple[int, Any]]) -> Estimate:
    log_weights = p._result.kept.log_weights
    values = values if log_weights is None else np.where(log_weights.reshape(values.shape) > -np.inf, values, 0)
    if not (values < np.inf).all():  # The other law rules out a draw.
        return Estimate(math.inf, 0.0, p.evaluations, p.problems)
    value, error, _, found = average(values + math.pi, log_weights)  # A constant 0 or 1 would pass for a rare event.
    announce(found)
    value, problems = value - math.pi, [*p.problems, *found]
    for sign, law in constants:
        if isinstance(law, Draws):
            constant = law.log_z(atol=_ATOL if law._job else 0.05)
            value, error = value + sign * constant.value, math.hypot(error, constant.error)
            problems += constant.problems
    return Estimate(value, error, p.evaluations, tuple(dict.fromkeys(problems)))


def _logs_under(q: Any, p: Draws) -> np.ndarray:
    """At each draw of p. If q is `Draws`, they lack its constant."""
    kept = p._result.kept
    rows, shape = kept.table.reshape(len(kept.table), -1).T, kept.table.shape[1:]
    if isinstance(q, Draws):
        return _own_logs(
            q, {name: kept.values(name).reshape(-1, *d.shape) for name, d in kept.space.domains.items()}
        ).reshape(shape)
    log = getattr(q, "logpmf" if kept.is_whole.all() and hasattr(q, "logpmf") else "logpdf", None)
    try:
        return np.reshape(log(rows[:, 0] if len(kept.table) == 1 else rows), shape)  # type: ignore[misc]
    except TypeError, ValueError:
        raise InputError(
            f"q must be Draws, or a law of the {len(kept.table)} numbers of a point, but is {q!r:.60}."
        ) from None


def _own_logs(q: Draws, points: dict[str, np.ndarray]) -> np.ndarray:
    if q._job is None or q._job.caller.noisy:
        raise InputError("q needs its exact density at hand, which a copy, a file or a noisy density lacks.")
    space = q._job.caller.user.space
    if {name: x.shape[1:] for name, x in points.items()} != {name: d.shape for name, d in space.domains.items()}:
        raise InputError(f"p and q must have the same parameters, but have {list(points)} and {list(space.domains)}.")
    points, function = (
        {name: points[name].astype(d.dtype) for name, d in space.domains.items()},
        Pointwise(q._job.caller, q._job.is_opaque),
    )
    if not np.all(space.holds(points)):
        return np.full(len(next(iter(points.values()))), -np.inf)

    def work() -> np.ndarray:
        function.check(points, values := function(points), range(0, len(values), len(values) // 8 + 1))
        return values

    return np.nan_to_num(until_matched(work), nan=-np.inf, neginf=-np.inf)
