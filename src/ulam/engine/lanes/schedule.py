"""Fuse statements into loops.

Short work goes first, so that when a long loop starts, everything that could join it is ready: a log density and
its whole gradient then become one pass over the data. What a loop makes and uses up needs no storage.
"""

import heapq
from collections import Counter, defaultdict
from dataclasses import dataclass

from ulam.engine.lanes.passes import count_accesses
from ulam.engine.lanes.program import Array, Assign, Control, Program, Statement, View, accesses

Bound = dict[Statement, frozenset[int]]  # the axes of each statement that enclosing loops already run over


@dataclass(eq=False)
class Nest:
    """A loop that runs over one axis of each of its statements."""

    length: int
    axes: dict[Assign, int]
    body: list[Statement | Nest]


def schedule(program: Program) -> list[Statement | Nest]:
    return _schedule(program.block, {}, count_accesses(program.block))


def _schedule(block: list[Statement], bound: Bound, uses: Counter[Array]) -> list[Statement | Nest]:
    followers, waiting = _dependencies(block)
    choices = [_outer_axes(statement, bound.get(statement, frozenset())) for statement in block]
    lengths = [s.target.shape[axes[0]] if isinstance(s, Assign) and axes else 0 for s, axes in zip(block, choices)]
    ready = [(lengths[k], k) for k in range(len(block)) if not waiting[k]]
    heapq.heapify(ready)

    def release(done: int) -> None:
        for k in followers[done]:
            waiting[k] -= 1
            if not waiting[k]:
                heapq.heappush(ready, (lengths[k], k))

    result: list[Statement | Nest] = []
    while ready:
        length = ready[0][0]
        if not length:
            k = heapq.heappop(ready)[1]
            result.append(statement := block[k])
            release(k)
            if isinstance(statement, Control):
                statement.test = _schedule(statement.test, {}, uses)
                statement.body = _schedule(statement.body, {}, uses)
            continue
        group, deferred = _Group(), []
        while ready and ready[0][0] <= length:
            entry = own_length, k = heapq.heappop(ready)
            if own_length == length and any(group.admit(block[k], axis) for axis in choices[k]):
                release(k)
            else:
                deferred.append(entry)
        for entry in deferred:
            heapq.heappush(ready, entry)
        group.fold(uses)
        inner: Bound = {s: bound.get(s, frozenset()) | {axis} for s, axis in group.axes.items()}
        result.append(Nest(length, group.axes, _schedule(list(group.axes), inner, uses)))
    return result


def _dependencies(block: list[Statement]) -> tuple[list[list[int]], list[int]]:
    """For each statement, those that must follow it, and the number that it must follow."""
    followers: list[list[int]] = [[] for _ in block]
    waiting = []
    writer: dict[Array, int] = {}
    readers: dict[Array, list[int]] = defaultdict(list)
    for k, statement in enumerate(block):
        before = set()
        for view, written in accesses(statement):
            before.add(writer.get(view.array, k))
            if written:
                before.update(readers.pop(view.array, ()))
                writer[view.array] = k
            else:
                readers[view.array].append(k)
        before.discard(k)
        waiting.append(len(before))
        for earlier in before:
            followers[earlier].append(k)
    return followers, waiting


def _outer_axes(statement: Statement, bound: frozenset[int]) -> list[int]:
    """The candidates for a statement's next loop: its longest axes, in the memory order of its largest array."""
    if not isinstance(statement, Assign):
        return []
    shape = statement.target.shape
    free = [axis for axis, length in enumerate(shape) if length > 1 and axis not in bound]
    longest = [axis for axis in free if shape[axis] == max(shape[k] for k in free)]
    if len(longest) > 1:
        largest = max((statement.target, *statement.sources), key=lambda view: len(view.axes()))
        order = [term for index in largest.at for term, _ in index.terms]
        longest.sort(key=lambda axis: order.index(axis) if axis in order else len(order))
    return longest


class _Group:
    """The statements of one loop so far.

    Statements that share an array, and of which one writes it, can share a loop only if each pass keeps to its own
    slice: all of them index some axis of the array by the loop's counter, in the same way.
    """

    def __init__(self) -> None:
        self.axes: dict[Assign, int] = {}
        self._slices: dict[Array, set[tuple[int, int, int]]] = {}
        self._written: set[Array] = set()

    def admit(self, statement: Statement, axis: int) -> bool:
        assert isinstance(statement, Assign)
        slices: dict[Array, set[tuple[int, int, int]]] = {}
        for view, written in accesses(statement):
            array = view.array
            own = _slices(view, axis)
            slices[array] = common = own & slices.get(array, self._slices.get(array, own))
            if not common and array in self._slices and (written or array in self._written):
                return False
        self._slices.update(slices)
        self._written.add(statement.target.array)
        self.axes[statement] = axis
        return True

    def fold(self, uses: Counter[Array]) -> None:
        inside = count_accesses(self.axes)
        for array in self._written:
            if inside[array] == uses[array] and not array.external:
                array.folded |= {axis for axis, _, _ in self._slices[array]}


def _slices(view: View, axis: int) -> set[tuple[int, int, int]]:
    """The axes of the array that are indexed by `axis` alone, each with its offset and step."""
    return {
        (k, index.offset, index.terms[0][1])
        for k, index in enumerate(view.at)
        if len(index.terms) == 1 and index.terms[0][0] == axis
    }
