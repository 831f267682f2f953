"""Write a scheduled program as an LLVM module."""

import itertools
import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ulam.engine.lanes.code import BOOL, INT, Code, Local, Value, stored_as
from ulam.engine.lanes.elementwise import COSTLY, apply, convert
from ulam.engine.lanes.logs import LOGS, Product
from ulam.engine.lanes.memory import Memory
from ulam.engine.lanes.program import Array, Assign, Control, Program, Routine, Statement, walk
from ulam.engine.lanes.schedule import Nest, schedule

# A loop is written out if that takes at most this many simple statements. Its indices are then constants, and its
# small arrays become registers.
_UNROLL = 24
_HOT, _UNROLL_HOT = 100, 128  # Within so many passes of outer loops, longer ones are worth the time to compile.


class Module(NamedTuple):
    """Defines `group(arguments, scratch, active)` for a group of lanes, and `run(arguments, scratch, start, stop)`."""

    text: str
    scratch_bytes: int
    keep_alive: list[object]


def emit(program: Program, width: int) -> Module:
    externals = program.inputs + program.outputs
    memory = Memory(Code(width), externals, _written_once(program))
    _Emitter(memory).block(schedule(program))
    run = Code(width)
    _call_each_group(run, externals)
    # Without these attributes LLVM would split 512-bit vectors in two.
    attributes = f'nounwind alignstack(64) "min-legal-vector-width"="{64 * width}" "prefer-vector-width"="512"'
    lines = list(memory.code.globals)
    for code, signature in (
        (memory.code, "@group(ptr %arguments, ptr noalias %scratch, i64 %active) noinline"),
        (run, "@run(ptr %arguments, ptr %scratch, i64 %start, i64 %stop)"),
    ):
        lines += [f"define void {signature} {attributes} {{", *code.entry, *code.lines, "ret void", "}"]
    return Module("\n".join(lines), memory.scratch_bytes, list(memory.callees))


def call(code: Code, function: str, pointers: Sequence[str], scratch: str, active: str) -> None:
    """Call a module's `group` function. `active` has a bit for each lane whose results are needed."""
    table = code.emit(f"alloca [{len(pointers)} x ptr]", code.entry)
    for k, pointer in enumerate(pointers):
        code.lines.append(f"store ptr {pointer}, ptr {code.emit(f'getelementptr ptr, ptr {table}, i64 {k}')}")
    code.lines.append(f"call void {function}(ptr {table}, ptr {scratch}, i64 {active})")


def _call_each_group(code: Code, externals: Sequence[Array]) -> None:
    memory = Memory(code, externals, set())
    with code.count(Value(code, "%stop", INT, False), Value(code, "%start", INT, False)) as group:
        pointers = []
        for array in externals:
            stride = array.varying * code.width * math.prod(array.shape) * stored_as(array.dtype).itemsize
            pointers.append(code.emit(f"getelementptr i8, ptr {memory.pointer(array)}, {group * stride}"))
        call(code, "@group", pointers, "%scratch", "-1")


def _written_once(program: Program) -> set[Array]:
    statements = list(walk(program.block))
    assigns = [s for s in statements if isinstance(s, Assign)]
    writes = Counter(s.target.array for s in assigns)
    passed = {view.array for s in statements if isinstance(s, Routine) for view in s.inputs + s.outputs}
    once = {s.target.array for s in assigns if s.overwrites and writes[s.target.array] == 1}
    return {array for array in once - passed if not array.external}


class _Emitter:
    def __init__(self, memory: Memory) -> None:
        self.memory, self.code = memory, memory.code
        self.positions: dict[Assign, dict[int, Value | int]] = {}
        self.products: dict[Assign, Product] = {}
        self.depth, self.passes = 0, 1
        self.mask: Value | None = None  # the lanes that are running, if not all
        self.mask_depth = 0  # arrays defined outside this depth must keep their other lanes

    def block(self, items: Sequence[Statement | Nest]) -> None:
        for item in items:
            if isinstance(item, Nest):
                self._nest(item)
            elif isinstance(item, Assign):
                self._assign(item)
            elif isinstance(item, Routine):
                self.memory.mask = self.mask
                item.write(self.memory, item.inputs, item.outputs)
            else:
                self._control(item)

    def _position(self, statement: Assign) -> list[Value | int]:
        bound = self.positions.get(statement, {})
        return [bound.get(axis, 0) for axis in range(len(statement.target.shape))]

    def _assign(self, s: Assign) -> None:
        memory, position, array = self.memory, self._position(s), s.target.array
        if s in self.products:
            self.products[s].take(memory.load(s.sources[0], position))
            return
        if s.op == "iota":
            (counter,) = position
            value = convert(counter if isinstance(counter, Value) else self.code.constant(counter, INT), array.dtype)
        else:
            value = apply(s.op, [memory.load(source, position) for source in s.sources], array.dtype, s.param)
        if s.combine:
            value = apply(s.combine, [memory.load(s.target, position), value], array.dtype)
        mask = self.mask if array.varying and array.depth < self.mask_depth else None
        if s.guard:
            guard = memory.load(s.guard, position)
            mask = guard if mask is None else mask & guard
        memory.store(s.target, position, value, mask)

    def _nest(self, nest: Nest) -> None:
        for statement, axis in nest.axes.items():
            self._start_reduction(statement, axis)
        sums = [s for s in nest.axes if s.initial and s.op in LOGS and s not in self.products]
        self.products |= {s: Product(self.code, s.op, s.target.array.varying) for s in sums}

        def body(counter: Value | int) -> None:
            for statement, axis in nest.axes.items():
                self.positions.setdefault(statement, {})[axis] = counter
            self.block(nest.body)

        if nest.length * _size(nest) <= (_UNROLL_HOT if self.passes >= _HOT else _UNROLL):
            for step in range(nest.length):
                body(step)
        else:
            self.passes *= nest.length
            with self.code.count(nest.length) as counter:
                body(counter)
            self.passes //= nest.length
        for statement, axis in nest.axes.items():
            del self.positions[statement][axis]
        for s in sums:
            self.memory.store(s.target, self._position(s), self.products.pop(s).result())

    def _start_reduction(self, s: Assign, axis: int) -> None:
        """Set a reduction to its initial value, if `axis` is the outermost of the axes that it reduces."""
        kept, bound = s.target.axes(), self.positions.get(s, {})
        if s.initial is None or axis in kept or not kept.issuperset(bound):
            return
        shape = tuple(length if k in kept and k not in bound else 1 for k, length in enumerate(s.target.shape))

        def start(position: Sequence[Value | int]) -> None:
            assert s.initial
            merged = [bound.get(k, counter) for k, counter in enumerate(position)]
            self.memory.store(s.target, merged, self.memory.load(s.initial, ()))

        if math.prod(shape) <= _UNROLL:
            for position in itertools.product(*map(range, shape)):
                start(position)
        else:
            with self.memory.each(shape) as counters:
                start(counters)

    def _control(self, control: Control) -> None:
        outer = self.mask, self.mask_depth
        varying = any(view.array.varying for view in control.predicate.views())
        self.depth += 1
        top = None
        if control.repeats:
            if varying:
                running = Local(self.mask or self.code.constant(True, BOOL).spread())
            top = self.code.mark()
            if varying:
                self.mask, self.mask_depth = running.get(), self.depth
        self.block(control.test)
        predicate = self.memory.load(control.predicate, ())
        if varying:
            predicate = predicate.spread() if self.mask is None else self.mask & predicate
            self.mask, self.mask_depth = predicate, self.depth
            if control.repeats:
                running.set(predicate)
        with self.code.when(predicate, top):
            self.block(control.body)
        self.depth -= 1
        self.mask, self.mask_depth = outer


def _size(nest: Nest) -> int:
    """Roughly, the number of simple statements that one pass of a loop becomes."""
    size = 0
    for item in nest.body:
        if isinstance(item, Nest):
            inner = _size(item)
            size += inner * item.length if inner * item.length <= _UNROLL else inner + 1
        else:
            size += 10 if isinstance(item, Assign) and item.op in COSTLY else 1
    return size
