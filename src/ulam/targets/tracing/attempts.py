"""Try the ways in which a function might be traced, and say what stands in the way if none works."""

import sys
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from traceback import walk_tb
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.recent import Recent
from ulam.engine import Closure, close
from ulam.targets.function import UserFunction
from ulam.targets.tracing import bounds, paths
from ulam.targets.tracing.record import Record, Untraceable, explain, record
from ulam.targets.tracing.sameness import fingerprint
from ulam.targets.tracing.stand_ins import Mode, StandIns
from ulam.targets.tracing.traced import Traced, note_of, unwrap

# Calls the stand-in of the user's function on symbolic inputs, and names the results.
Call = Callable[[StandIns, Callable[..., Any], list[Any]], paths.Results | None]


class Trace(NamedTuple):
    closure: Closure | None  # its function takes the data, then the inputs
    names: tuple[str, ...] = ()  # of the results
    support: bounds.Box | None = None  # outside it, the first result is −inf or NaN
    written_in_jax: bool = False
    obstacle: str = ""  # without a closure: what the function does that cannot be traced, and on which line


_traces: Recent[Trace] = Recent(8)


def trace_at_point(user: UserFunction, name_results: Callable[[Any], paths.Results | None], purpose: Hashable) -> Trace:
    """Trace a function of one point. The closure takes the parameters in the space's order.

    `purpose` must be equal only where `name_results` does the same.
    """

    def call(stand_in: StandIns, function: Callable[..., Any], values: list[Any]) -> paths.Results | None:
        copy = user.with_data(stand_in(list(user.args)), stand_in(dict(user.kwargs)))
        return name_results(copy.apply(function, dict(zip(user.space.domains, values))))

    inputs = {name: jax.ShapeDtypeStruct(d.shape, d.dtype) for name, d in user.space.domains.items()}
    afresh = partial(trace, user.function, list(inputs.values()), call)
    if (state := fingerprint(user.function, list(user.args), dict(user.kwargs))) is None:
        return afresh()
    key = state, purpose, user.name, user.space.by_keyword, *inputs.items()
    # A failure is not kept, since its message names a line.
    return _traces.find(key) or (_traces.get(key, lambda: found) if (found := afresh()).closure else found)


def trace(function: Callable[..., Any], inputs: Sequence[Any], call: Call) -> Trace:
    modes, obstacles = [Mode.PLAIN, Mode.EAGER, Mode.BARE], {}
    # NumPy needs tracers wrapped, and JAX needs them bare. What the code refers to tells which to try first.
    if is_jax := StandIns.refer_to_jax(function):
        modes.insert(0, modes.pop())
    for mode in modes:
        attempt, tracer = (
            Record(is_last_chance=mode is Mode.EAGER, results=None if mode is Mode.BARE else {}),
            sys.gettrace(),
        )
        token = record.set(attempt)
        try:
            return _trace(function, inputs, call, mode)
        except Exception as failure:
            obstacles[mode] = next(iter(attempt.failures), None) or explain(failure, walk_tb(failure.__traceback__))
        finally:
            record.reset(token)
            if attempt.watched:
                sys.settrace(tracer)
        if attempt.is_too_large:
            return Trace(None, obstacle=obstacles[mode])
    # The eager mode gets furthest, unless the function is written for JAX's own tracers.
    return Trace(None, obstacle=obstacles[Mode.BARE if is_jax else Mode.EAGER])


def _trace(function: Callable[..., Any], inputs: Sequence[Any], call: Call, mode: Mode) -> Trace:
    found = Trace(None, written_in_jax=mode is Mode.BARE)
    ends = np.cumsum([0, *(each.size for each in inputs)])
    notes = [bounds.Note(np.arange(start, start + each.size).reshape(each.shape)) for start, each in zip(ends, inputs)]

    def program(*tracers: Any) -> list[Any]:
        nonlocal found

        def run() -> paths.Results | None:
            stand_in = StandIns(mode)  # Whatever one path stores, the next must not find.
            values = list(tracers if mode is Mode.BARE else map(Traced, tracers, notes))
            return call(stand_in, stand_in.of_callable(function), values)

        with np.errstate(all="ignore"):
            if not (results := paths.merged(run)):
                raise Untraceable("returns no result")
        found = found._replace(names=tuple(results), support=note_of(next(iter(results.values()))).support)
        return [jnp.asarray(unwrap(result)) for result in results.values()]

    closure = close(program, *inputs)
    # Bare tracers have not been counted. An operation is a few equations.
    record.get().check_length(closure.length // 4)
    return found._replace(closure=closure)
