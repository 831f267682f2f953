"""NUTS as a method that the driver can run: the compiled kernel, the chains' state, and the trouble that they meet."""

from __future__ import annotations

import copy
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.engine import Batched, random
from ulam.mcmc import nuts, warmup
from ulam.mcmc.leapfrog import Dynamics, Outcome, leapfrog
from ulam.mcmc.methods import NUTS
from ulam.mcmc.metric import Metric
from ulam.mcmc.sampler import Chunk, Run
from ulam.targets.density import Density

_TOLERANCE = 4.0  # A step that changes the energy by more than this would hardly ever be accepted, so it is halved.
_HALVINGS = 10
_REMEDIES = 2  # of each kind
_STINTS = 2 ** np.arange(7)


class Trouble(NamedTuple):
    """A tally of transitions."""

    transitions: int = 0
    unfinished: int = 0  # stopped by the limit on depth
    divergent: int = 0
    divergent_at: tuple[np.ndarray, ...] = ()  # the draws of the first few
    undefined_at: np.ndarray | None = None


@dataclass
class Hamiltonian:
    density: Density
    method: NUTS
    rng: np.random.Generator
    position: np.ndarray

    def __post_init__(self) -> None:
        self.chains, size = self.position.shape
        self.capacity = int(np.clip(2**16 // size, 8, 128))
        self.metric = Metric.of(np.ones(size))
        self.step = np.ones(self.chains)
        self.tuning = warmup.Tuning(self.method.target_accept, self.method.max_depth)
        self.trouble = Trouble()
        self._keys = random.keys(self.rng, self.chains)
        self._transitions = self._shortenings = self._retunings = 0
        self._stint = 4
        self._kernel = self.density.model.compiled("nuts", self._compile)
        self.engine, self.engine_reason = self._kernel.engine, self._kernel.reason

    def _compile(self) -> Batched:
        kernel = partial(nuts.run, leapfrog(self.density.model.value_and_gradient), self.capacity)
        return Batched(kernel, *self._arguments(1))

    def _arguments(self, count: int) -> tuple[nuts.Settings, nuts.Chain]:
        tuning = self.tuning
        limits = (_TOLERANCE, _HALVINGS) if tuning.windfall == np.inf else (np.inf, 0)
        dynamics = Dynamics(self.density.data, self.metric, np.float64(limits[0]), np.int64(limits[1]))
        counts = map(np.int64, (self._transitions, count, tuning.max_depth, self._stint))
        rates = map(np.float64, (tuning.target_accept, tuning.learning_rate, tuning.windfall))
        return nuts.Settings(dynamics, *counts, *rates), nuts.Chain(self._keys, self.position, self.step)

    def advance(self, count: int) -> Chunk:
        positions, records, self.step, undefined_at = self._kernel(*self._arguments(count))
        positions, record = positions[:, :count], nuts.Record(*np.moveaxis(records[:, :count], 2, 0).copy())
        self.position = positions[:, -1].copy()
        self._transitions += count
        self._stint = self._best_stint(record.size)
        self.density.evaluations += int(record.n_steps.sum())
        stats = {name: getattr(record, name) for name in ("lp", "energy", "acceptance_rate", "step_size")} | {
            "tree_depth": np.frexp(record.size - 1)[1].astype(int),
            "n_steps": record.n_steps.astype(int),
            "diverging": record.outcome == Outcome.DIVERGED,
            "reached_max_treedepth": (record.outcome == Outcome.FINE) & (record.turned == 0),
        }
        self._tally(positions, stats, undefined_at[~np.isnan(undefined_at).any(axis=1)])
        return Chunk(positions, stats)

    def _best_stint(self, sizes: np.ndarray) -> int:
        """The longest stint in which lanes lose less by idling than they save by keeping in step.

        They save about half the cost of the tree, which grows with the dimension as the gradient's does with the data.
        """
        tree, gradient = self.position.shape[1] + 5, sum(array.size for array in self.density.data) / 20
        recent = sizes[:, -8:].reshape(-1, 1)
        ticks = (np.ceil(recent / _STINTS) * _STINTS - 1).sum(axis=0)
        return int(_STINTS[ticks <= ticks[0] * (1 + 0.6 * tree / (tree + gradient))][-1])

    def _tally(self, positions: np.ndarray, stats: dict[str, np.ndarray], undefined_at: np.ndarray) -> None:
        old, diverging = self.trouble, stats["diverging"]
        self.trouble = Trouble(
            old.transitions + diverging.size,
            old.unfinished + int(stats["reached_max_treedepth"].sum()),
            old.divergent + int(diverging.sum()),
            (*old.divergent_at, *positions.swapaxes(0, 1)[diverging.T][:100])[:100],
            undefined_at[0] if old.undefined_at is None and len(undefined_at) else old.undefined_at,
        )

    def warm_up(self, run: Run, length: int | None) -> None:
        self.tuning = warmup.Tuning(self.method.target_accept, self.method.max_depth)
        warmup.warm_up(self, run, length)

    def freeze(self) -> None:
        self.tuning = warmup.Tuning(self.tuning.target_accept, self.method.max_depth)
        self.trouble = Trouble()

    def remedy(self, run: Run, effort: int) -> bool:
        if self.trouble.divergent and self._shortenings < _REMEDIES:
            self._shortenings += 1
            self.tuning = self.tuning._replace(target_accept=1 - (1 - self.tuning.target_accept) / 4)
        elif effort and self._retunings < _REMEDIES:
            self._retunings += 1
        else:
            return False
        warmup.tune_again(self, run, max(50, effort))
        return True

    def problems(self, slow: bool) -> list[Problem]:
        trouble, problems = self.trouble, []
        if trouble.undefined_at is not None:
            problems.append(self._undefined(trouble.undefined_at))
        if trouble.divergent:
            # Name the parameter in which the divergent draws stand furthest from where the chains usually are.
            shift = np.median(trouble.divergent_at, axis=0) - np.median(self.position, axis=0)
            parameter = self.density.space.free_label(int(np.argmax(abs(shift) / self.metric.scale)))
            message = (
                f"{trouble.divergent:,} of {trouble.transitions:,} trajectories diverged, even in steps {2**_HALVINGS} "
                f"times shorter, so the draws may miss a region. Look at {parameter} first; one was near "
                f"{self.density.space.describe(trouble.divergent_at[0])}. If that is the neck of a funnel, write the "
                "parameters as mean + scale * z, or give the scale a prior that avoids 0."
            )
            problems.append(Problem("divergences", message))
        if slow and trouble.unfinished > trouble.transitions / 10:
            message = (
                f"{trouble.unfinished / trouble.transitions:.0%} of the trajectories were cut short at depth "
                f"{self.method.max_depth}. Look for parameters that the density cannot tell apart, or pass "
                "method=ulam.NUTS(max_depth=...) with a larger depth."
            )
            problems.append(Problem("tree_depth", message))
        return problems

    def _undefined(self, position: np.ndarray) -> Problem:
        name, where = self.density.user.name, self.density.space.describe(position)
        (value,), _ = self.density.evaluate(position[None])
        if value == np.inf:
            raise InputError(f"{name} must be below +inf, but is +inf at {where}. Keep that region out of the space.")
        what = f"{name} is NaN" if np.isnan(value) else f"The gradient of {name} is not finite"
        return Problem(
            "nan",
            f"{what} at {where}, next to the draws. Such points were given zero density. If that is right, put the "
            "bound in the space, or return -inf there; if not, mend the formula.",
        )

    def fork(self, density: Density) -> Hamiltonian:
        other = copy.copy(self)  # No method changes an array in place.
        other.density, other.rng = density, copy.deepcopy(self.rng)
        return other

    def describe(self) -> str:
        return f"NUTS with a {self.metric}"
