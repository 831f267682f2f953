"""Trace Python's own branches: run the function once for each way through it, and merge the results.

The paths share whatever operations they have in common, and the merged program computes all of them. That suits lanes,
in which different chains take different sides anyway.
"""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import jax.numpy as jnp
import numpy as np

from ulam.targets.tracing.record import Untraceable, Walk, is_deliberate, record
from ulam.targets.tracing.traced import forward, unwrap

# Beyond these, tracing and compiling would take longer than most runs in Python do.
_MOST_EXTRA_OPERATIONS, _MOST_OPERATIONS = 1500, 100_000

Results = dict[str, Any]


def merged(run: Callable[[], Results | None]) -> Results | None:
    """What `run` returns, whichever way it goes.

    A name that a path leaves out does not matter on that path. A path that returns None, or on which the user's code
    raises, makes every result NaN; if all do, this returns None.
    """
    attempt = record.get()
    outer = attempt.walk
    try:
        results = _from(run, [])
        outer.strays += [] if attempt.walk.forks else attempt.walk.strays  # The caller may use what `run` itself gave.
        return results
    finally:
        attempt.walk = outer


def _from(run: Callable[[], Results | None], planned: list[bool]) -> Results | None:
    attempt = record.get()
    walk = attempt.walk = Walk(planned)
    attempt.walks += 1
    before = attempt.operations, attempt.new_operations
    try:
        results = run()
    except Exception as error:
        if attempt.failures or not is_deliberate(error, error.__traceback__):
            raise
        results = None
    if attempt.failures:
        raise Untraceable
    if results and walk.strays:  # NumPy raises there. At a NaN the user's own function is called, and does so.
        is_astray = reduce(operator.or_, walk.strays)
        results = {
            name: forward(np.where, [is_astray, np.nan, x], {}) if _is_real(x) else x for name, x in results.items()
        }
    attempt.longest_walk = max(attempt.longest_walk, attempt.operations - before[0])
    extra = attempt.new_operations - 2 * attempt.longest_walk
    if planned and (extra > _MOST_EXTRA_OPERATIONS or attempt.operations > _MOST_OPERATIONS):
        attempt.is_too_large = True
    outcomes = [outcome for _, outcome in walk.forks]
    for depth in reversed(range(len(planned), len(outcomes))):
        results = _choose(walk.forks[depth][0], results, _from(run, [*outcomes[:depth], False]))
    return results


def _is_real(result: Any) -> bool:
    return jnp.asarray(unwrap(result)).dtype.kind == "f"


def _choose(condition: Any, yes: Results | None, no: Results | None) -> Results | None:
    if yes is None and no is None:
        return None
    yes, no = (
        {name: np.full(np.shape(value), np.nan) for name, value in (other or {}).items()} if side is None else side
        for side, other in ((yes, no), (no, yes))
    )
    return yes | no | {name: _select(condition, yes[name], no[name]) for name in yes if name in no}


def _select(condition: Any, yes: Any, no: Any) -> Any:
    if np.shape(yes) != np.shape(no):
        raise ValueError("its results have different shapes on different paths")
    if isinstance(yes, float) and isinstance(no, float) and yes == no:
        return yes
    return forward(np.where, [condition, yes, no], {})
