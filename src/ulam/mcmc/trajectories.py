"""NUTS transitions of all chains, compiled for a target."""

from functools import partial
from typing import Any

import numpy as np

from ulam.engine import Batched, Host, call_host
from ulam.mcmc import nuts
from ulam.mcmc.leapfrog import Dynamics, leapfrog
from ulam.mcmc.metric import Metric
from ulam.targets.density import Target

TOLERANCE = 4.0  # A step that changes the energy by more than this would hardly ever be accepted, so it is halved.
HALVINGS = 10
_BRIEF = 1e7  # operations, for which a second thread is not worth waking


class Trajectories:
    """One call makes at most `capacity` transitions."""

    def __init__(self, target: Target, capacity: int) -> None:
        self._target, self._capacity, size = target, capacity, target.space.size
        self._host = (
            None if target.is_compiled else Host(lambda free: np.column_stack(target.evaluate(free)), size, size + 1)
        )
        self._kernel = target.kernel(("nuts", capacity), self._compile)
        self.engine, self.reason = ("python", "") if self._host else (self._kernel.engine, self._kernel.reason)

    def _compile(self) -> Batched:
        size = self._target.space.size
        settings = self._settings(Metric.of(np.ones(size)), 0, 1, nuts.Tuning(0.8, 1), 1)
        example = settings, nuts.Chain(np.zeros((1, 2), np.uint32), np.zeros((1, size)), np.ones(1))
        if not self._host:
            return Batched(partial(nuts.run, leapfrog(self._target.model.value_and_gradient), self._capacity), *example)

        def in_python(address: Any, free: Any) -> tuple[Any, Any]:
            answer = call_host(address, free, len(free) + 1)
            return answer[0], answer[1:]

        # The user's function gets all the usual chains in one batch, and never runs on another thread.
        kernel = partial(nuts.run, leapfrog(in_python), self._capacity)
        return Batched(kernel, *example, engine="lanes", width=16, alone=np.inf)

    def _settings(self, metric: Metric, first: int, count: int, tuning: nuts.Tuning, stint: int) -> nuts.Settings:
        data = self._host.address if self._host else self._target.data
        limits = (TOLERANCE, HALVINGS) if tuning.windfall == np.inf else (np.inf, 0)
        dynamics = Dynamics(data, metric, np.float64(limits[0]), np.int64(limits[1]), np.float64(tuning.harmony))
        counts = map(np.int64, (first, count, tuning.max_depth, tuning.least, tuning.varies, stint))
        rates = map(np.float64, (tuning.target_accept, tuning.learning_rate, tuning.windfall))
        return nuts.Settings(dynamics, *counts, *rates)

    def on_device(
        self, chain: nuts.Chain, metric: Metric, first: int, count: int, tuning: nuts.Tuning, stint: int
    ) -> Any:
        """The results of `nuts.run` as they are, for a compiled target."""
        return self._kernel.on_device(self._settings(metric, first, count, tuning, stint), chain)

    def __call__(
        self, chain: nuts.Chain, metric: Metric, first: int, count: int, tuning: nuts.Tuning, stint: int
    ) -> tuple[np.ndarray, nuts.Record, np.ndarray, np.ndarray]:
        """As `nuts.run`, with a leading axis for the chains."""
        work = np.inf if self._host else len(chain.key) * count * max(8, stint) * (self._target.work + 500)
        positions, records, step, undefined_at = self._kernel(
            self._settings(metric, first, count, tuning, stint), chain, is_brief=work < _BRIEF, rows=count
        )
        if self._host:
            self._host.check()
        record = nuts.Record(*np.moveaxis(records, 2, 0).copy())
        self._target.evaluations += 0 if self._host else int(record.n_steps.sum())
        return positions, record, step, undefined_at
