"""Sweeps of any field, by steps that each take one variable's conditional law from tables.

A step either draws its variable, or sums it out into a message for later steps. Drawing each variable in turn is the
plain sweep. Summing a block out, and then drawing it in reverse, draws the whole block at once.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import random
from ulam.engine.arrays import at, only_if, put
from ulam.fields.factors import Factors, Group
from ulam.fields.orders import Bucket
from ulam.gibbs.model import Level, Stream

_BROKEN = -1e300  # stands for a zero over several variables, which only the coldest level enforces


class Layout(NamedTuple):
    """Where each table begins, and the variables that index it. Messages are numbered after the factors."""

    offsets: Any
    ends: Any  # Table k has the variables and strides from `ends[k]` to `ends[k + 1]`.
    variables: Any
    strides: Any


class Steps(NamedTuple):
    variable: Any
    size: Any
    first: Any  # of its inputs, of which the factors come first
    middle: Any
    last: Any
    message: Any  # the one that it writes
    length: Any  # of that message; 0 if it draws


class Script(NamedTuple):
    entries: Any
    layout: Layout
    steps: Steps
    inputs: Any  # (input, 2): a table, and the stride of the step's variable in it
    sizes: Any


class Tables(NamedTuple):
    factors: int
    values: int
    room: int  # for messages
    tallies: bool

    def prepared(self, data: Script, weights: np.ndarray) -> Script:
        return data

    def move(self, data: Script, level: Level, state: Array, notes: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        beta, penalty = level.weights

        def heated(index: Array) -> Array:
            entry = at(data.entries, index)
            return jnp.where(entry == _BROKEN, -penalty, beta * entry)

        def law(step: Steps, state: Array, messages: Array, sums: Array) -> tuple[Array, Array]:
            """Running sums of the weights of the values, and the log of their unit."""

            def add(read: Any, start: Array, stop: Array, logs: Array) -> Array:
                def table(k: Array, logs: Array) -> Array:
                    number, stride = at(data.inputs, k)
                    base = _place(data.layout, number, state) - stride * at(state, step.variable).astype(jnp.uint32)
                    return _for(step.size, lambda v, logs: put(logs, v, at(logs, v) + read(base + v * stride)), logs)

                return lax.fori_loop(start, stop, table, logs)

            logs = add(heated, step.first, step.middle, _for(step.size, lambda v, a: put(a, v, jnp.zeros(())), sums))
            if self.room:
                logs = add(lambda index: at(messages, index), step.middle, step.last, logs)
            highest = _for(step.size, lambda v, best: jnp.maximum(best, at(logs, v)), jnp.float64(-jnp.inf))

            def accumulate(v: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
                total = carry[1] + jnp.exp(at(carry[0], v) - highest)
                return put(carry[0], v, total), total

            return _for(step.size, accumulate, (logs, jnp.float64(0)))[0], highest

        def take(carry: tuple, step: Steps) -> tuple[tuple, None]:
            def sum_out(entry: Array, carry: tuple) -> tuple:
                state, messages, sums = carry
                state = _at_entry(data, step.message, entry, state)
                sums, highest = law(step, state, messages, sums)
                place = at(data.layout.offsets, step.message) + entry
                return state, put(messages, place, highest + jnp.log(at(sums, step.size - 1))), sums

            def draw() -> tuple:
                new, _ = law(step, state, messages, sums)
                total = at(new, step.size - 1)
                value = _for(step.size - 1, lambda v, value: value + (at(new, v) < u * total), jnp.int64(0))

                def tally(v: Array, notes: Array) -> Array:
                    place = step.variable * self.values + v
                    return put(
                        notes, place, at(notes, place) + (at(new, v) - jnp.where(v > 0, at(new, v - 1), 0)) / total
                    )

                noted = only_if(self.tallies and level.is_cold, lambda: _for(step.size, tally, notes), notes)
                return put(state, step.variable, value), new, noted

            state, messages, sums, notes, stream = carry
            stream, u = random.next_uniform(stream)
            if self.room:
                state, messages, sums = _for(step.length, sum_out, (state, messages, sums))
            state, sums, notes = only_if(not self.room or step.length == 0, draw, (state, sums, notes))
            return (state, messages, sums, notes, stream), None

        start = state, jnp.zeros(max(1, self.room)), jnp.zeros(self.values), notes, stream
        (state, _, _, notes, stream), _ = lax.scan(take, start, data.steps)
        return state, notes, stream

    def terms(self, data: Script, state: Array) -> Array:
        def add(number: Array, terms: Array) -> Array:
            entry = at(data.entries, _place(data.layout, number, state))
            return terms + jnp.where(entry == _BROKEN, jnp.array([0.0, -1.0]), jnp.stack([entry, 0.0]))

        return _for(self.factors, add, jnp.zeros(2))


def _for(count: Any, body: Any, start: Any) -> Any:
    return lax.fori_loop(jnp.uint32(0), jnp.uint32(count), body, start)


def _place(layout: Layout, number: Array, state: Array) -> Array:
    def add(k: Array, place: Array) -> Array:
        return place + at(layout.strides, k) * at(state, at(layout.variables, k)).astype(jnp.uint32)

    return lax.fori_loop(at(layout.ends, number), at(layout.ends, number + 1), add, at(layout.offsets, number))


def _at_entry(data: Script, message: Array, entry: Array, state: Array) -> Array:
    """Give a message's variables the values of one entry. They are all drawn afresh before the block ends."""

    def assign(k: Array, state: Array) -> Array:
        variable = at(data.layout.variables, k)
        return put(state, variable, lax.rem(lax.div(entry, at(data.layout.strides, k)), at(data.sizes, variable)))

    return lax.fori_loop(at(data.layout.ends, message), at(data.layout.ends, message + 1), assign, state)


def plain_script(factors: Factors) -> tuple[Script, float]:
    """The script that draws one variable at a time, and the constant that its tables leave over.

    Table k is that of variable k alone, and the groups' follow.
    """
    from scipy.sparse import csc_array

    count, constant, start = len(factors.sizes), factors.constant, 0
    entries, offsets, variables, strides, orders = [], [], [], [], [np.zeros(1, int)]
    for group in (Group(np.arange(count)[:, None], np.where(factors.allowed, factors.unary, -np.inf)), *factors.groups):
        (number, order), tables = group.scopes.shape, group.scaled()
        flat = tables.reshape(len(tables), -1)
        highest = np.maximum(flat.max(axis=1, keepdims=True), _BROKEN)
        constant += float(highest.sum()) * (number // len(flat))
        entries.append((flat - highest if order == 1 else np.maximum(flat - highest, _BROKEN)).ravel())
        offsets.append(start + flat.shape[1] * np.arange(number) * (len(flat) > 1))
        variables.append(group.scopes.ravel())
        strides.append(np.tile(_strides(tables.shape[1:]), number))
        orders.append(np.full(number, order))
        start += flat.size
    layout = Layout(
        np.concatenate(offsets), np.cumsum(np.concatenate(orders)), *map(np.concatenate, (variables, strides))
    )
    uses = csc_array((layout.strides, layout.variables, layout.ends), shape=(count, len(layout.offsets))).tocsr()
    free = np.flatnonzero(factors.counts > 1)
    ends = uses.indptr[free + 1]
    steps = Steps(free, factors.sizes[free], uses.indptr[free], ends, ends, 0 * free, 0 * free)
    return _script(np.concatenate(entries), layout, steps, np.c_[uses.indices, uses.data], factors.sizes), constant


def scopes_of(script: Script) -> list[list[int]]:
    return [part.tolist() for part in np.split(script.layout.variables, script.layout.ends[1:-1])]


def block_script(plain: Script, blocks: Sequence[Sequence[Bucket]]) -> tuple[Script, int]:
    """The script that draws each block in turn, and the room that its messages need."""
    offsets, ends, variables, strides = (array.tolist() for array in plain.layout)
    sizes, steps, inputs, room = plain.sizes.tolist(), [], list[tuple[int, int]](), 0
    for block in blocks:
        first_message, used, draws = len(offsets), 0, []
        for variable, factors, children, separator in block:
            first, message = len(inputs), len(offsets)
            for table in (*factors, *(first_message + child for child in children)):
                inputs.append((table, strides[variables.index(variable, ends[table])]))
            lengths = [sizes[other] for other in separator]
            length = int(np.prod(lengths)) * bool(separator)
            step = Steps(variable, sizes[variable], first, first + len(factors), len(inputs), message, length)
            steps += [step] * bool(length)
            draws.append(step._replace(length=0))
            offsets.append(used)
            variables += separator
            strides += _strides(lengths).tolist()
            ends.append(len(variables))
            used += length
        steps += draws[::-1]
        room = max(room, used)
    layout = Layout(offsets, ends, variables, strides)
    return _script(plain.entries, layout, Steps(*zip(*steps)), inputs, sizes), room


def cost_of(script: Script) -> float:
    steps = Steps(*(array.astype(float) for array in script.steps))
    return float(np.maximum(steps.length, 1) @ ((steps.last - steps.first + 2) * (steps.size + 2)))


def _strides(shape: Sequence[int]) -> np.ndarray:
    return np.cumprod([1, *shape[:0:-1]])[::-1][: len(shape)]


def _script(entries: np.ndarray, layout: Layout, steps: Steps, inputs: Any, sizes: Any) -> Script:
    def narrow(array: Any) -> np.ndarray:
        return np.array(array, np.uint32)

    return Script(entries, Layout(*map(narrow, layout)), Steps(*map(narrow, steps)), narrow(inputs), narrow(sizes))
