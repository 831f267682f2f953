"""Evaluate a function of the user's at many points."""

from __future__ import annotations

from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.core.recent import Recent
from ulam.core.space import Point, describe
from ulam.engine import Batched
from ulam.engine.batch import requested_engine
from ulam.targets.function import UserFunction
from ulam.targets.tracing import trace_at_point

_CHECKS = 32
_compiled: Recent[Batched] = Recent(64)


def at_each(user: UserFunction, points: Point) -> np.ndarray:
    """The finite values `(count, *shape)` at points whose arrays have a leading axis: compiled if it can be."""
    count = len(next(iter(points.values())))

    def row(k: Any) -> Point:
        return {name: values[k] for name, values in points.items()}

    def call(k: Any) -> np.ndarray:
        result = user(row(k))
        array = np.asarray(result)
        if array.dtype.kind not in "biuf" or not array.size:
            raise InputError(f"{user.name} must return a real number or an array, but returned {result!r:.60}.")
        return array.astype(float)

    first = call(0)
    values = _traced(user, points)
    if values is None or not all(_agree(values[k], call(k)) for k in _telling(values)):
        results = [first, *map(call, range(1, count))]
        if shapes := {result.shape for result in results} - {first.shape}:
            raise InputError(f"{user.name} must return one shape, but returned {first.shape} and {shapes.pop()}.")
        values = np.array(results)
    if not (finite := np.isfinite(values).reshape(count, -1).all(axis=1)).all():
        k = np.argmin(finite)
        raise InputError(f"{user.name} must be finite, but is {values[k]} at {describe(row(k))}.")
    return values


def _traced(user: UserFunction, points: Point) -> np.ndarray | None:
    # A function that draws random numbers, or keeps state, does not trace the same way twice.
    closure, again = (
        trace_at_point(user, lambda result: None if result is None else {"value": result}).closure for _ in range(2)
    )
    if closure is None or again is None or not closure.same_as(again):
        return None
    own = list(points.values())
    batched = _compiled.get((closure.key, requested_engine()), lambda: Batched(closure.function, closure.data, own))
    return batched(closure.data, own)[0].astype(float)


def _telling(values: np.ndarray) -> set[int]:
    """The points at which to check compiled values: the most extreme, which for an indicator are its rare ones."""
    with np.errstate(all="ignore"):
        order = np.argsort(values.reshape(len(values), -1).sum(axis=1))
    return {*order[: _CHECKS // 4], *order[-_CHECKS // 4 :], *range(0, len(values), 2 * len(values) // _CHECKS + 1)}


def _agree(compiled: np.ndarray, own: np.ndarray) -> bool:
    return compiled.shape == own.shape and np.allclose(compiled, own, rtol=1e-8, atol=0, equal_nan=True)
