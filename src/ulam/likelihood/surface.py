"""A log-likelihood in free coordinates, with exact derivatives if it can be traced, and else with differences."""

import itertools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.devices import check_xla
from ulam.core.recent import Recent
from ulam.core.space import Space
from ulam.targets.calls import is_arithmetic
from ulam.targets.pointwise import Pointwise

_compiled: Recent[Callable[..., Any]] = Recent(32)


class Surface:
    def __init__(self, function: Pointwise, space: Space) -> None:
        self.function, self.space, self.evaluations = function, space, 0
        self.is_exact, self.is_mapped = function.closure is not None, space.is_mapped
        self._curvatures = np.zeros(space.size)
        self._values, self._slopes = Recent[float](64), Recent[Any](16)  # Climbs start where others ended.

    def terms(self, free: np.ndarray) -> np.ndarray:
        """What the function returns: one number, or one for each observation. Outside the domain, −inf."""
        point, self.evaluations = self.space.constrain(free)[0], self.evaluations + 1
        if not (np.isfinite(free).all() and self.space.holds(point)):
            return np.full(1, -np.inf)
        try:
            return self.function.own(point)
        except Exception as error:  # A trial step may go far beyond where the formula works.
            if not (is_arithmetic(error) or isinstance(error, np.linalg.LinAlgError)):
                raise
            return np.full(1, np.nan)

    def value(self, free: np.ndarray) -> float:
        total = self._values.get(free.tobytes(), lambda: float(self.terms(free).sum()))
        return -np.inf if np.isnan(total) else total

    def derivatives(self, free: np.ndarray, value: float) -> tuple[np.ndarray, np.ndarray]:
        """The gradient, and the observed information, which is minus the Hessian."""
        found = self._slopes.get(free.tobytes(), lambda: self._exactly(free, value)) if self.is_exact else None
        if found is None or not all(np.isfinite(each).all() for each in found):
            found = self._by_differences(free, value)
        self._curvatures = abs(found[1].diagonal())
        return found

    def _exactly(self, free: np.ndarray, value: float) -> tuple[np.ndarray, np.ndarray] | None:
        closure, space = self.function.closure, self.space
        if not closure:  # Pickling drops it.
            return None
        formula = closure.function

        def all_three(data: Any, free: jax.Array) -> Any:
            def slope(free: jax.Array) -> tuple[jax.Array, Any]:
                both = jax.value_and_grad(
                    lambda z: jnp.sum(formula(data, *space.constrain(z)[0].values())[0], dtype=float)
                )(free)
                return both[1], both

            return jax.jacrev(slope, has_aux=True)(free)

        try:
            check_xla()
            with jax.enable_x64(True):
                hessian, (own, gradient) = _compiled.get((closure.key, space.key), lambda: jax.jit(all_three))(
                    closure.data, free
                )
        except ValueError, TypeError, NotImplementedError:
            self.is_exact = False
            return None
        if abs(float(own) - value) > 1e-6 * (1 + abs(value)):  # The formula is not the function, at least not here.
            return None
        return np.asarray(gradient), -(np.asarray(hessian) + np.asarray(hessian).T) / 2

    def steps(self, free: np.ndarray) -> np.ndarray:
        """For differences: small beside both a standard error and the coordinate itself."""
        with np.errstate(divide="ignore"):
            sizes = np.where(self.is_mapped | (free == 0), 1.0, abs(free))
            errors = 1 / np.sqrt(self._curvatures)
            return np.maximum(
                np.minimum(0.03 * errors, 1e-3 * np.maximum(sizes, np.minimum(errors, 1) * (errors < np.inf))),
                1e-12 * abs(free),
            )

    def _by_differences(self, free: np.ndarray, value: float) -> tuple[np.ndarray, np.ndarray]:
        """Central ones at two step lengths, extrapolated. Beside a wall, the steps shrink until they fit."""
        size, steps = len(free), self.steps(free)
        for k, shift in enumerate(np.eye(size)):
            while steps[k] > 1e-15 * abs(free[k]) + 1e-300 and not np.isfinite(
                self.value(free + 8 * steps[k] * shift) + self.value(free - 8 * steps[k] * shift)
            ):
                steps[k] /= 8

        def at(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            steps = (free + steps) - free
            shifts = np.diag(steps)
            up, down = (np.array([self.value(free + sign * shift) for shift in shifts]) - value for sign in (1, -1))
            bends = np.diag(up + down)
            for i, j in itertools.combinations(range(size), 2):
                both = sum(self.value(free + sign * (shifts[i] + shifts[j])) - value for sign in (1, -1))
                bends[i, j] = bends[j, i] = (both - bends[i, i] - bends[j, j]) / 2
            return (up - down) / (2 * steps), -bends / np.outer(steps, steps)

        gradient, information = (
            np.nan_to_num((4 * fine - coarse) / 3, posinf=0, neginf=0) for fine, coarse in zip(at(steps / 2), at(steps))
        )
        return gradient, information

    def fisher(self, free: np.ndarray) -> np.ndarray:
        """The mean outer product of the observations' scores. Half its form in a step is that step's KL divergence."""
        steps = self.steps(free) / 100
        changes = np.broadcast_arrays(
            *(self.terms(free + shift) - self.terms(free - shift) for shift in np.diag(steps))
        )
        scores = np.nan_to_num(changes / (2 * steps[:, None]), posinf=0, neginf=0)
        return scores @ scores.T / scores.shape[1]
