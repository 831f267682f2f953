"""A log density that was traced and compiled."""

import operator
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import cached_property, reduce
from numbers import Number
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.devices import check_xla
from ulam.core.errors import Problem
from ulam.core.recent import Recent
from ulam.core.space import Point, Space, describe
from ulam.engine import Batched, Closure, subroutine
from ulam.engine.batch import requested_engine
from ulam.targets.calls import one_number, split_blobs
from ulam.targets.density import Density, Witness, agree
from ulam.targets.function import InJax, UserFunction
from ulam.targets.terrain import Means
from ulam.targets.tracing import Trace, trace_at_point
from ulam.targets.tracing.record import escape
from ulam.targets.tracing.traced import is_traced

MISMATCH_ADVICE = ". Either it loses precision there, or it is no plain formula: wrap it in ulam.opaque."
_PROBES = 6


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

    return trace_at_point(user, name_results, "blobs")


class Model:
    """All that is compiled for one formula on one space. It holds no data, so every such call can use it."""

    def __init__(self, closure: Closure, space: Space) -> None:
        function = closure.function
        cuts = [part.stop for part in space.slices.values()][:-1]

        def results(parts: list[jax.Array], data: Any) -> tuple[jax.Array, tuple[Point, list[jax.Array]]]:
            values, log_jacobians = zip(
                *(domain.constrain(part) for domain, part in zip(space.domains.values(), parts))
            )
            value, *blobs = function(data, *values)
            return jnp.asarray(value, float) + sum(log_jacobians), (dict(zip(space.domains, values)), blobs)

        def log_density(data: Any, free: jax.Array) -> jax.Array:
            value, (point, _) = results(jnp.split(free, cuts), data)
            return jnp.where(space.holds(point), value, -jnp.inf)

        def value_and_gradient(data: Any, free: jax.Array) -> tuple[jax.Array, jax.Array]:
            (value, (point, _)), gradients = jax.value_and_grad(results, has_aux=True)(jnp.split(free, cuts), data)
            return jnp.where(space.holds(point), value, -jnp.inf), jnp.concatenate(gradients)

        def split_density(data: Any, whole: jax.Array, free: jax.Array) -> jax.Array:
            """Of the whole numbers, as integers within their range, and of the other coordinates."""
            value, (point, _) = results(space.interleaved(whole, free), data)
            inside = [d.holds(point[name]) for name, d in space.domains.items() if name not in space.whole]
            return jnp.where(reduce(operator.and_, inside, True), value, -jnp.inf)

        self.split_density = subroutine(split_density)
        self.split_gradient = subroutine(jax.value_and_grad(split_density, 2))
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
        self.work = self._closure.work
        self.model = _models.get(
            (self._closure.key, space.key, requested_engine()), lambda: Model(self._closure, space)
        )

    @cached_property
    def means(self) -> Means:
        return Means.of_formula(self._closure)

    @property
    def engine(self) -> str:
        return self.batched("value_and_gradient" if self._for_gradients else "log_density").engine

    def kernel[Item](self, key: Hashable, make: Callable[[], Item]) -> Item:
        return self.model.kernels.get(key, make)

    def batched(self, name: str) -> Batched:
        """One of the model's functions, over rows of free coordinates."""
        alone, size = (1 << 19) // (self.work + 100), self.space.size
        return self.kernel(
            name, lambda: Batched(getattr(self.model, name), self.data, np.zeros((1, size)), alone=alone)
        )

    @cached_property
    def has_gradient(self) -> bool:  # type: ignore[override]
        try:
            self.batched("value_and_gradient")
        except ValueError, TypeError, NotImplementedError:
            return False
        return True

    def has_gradient_in_reals(self, free: np.ndarray) -> bool:
        """Whether it is finite at these points, with the whole numbers held."""
        is_whole = self.space.counts > 0
        own = free[:, is_whole].astype(np.int64), free[:, ~is_whole]
        try:
            batched = self.kernel(
                "split", lambda: Batched(lambda data, x: self.model.split_gradient(data, *x), self.data, own)
            )
        except ValueError, TypeError, NotImplementedError:
            return False
        return bool(np.isfinite(batched(self.data, own)[1]).all())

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

    def answer(self, point: Point) -> Witness:
        self.evaluations += 1
        value, blobs = split_blobs(self.user.call_as_written(point, self._trace.written_in_jax))
        return Witness(point, float(one_number(self.user.name, value)), blobs)

    @cached_property
    def _reference(self) -> Callable[[Point], Witness]:
        """What the compiled density is checked against.

        That is the user's function, unless it has JAX loops, which JAX would compile again at every call. Then, once
        the function itself has accepted these indices, XLA's version of it serves.
        """
        is_pure = isinstance(self.user.function, InJax)
        if not (self._trace.written_in_jax and (is_pure or self._closure.has_control_flow)):
            return self.answer
        check_xla()
        integers = hash(tuple(array.tobytes() for array in self.data if array.dtype.kind in "iu"))

        def on_xla(point: Point) -> Witness:
            if self.model.integers_seen != integers and not is_pure:
                answer = self.answer(point)
                self.model.integers_seen = integers
                return answer
            with jax.enable_x64(True):
                return Witness(point, float(self.model.on_xla(self.data, *point.values())[0]))

        return on_xla

    def _difference(self, compiled: Witness) -> str:
        own, name = self._reference(compiled.point), self.user.name
        if not agree(own.value, compiled.value):
            return (
                f"{name} returns {own.value:.12g} at {describe(own.point)}, but compiled it gave {compiled.value:.12g}"
            )
        blob = own.differing_blob(compiled)
        return f"{name} returns another {blob} at {describe(own.point)} than compiled it gave" if blob else ""

    def disagreement(self, witnesses: list[Witness]) -> Problem | None:
        difference = next(filter(None, map(self._difference, witnesses)), None)
        return Problem("mismatch", difference + MISMATCH_ADVICE) if difference else None

    def beyond(self, draws: Point, highest: float) -> list[Witness]:
        """A formula that is wrongly zero somewhere, as where the function catches an exception, repels the chains."""
        if not self.may_jump:  # Then a wrong formula is wrong at the draws too, or shows as NaN beside them.
            return []
        free = self.space.unconstrain(draws)
        free = free[np.isfinite(free).all(axis=1)]
        if not len(free):
            return []
        probes = np.vstack([free + stretch * (free - free.mean(axis=0)) for stretch in (-2.5, 2)])
        points, log_jacobian = self.space.constrain(probes)
        with np.errstate(all="ignore"):
            values = self.values(probes) - log_jacobian
        inside = np.broadcast_to(self.space.holds(points), values.shape)
        zeros, others = np.flatnonzero(inside & ~(values > -np.inf)), np.flatnonzero(inside & (values > -np.inf))
        found = []
        for k in [*zeros[:: len(zeros) // _PROBES + 1], *others[np.argsort(values[others])][:: len(others) // 2 + 1]]:
            witness = Witness({name: array[k] for name, array in points.items()}, float(values[k]))
            with suppress(Exception):  # The function need not work where the density is zero.
                own = self._reference(witness.point).value
                # Where both are negligible, rounding may well part them.
                if np.fmax(own, witness.value) > highest - 30 - self.space.size and not agree(own, witness.value):
                    found.append(witness)
        return found

    def first_mismatch(self, free: np.ndarray, values: np.ndarray) -> str:
        """Why the compiled density cannot stand for the function, judged at a few points, or "" if it can."""
        points, log_jacobians = zip(*map(self.space.constrain, free[:4]))
        first, second = self._reference(points[0]).value, self._reference(points[0]).value
        if abs(first - second) > 1e-12 * abs(first):
            return f"{self.user.name} gave {first!r} and then {second!r} at one point"
        # Far from the mass rounding alone can part the two, so one agreement is enough until there are draws to check.
        blobs = self.blobs(free[None, :4])
        for k, point in enumerate(points):
            witness = Witness(point, values[k] - log_jacobians[k], {name: blob[0, k] for name, blob in blobs.items()})
            if not (difference := self._difference(witness)):
                break
        return difference
