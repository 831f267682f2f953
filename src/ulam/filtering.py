"""`particle_filter`, and its result."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ulam.core import interrupts
from ulam.core.devices import on_device
from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import Estimate, rounded
from ulam.core.inputs import check_device, generator, real_array, whole_number
from ulam.core.progress import Progress
from ulam.core.sheets import Sheet, Shown, abridged
from ulam.core.space import label
from ulam.engine import random
from ulam.engine.batch import why_slower
from ulam.filters import hindsight, verdict
from ulam.filters.dynamics import Dynamics
from ulam.filters.gpu import GpuSwarm
from ulam.filters.model import StateSpace
from ulam.filters.observations import Observations
from ulam.filters.swarm import Swarm
from ulam.filters.tallies import Moments

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_PANELS = 6
_MOST_NUMBERS = 1 << 28  # 2 GB
_BLOCK = 1 << 15  # numbers of tallies to read at a time


def particle_filter(
    model: StateSpace,
    observations: Any = (),
    *,
    particles: int = 10_000,
    rng: Any = None,
    progress: bool | None = None,
    device: str | None = None,
) -> Filtered:
    """Track the hidden state of a model, and estimate the likelihood of the observations.

    Args:
        model: A `StateSpace`.
        observations: A row for each time from 0 on. A row of NaN is a missing observation. With none, feed them to
            the result's `update` as they come.
        particles: How many in all.
        rng: Whatever `numpy.random.default_rng` takes.
        progress: Whether to show a bar once a second has passed. By default, on a terminal or in a notebook.
        device: `"cpu"` or `"gpu"`.

    >>> import ulam
    >>> walk = ulam.StateSpace(
    ...     initial=lambda rng: rng.normal(),
    ...     transition=lambda rng, x, t: x + rng.normal(),
    ...     log_likelihood=lambda y, x, t: -((y - x) ** 2) / 2,
    ... )
    >>> particle_filter(walk, [1.0, np.nan, 2.6], particles=100_000, rng=1).mean.value.round(1)
    array([0.5, 0.5, 2. ])
    """
    check_device(device)
    if not isinstance(model, StateSpace):
        raise InputError(f"model must be a ulam.StateSpace(initial, transition, log_likelihood), but is {model!r:.60}.")
    result = Filtered(
        model, whole_number("particles", particles, least=2), random.keys(generator(rng), 1)[0], progress, device
    )
    result._take(Observations.of(observations))
    return result


@dataclass(frozen=True, eq=False, repr=False)
class Smoothed(Estimate):
    """The mean of the state at each time, given all the observations; with its `variance`."""

    variance: Estimate = field(kw_only=True)

    @property
    def mean(self) -> Estimate:
        return self


def _check_room(work: str, what: str, numbers: int) -> None:
    if numbers > _MOST_NUMBERS:
        raise InputError(f"{work} may take 2 GB, but {what} would take {numbers / 2**27:,.1f} GB. Use fewer particles.")


class _Stretch(NamedTuple):
    dynamics: Dynamics
    observations: Observations


class Filtered(Shown):
    """The state at each time, given the observations up to it. Print it for a summary.

    `mean` and `variance` are `Estimate`s with a row for each time, and `ess` has the effective number of particles.
    Only the latest particles are kept: `quantile` and `smooth` run the filter again, with the same random numbers.
    """

    def __init__(
        self, model: StateSpace, particles: int, key: np.ndarray, progress: bool | None, device: str | None
    ) -> None:
        self._device, self._kind = device, GpuSwarm if device == "gpu" else Swarm
        self._model, self.particles, self._key, self._progress = model, particles, key, progress
        self._swarm: Swarm | None = None
        self._stretches: list[_Stretch] = []
        self._moments: list[Moments] = []
        self._row: tuple[int, ...] | None = None  # the shape of an observation
        self._ess: list[float] = []
        self._inbreeding: list[float] = []
        self._watch = verdict.Watch(particles)
        self.problems: tuple[Problem, ...] = ()

    def update(self, y: Any) -> Filtered:
        """Take in the next observation, which may be NaN or None. Returns this result, one row longer."""
        self._take(Observations.of([y], len(self._ess)))
        return self

    def _take(self, observations: Observations) -> None:
        if not (count := len(observations.rows)):
            return
        self._check_shape(observations)
        swarm, before = self._swarm, self._stretches[-1].dynamics if self._stretches else None
        states = before.typed(swarm.some()) if swarm and before else None
        dynamics = Dynamics(self._model, len(self._ess), observations, states)
        stretch = _Stretch(before if before and before.same_as(dynamics) else dynamics, observations)
        _check_room("A filter", f"{self.particles:,} particles", self.particles * (2 * math.prod(dynamics.shape) + 6))
        swarm = swarm or self._kind(self.particles, math.prod(dynamics.shape), self._key)
        block, ess = np.empty((1 + _BLOCK // swarm.now.tallies.size, *swarm.now.tallies.shape)), list[float]()
        moments, tribes = [], []
        swarm.follow(dynamics, observations.rows[0])
        with self._working() as report:
            for k, (y, is_seen) in enumerate(zip(observations.rows, observations.is_seen.tolist())):
                swarm.step(y, is_seen)
                block[row := k % len(block)] = swarm.now.tallies
                ess.append(swarm.ess)
                tribes.append(swarm.tribes.recent)
                report("Filtering", k, count)
                if row == len(block) - 1 or k == count - 1:
                    moments.append(Moments.of(swarm.tallies(block[: row + 1])))
            joined, inbreeding = Moments(*map(np.concatenate, zip(*moments))), swarm.tribes.spread(np.array(tribes))
            self._watch.see(np.array(ess), inbreeding, joined)
        self._swarm, known = swarm, {problem.kind for problem in self.problems}
        self._stretches.append(stretch)
        self._moments.append(joined.widened(inbreeding))
        self._inbreeding += inbreeding.tolist()
        self._ess += ess
        self.problems = *swarm.problems.values(), *self._watch.problems()
        announce(problem for problem in self.problems if problem.kind not in known)

    def _check_shape(self, observations: Observations) -> None:
        if observations.is_seen.any():
            self._row = shape = observations.rows.shape[1:] if self._row is None else self._row
            if observations.rows.shape[1:] != shape:
                raise InputError(f"An observation must have shape {shape}, but this has {observations.rows.shape[1:]}.")

    @contextmanager
    def _working(self) -> Iterator[Progress]:
        with on_device(self._device), Progress(self._progress) as report, interrupts.noted(), np.errstate(all="ignore"):
            yield report

    def _again(self, report: Progress, stage: str, number: int = 0, runs: int = 1) -> Iterator[Swarm]:
        """The swarm at each time. Run number 0 is the one that gave the result."""
        swarm = self._kind(self.particles, math.prod(self._shape), self._key ^ np.uint32(number))
        for dynamics, observations in self._stretches:
            swarm.follow(dynamics, observations.rows[0])
            for y, seen in zip(observations.rows, observations.is_seen.tolist()):
                swarm.step(y, seen)
                report(stage, number * len(self._ess) + swarm.time, runs * len(self._ess))
                yield swarm
        if not number and self._swarm and not np.array_equal(swarm.now.tallies, self._swarm.now.tallies):
            raise InputError(
                "Running the filter again gave other particles. The model is called in Python, and either its data has "
                "changed, or it draws random numbers from somewhere other than rng."
            )

    @property
    def _shape(self) -> tuple[int, ...]:
        return self._stretches[0].dynamics.shape if self._stretches else ()

    def _estimate(self, value: Any, error: Any) -> Estimate:
        value, error = (np.array(each).reshape(*np.shape(each)[:-1], *self._shape) for each in (value, error))
        return Estimate(value, error, self.particles * len(self._ess), self.problems)

    def _joined(self) -> Moments:
        if len(self._moments) > 1:
            self._moments = [Moments(*map(np.concatenate, zip(*self._moments)))]
        return self._moments[0] if self._moments else Moments(*np.empty((4, 0, 1)))

    @property
    def mean(self) -> Estimate:
        return self._estimate(*self._joined()[:2])

    @property
    def variance(self) -> Estimate:
        return self._estimate(*self._joined()[2:])

    @property
    def ess(self) -> np.ndarray:
        return np.array(self._ess)

    @property
    def engine(self) -> str:
        return self._swarm.engine if self._swarm else ""

    @property
    def log_likelihood(self) -> Estimate:
        """Of all the observations so far. Its exponential is unbiased."""
        if not (swarm := self._swarm):
            return Estimate(0.0, 0.0, 0)
        error = swarm.likelihood_error() + 1e-15 * abs(swarm.log_likelihood)
        evaluations, freedom = self.particles * swarm.time, swarm.tribes.count - 1
        return Estimate(swarm.log_likelihood, error, evaluations, self.problems, freedom=freedom)

    def quantile(self, q: Any) -> Estimate:
        """Of each number of the state at each time. For several levels, the result has a leading axis for them."""
        levels = real_array("q", q)
        if not ((levels > 0) & (levels < 1)).all() or not levels.size:
            raise InputError(f"q must lie strictly between 0 and 1, but is {q!r:.60}.")
        with self._working() as report:
            swarms = self._again(report, "Sorting")
            rows = [hindsight.quantiles(*pair, levels.ravel()) for pair in zip(swarms, self._inbreeding, strict=True)]
        table = np.reshape(rows, (len(rows), 2, levels.size, math.prod(self._shape)))
        return self._estimate(*np.moveaxis(table, 0, 2).reshape(2, *levels.shape, len(rows), table.shape[3]))

    def smooth(self) -> Smoothed:
        """The state at each time, given all the observations. It holds all particles of all times for a while."""
        numbers = self.particles * len(self._ess) * (math.prod(self._shape) + 2)
        _check_room("Smoothing", f"{self.particles:,} particles at {len(self._ess):,} times", numbers)
        if not self._ess:
            raise InputError("Smoothing needs an observation, but there is none yet.")
        with self._working() as report:
            moments = hindsight.smoothed(lambda number, runs: self._again(report, "Smoothing", number, runs))
        # The doubt about a time extends to those just before it.
        recent = np.lib.stride_tricks.sliding_window_view(np.pad(self._inbreeding, (0, 3)), 4)
        moments = moments.widened(recent.max(axis=1) / 2)
        return Smoothed(**vars(self._estimate(*moments[:2])), variance=self._estimate(*moments[2:]))

    def plot(self) -> Figure:
        """The mean of the state with a band of two deviations, for its first six numbers; and the ESS."""
        from ulam.plots import estimates

        if not self._ess:
            raise InputError("A plot needs an observation, but there is none yet.")
        mean, _, variance, _ = (each[:, :_MOST_PANELS] for each in self._joined())
        shown, count = mean.shape[1], math.prod(self._shape)
        title = f"The first {shown} of {count:,} numbers" * (shown < count)
        return estimates.track(mean, np.sqrt(variance), list(map(self._label, range(shown))), self.ess, title)

    def _label(self, k: int) -> str:
        return label("x", np.unravel_index(k, self._shape) if self._shape else ())

    def __repr__(self) -> str:
        return str(self._sheet())

    def _sheet(self) -> Sheet:
        if not (swarm := self._swarm):
            return Sheet(f"A filter of {self.particles:,} particles, with no observations yet")
        (mean, error, variance, _), ess = (each[-1] for each in self._joined()), self.ess
        lines = [
            f"{self.particles:,} particles at {len(ess):,} times, on {swarm.engine}",
            *why_slower(swarm.engine, swarm.reason),
            f"The log-likelihood is {self.log_likelihood}. The least ESS is {ess.min():,.0f}, at t = {ess.argmin()}.",
        ]

        def row(k: int) -> list[str]:
            return [self._label(k), *(rounded(x, error[k]) for x in (mean[k], error[k], np.sqrt(variance[k])))]

        return Sheet(
            "\n".join(lines), abridged([f"t = {len(ess) - 1}", "mean", "error", "sd"], len(mean), row), self.problems
        )
