"""The lane engine's intermediate form: statements over views of mutable arrays.

Slices, broadcasts, transposes and indexing are all views, so they cost nothing. Every piece of arithmetic is an
`Assign`, which runs once for each index of its target's shape.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

Shape = tuple[int, ...]


class Unsupported(Exception):
    """The lane engine does not run this function. The message completes "XLA is used because ..."."""


@dataclass(eq=False)
class Array:
    shape: Shape
    dtype: np.dtype
    depth: int = 0  # how many loops and branches enclose its definition
    varying: bool = False  # whether lanes may hold different values
    external: bool = False  # whether the caller provides the memory
    value: np.ndarray | None = None  # the content of a constant
    folded: frozenset[int] = frozenset()  # axes that need no storage: one loop makes each slice and uses it up

    @property
    def stored_shape(self) -> Shape:
        return tuple(1 if axis in self.folded else length for axis, length in enumerate(self.shape))


class Index(NamedTuple):
    """`offset + Σ factor · term`, where a term is an axis of the view or an integer read from another view."""

    offset: int = 0
    terms: tuple[tuple[int | View, int], ...] = ()

    def plus(self, other: Index, factor: int = 1) -> Index:
        scaled = tuple((term, factor * own) for term, own in other.terms)
        return Index(self.offset + factor * other.offset, self.terms + scaled)


def along(term: int | View, start: int = 0, step: int = 1) -> Index:
    return Index(start, ((term if isinstance(term, View) else int(term), step),))


class View(NamedTuple):
    """An array seen through one `Index` for each of its axes."""

    array: Array
    shape: Shape
    at: tuple[Index, ...]

    @property
    def dtype(self) -> np.dtype:
        return self.array.dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def constant(self) -> Any:
        """The value of every element if it is one known number, else None."""
        value = self.array.value
        return value.reshape(())[()] if value is not None and value.size == 1 else None

    @property
    def is_whole(self) -> bool:
        return self == whole(self.array)

    def remap(self, shape: Shape, axes: Sequence[Index]) -> View:
        """The view of `shape` that reads this one's axis k at `axes[k]`."""

        def substitute(index: Index) -> Index:
            result = Index(index.offset)
            for term, factor in index.terms:
                result = result.plus(axes[term] if isinstance(term, int) else along(term.remap(shape, axes)), factor)
            return Index(result.offset, tuple(t for t in result.terms if not isinstance(t[0], int) or shape[t[0]] > 1))

        return View(self.array, shape, tuple(map(substitute, self.at)))

    def spread(self, shape: Shape, axes: Sequence[int] | None = None) -> View:
        """Broadcast to `shape`, with this view's axis k becoming `axes[k]` (by default, as NumPy does)."""
        if axes is None:
            if shape == self.shape:
                return self
            axes = range(len(shape) - len(self.shape), len(shape))
        return self.remap(shape, [along(axis) if length > 1 else Index() for axis, length in zip(axes, self.shape)])

    def window(self, starts: Sequence[int | View], shape: Shape, steps: Sequence[int] | None = None) -> View:
        """A slice. A start may be a scalar view, which must be within bounds."""
        axes = []
        for axis, start in enumerate(starts):
            origin = along(start.spread(shape)) if isinstance(start, View) else Index(int(start))
            axes.append(origin.plus(along(axis, 0, int(steps[axis]) if steps else 1)))
        return self.remap(shape, axes)

    def pick(self, axis: int, position: int | View) -> View:
        """One position along `axis`, which is dropped."""
        shape = self.shape[:axis] + self.shape[axis + 1 :]
        axes = [along(k) for k in range(len(shape))]
        axes.insert(axis, along(position.spread(shape)) if isinstance(position, View) else Index(position))
        return self.remap(shape, axes)

    def views(self) -> Iterator[View]:
        """This view and all that its indices read."""
        yield self
        for index in self.at:
            for term, _ in index.terms:
                if not isinstance(term, int):
                    yield from term.views()

    def axes(self) -> set[int]:
        """The axes along which the element can change."""
        return {t for view in self.views() for index in view.at for t, _ in index.terms if isinstance(t, int)}

    def renamed(self, rename: Callable[[Array], Array]) -> View:
        at = tuple(
            Index(index.offset, tuple((t if isinstance(t, int) else t.renamed(rename), k) for t, k in index.terms))
            for index in self.at
        )
        return View(rename(self.array), self.shape, at)


def whole(array: Array) -> View:
    return View(array, array.shape, tuple(along(k) if n > 1 else Index() for k, n in enumerate(array.shape)))


def constant(value: Any, dtype: Any) -> View:
    content = np.array(value, dtype, order="C")
    return whole(Array(content.shape, content.dtype, depth=-1, value=content))


@dataclass(eq=False)
class Assign:
    """`target = op(*sources)`, or `target = combine(target, op(*sources))`, at every index of the target's shape."""

    target: View
    op: str
    sources: tuple[View, ...]
    param: Any = None
    combine: str | None = None
    initial: View | None = None  # makes it a reduction: the target starts from this constant
    guard: View | None = None  # where this is false, nothing is written

    @property
    def is_copy(self) -> bool:
        return self.op == "copy" and self.overwrites and self.sources[0].is_whole

    @property
    def overwrites(self) -> bool:
        return self.combine is None and self.guard is None and self.target.is_whole


@dataclass(eq=False)
class Routine:
    """Whole arrays in and out, by code that `write(emitter, inputs, outputs)` emits."""

    write: Callable[..., None]
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]


@dataclass(eq=False)
class Control:
    """Run `test`, then `body` in the lanes where `predicate` holds: once, or again and again if it `repeats`."""

    test: list[Any]
    predicate: View
    body: list[Any]
    results: tuple[View, ...]  # the arrays from outside that the body assigns
    repeats: bool


Statement = Assign | Routine | Control


def accesses(statement: Statement) -> Iterator[tuple[View, bool]]:
    """Each view that a statement touches, with whether it is written."""
    written: tuple[View, ...]
    read: tuple[View, ...]
    if isinstance(statement, Control):
        for inner in (*statement.test, *statement.body):
            yield from accesses(inner)
        written, read = (), (statement.predicate,)
    elif isinstance(statement, Routine):
        written, read = statement.outputs, statement.inputs
    else:
        written, read = (statement.target,), statement.sources + ((statement.guard,) if statement.guard else ())
    for view in read:
        yield from ((part, False) for part in view.views())
    for view in written:
        yield from ((part, part is view) for part in view.views())


def walk(block: Sequence[Statement]) -> Iterator[Statement]:
    """Every statement, however deeply nested, in program order."""
    for statement in block:
        yield statement
        if isinstance(statement, Control):
            yield from walk(statement.test)
            yield from walk(statement.body)


@dataclass(eq=False)
class Program:
    inputs: list[Array]
    block: list[Statement]
    outputs: list[Array]
