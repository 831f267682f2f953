"""A log density that is called on real numbers, in this process or on workers."""

import itertools
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core import interrupts
from ulam.core.errors import InputError, Problem, WorkerError
from ulam.core.recent import Recent
from ulam.core.space import Point, Space, describe
from ulam.engine import Batched
from ulam.engine.batch import requested_engine
from ulam.targets import workers
from ulam.targets.calls import Answers, Blobs, Caller
from ulam.targets.density import Density, Witness, agree, finite_rows
from ulam.targets.starts import Starts
from ulam.targets.terrain import Means

_kernels: Recent[Any] = Recent(32)


class BlackBox(Density):
    is_compiled, may_jump, engine = False, False, "python"

    def __init__(self, caller: Caller, space: Space, reason: str) -> None:
        super().__init__(caller.user, space)
        self.caller, self.reason, self.has_gradient = caller, reason, caller.gradient is not None
        self._answer: Callable[..., Answers] = caller
        self._known: dict[bytes, tuple[float, np.ndarray, Blobs]] = {}  # the answers at recent points
        self._means = Means.of_black_box(caller)  # Calls may change what the function holds, though not on workers.
        self._has_blobs: bool | None = None
        self._zeros: deque[np.ndarray] = deque(maxlen=8)  # the latest points of zero density

    @contextmanager
    def on(self, executor: Any) -> Iterator[None]:
        """Use `workers=` within this block."""
        with workers.pool(executor, self.caller) as self._answer:
            try:
                yield
            finally:
                self._answer = self.caller

    @property
    def means(self) -> Means:
        return self._means

    def kernel[Item](self, key: Hashable, make: Callable[[], Item]) -> Item:
        return _kernels.get((key, self.space.key, requested_engine()), make)

    def _ask(self, free: np.ndarray, with_gradients: bool) -> tuple[np.ndarray, np.ndarray]:
        """The function is called only strictly inside its domain, and not for a point whose answer is at hand."""
        points, log_jacobian = self.space.constrain(free)
        inside = np.flatnonzero(np.isfinite(free).all(axis=1) & self.space.holds(points)).tolist()
        keys, known = [free[k].tobytes() for k in inside], self._known
        wanted = {key: k for key, k in zip(keys, inside) if key not in known or with_gradients > len(known[key][1])}
        if rows := list(wanted.values()):
            answers = self._answer(self._batch(points, rows), with_gradients)
            interrupts.check()
            self.evaluations += len(rows)
            known.update(zip(wanted, zip(answers.values.tolist(), answers.gradients, answers.blobs)))
            self._zeros.extend(free[rows][answers.values == -np.inf])
            if not self._has_blobs and (answers.values > -np.inf).any():
                self._has_blobs = any(answers.blobs)
        values, gradients = np.full(len(free), -np.inf), np.zeros((len(free), len(self.space.labels) * with_gradients))
        values[inside] = [known[key][0] for key in keys]
        if with_gradients and keys:
            gradients[inside] = [known[key][1] for key in keys]
        return np.add(values, log_jacobian, out=values, where=values > -np.inf), gradients

    def _batch(self, points: Point, rows: list[int]) -> Point:
        return {name: array[rows] for name, array in points.items()}

    def values(self, free: np.ndarray) -> np.ndarray:
        return self._ask(free, False)[0]

    def evaluate(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        values, slopes = self._ask(free, True)
        return values, self.kernel("chain rule", self._compile_chain_rule)((), (free, slopes))

    def probe(self, free: np.ndarray, with_gradients: bool) -> tuple[np.ndarray, np.ndarray]:
        try:
            return super().probe(free, with_gradients)
        except WorkerError:
            raise
        except Exception:
            self.evaluations += 1
            if len(free) == 1:
                return np.full(1, -np.inf), 0 * free
        halves = (self.probe(half, with_gradients) for half in np.array_split(free, 2))
        values, gradients = zip(*halves)
        return np.concatenate(values), np.concatenate([each[:, : free.shape[1] * with_gradients] for each in gradients])

    def _compile_chain_rule(self) -> Batched:
        space = self.space

        def linearised(free: jax.Array, slope: jax.Array) -> jax.Array:
            point, log_jacobian = space.constrain(free)
            return jnp.concatenate([values.ravel() for values in point.values()]) @ slope + log_jacobian

        example = np.zeros((1, space.size)), np.zeros((1, len(space.labels)))
        return Batched(lambda _, own: jax.grad(linearised)(*own), (), example, engine="lanes", alone=np.inf)

    def blobs(self, free: np.ndarray) -> dict[str, np.ndarray]:
        if self._has_blobs is False or not free.size:
            return {}
        rows = free.reshape(-1, self.space.size)
        self._ask(rows, False)
        found = [self._known[row.tobytes()][2] for row in rows]
        return {name: self._stacked(name, found, free.shape[:2]) for name in max(found, key=len)}

    def _stacked(self, name: str, found: list[Blobs], shape: tuple[int, ...]) -> np.ndarray:
        try:
            array = np.array([blobs[name] for blobs in found])
        except KeyError, ValueError:
            raise InputError(
                f"{self.user.name} must return the same blobs, in the same shapes, wherever the density is positive, "
                f"but {name} differs from point to point."
            ) from None
        return array.reshape(*shape, *array.shape[1:])

    def forget(self, but: Iterable[np.ndarray]) -> None:
        keys = (row.tobytes() for points in but for row in points.reshape(-1, self.space.size))
        self._known = {key: self._known[key] for key in keys if key in self._known}

    def fingerprint(self) -> np.ndarray:
        return np.reshape(self._zeros, (-1, self.space.size))

    def matches(self, fingerprint: np.ndarray) -> bool:
        return not (self.values(fingerprint) > -np.inf).any()

    def answer(self, point: Point) -> Witness:
        return self.answers([point])[0]

    def call_user(self, point: Point) -> float:
        if np.isnan(value := self.answer(point).value) and self.caller.forgives:
            replace(self.caller, forgives=False)(_as_batch([point]))
        return value

    def answers(self, points: list[Point]) -> list[Witness]:
        self.evaluations += len(points)
        values, _, blobs = self._answer(_as_batch(points))
        return list(map(Witness, points, values.tolist(), blobs))

    def disagreement(self, witnesses: list[Witness]) -> Problem | None:
        """Blobs are left out, since they may well be random."""
        for (point, before, _), (_, now, _) in zip(witnesses, self.answers([each.point for each in witnesses])):
            if not agree(now, before):
                return Problem(
                    "not_repeatable",
                    f"{self.user.name} gave {before:.12g} and then {now:.12g} at {describe(point)}, so the draws "
                    "follow no definite law. Draw any random numbers outside it, and let it keep no state; or if it "
                    "is an unbiased estimate, declare it with ulam.noisy.",
                )
        return None

    def check(self, starts: Starts, has_own_workers: bool) -> None:
        if has_own_workers:
            self._check_workers(starts.position[0], starts.lp[0])
        if starts.gradient.size:
            self._check_gradient(starts)

    def _check_gradient(self, starts: Starts) -> None:
        """Raise if some coordinate of the gradient is nowhere near the differences, whatever the start or the step."""
        axes = np.unique(np.linspace(0, self.space.size - 1, 16).astype(int))
        # A start is often the mode, where any gradient is right.
        nudges = np.random.default_rng(0).normal(size=starts.position[:3].shape) / 100
        points = starts.position[:3] + nudges * np.where(starts.position[:3], abs(starts.position[:3]), 1)
        lp, gradients = self.evaluate(points)
        for k, share in itertools.product(np.flatnonzero(finite_rows(lp, gradients)), (1e-6, 1e-3, 1e-9)):
            position, slopes = points[k], gradients[k, axes]
            steps = share * np.where(position[axes], abs(position[axes]), 1)
            shifts = (axes[:, None] == np.arange(len(position))) * steps[:, None]
            up, down = self.values(position + np.vstack([shifts, -shifts])).reshape(2, -1)
            with np.errstate(all="ignore"):
                found = (up - down) / 2 / steps
                is_wrong = abs(found - slopes) > 0.1 * (abs(found) + abs(slopes)) + 1e-14 * abs(lp[k]) / steps
            if not (axes := axes[is_wrong]).size:
                return
        if not finite_rows(lp, gradients).any():
            return
        raise InputError(
            f"The gradient must be that of {self.user.name}, but in {self.space.free_label(axes[0])} it is far from "
            f"the function's own differences, as at {self.space.describe(position)}. Check its sign and its terms."
        )

    def _check_workers(self, free: np.ndarray, value: float) -> None:
        """Raise if the workers' copy of the function is not the function that this process has."""
        point, log_jacobian = self.space.constrain(free)
        first = self.caller(_as_batch([point])).values[0]
        if not agree(first, value - log_jacobian) and first == self.caller(_as_batch([point])).values[0]:
            raise InputError(
                f"{self.user.name} gives {first:.12g} here and {value - log_jacobian:.12g} on the workers, at "
                f"{describe(point)}. It must depend on a setting of a module that workers import afresh: make that "
                "setting inside the function, or pass it through args=."
            )


def _as_batch(points: list[Point]) -> Point:
    return {name: np.array([point[name] for point in points]) for name in points[0]}
