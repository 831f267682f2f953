"""Non-reversible parallel tempering (Syed, Bouchard-Côté, Deligiannidis and Doucet, 2022).

Each chain is a ladder of its own, so chains stay independent. Level 0 is the target. A ladder of one is a plain chain.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.core.devices import is_on_gpu
from ulam.engine import Batched, random
from ulam.engine.arrays import at, put
from ulam.engine.batch import grouped, regroup, requested_engine, ungrouped
from ulam.engine.lanes import WIDTH
from ulam.gibbs.model import Form, Level, Model, Moves, Stream

OUTSIDE = -1e300  # the first term of a state that only the reference allows


class Sums(NamedTuple):
    """For each gap between levels. `rising` less `falling` is the geometric bridge for the log ratio of constants."""

    rising: Any  # the log of the sum of √(colder density / hotter density), at the hotter level's states
    falling: Any  # and of its inverse, at the colder level's
    refusals: Any  # of swaps
    trips: Any  # of states from the reference to the target


class Ladder(NamedTuple):
    states: Any  # (level, size)
    is_fresh: Any  # 1 for the states that have been at the reference since they were last at the target
    sums: Sums
    notes: Any


class Records(NamedTuple):
    states: Any  # at level 0
    terms: Any  # (level, 2)


class Span(NamedTuple):
    first: Any  # the number of the first sweep
    count: Any
    every: Any  # sweeps from one record to the next
    due: Any  # and up to the first


def blank_sums(chains: int, rungs: int) -> Sums:
    gaps = np.zeros((chains, rungs - 1))
    return Sums(gaps + OUTSIDE, gaps + OUTSIDE, gaps, np.zeros(chains))


def lone_level(states: np.ndarray, notes: Any) -> Ladder:
    """The ladders of plain chains, at rows `states`."""
    return Ladder(states[:, None], np.zeros((len(states), 1)), blank_sums(len(states), 1), notes)


def _stream(key: Array, number: Array) -> Stream:
    high, low = (word.astype(jnp.uint64) for word in random.words(key, number, jnp.arange(4)))
    return tuple((high << 32) | low)


def _swap(weights: Array, number: Array, ladder: Ladder, terms: Array, stream: Stream) -> tuple[Ladder, Array]:
    """Offer swaps across the even gaps and the odd ones by turns, so that a state keeps going the same way."""
    steps = weights[:-1] - weights[1:]
    rise, fall = (steps * terms[1:]).sum(axis=1), -(steps * terms[:-1]).sum(axis=1)
    chances = jnp.exp(jnp.minimum(rise + fall, 0.0))

    def offer(k: Array, carry: tuple) -> tuple:
        stacks, stream = carry
        gap = 2 * k + (number & 1)
        stream, u = random.next_uniform(stream)
        is_taken = u < at(chances, gap)

        def swapped(stack: Array) -> Array:
            colder, hotter = at(stack, gap), at(stack, gap + 1)
            colder, hotter = jnp.where(is_taken, hotter, colder), jnp.where(is_taken, colder, hotter)
            return put(put(stack, gap, colder), gap + 1, hotter)

        return tuple(map(swapped, stacks)), stream

    stacks = ladder.states, ladder.is_fresh.at[-1].set(1.0), terms
    (states, is_fresh, terms), _ = lax.fori_loop(0, (len(weights) - (number & 1)) >> 1, offer, (stacks, stream))
    old = ladder.sums
    # No spacing of the levels would help a state that has zero density.
    refusals = old.refusals + jnp.where(rise > OUTSIDE * 1e-200, 1 - chances, 0.0)
    sums = Sums(
        jnp.logaddexp(old.rising, rise / 2), jnp.logaddexp(old.falling, fall / 2), refusals, old.trips + is_fresh[0]
    )
    return Ladder(states, is_fresh.at[0].set(0.0), sums, ladder.notes), terms


def run(form: Form, capacity: int, shared: Any, own: Any) -> tuple[Ladder, Records]:
    """Make the sweeps of a `Span`, which must have room for its records."""
    (data, weights, span), (key, start) = shared, own
    rungs = len(weights)

    def sweep(k: Array, carry: tuple[Ladder, Records, Array, Array]) -> tuple[Ladder, Records, Array, Array]:
        ladder, records, row, due = carry
        stream = _stream(key, span.first + k)

        def move(rung: Any, carry: tuple) -> tuple:
            states, terms, notes, stream = carry
            level = Level(rung, at(weights, rung), rung == rungs - 1)
            state, notes, stream = form.move(data, level, at(states, rung), notes, stream)
            return put(states, rung, state), put(terms, rung, form.terms(data, state)), notes, stream

        if rungs == 1:
            state, notes, _ = form.move(data, Level(0, weights[0], False), ladder.states, ladder.notes, stream)
            ladder = ladder._replace(states=state, notes=notes)
        else:
            states, terms, notes, stream = lax.fori_loop(
                0, rungs, move, (ladder.states, records.terms[0], ladder.notes, stream)
            )
            ladder, terms = _swap(weights, span.first + k, ladder._replace(states=states, notes=notes), terms, stream)

        def record() -> tuple[Records, Array, Array]:
            new = (ladder.states, form.terms(data, ladder.states)[None]) if rungs == 1 else (ladder.states[0], terms)
            return Records(*(put(stack, row, each) for stack, each in zip(records, new))), row + 1, span.every

        records, row, due = lax.cond(due == 1, record, lambda: (records, row, due - 1))
        return ladder, records, row, due

    states = start.states
    records = Records(jnp.zeros((capacity, states.shape[-1]), states.dtype), jnp.zeros((capacity, rungs, 2)))
    return lax.fori_loop(0, span.count, sweep, (start, records, jnp.int64(0), span.due))[:2]


# One makes the sweeps of the span as it then is, and fills in their records. The other gives the ladders at the end.
type _Calls = tuple[Callable[[Records], None], Callable[[], Ladder]]


class Kernel:
    """Sweeps of all chains. Those of one call work in place, on a copy that is laid out in lanes."""

    def __init__(self, model: Model, moves: Moves, weights: np.ndarray, keys: np.ndarray, example: Ladder) -> None:
        self._model, self._keys, self._shared = model, keys, (moves.form.prepared(moves.data, weights), weights)
        is_in_python = not model.density.is_compiled
        # Two groups of lanes where the chains allow, as for every other method. A black box takes them in one batch.
        self._width = 16 if is_in_python else min(WIDTH, 1 << max(0, len(keys).bit_length() - 2))
        self._capacity = int(np.clip(2**16 // example.states.shape[2], 1, 128))
        self._rungs = len(weights)
        arguments = (*self._shared, Span(*np.zeros(4, int))), self._own(example)
        layout = tuple(
            (leaf.shape[k:], leaf.dtype) for k, part in enumerate(arguments) for leaf in jax.tree.leaves(part)
        )
        options: dict[str, Any] = {"engine": "lanes", "alone": np.inf} if is_in_python else {}
        self._is_on_gpu = is_on_gpu()
        self._batched = model.density.kernel(
            (type(moves.form).__name__, moves.form, layout, self._width, requested_engine()),
            lambda: Batched(partial(run, moves.form, self._capacity), *arguments, width=self._width, **options),
        )
        self.engine, self.reason = ("python", "") if is_in_python else (self._batched.engine, self._batched.reason)

    def _own(self, ladder: Ladder) -> tuple[np.ndarray, Ladder]:
        return self._keys, ladder._replace(states=ladder.states[:, 0]) if self._rungs == 1 else ladder

    def __call__(self, ladder: Ladder, span: Span) -> tuple[Ladder, Records]:
        """The records are `(chain, record, ...)`."""
        chains, _, size = ladder.states.shape
        total = max(0, (span.count - span.due) // span.every + 1)
        found = Records(np.empty((chains, total, size), ladder.states.dtype), np.empty((chains, total, self._rungs, 2)))
        part = Span(*(np.array(number, np.int64) for number in span))
        call, result = (self._on_gpu if self._is_on_gpu else self._in_place)(ladder, part, found)
        for row in range(0, max(1, total), self._capacity):
            is_last = row + self._capacity >= total
            part.count[...] = (
                span.first + span.count - part.first if is_last else part.due + span.every * (self._capacity - 1)
            )
            call(Records(*(target[:, row : row + self._capacity] for target in found)))
            part.first[...], part.due[...] = part.first + part.count, span.every
        new = result()
        self._model.account(ladder.notes, new.notes, span.count * chains * self._rungs)
        return new._replace(states=new.states.reshape(ladder.states.shape)), found

    def _in_place(self, ladder: Ladder, span: Span, found: Records) -> _Calls:
        chains, (keys, working) = len(self._keys), jax.tree.map(self._in_lanes, self._own(ladder))
        latest = Records(*(grouped(chains, (self._capacity, *x.shape[2:]), x.dtype, self._width) for x in found))
        bound = self._batched.bound((*self._shared, span), (keys, working), (working, latest))

        def call(targets: Records) -> None:
            bound()
            for rows, source in zip(targets, latest):
                ungrouped(source[:, : rows.shape[1]], rows)

        return call, lambda: jax.tree.map(lambda x: ungrouped(x, np.empty((chains, *x.shape[1:-1]), x.dtype)), working)

    def _on_gpu(self, ladder: Ladder, span: Span, found: Records) -> _Calls:
        keys, working = self._own(ladder)

        def call(targets: Records) -> None:
            nonlocal working
            working, latest = self._batched.on_device((*self._shared, jax.tree.map(np.copy, span)), (keys, working))
            for rows, source in zip(targets, latest if targets.states.size else ()):
                rows[...] = np.asarray(source)[:, : rows.shape[1]]

        return call, lambda: jax.device_get(working)

    def _in_lanes(self, rows: np.ndarray) -> np.ndarray:
        target = grouped(len(rows), rows.shape[1:], rows.dtype, self._width)
        regroup(rows, target)
        return target
