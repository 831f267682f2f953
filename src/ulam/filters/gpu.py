"""A swarm whose particles stay on the GPU. Only the tallies of a thousand strands come back at each step."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.recent import Recent
from ulam.engine import gpu, random
from ulam.engine.arrays import vectorised
from ulam.filters.swarm import Clock, Strands, Swarm, carried
from ulam.filters.tallies import LOG_TOTAL, MOMENTS, weigh
from ulam.stats.weights import systematic

_STRANDS = 1024
_steps: Recent[Callable[..., Any]] = Recent(16)


def _advance(move: Callable[..., Any], data: Any, clock: Clock, old: Strands) -> Strands:
    (t, is_seen, resamples, _), (strands, length, size) = clock.counts, old.states.shape
    numbers, key = jnp.arange(strands * length), random.subkey(jnp.asarray(clock.key), t, 0)
    x = old.states.reshape(-1, size)[jnp.where(resamples > 0, clock.ancestors, numbers)]
    states, logs = vectorised(lambda _, own: move(data, key, *own, clock.y, t, is_seen))((), (numbers, x))
    states, before = (
        states.reshape(old.states.shape),
        carried(clock, numbers.reshape(strands, -1), old.weights, old.tallies[..., 0]),
    )
    weights, tallies = weigh(*before, logs.reshape(strands, -1), states)
    return Strands(states, weights, tallies[..., None])


@jax.jit
def _resampled(weights: Any, scales: Any, count: Any, uniform: Any) -> tuple[Any, Any]:
    """As `offspring` and `ancestors` give them."""
    totals = systematic(jnp.cumulative_sum((weights * scales).ravel(), include_initial=True), count, uniform)
    return totals, jnp.cumsum(jnp.bincount(totals[1:], length=weights.size + 1)[:-1])


class GpuSwarm(Swarm):
    """A group has one lane here. Its states and weights are JAX's, and have no axis for it."""

    def _lay_out(self, size: int) -> None:
        self.length = max(1, (1 << (self.count - 1).bit_length()) // _STRANDS)
        self._strands = strands = -(-self.count // self.length)
        with gpu.in_use():
            arrays: Any = jnp.zeros((strands, self.length, size)), jnp.zeros((strands, self.length))
            self._sides = [Strands(arrays[0], arrays[1], np.zeros((strands, MOMENTS + 2 * size, 1)))] * 2
            self._ancestors = jnp.zeros(strands * self.length, int)  # type: ignore[assignment]

    def _compile(self) -> None:
        dynamics, self.engine = self._dynamics, "xla"
        if dynamics.reason:
            raise gpu.cannot_compile("the model", f"runs in Python because {dynamics.reason}")
        self._step = _steps.get((dynamics.key, dynamics.dtype), lambda: jax.jit(partial(_advance, dynamics.compiled())))

    def _attempt(self) -> list[float]:
        with gpu.in_use():
            data = jax.tree.map(gpu.resident, self._dynamics.data)
            new = self._step(data, self._clock._replace(ancestors=self._ancestors), self.now)
        self._sides[~self.time & 1] = new = new._replace(tallies=np.asarray(new.tallies))
        return self._summed(new)

    def _resample(self) -> None:
        with gpu.in_use():
            totals, self._ancestors = _resampled(self.now.weights, self._scales(), self.count, self._uniform())
            self.tribes.follow(totals, self.ess)

    def _scales(self) -> np.ndarray:
        return np.exp(self.now.tallies[:, LOG_TOTAL] - self._log_total)

    def weights(self) -> np.ndarray:
        return (np.asarray(self.now.weights) * self._scales()).ravel()[: self.count]

    def _by_strand(self, array: Any) -> np.ndarray:
        return np.asarray(array)
