"""Where arrays live, and how their elements are read and written.

A varying array keeps the lanes of each element side by side, so that one element is one vector load.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np

from ulam.engine.lanes.code import INT, Code, Value, element_type, stored_as
from ulam.engine.lanes.program import Array, Shape, View

ALIGNMENT = 64
Position = Sequence[Value | int]

# Small arrays go on the stack, where LLVM can turn them into registers. The rest go in the caller's scratch space.
_SMALL, _STACK_BYTES = 32, 1 << 17


def as_stored(array: np.ndarray) -> np.ndarray:
    return np.where(array, INT.type(-1), 0) if array.dtype == bool else array


class Memory:
    def __init__(self, code: Code, externals: Sequence[Array], single: set[Array]) -> None:
        """`single` holds the arrays that one statement writes once: with only one element, they need no memory."""
        self.code = code
        self.scratch_bytes = 0
        self.callees: dict[
            object, str
        ] = {}  # the compiled code that this function calls, with the scratch space of each
        self.mask: Value | None = None  # for a routine: the lanes that are running, if not all
        self._stack_bytes = 0
        self._single = single
        self._values: dict[Array, Value] = {}
        self._pointers: dict[Array, str] = {}
        for k, array in enumerate(externals):
            slot = code.emit(f"getelementptr ptr, ptr %arguments, i64 {k}", code.entry)
            self._pointers[array] = code.emit(f"load ptr, ptr {slot}", code.entry)

    def reserve(self, size: int) -> str:
        """A pointer to `size` bytes of scratch space."""
        pointer = self.code.emit(f"getelementptr i8, ptr %scratch, i64 {self.scratch_bytes}", self.code.entry)
        self.scratch_bytes += -(-size // ALIGNMENT) * ALIGNMENT
        return pointer

    def active(self) -> str:
        """An i64 with a bit set for each lane that is running, here and in every caller."""
        if self.mask is None:
            return "%active"
        width = self.code.width
        bits = self.code.emit(f"bitcast {self.mask.spread().flag()} to i{width}")
        return self.code.emit(f"and i64 %active, {self.code.emit(f'zext i{width} {bits} to i64')}")

    def pointer(self, array: Array) -> str:
        if array not in self._pointers:
            self._pointers[array] = self._allocate(array)
        return self._pointers[array]

    def _allocate(self, array: Array) -> str:
        code, count = self.code, math.prod(array.stored_shape)
        if array.value is not None:
            name, content = code.fresh("@constant"), as_stored(array.value).tobytes()
            text = "\\" + content.hex("\\") if content else ""
            code.globals[f'{name} = private constant [{len(content)} x i8] c"{text}", align 8'] = None
            return name
        size = count * stored_as(array.dtype).itemsize * (code.width if array.varying else 1)
        if count > _SMALL or self._stack_bytes + size > _STACK_BYTES:
            return self.reserve(size)
        self._stack_bytes += size
        return code.emit(f"alloca [{count} x {code.type(element_type(array.dtype), array.varying)}]", code.entry)

    def _in_register(self, array: Array) -> bool:
        return array in self._single and math.prod(array.stored_shape) == 1

    def _address(self, view: View, position: Position) -> tuple[str, bool]:
        """A pointer to an element, or a vector of pointers if the lanes are at different elements."""
        code, array = self.code, view.array
        shape, fixed = array.stored_shape, 0
        parts: dict[bool, list[Value]] = {False: [], True: []}
        for axis, index in enumerate(view.at):
            if shape[axis] == 1:
                continue
            stride = math.prod(shape[axis + 1 :])
            fixed += stride * index.offset
            for term, factor in index.terms:
                value = position[term] if isinstance(term, int) else self.load(term, position)
                if isinstance(value, int):
                    fixed += stride * factor * value
                else:
                    parts[value.varying].append(value if stride * factor == 1 else value * (stride * factor))
        element, pointer = element_type(array.dtype), self.pointer(array)
        for part in parts[False] + [code.constant(fixed, INT)] * bool(fixed):
            pointer = code.emit(f"getelementptr {code.type(element, array.varying)}, ptr {pointer}, {part}")
        if not parts[True]:
            return pointer, False
        offsets = sum(parts[True][1:], parts[True][0])
        if array.varying:
            lanes = ", ".join(f"i64 {lane}" for lane in range(code.width))
            offsets = offsets * code.width + Value(code, f"<{lanes}>", INT, True)
        return code.emit(f"getelementptr {element}, ptr {pointer}, {offsets}"), True

    def load(self, view: View, position: Position) -> Value:
        code, array = self.code, view.array
        if view.constant is not None:
            return code.constant(view.constant, array.dtype)
        if self._in_register(array):
            return self._values[array]
        pointer, scattered = self._address(view, position)
        kind = code.type(element_type(array.dtype), array.varying or scattered)
        if not scattered:
            return code.value(f"load {kind}, ptr {pointer}, align {array.dtype.itemsize}", array.dtype, array.varying)
        pointers, flags = code.type("ptr", True), code.type("i1", True)
        arguments = f"{pointers} align {array.dtype.itemsize} {pointer}", f"{flags} splat (i1 true)", f"{kind} poison"
        name = f"llvm.masked.gather.{code.suffix(array.dtype, True)}.v{code.width}p0"
        return Value(code, code.call(name, kind, *arguments, types=f"{pointers}, {flags}, {kind}"), array.dtype, True)

    def store(self, view: View, position: Position, value: Value, mask: Value | None = None) -> None:
        """Write an element, in the lanes where `mask` holds."""
        code, array = self.code, view.array
        value = value.spread() if array.varying else value
        if self._in_register(array):
            self._values[array] = value
            return
        pointer, scattered = self._address(view, position)
        align = f"align {array.dtype.itemsize}"
        if not scattered:
            if mask is not None:
                value = mask.choose(value, value.like(f"load {value.type}, ptr {pointer}, {align}"))
            code.lines.append(f"store {value}, ptr {pointer}, {align}")
            return
        pointers, flags = code.type("ptr", True), code.type("i1", True)
        active = f"{flags} splat (i1 true)" if mask is None else mask.spread().flag()
        name = f"llvm.masked.scatter.{code.suffix(array.dtype, True)}.v{code.width}p0"
        code.call(
            name,
            "void",
            str(value),
            f"{pointers} {align} {pointer}",
            active,
            types=f"{value.type}, {pointers}, {flags}",
        )

    @contextmanager
    def each(self, shape: Shape) -> Iterator[list[Value | int]]:
        """Run the enclosed code at every index of `shape`."""
        with ExitStack() as loops:
            yield [loops.enter_context(self.code.count(length)) if length > 1 else 0 for length in shape]
