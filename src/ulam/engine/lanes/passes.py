"""Passes over a program. They run in the order of `tidy`."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable

from ulam.engine.lanes.program import Array, Assign, Control, Program, Routine, Statement, accesses, walk

_MOST_HOISTED = 1 << 12  # elements


def tidy(program: Program) -> None:
    _remove_dead(program)
    _mark_varying(program)
    _hoist(program.block, 0, _count_writes(program.block))
    merged: dict[Array, Array] = {}
    _merge_copies(program.block, 0, merged)
    _rename(program.block, merged)


def count_accesses(statements: Iterable[Statement]) -> Counter[Array]:
    return Counter(view.array for statement in statements for view, _ in accesses(statement))


def _flows(block: list[Statement], controls: tuple[Array, ...] = ()) -> Iterable[tuple[Array, set[Array], tuple]]:
    """Each array that is written, what the value is made from, and the predicates that enclose the write."""
    for statement in block:
        if isinstance(statement, Control):
            inner = (*controls, *(view.array for view in statement.predicate.views()))
            yield from _flows(statement.test + statement.body, inner)
        else:
            touched = list(accesses(statement))
            read = {view.array for view, written in touched if not written}
            yield from ((view.array, read, controls) for view, written in touched if written)


def _reachable(start: Iterable[Array], edges: dict[Array, set[Array]]) -> set[Array]:
    seen = set(start)
    pending = list(seen)
    while pending:
        new = edges[pending.pop()] - seen
        seen |= new
        pending += new
    return seen


def _remove_dead(program: Program) -> None:
    needs: dict[Array, set[Array]] = defaultdict(set)
    for array, read, controls in _flows(program.block):
        needs[array].update(read, controls)
    live = _reachable(program.outputs, needs)

    def prune(block: list[Statement]) -> list[Statement]:
        for statement in block:
            if isinstance(statement, Control):
                statement.test, statement.body = prune(statement.test), prune(statement.body)
        return [s for s in block if any(written and view.array in live for view, written in accesses(s))]

    program.block = prune(program.block)


def _mark_varying(program: Program) -> None:
    """Find the arrays that can differ between lanes. The others stay scalar, and index without a gather."""
    feeds: dict[Array, set[Array]] = defaultdict(set)
    for array, read, _ in _flows(program.block):
        for source in read:
            feeds[source].add(array)
    uses = count_accesses(program.block)
    for control in walk(program.block):
        if isinstance(control, Control):
            results = {view.array for view in control.results}
            if control.repeats:
                # A loop's own counter is the same in all lanes that are still running. It varies only if it is used
                # beyond its initial value and the loop.
                inside = count_accesses([control])
                results = {array for array in results if uses[array] > inside[array] + 1}
            for view in control.predicate.views():
                feeds[view.array] |= results
    for array in _reachable([array for array in uses if array.varying], feeds):
        array.varying = True


def _count_writes(statements: Iterable[Statement]) -> Counter[Array]:
    return Counter(view.array for statement in statements for view, written in accesses(statement) if written)


def _hoist(block: list[Statement], depth: int, writes: Counter[Array]) -> None:
    """Move out of each loop the small results that are the same on every pass."""
    for loop in [statement for statement in block if isinstance(statement, Control)]:
        _hoist(loop.body, depth + 1, writes)
        changing = set(_count_writes([loop]))
        for s in list(loop.body) if loop.repeats else ():
            if not isinstance(s, Assign) or (array := s.target.array).depth != depth + 1 or writes[array] > 1:
                continue
            reads = (view.array for view, written in accesses(s) if not written)
            if math.prod(array.shape) <= _MOST_HOISTED and changing.isdisjoint(reads):
                loop.body.remove(s)
                block.insert(block.index(loop), s)
                changing.remove(array)
                array.depth = depth


def _merge_copies(block: list[Statement], depth: int, merged: dict[Array, Array]) -> None:
    """Drop `new = old` where the two can share memory. This is what makes updates of carried arrays in place."""
    places: dict[Array, list[int]] = defaultdict(list)
    last_write: dict[Array, int] = {}
    for position, statement in enumerate(block):
        if isinstance(statement, Control):
            _merge_copies(statement.body, depth + 1, merged)
        for view, written in accesses(statement):
            places[view.array].append(position)
            if written:
                last_write[view.array] = position
    last_use = {array: positions[-1] for array, positions in places.items()}
    dropped = set()

    for position in reversed(range(len(block))):
        copy = block[position]
        if not (isinstance(copy, Assign) and copy.is_copy) or places[copy.target.array][0] != position:
            continue
        new, old = _find(copy.target.array, merged), copy.sources[0].array
        if new.depth != depth or old.depth < 0 or old.external or old in merged or new.varying != old.varying:
            continue
        later = [p for p in places[old] if p > position]
        if not later and old.depth == depth:
            merged[old], survivor = new, new  # The old array is finished with.
        elif len(later) == 1 and not new.external and isinstance(end := block[later[0]], Assign) and end.overwrites:
            # The old array is carried, and is not touched again until it gets its next value.
            reads = {_find(view.array, merged) for view, written in accesses(end) if not written}
            copied_back = end.is_copy and reads == {new} and last_write[new] < later[0]
            if end.target.array is not old or not (copied_back or last_use[new] < later[0]):
                continue
            merged[new], survivor = old, old
            if copied_back:
                dropped.add(later[0])
        else:
            continue
        dropped.add(position)
        last_use[survivor] = max(last_use[old], last_use[new])
        last_write[survivor] = max(last_write.get(old, 0), last_write[new])
    block[:] = [statement for position, statement in enumerate(block) if position not in dropped]


def _find(array: Array, merged: dict[Array, Array]) -> Array:
    while array in merged:
        array = merged[array]
    return array


def _rename(block: list[Statement], merged: dict[Array, Array]) -> None:
    def rename(array: Array) -> Array:
        return _find(array, merged)

    for s in walk(block):
        if isinstance(s, Control):
            s.predicate = s.predicate.renamed(rename)
        elif isinstance(s, Routine):
            s.inputs, s.outputs = (tuple(view.renamed(rename) for view in views) for views in (s.inputs, s.outputs))
        elif any(view.array in merged for view, _ in accesses(s)):
            s.target, s.sources = s.target.renamed(rename), tuple(view.renamed(rename) for view in s.sources)
            s.guard = s.guard and s.guard.renamed(rename)
