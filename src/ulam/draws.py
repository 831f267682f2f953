"""The result of `sample`."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import Estimate
from ulam.core.inputs import number_between
from ulam.core.progress import Progress
from ulam.io import containers
from ulam.io.summary import Summary
from ulam.mcmc.driver import Driver, check_room
from ulam.mcmc.methods import NUTS
from ulam.stats.averages import average
from ulam.stats.circular import circular_mean_error, wrapped
from ulam.stats.diagnostics import mean_error
from ulam.targets.density import Density
from ulam.targets.function import UserFunction
from ulam.targets.statistic import at_each

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}


class Draws(Mapping[str, np.ndarray]):
    """Draws by parameter name, each of shape `(chain, draw, *shape)`. Print it for a summary.

    `problems` is empty when all is well. `stats` has the sampler's statistics under ArviZ's names. `method` is the
    method used, `engine` what ran it, and `evaluations` the number of times that the density was evaluated.
    """

    def __init__(self, driver: Driver, method: NUTS, problems: tuple[Problem, ...]) -> None:
        assert driver.kept
        self._driver: Driver | None = driver
        self._kept, self._space, self._heading = driver.kept, driver.density.space, driver.describe()
        self._arrays: dict[str, np.ndarray] = {}
        self.method, self.engine, self.problems = method, driver.sampler.engine, problems
        self.evaluations = driver.density.evaluations
        self.stats = {name: values.copy() for name, values in self._kept.stats.items()}
        announce(problems)

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._space.domains:
            raise KeyError(f"There is no parameter {name!r}. The draws have {', '.join(self._space.domains)}.")
        if name not in self._arrays:
            self._arrays[name] = self._kept.values(name).copy()
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._space.domains)

    def __len__(self) -> int:
        return len(self._space.domains)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_driver": None}  # Compiled code can be neither copied nor pickled.

    def __repr__(self) -> str:
        return repr(self._summary)

    def _repr_html_(self) -> str:
        return self._summary._repr_html_()

    def summary(self) -> pd.DataFrame:
        """A row for each number in a point: its mean with the Monte Carlo error, spread, quantiles and diagnostics."""
        return containers.summary_frame(self._summary.columns, self._space.labels)

    @cached_property
    def _summary(self) -> Summary:
        kept = self._kept
        mean, sd, error = mean_error(kept.unrolled)
        if (angles := kept.is_angle).any():
            mean[angles], error[angles] = circular_mean_error(kept.table[angles])
        quantiles = np.quantile(kept.unrolled, list(_QUANTILES.values()), axis=(1, 2))
        quantiles[:, angles] = wrapped(quantiles[:, angles])
        columns = {"mean": mean, "error": error, "sd": sd, **dict(zip(_QUANTILES, quantiles))}
        return Summary(self._space.labels, columns | kept.diagnostics._asdict(), self._heading, self.problems)

    def expect(self, g: Callable[..., Any]) -> Estimate:
        """The mean of `g`, which takes a point as the density does, without `args`, or only some of its names.

        `g` may return an array. The estimate carries the problems of the draws as well as its own.
        """
        user = UserFunction.of_some("g", g, self._space)
        values = at_each(
            user, {name: self._kept.values(name).reshape(-1, *d.shape) for name, d in user.space.domains.items()}
        )
        mean, error, problems = average(values.reshape(*self._kept.table.shape[1:], *values.shape[1:]))
        announce(problems)
        return Estimate(mean, error, self.evaluations, (*self.problems, *problems))

    def extend(self, *, ess: float, progress: bool | None = None, max_seconds: float | None = None) -> Draws:
        """New `Draws` that begin with these, and go on until every parameter has `ess` effective draws."""
        ess, deadline = number_between("ess", ess), deadline_after(max_seconds)
        if self._driver is None:
            raise InputError("Only the original draws can be extended, not a copy or a pickle. Call sample again.")
        check_room(self._space, self._driver.sampler.chains, ess=ess)
        old = self._driver.density
        density = Density(old.user, np.zeros(self._space.size))
        if not density.same_as(old):
            raise InputError("The density or its data has changed since these draws were made. Call sample again.")
        density.evaluations = self.evaluations
        with Progress(progress) as report:
            driver = self._driver.resumed(density, report, deadline)
            if is_new := not driver.is_warm:  # Time ran out in warm-up, so the one draw there is must not be kept.
                driver.start(None)
            problems = driver.until(ess, remedies=is_new)
        return Draws(driver, self.method, problems)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each chain and draw, and a column for each number, such as `tau` or `z[3]`."""
        return containers.data_frame(self._kept.table, self._space.labels)

    def to_datatree(self) -> xr.DataTree:
        """The groups `posterior` and `sample_stats`, as ArviZ reads them."""
        posterior = {name: self._kept.values(name) for name in self}
        return containers.data_tree(posterior, self._kept.stats, {"inference_library": "ulam"})


def deadline_after(max_seconds: float | None) -> float:
    if max_seconds is None or (isinstance(max_seconds, float) and max_seconds == math.inf):
        return math.inf
    return time.monotonic() + number_between("max_seconds", max_seconds)
