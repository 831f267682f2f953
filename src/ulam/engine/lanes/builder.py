"""Collect statements, and skip the arithmetic that is known or done already."""

import math
from collections import ChainMap
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from ulam.engine.lanes.program import Array, Assign, Index, Shape, Statement, View, along, constant, whole

_FOLDS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "neg": np.negative,
    "convert": np.array,
}
_COMPARISONS = {"eq", "ne", "lt", "le", "gt", "ge"}


class Builder:
    """Appends statements to the current block. The views that it returns keep their value to the end of that block."""

    def __init__(self, width: int) -> None:
        self.width = width
        self.block: list[Statement] = []
        self.padded: dict[View, tuple[View, View]] = {}  # arrays of zeros but for one region: that region, its content
        self.made: dict[
            View, tuple[str, tuple[View, ...]]
        ] = {}  # the operation and the operands of each result of `map`
        self._known: ChainMap[Hashable, View] = ChainMap()

    def new(self, shape: Shape, dtype: Any, varying: bool = False) -> View:
        return whole(Array(shape, np.dtype(dtype), len(self._known.maps) - 1, varying))

    @contextmanager
    def nested(self) -> Iterator[list[Statement]]:
        """Collect the statements of a loop's or a branch's block."""
        outer = self.block, self._known
        self.block, self._known = [], self._known.new_child()
        yield self.block
        self.block, self._known = outer

    def write(self, target: View, source: View, combine: str | None = None, guard: View | None = None) -> None:
        if target.size:
            self.block.append(Assign(target, "copy", (source.spread(target.shape),), combine=combine, guard=guard))

    def copy(self, source: View, varying: bool = False) -> View:
        target = self.new(source.shape, source.dtype, varying)
        self.write(target, source)
        return target

    def full(self, shape: Shape, value: Any, dtype: Any) -> View:
        return self.copy(constant(value, dtype).spread(shape))

    def assign_all(self, targets: Sequence[View], sources: Sequence[View]) -> None:
        """Assign as if at once: a source may be a view of any of the targets."""
        moves = [(target, source) for target, source in zip(targets, sources) if target != source]
        changed = {target.array for target, _ in moves}
        safe = [self.copy(s) if any(view.array in changed for view in s.views()) else s for _, s in moves]
        for (target, _), source in zip(moves, safe):
            self.write(target, source)

    def map(self, op: str, *operands: View | float, dtype: Any = None, param: Any = None) -> View:
        """An elementwise operation. Operands broadcast, and plain numbers take the type of the last view."""
        views = [operand for operand in operands if isinstance(operand, View)]
        shape = np.broadcast_shapes(*(view.shape for view in views))
        sources = [(x if isinstance(x, View) else constant(x, views[-1].dtype)).spread(shape) for x in operands]
        dtype = np.dtype(dtype or (bool if op in _COMPARISONS else views[-1].dtype))
        if (simpler := self._simplify(op, sources, dtype)) is not None:
            return simpler.spread(shape)
        # Work along an axis on which no operand changes is done once, and broadcast.
        used = set().union(*(source.axes() for source in sources))
        narrow = tuple(length if axis in used else min(length, 1) for axis, length in enumerate(shape))
        narrow = narrow if math.prod(narrow) != 1 else ()
        narrowed = tuple(_narrow(source, narrow) for source in sources)
        key = (
            op,
            dtype,
            param,
            narrow,
            *(s if s.constant is None else (s.dtype, s.constant.tobytes()) for s in narrowed),
        )
        if key not in self._known:
            self._known[key] = target = self.new(narrow, dtype)
            if target.size:
                self.block.append(Assign(target, op, narrowed, param))
                self.made[target] = op, narrowed
        return self._known[key].spread(shape)

    def _simplify(self, op: str, sources: list[View], dtype: np.dtype) -> View | None:
        values = [source.constant for source in sources]
        if op in _FOLDS and None not in values and dtype.kind == "f":
            with np.errstate(all="ignore"):
                return constant(_FOLDS[op](*values), dtype)
        if op == "convert" and sources[0].dtype == dtype:
            return sources[0]
        if op == "mul" and 1 in values:
            return sources[1 - values.index(1)]
        if op == "div" and dtype.kind == "f" and sources[1].axes() < sources[0].axes():
            return self.map("mul", sources[0], self.map("div", 1, sources[1]))
        return None

    def reduce(self, combine: str, factors: Sequence[View], axes: Sequence[int]) -> View:
        """Combine the product of one or two views of the same shape over `axes`."""
        shape, dtype = factors[0].shape, factors[0].dtype
        kept = [axis for axis in range(len(shape)) if axis not in axes]
        result_shape = tuple(shape[axis] for axis in kept)
        count = math.prod(shape[axis] for axis in axes)
        initial = constant(_identity(combine, dtype), dtype)
        if math.prod(shape) == 0:
            return initial.spread(result_shape)
        constant_sum = combine == "add" and not any(factor.axes() & set(axes) for factor in factors)
        if count == 1 or constant_sum:
            for axis in sorted(axes, reverse=True):
                factors = [factor.pick(axis, 0) for factor in factors]
            return self.map("mul", count, self.map("mul", *factors) if len(factors) == 2 else factors[0])
        key = combine, tuple(factors), tuple(axes)
        if key not in self._known:
            self._known[key] = result = self.new(result_shape, dtype)
            op = "mul" if len(factors) == 2 else "copy"
            self.block.append(Assign(result.spread(shape, kept), op, tuple(factors), combine=combine, initial=initial))
        return self._known[key]

    def iota(self, shape: Shape, axis: int, dtype: Any = np.int64) -> View:
        result = self.new((shape[axis],), dtype)
        if result.size:
            self.block.append(Assign(result, "iota", ()))
        return result.spread(shape, [axis])

    def clamp(self, index: View, highest: int) -> View:
        """An index as int64 in [0, highest]. Every computed index passes here, so none can leave its array."""
        wide = self.map("convert", index, dtype=np.int64)
        is_unsigned = index.dtype.kind == "u" and index.dtype.itemsize < 8
        return self.map("min", wide if is_unsigned else self.map("max", wide, 0), highest)


def _narrow(view: View, shape: Shape) -> View:
    if view.shape == shape:
        return view
    return view.remap(shape, [along(axis) if shape else Index() for axis in range(len(view.shape))])


def _identity(combine: str, dtype: np.dtype) -> Any:
    if combine in ("add", "or", "xor", "mul"):
        return int(combine == "mul")
    if combine == "and":
        return ~np.zeros((), dtype)
    if dtype.kind == "f":
        return np.inf if combine == "min" else -np.inf
    if dtype.kind == "b":
        return combine == "min"
    return np.iinfo(dtype).max if combine == "min" else np.iinfo(dtype).min
