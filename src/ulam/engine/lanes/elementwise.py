"""The closed set of operations on single elements, with the results that XLA gives at the edges."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ulam.engine.lanes import special
from ulam.engine.lanes.code import BOOL, FLOAT, Value
from ulam.engine.lanes.program import Unsupported


def convert(x: Value, dtype: np.dtype) -> Value:
    source, target = x.dtype.kind, dtype.kind
    if x.dtype == dtype:
        return x
    if target == "b":
        return x.differs(0)
    if source == "b":
        return x.choose(x.code.constant(1, dtype), 0)
    wider = dtype.itemsize > x.dtype.itemsize
    if target == "f":
        return x.cast({"f": "fpext" if wider else "fptrunc", "i": "sitofp", "u": "uitofp"}[source], dtype)
    if source == "f":
        code, result = x.code, x.code.constant(0, dtype)
        types = f"{code.suffix(dtype, x.varying)}.{code.suffix(x.dtype, x.varying)}"
        name = f"llvm.fpto{'s' if target == 'i' else 'u'}i.sat.{types}"
        return Value(code, code.call(name, code.type(result.type, x.varying), str(x), types=x.type), dtype, x.varying)
    return x.cast(("sext" if source == "i" else "zext") if wider else "trunc", dtype)


def _bitcast(x: Value, dtype: np.dtype) -> Value:
    if x.dtype.itemsize != dtype.itemsize:
        raise Unsupported("lanes have no rule for a bitcast between sizes")
    return x.bits_as(dtype)


def _arithmetic(name: str, boolean: str, x: Value, y: Value) -> Value:
    # `contract` lets a product and a sum fuse. It is the only liberty taken: infinities and NaN stay exact.
    return x.code.binary({"f": f"f{name} contract", "b": boolean}.get(x.dtype.kind, name), x, y)


def _divide(name: str, x: Value, y: Value) -> Value:
    if x.dtype.kind == "f":
        return x.code.binary(f"f{name}", x, y)
    # The processor would trap on a zero divisor, and on the most negative integer over −1.
    signed = x.dtype.kind == "i"
    zero = y.equals(0)
    unsafe = zero | (y.equals(-1) & x.equals(np.iinfo(x.dtype).min)) if signed else zero
    result = x.code.binary(("s" if signed else "u") + name, x, unsafe.choose(1, y))
    return zero.choose(-1 if name == "div" else x, result)


def _extreme(relation: str, x: Value, y: Value) -> Value:
    best = x.code.compare(relation, x, y).choose(x, y)
    return x.differs(x).choose(x, best) if x.dtype.kind == "f" else best


def _shift(instruction: str, x: Value, y: Value) -> Value:
    bits = 8 * x.dtype.itemsize
    within = y.bits_as(f"u{x.dtype.itemsize}") < bits
    shifted = x.code.binary(instruction, x, within.choose(y, bits - 1))
    return shifted if instruction == "ashr" else within.choose(shifted, 0)


def _select(which: Value, *cases: Value) -> Value:
    result = cases[0]
    for k, case in enumerate(cases[1:], 1):
        result = (which if which.dtype == BOOL else which >= k).choose(case, result)
    return result


def _threefry(key0: Value, key1: Value, x: Value, y: Value) -> Value:
    """Threefry-2x32 with 20 rounds (Salmon and others, 2011). The two words come back as one."""
    keys = key0, key1, key0 ^ key1 ^ 0x1BD11BDA
    x, y = x + key0, y + key1
    for block in range(1, 6):
        for distance in (13, 15, 26, 6) if block % 2 else (17, 29, 16, 24):
            x = x + y
            y = x.code.intrinsic("fshl", y, y, distance) ^ x
        x, y = x + keys[block % 3], y + keys[(block + 1) % 3] + block
    return x.cast("zext", np.uint64) | (y.cast("zext", np.uint64) << 32)


def _in_double(function: Callable[..., Value], *operands: Value) -> Value:
    return convert(function(*operands[0].code.match(*(convert(x, FLOAT) for x in operands))), operands[0].dtype)


def _library(name: str, *operands: Value) -> Value:
    return operands[0].code.library(name, *operands)


def _intrinsic(name: str, x: Value) -> Value:
    return x.code.intrinsic(name, x)


def _compare(relation: str, x: Value, y: Value) -> Value:
    return x.code.compare(relation, x, y)


_FROM_C = "tan asin acos atan atan2 sinh cosh asinh acosh atanh cbrt exp2 erf erfc"

COSTLY: dict[str, Callable[..., Value]] = {
    **{name: partial(_in_double, function) for name, function in special.FUNCTIONS.items()},
    **{name: partial(_in_double, partial(_library, name)) for name in _FROM_C.split()},
    "threefry": _threefry,
}

OPERATIONS: dict[str, Callable[..., Value]] = {
    **COSTLY,
    **{relation: partial(_compare, relation) for relation in ("eq", "ne", "lt", "le", "gt", "ge")},
    **{name: partial(_intrinsic, name) for name in ("sqrt", "floor", "ceil")},
    "copy": lambda x: x,
    "convert": convert,
    "bitcast": _bitcast,
    "select": _select,
    "add": partial(_arithmetic, "add", "or"),
    "sub": partial(_arithmetic, "sub", "xor"),
    "mul": partial(_arithmetic, "mul", "and"),
    "div": partial(_divide, "div"),
    "rem": partial(_divide, "rem"),
    "max": partial(_extreme, "gt"),
    "min": partial(_extreme, "lt"),
    "neg": lambda x: -x,
    "abs": abs,
    "sign": lambda x: (x > 0).choose(1, (x < 0).choose(-1, x)),
    "rsqrt": lambda x: 1 / _intrinsic("sqrt", x),
    "round": lambda x, to_even: _intrinsic("roundeven" if to_even else "round", x),
    "is_finite": lambda x: abs(x) < np.inf,
    "not": lambda x: ~x,
    "and": lambda x, y: x & y,
    "or": lambda x, y: x | y,
    "xor": lambda x, y: x ^ y,
    "shift_left": partial(_shift, "shl"),
    "shift_right_logical": partial(_shift, "lshr"),
    "shift_right_arithmetic": partial(_shift, "ashr"),
    "population_count": partial(_intrinsic, "ctpop"),
}


def apply(op: str, operands: list[Value], dtype: np.dtype, param: Any = None) -> Value:
    if op in ("convert", "bitcast"):
        param = dtype
    return OPERATIONS[op](*operands, *(() if param is None else (param,)))
