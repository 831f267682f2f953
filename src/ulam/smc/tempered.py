"""The density between one mode's cover and that mode's share of the user's.

With f the user's density, q the mixture and t the cover's part of it, it is t · (f / q) ** beta. At 1, those of all the
modes add up to f, so each can be tempered by itself.
"""

from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np

from ulam.engine import Batched
from ulam.smc.cover import Mixture
from ulam.stats.weights import log_sums
from ulam.targets.density import Density, Target

_NOTHING = -1e300  # a log weight
_FEW_LAWS = 8  # For more, compiling pays.


def _terms(data: tuple[Any, ...], x: Any) -> tuple[Any, Any]:
    """The logs of t and q."""
    laws, log_weights, unless_own, _ = data
    logs = jax.vmap(lambda law: law.log_density(x))(laws) + log_weights
    return log_sums(logs + unless_own), log_sums(logs)


def _own_part(data: tuple[Any, ...], x: Any) -> Any:
    """All of the log density but beta times the user's."""
    own, whole = _terms(data, x)
    return own - data[-1] * whole


class Tempered(Target):
    def __init__(self, density: Density, mixture: Mixture, label: int, beta: float) -> None:
        super().__init__(density.space)
        self._density, self._mixture, self._label, self._beta = density, mixture, label, beta
        self.is_compiled, count = density.is_compiled, len(density.data)
        # Spare terms of no weight round the count up, so that many mixtures share compiled code.
        rows = np.arange(1 << (len(mixture.stack.labels) - 1).bit_length() // 2 * 2 + 1)
        laws, log_weights, labels = jax.tree.map(lambda each: each.take(rows, 0, mode="clip"), mixture.stack)
        log_weights[len(mixture.stack.labels) :] = _NOTHING
        self._own = laws, log_weights, np.where(labels == label, 0, _NOTHING), np.float64(beta)
        self.data, model = (*density.data, *self._own), density.model

        def log_density(data: Any, x: Any) -> Any:
            return data[-1] * model.log_density(data[:count], x) + _own_part(data[count:], x)

        def value_and_gradient(data: Any, x: Any) -> Any:
            parts = model.value_and_gradient(data[:count], x), jax.value_and_grad(_own_part, 1)(data[count:], x)
            return tuple(data[-1] * users + own for users, own in zip(*parts))

        self.model = SimpleNamespace(log_density=log_density, value_and_gradient=value_and_gradient)

    def kernel[Item](self, key: Hashable, make: Callable[[], Item]) -> Item:
        laws = self._own[0]
        return self._density.kernel((key, "tempered", laws.directions.shape, laws.shears.across.shape), make)

    def terms(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The logs of t and q."""
        if len(self._mixture.stack.labels) > _FEW_LAWS:
            return self.kernel("terms", lambda: Batched(_terms, self._own, free))(self._own, free)
        return (logs := self._mixture.logs(free))[:, self._label], log_sums(logs)

    def given(self, free: np.ndarray, lp: np.ndarray) -> np.ndarray:
        """The values, if the user's are known."""
        own, whole = self.terms(free)
        return own + self._beta * (lp - whole)

    def values(self, free: np.ndarray) -> np.ndarray:
        return self.given(free, self._density.values(free))

    def evaluate(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        own = self.kernel("own", lambda: Batched(jax.value_and_grad(_own_part, 1), self._own, free))(self._own, free)
        lp, gradients = self._density.evaluate(free)
        return self._beta * lp + own[0], self._beta * gradients + own[1]
