"""A log density that was traced and compiled."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from numbers import Number
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.errors import Problem
from ulam.core.recent import Recent
from ulam.core.space import Point, Space, describe
from ulam.engine import Batched, Closure, subroutine
from ulam.engine.batch import requested_engine
from ulam.targets.calls import one_number, split_blobs
from ulam.targets.density import Density, agree
from ulam.targets.function import UserFunction
from ulam.targets.tracing import Trace, trace_at_point
from ulam.targets.tracing.record import escape
from ulam.targets.tracing.traced import is_traced

Item = TypeVar("Item")


def trace_density(user: UserFunction) -> Trace:
    """Its first result is the log density, and the others are blobs."""

    def name_results(result: Any) -> dict[str, Any] | None:
        if result is None:
            return None
        value, blobs = split_blobs(result)
        value = one_number(user.name, value)
        if isinstance(value, float) and not value > -np.inf:
            return {"": value}  # No draw will need these blobs.
        if not all(is_traced(blob) or isinstance(blob, Number | np.ndarray | np.generic) for blob in blobs.values()):
            escape("returns blobs that are not numbers")
        return {"": value} | blobs

    return trace_at_point(user, name_results)


class Model:
    """All that is compiled for one formula on one space. It holds no data, so every such call can use it."""

    def __init__(self, closure: Closure, space: Space) -> None:
        function = closure.function
        cuts = [part.stop for part in space.slices.values()][:-1]

        def results(parts: list[jax.Array], data: Any) -> tuple[jax.Array, tuple[jax.Array, list[jax.Array]]]:
            values, log_jacobians = zip(
                *(domain.constrain(part) for domain, part in zip(space.domains.values(), parts))
            )
            value, *blobs = function(data, *values)
            return jnp.asarray(value, float) + sum(log_jacobians), (
                space.holds(dict(zip(space.domains, values))),
                blobs,
            )

        def log_density(data: Any, free: jax.Array) -> jax.Array:
            value, (inside, _) = results(jnp.split(free, cuts), data)
            return jnp.where(inside, value, -jnp.inf)

        def value_and_gradient(data: Any, free: jax.Array) -> tuple[jax.Array, jax.Array]:
            (value, (inside, _)), gradients = jax.value_and_grad(results, has_aux=True)(jnp.split(free, cuts), data)
            return jnp.where(inside, value, -jnp.inf), jnp.concatenate(gradients)

        self.log_density, self.value_and_gradient = subroutine(log_density), subroutine(value_and_gradient)
        self.blobs = lambda data, free: results(jnp.split(free, cuts), data)[1][1]
        self.on_xla = jax.jit(function)
        self.integers_seen: Hashable = None
        self.kernels: Recent[Any] = Recent(16)


_models: Recent[Model] = Recent(32)


class Compiled(Density):
    """The user's log density with its data as they were when it was traced."""

    is_compiled = True

    def __init__(self, user: UserFunction, space: Space, trace: Trace, for_gradients: bool = True) -> None:
        super().__init__(user, space)
        assert trace.closure
        self._trace, self._closure, self._for_gradients = trace, trace.closure, for_gradients
        self.data, self.may_jump = self._closure.data, self._closure.may_jump
        self.model = _models.get(
            (self._closure.key, space.key, requested_engine()), lambda: Model(self._closure, space)
        )

    def kernel(self, key: Hashable, make: Callable[[], Item]) -> Item:
        return self.model.kernels.get(key, make)

    def batched(self, name: str) -> Batched:
        """One of the model's functions, over rows of free coordinates."""
        return self.kernel(name, lambda: Batched(getattr(self.model, name), self.data, np.zeros((1, self.space.size))))

    @cached_property
    def has_gradient(self) -> bool:  # type: ignore[override]
        try:
            self.batched("value_and_gradient")
        except (ValueError, TypeError, NotImplementedError):
            return False
        return True

    def values(self, free: np.ndarray) -> np.ndarray:
        if self._for_gradients:  # Compiling once more would cost more than a few gradients do.
            return self.evaluate(free)[0]
        self.evaluations += len(free)
        return self.batched("log_density")(self.data, free)

    def evaluate(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        self.evaluations += len(free)
        return self.batched("value_and_gradient")(self.data, free)

    def blobs(self, free: np.ndarray) -> dict[str, np.ndarray]:
        if len(self._trace.names) == 1 or not free.size:
            return {}
        arrays = self.batched("blobs")(self.data, free.reshape(-1, self.space.size))
        return {name: a.reshape(*free.shape[:2], *a.shape[1:]) for name, a in zip(self._trace.names[1:], arrays)}

    def fingerprint(self) -> np.ndarray:
        return np.unique(self.data[0])

    def matches(self, fingerprint: np.ndarray) -> bool:
        own = self.fingerprint()
        return own.shape == fingerprint.shape and np.allclose(own, fingerprint, rtol=1e-11, atol=0, equal_nan=True)

    def call_user(self, point: Point) -> float:
        self.evaluations += 1
        try:
            result = self.user(point)
        except (AttributeError, TypeError):
            if not self._trace.written_in_jax:
                raise
            result = self.user(point, jnp.array)  # It needs JAX's arrays, for `x.at[...]`, say.
        return float(one_number(self.user.name, split_blobs(result)[0]))

    @cached_property
    def _reference(self) -> Callable[[Point], float]:
        """What the compiled density is checked against.

        That is the user's function, unless it has JAX loops, which JAX would compile again at every call. Then, once
        the function itself has accepted these indices, XLA's version of it serves.
        """
        if not (self._trace.written_in_jax and self._closure.has_control_flow):
            return self.call_user
        integers = hash(tuple(array.tobytes() for array in self.data if array.dtype.kind in "iu"))

        def on_xla(point: Point) -> float:
            if self.model.integers_seen != integers:
                value = self.call_user(point)
                self.model.integers_seen = integers
                return value
            with jax.enable_x64(True):
                return float(self.model.on_xla(self.data, *point.values())[0])

        return on_xla

    def disagreement(self, points: list[Point], values: np.ndarray) -> Problem | None:
        for point, value in zip(points, values):
            if not agree(own := self._reference(point), value):
                where = f"{own:.12g} at {describe(point)}"
                return Problem(
                    "mismatch",
                    f"{self.user.name} returns {where}, but compiled it gave {value:.12g}. Either it loses precision "
                    "there, or it is no plain formula: wrap it in ulam.opaque.",
                )
        return None

    def first_mismatch(self, free: np.ndarray, values: np.ndarray) -> str:
        """Why the compiled density cannot stand for the function, judged at the starts, or "" if it can."""
        points, log_jacobians = zip(*map(self.space.constrain, free[:4]))
        first, second = self._reference(points[0]), self._reference(points[0])
        if abs(first - second) > 1e-12 * abs(first):
            return f"{self.user.name} gave {first!r} and then {second!r} at one point"
        # Far from the mass rounding alone can part the two, so one agreement is enough until there are draws to check.
        if agree(first, values[0] - log_jacobians[0]):
            return ""
        for point, value, log_jacobian in zip(points, values, log_jacobians):
            if (problem := self.disagreement([point], value[None] - log_jacobian)) is None:
                return ""
        return str(problem).partition(". ")[0]
