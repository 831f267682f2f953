"""Evaluate any function of the user's at many points: compiled if it can be, and else in Python."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np

from ulam.core import interrupts
from ulam.core.devices import is_on_gpu
from ulam.core.errors import InputError
from ulam.core.recent import Recent
from ulam.core.space import Point, Space, describe
from ulam.engine import Batched, Closure, gpu
from ulam.engine.batch import requested_engine
from ulam.targets import workers
from ulam.targets.calls import Answers, ArrayCaller, Caller, Noisy, Opaque, one_number, split_blobs
from ulam.targets.density import agree
from ulam.targets.function import UserFunction
from ulam.targets.terrain import Means
from ulam.targets.tracing import trace_at_point
from ulam.targets.tracing.record import current
from ulam.targets.tracing.traced import forward

_CHECKS = 32
_SLAB = 1 << 20
_compiled: Recent[Batched] = Recent(64)


class Mismatch(Exception):
    """The compiled function is not the user's, so whatever used it must start again in Python."""


class Pointwise:
    """A function with its data as they are now. It gives a row of numbers for each point: one, for a log density."""

    def __init__(self, caller: Caller, is_opaque: bool = False) -> None:
        self.user, self.evaluations, self._caller = caller.user, 0, caller
        self._is_density = not isinstance(caller, ArrayCaller)
        self._answer: Callable[..., Answers] = caller
        self._shape: tuple[int, ...] | None = None
        self.closure: Closure | None = None
        if not is_opaque:
            trace = trace_at_point(self.user, self._name_result, self._is_density)
            self.closure, self._in_jax = trace.closure, trace.written_in_jax
        if is_on_gpu() and not self.closure:
            raise gpu.cannot_compile(self.user.name, "is marked as opaque" if is_opaque else trace.obstacle)

    @staticmethod
    def of(
        name: str,
        function: Any,
        space: Space,
        args: Any = (),
        kwargs: Any = None,
        *,
        is_density: bool,
        may_take_some: bool = False,
    ) -> Pointwise:
        """For a function that may be marked with `opaque`, and that a search will call far from where it matters."""
        if isinstance(function, Noisy):
            raise InputError(f"{name} cannot be noisy here. Only the density of sample, expect or log_z can be.")
        marked = function if isinstance(function, Opaque) else Opaque(function)
        if may_take_some:
            user = UserFunction.of_some(name, marked.function, space)
        else:
            user = UserFunction(name, marked.function, space, args, {} if kwargs is None else kwargs)
        caller = (Caller if is_density else ArrayCaller)(user, marked.vectorized, marked.gradient, forgives=True)
        return Pointwise(caller, is_opaque=marked is function)

    def __getstate__(self) -> dict[str, Any]:
        """A copy calls the function in Python."""
        return vars(self) | {"closure": None}

    def _name_result(self, result: Any) -> dict[str, Any] | None:
        if result is None:
            return None
        result = one_number(self.user.name, split_blobs(result)[0]) if self._is_density else result
        # Only reals can be NaN, which is how an index out of range shows.
        return {"": forward(np.multiply, [result, 1.0], {}) if current().walk.strays else result}

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one result. It is known after the first call."""
        return self._shape or ()

    @cached_property
    def means(self) -> Means:
        return Means.of_formula(self.closure) if self.closure else Means.of_black_box(self._caller)

    @contextmanager
    def on(self, executor: Any) -> Iterator[None]:
        """Use `workers=` within this block, if the function is called in Python."""
        with workers.pool(None if self.closure else executor, self._caller) as self._answer:
            try:
                yield
            finally:
                self._answer = self._caller

    def __call__(self, points: Point) -> np.ndarray:
        """Results `(count, numbers)` for points whose arrays have a leading axis."""
        own = list(points.values())
        self.evaluations += len(own[0])
        if closure := self.closure:
            batched = _compiled.get(
                (closure.key, requested_engine()), lambda: Batched(closure.function, closure.data, own)
            )
            values = batched(closure.data, own)[0]
            if values.dtype.kind not in "biuf" or not values.size:
                self._drop(f"{self.user.name} returns no real numbers")
        else:
            values = self._answer(points).values
            interrupts.check()
        if self._shape not in (None, values.shape[1:]) and not np.isnan(values).all():
            raise InputError(
                f"{self.user.name} must return one shape, but returned {self._shape} and {values.shape[1:]}."
            )
        self._shape = values.shape[1:] if self._shape is None else self._shape
        rows = values.reshape(len(values), -1).astype(float, copy=False)
        return np.broadcast_to(rows, (len(rows), int(np.prod(self._shape))))

    def own(self, point: Point) -> np.ndarray:
        """What the user's function itself gives at one point. Any exception is passed on."""
        if self.user.space.is_compact:
            point = {name: x.astype(np.int64) for name, x in point.items()}
        result = self.user.call_as_written(point, self.closure is not None and self._in_jax, self._caller.vectorized)
        if self._is_density:
            return np.ravel(split_blobs(result)[0] if isinstance(result, tuple) else result)[:1].astype(float)
        return ArrayCaller.checked(self.user.name, result).ravel()

    def check(self, points: Point, values: np.ndarray, rows: Iterable[int], floor: Any = 0.0) -> None:
        """Raise `Mismatch` unless compiled values are the function's own, to rounding or to within `floor`."""
        for k in rows if self.closure else ():
            try:
                own = self.own(point := row(points, k))
            except OverflowError:  # `math` raises where NumPy, and so the formula, goes on with infinity.
                continue
            if self._is_density:
                is_same = agree(own[0], values[k, 0])
            else:
                is_same = own.shape == values[k].shape and _is_near(own, values[k], floor)
            if not is_same:
                self._drop(f"{self.user.name} returns {own} at {describe(point)}, but compiled it gave {values[k]}")

    def _drop(self, reason: str) -> None:
        if is_on_gpu():
            raise gpu.cannot_compile(self.user.name, f"failed a check: {reason}")
        self.closure, self._shape = None, None
        vars(self).pop("means", None)
        raise Mismatch(reason)


def _is_near(own: np.ndarray, compiled: np.ndarray, floor: Any) -> bool:
    with np.errstate(invalid="ignore"):
        is_near = abs(own - compiled) <= 1e-8 * abs(own) + floor
    return bool(np.where(np.isfinite(own), is_near & np.isfinite(compiled), ~np.isfinite(compiled)).all())


def until_matched[Result](work: Callable[[], Result]) -> Result:
    """Start `work` again whenever it finds that one of its functions must be called in Python."""
    while True:
        try:
            return work()
        except Mismatch:
            continue


def row(points: Point, k: Any) -> Point:
    return {name: values[k] for name, values in points.items()}


def _telling(values: np.ndarray, count: int) -> list[int]:
    """Rows at which to check compiled values. The most extreme are, for an indicator, its rare ones."""
    with np.errstate(all="ignore"):
        sums, ends = values.sum(axis=1), min(count // 4, len(values) // 2)
    order = np.argpartition(sums, [ends - 1, -ends]) if ends else sums[:0]
    return sorted({*order[:ends].tolist(), *order[-ends:].tolist(), *range(0, len(sums), 2 * len(sums) // count + 1)})


def _slabs(points: Point, space: Space) -> Iterator[Point]:
    """A field's small integers are widened a few at a time, so that they cannot overflow in the function."""
    count = len(next(iter(points.values())))
    step = max(16, _SLAB // space.size) if space.is_compact else count
    for start in range(0, count, step):
        yield {
            name: x[start : start + step].astype(space.domains[name].dtype, copy=False) for name, x in points.items()
        }


def at_each(name: str, g: Any, space: Space, points: Point) -> np.ndarray:
    """The finite values `(count, *shape)` of a function of some of the names, at points with a leading axis."""
    function = Pointwise.of(name, g, space, is_density=False, may_take_some=True)
    # A function that draws random numbers, or keeps state, does not trace the same way twice.
    again = Pointwise.of(name, g, space, is_density=False, may_take_some=True).closure
    if not (function.closure and again and function.closure.same_as(again)):
        function.closure = None
    points = {name: points[name] for name in function.user.space.domains}

    def work() -> np.ndarray:
        values = np.concatenate([function(slab) for slab in _slabs(points, space)])
        function.check(points, values, _telling(values, _CHECKS))
        return values

    function.own(row(points, 0))
    values = until_matched(work)
    if not (finite := np.isfinite(values).all(axis=1)).all():
        found = function.own(point := row(points, np.argmin(finite))).reshape(function.shape)
        raise InputError(f"{name} must be finite, but is {found} at {describe(point)}.")
    return values.reshape(len(values), *function.shape)
