"""Write one LLVM function as text, with values that support Python's operators.

A value is a scalar if it is the same in all lanes, and else a vector. A boolean is a 64-bit mask of all ones or all
zeros, which is what vector comparisons make and blends take.
"""

import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

BOOL, FLOAT, INT = np.dtype(bool), np.dtype(np.float64), np.dtype(np.int64)

_ORDERINGS = {"lt", "le", "gt", "ge"}


def stored_as(dtype: np.dtype) -> np.dtype:
    return INT if dtype == BOOL else dtype


def element_type(dtype: np.dtype) -> str:
    if dtype.kind == "f":
        return "double" if dtype.itemsize == 8 else "float"
    return f"i{8 * stored_as(dtype).itemsize}"


def _operator(floating: str, integral: str, swap: bool = False) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        instruction = floating if self.dtype.kind == "f" else integral
        return self.code.binary(instruction, *((other, self) if swap else (self, other)))

    return apply


def _comparison(relation: str) -> Callable[[Value, Operand], Value]:
    return lambda self, other: self.code.compare(relation, self, other)


class Value:
    __slots__ = ("code", "dtype", "name", "varying")

    def __init__(self, code: Code, name: str, dtype: np.dtype, varying: bool) -> None:
        self.code, self.name, self.dtype, self.varying = code, name, dtype, varying

    @property
    def type(self) -> str:
        return self.code.type(element_type(self.dtype), self.varying)

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    __add__, __radd__ = _operator("fadd", "add"), _operator("fadd", "add", swap=True)
    __sub__, __rsub__ = _operator("fsub", "sub"), _operator("fsub", "sub", swap=True)
    __mul__, __rmul__ = _operator("fmul", "mul"), _operator("fmul", "mul", swap=True)
    __truediv__, __rtruediv__ = _operator("fdiv", ""), _operator("fdiv", "", swap=True)
    __and__, __or__, __xor__ = _operator("", "and"), _operator("", "or"), _operator("", "xor")
    __lshift__, __rshift__ = _operator("", "shl"), _operator("", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("lt"), _comparison("le"), _comparison("gt"), _comparison("ge")
    equals, differs = _comparison("eq"), _comparison("ne")

    def __neg__(self) -> Value:
        return self.like(f"fneg {self}") if self.dtype.kind == "f" else 0 - self

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.code.intrinsic("fabs", self) if self.dtype.kind == "f" else (self < 0).choose(-self, self)

    def like(self, instruction: str) -> Value:
        return self.code.value(instruction, self.dtype, self.varying)

    def cast(self, instruction: str, dtype: Any) -> Value:
        dtype = np.dtype(dtype)
        target = self.code.type(element_type(dtype), self.varying)
        name = self.name if target == self.type else self.code.emit(f"{instruction} {self} to {target}")
        return Value(self.code, name, dtype, self.varying)

    def bits_as(self, dtype: Any) -> Value:
        return self.cast("bitcast", dtype)

    def spread(self) -> Value:
        """The same value as a vector."""
        if self.varying:
            return self
        if not self.name.startswith("%"):
            return Value(self.code, f"splat ({self})", self.dtype, True)
        vector = self.code.type(self.type, True)
        first = self.code.emit(f"insertelement {vector} poison, {self}, i32 0")
        zeros = f"{self.code.type('i32', True)} zeroinitializer"
        return self.code.value(f"shufflevector {vector} {first}, {vector} poison, {zeros}", self.dtype, True)

    def flag(self) -> str:
        """This boolean as LLVM's one-bit type."""
        name = self.code.flags.get(self.name) or self.code.emit(f"icmp slt {self}, zeroinitializer")
        return f"{self.code.type('i1', self.varying)} {name}"

    def choose(self, yes: Operand, no: Operand) -> Value:
        yes, no = self.code.match(yes, no, varying=self.varying)
        if self.varying and self.code.width == 1 and yes.dtype == FLOAT:  # x86 would branch, and often guess wrong.
            bits, others = yes.bits_as(INT), no.bits_as(INT)
            return (others ^ ((bits ^ others) & self.bits_as(INT))).bits_as(FLOAT)
        return yes.like(f"select {self.flag()}, {yes}, {no}")

    def fused(self, factor: Operand, term: Operand) -> Value:
        """`self * factor + term`, rounded once where the processor can."""
        return self.code.intrinsic("fmuladd", self, factor, term)


Operand = Value | float


class Code:
    def __init__(self, width: int) -> None:
        self.width = width
        self.globals: dict[str, None] = {}  # declarations and constants, in order
        self.flags: dict[str, str] = {}  # for a scalar mask, the comparison that it came from
        self.entry: list[str] = []
        self.lines: list[str] = []
        self._count = 0

    def type(self, element: str, varying: bool) -> str:
        return f"<{self.width} x {element}>" if varying else element

    def fresh(self, prefix: str = "%v") -> str:
        self._count += 1
        return f"{prefix}{self._count}"

    def emit(self, instruction: str, lines: list[str] | None = None) -> str:
        name = self.fresh()
        (self.lines if lines is None else lines).append(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: np.dtype, varying: bool) -> Value:
        return Value(self, self.emit(instruction), dtype, varying)

    def constant(self, number: Any, dtype: np.dtype = FLOAT) -> Value:
        if dtype.kind == "f":
            return Value(self, "0x" + struct.pack(">d", dtype.type(number)).hex(), dtype, False)
        return Value(self, str(-bool(number) if dtype == BOOL else int(number)), dtype, False)

    def match(self, *operands: Operand, varying: bool = False) -> list[Value]:
        """Give plain numbers the type of the values beside them, and make all vectors if any is."""
        values = [operand for operand in operands if isinstance(operand, Value)]
        dtype = values[0].dtype if values else FLOAT
        matched = [x if isinstance(x, Value) else self.constant(x, dtype) for x in operands]
        return [x.spread() for x in matched] if varying or any(x.varying for x in values) else matched

    def binary(self, instruction: str, left: Operand, right: Operand) -> Value:
        x, y = self.match(left, right)
        return x.like(f"{instruction} {x}, {y.name}")

    def compare(self, relation: str, left: Operand, right: Operand) -> Value:
        x, y = self.match(left, right)
        if x.dtype.kind == "f":
            test = "fcmp une" if relation == "ne" else f"fcmp o{relation}"
        else:
            test = f"icmp {('s' if x.dtype.kind == 'i' else 'u') if relation in _ORDERINGS else ''}{relation}"
        flag = self.emit(f"{test} {x}, {y.name}")
        mask = self.value(f"sext {self.type('i1', x.varying)} {flag} to {self.type('i64', x.varying)}", BOOL, x.varying)
        if not x.varying:
            self.flags[mask.name] = flag
        return mask

    def suffix(self, dtype: np.dtype, varying: bool) -> str:
        """How LLVM spells a type in the name of an intrinsic."""
        return f"v{self.width}" * varying + (f"f{8 * dtype.itemsize}" if dtype.kind == "f" else element_type(dtype))

    def call(self, function: str, returns: str, *arguments: str, types: str) -> str:
        self.globals[f"declare {returns} @{function}({types})"] = None
        text = f"call {returns} @{function}({', '.join(arguments)})"
        if returns == "void":
            self.lines.append(text)
            return ""
        return self.emit(text)

    def intrinsic(self, name: str, *operands: Operand) -> Value:
        x, *_ = values = self.match(*operands)
        function = f"llvm.{name}.{self.suffix(x.dtype, x.varying)}"
        result = self.call(function, x.type, *map(str, values), types=", ".join([x.type] * len(values)))
        return Value(self, result, x.dtype, x.varying)

    def library(self, name: str, *operands: Operand) -> Value:
        """Call a function of the C maths library, lane by lane."""
        values = self.match(*operands)
        types = ", ".join(["double"] * len(values))
        if not values[0].varying:
            return Value(self, self.call(name, "double", *map(str, values), types=types), FLOAT, False)
        result = Value(self, "poison", FLOAT, True)
        for lane in range(self.width):
            scalars = [f"double {self.emit(f'extractelement {value}, i32 {lane}')}" for value in values]
            result = result.like(
                f"insertelement {result}, double {self.call(name, 'double', *scalars, types=types)}, i32 {lane}"
            )
        return result

    # Control flow

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")

    def jump(self, label: str) -> None:
        self.lines.append(f"br label %{label}")

    def mark(self) -> str:
        """A label here, for a loop to come back to."""
        label = self.fresh("loop")
        self.jump(label)
        self.start(label)
        return label

    @contextmanager
    def when(self, condition: Value, then_go_to: str | None = None) -> Iterator[None]:
        """Run the enclosed code if the condition holds in any lane."""
        flag = condition.flag()
        if condition.varying:
            packed = self.emit(f"bitcast {flag} to i{self.width}")
            flag = f"i1 {self.emit(f'icmp ne i{self.width} {packed}, 0')}"
        then, end = self.fresh("then"), self.fresh("end")
        self.lines.append(f"br {flag}, label %{then}, label %{end}")
        self.start(then)
        yield
        self.jump(then_go_to or end)
        self.start(end)

    @contextmanager
    def count(self, stop: Value | int, start: Value | int = 0) -> Iterator[Value]:
        """Run the enclosed code for each integer in `range(start, stop)`."""
        counter = Local(start if isinstance(start, Value) else self.constant(start, INT))
        top = self.mark()
        position = counter.get()
        with self.when(position < stop, top):
            yield position
            counter.set(self.binary("add nuw nsw", position, 1))

    def patched(self, rare: Value, usual: Value, exact: Callable[[], Value]) -> Value:
        """`exact()` in the lanes where `rare` holds, computed only if there are any, and `usual` in the others."""
        result = Local(usual)
        with self.when(rare):
            result.set(rare.choose(exact(), usual))
        return result.get()


class Local:
    """A variable that can be assigned again."""

    def __init__(self, initial: Value) -> None:
        self._model = initial
        self._slot = initial.code.emit(f"alloca {initial.type}", initial.code.entry)
        self.set(initial)

    def get(self) -> Value:
        return self._model.like(f"load {self._model.type}, ptr {self._slot}")

    def set(self, value: Value) -> None:
        value.code.lines.append(f"store {value.spread() if self._model.varying else value}, ptr {self._slot}")
