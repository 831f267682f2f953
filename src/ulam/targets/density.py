"""A log density, traced and compiled, as a function of free coordinates."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.core.recent import Recent
from ulam.core.space import Point, Space, describe
from ulam.engine import Batched, subroutine
from ulam.engine.batch import requested_engine
from ulam.targets.function import UserFunction
from ulam.targets.tracing import trace

Item = TypeVar("Item")


def finite_rows(values: np.ndarray, gradients: np.ndarray) -> np.ndarray:
    """Which results of `Density.evaluate` have both a finite value and a finite gradient."""
    return np.isfinite(values) & np.isfinite(gradients).all(axis=1)


class Model:
    """All that is compiled for one formula on one space. It holds no data, so every such call can use it."""

    def __init__(self, function: Callable[..., list[Any]], space: Space, data: Any) -> None:
        domains, cuts = list(space.domains.values()), [part.stop for part in space.slices.values()][:-1]

        def log_density(parts: list[jax.Array], data: Any) -> tuple[jax.Array, jax.Array]:
            values, log_jacobians = zip(*(domain.constrain(part) for domain, part in zip(domains, parts)))
            total = function(data, *values)[0] + sum(log_jacobians)
            inside = jnp.all(jnp.array([domain.holds(value) for domain, value in zip(domains, values)]))
            return total, inside

        def value_and_gradient(data: Any, free: jax.Array) -> tuple[jax.Array, jax.Array]:
            (value, inside), gradients = jax.value_and_grad(log_density, has_aux=True)(jnp.split(free, cuts), data)
            return jnp.where(inside, value, -jnp.inf), jnp.concatenate(gradients)

        self.value_and_gradient = subroutine(value_and_gradient)
        self.evaluate = Batched(self.value_and_gradient, data, np.zeros((1, space.size)))
        self.on_xla = jax.jit(function)
        self.integers_seen: Hashable = None
        self._kernels: Recent[Any] = Recent(8)

    def compiled(self, key: Hashable, make: Callable[[], Item]) -> Item:
        """Keep an algorithm's compiled code with this model."""
        return self._kernels.get(key, make)


_models: Recent[Model] = Recent(32)


class Density:
    """The user's log density with its data as they are now. `example` is any point in free coordinates."""

    def __init__(self, user: UserFunction, example: np.ndarray) -> None:
        self.user, self.space = user, user.space
        self.evaluations = 0
        traced = trace(user, self._one_number)
        self._written_in_jax = traced.written_in_jax
        if traced.closure is None:
            self.call_user(self.space.constrain(example)[0])  # A fault of the function's own comes first.
            raise InputError(
                f"{user.name} must be traceable, but {traced.obstacle}. Write it in NumPy, scipy.special or jax.numpy, "
                "with np.where for a branch, and put bounds in the space, as in ulam.interval(0, 1)."
            )
        self._closure = traced.closure
        self.data = self._closure.data
        self.model = _models.get((self._closure.key, self.space.key, requested_engine()), self._compile)

    def _compile(self) -> Model:
        try:
            return Model(self._closure.function, self.space, self.data)
        except (ValueError, TypeError, NotImplementedError) as failure:
            raise InputError(f"{self.user.name} must have a gradient, but JAX cannot find one: {failure}") from failure

    def same_as(self, other: Density) -> bool:
        return self._closure.same_as(other._closure)

    def evaluate(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log density in free coordinates, and its gradient, at each row of `free`."""
        self.evaluations += len(free)
        return self.model.evaluate(self.data, free)

    def _one_number(self, result: Any) -> Any:
        name = self.user.name
        dtype = np.dtype(getattr(result, "dtype", type(result)))
        if dtype.kind not in "fiu":
            came = f"{result!r:.60}" if result is None else f"a {type(result).__name__ if dtype.kind == 'O' else dtype}"
            raise InputError(f"{name} must return one real number, the log of the density, but returned {came}.")
        if np.size(result) != 1:
            raise InputError(
                f"{name} must return one number, but returned shape {result.shape}. Sum over the observations."
            )
        return result.reshape(()) if np.ndim(result) else result

    def call_user(self, point: Point) -> float:
        """The user's own function, on real numbers."""
        self.evaluations += 1
        try:
            result = self.user(point)
        except (AttributeError, TypeError):
            if not self._written_in_jax:
                raise
            result = self.user(point, jnp.array)  # It needs JAX's arrays, for `x.at[...]`, say.
        return float(self._one_number(result))

    @cached_property
    def _reference(self) -> Callable[[Point], float]:
        """What the compiled density is checked against.

        That is the user's function, unless it has JAX loops, which JAX would compile again at every call. Then, once
        the function itself has accepted these indices, XLA's version of it serves.
        """
        if not (self._written_in_jax and self._closure.has_control_flow):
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

    def disagreement(self, point: Point, compiled: float) -> Problem | None:
        """Compare a value of the compiled density, without its Jacobian, with the user's function."""
        own = self._reference(point)
        # The allowance is for rounding in ill-conditioned algebra. It is far too small to show in any estimate.
        if abs(own - compiled) <= 1e-3 + 1e-9 * abs(own):
            return None
        return Problem(
            "mismatch",
            f"{self.user.name} returns {own:.12g} at {describe(point)}, but compiled it gives {compiled:.12g}. Either "
            "it loses precision there, or it keeps state or fills an array of its own: make it a plain formula. "
            "Pass pandas columns that need aligning as NumPy arrays.",
        )

    def check(self, free: np.ndarray, values: np.ndarray) -> None:
        """Raise unless the function is a fixed formula that the compiled density matches."""
        point = self.space.constrain(free[0])[0]
        if not self._closure.has_control_flow:
            first, second = self.call_user(point), self.call_user(point)
            if abs(first - second) > 1e-12 * abs(first):
                raise InputError(
                    f"{self.user.name} must give one value at one point, but gave {first!r} and then {second!r} at "
                    f"{describe(point)}. Draw any random numbers outside it, and let it change none of its data."
                )
        # Far from the mass rounding alone can part the two, so one agreement is enough until there are draws to check.
        problems = []
        for row, value in zip(free[:4], values):
            point, log_jacobian = self.space.constrain(row)
            if (problem := self.disagreement(point, value - log_jacobian)) is None:
                return
            problems.append(problem)
        raise InputError(problems[0].message)
