"""The result of `sample`."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import TYPE_CHECKING, Any

import numpy as np

from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import Estimate
from ulam.core.inputs import deadline_after, number_between
from ulam.core.progress import Progress
from ulam.core.sheets import Sheet, Shown
from ulam.integration.goal import Goal as Precision
from ulam.io import containers, files, report
from ulam.io.summary import Summary
from ulam.mcmc.driver import Goal, check_room
from ulam.runs.call import Call
from ulam.runs.checkpoint import Checkpoint, held
from ulam.runs.constant import Constant, discrete_constant
from ulam.runs.job import Job
from ulam.runs.result import Result
from ulam.stats import weights
from ulam.stats.circular import circular_mean_error, wrapped
from ulam.stats.diagnostics import mean_error

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr
    from matplotlib.figure import Figure

_MOST_REPORTED = 2000  # rows
_QUANTILES = {"5%": 0.05, "50%": 0.5, "95%": 0.95}


class Draws(Mapping[str, np.ndarray], Shown):
    """Draws by parameter name, each of shape `(chain, draw, *shape)`. Print it for a summary.

    `problems` is empty when all is well. `stats` has the sampler's statistics under ArviZ's names, and `blobs` whatever
    else the density returned. `method` is the method used, `engine` what ran it, and `evaluations` the number of times
    that the density was evaluated. `findings` has rejection's acceptance rate and log bound, or the ESS and Pareto k of
    importance weights. Weighted draws are resampled for all but `expect` and the summary's means.
    """

    def __init__(self, result: Result, job: Job | None) -> None:
        self._result, self._job, self._kept, self._space = result, job, result.kept.unweighted, result.kept.space
        self._arrays: dict[str, np.ndarray] = {}
        self.method, self.engine, self.problems = result.method, result.engine, result.problems
        self.evaluations = result.evaluations
        self.findings = {name: value for name, value in result.findings.items() if not name.startswith("log_z")}
        self.blobs = {name: values.copy() for name, values in self._kept.blobs.items()}
        announce(self.problems)

    @cached_property
    def stats(self) -> dict[str, np.ndarray]:
        return {name: values.copy() for name, values in self._kept.stats.items()}

    def __getitem__(self, name: str) -> np.ndarray:
        if name not in self._space.domains:
            if name in self.blobs:
                return self.blobs[name]
            raise KeyError(f"There is no parameter {name!r}. The draws have {', '.join([*self, *self.blobs])}.")
        if name not in self._arrays:
            self._arrays[name] = self._kept.values(name).copy()
        return self._arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._space.domains)

    def __len__(self) -> int:
        return len(self._space.domains)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __getstate__(self) -> dict[str, Any]:
        """Without the user's functions, which may not survive pickling."""
        method = (
            str(self.method)
            if any(getattr(self.method, name, None) for name in ("propose", "proposal", "conditionals"))
            else self.method
        )
        return vars(self) | {"_job": None, "method": method, "_result": replace(self._result, method=method)}

    def __repr__(self) -> str:
        return str(self._sheet())

    def _sheet(self) -> Sheet:
        return Sheet(self._result.heading, self._summary.rows(), self.problems)

    def summary(self) -> pd.DataFrame:
        """A row for each number in a point: its mean with the Monte Carlo error, spread, quantiles and diagnostics."""
        return containers.summary_frame(self._summary.columns, self._space.labels)

    @cached_property
    def _summary(self) -> Summary:
        kept = self._kept
        mean, sd, error = mean_error(kept.unrolled)
        error[kept.is_whole & (sd == 0)] = 1 / kept.table[0].size  # Another value may be as likely as that.
        error[self._space.is_fixed] = 0
        if (angles := kept.is_angle).any():
            mean[angles], error[angles] = circular_mean_error(kept.table[angles])
        if (log_weights := self._result.kept.log_weights) is not None:
            table = self._result.kept.table.reshape(len(mean), -1)
            error *= np.sqrt(1 + len(log_weights) / weights.effective_size(log_weights))  # For angles, this must do.
            mean[~angles], sd[~angles], error[~angles] = weights.mean_error(
                weights.normalised(log_weights), table[~angles]
            )
        quantiles = np.quantile(kept.unrolled, list(_QUANTILES.values()), axis=(1, 2))
        quantiles[:, angles] = wrapped(quantiles[:, angles])
        columns = {"mean": mean, "error": error, "sd": sd, **dict(zip(_QUANTILES, quantiles))}
        return Summary(
            self._space.labels, columns | self._result.kept.diagnostics._asdict(), [*self._space.rows.values()]
        )

    def expect(self, g: Callable[..., Any]) -> Estimate:
        """The mean of `g`, which takes a point as the density does, without `args`, or only some of its names.

        `g` may return an array. The estimate carries the problems of the draws as well as its own.
        """
        estimate, _ = self._result.average(g)
        announce(estimate.problems[len(self.problems) :])
        return estimate

    def log_z(self, *, atol: float = 0.05, progress: bool | None = None, max_seconds: float | None = None) -> Estimate:
        """The log of the constant that the density left out, to an error of `atol`.

        After a Markov chain method it calls the density at further points. If these draws are too few it makes more,
        which it does not keep.
        """
        atol, deadline = number_between("atol", atol), deadline_after(max_seconds)
        with Progress(progress) as bar:
            goal = Precision.of(0, atol, None, deadline, bar)
            if self._job:
                with Call(replace(self._job, checkpoint=None), Goal(0), bar, deadline, may_start_over=False) as call:
                    if self._space.whole and not self._result.constant:
                        estimate = discrete_constant(call, goal, may_be_exact=self._job.method is None)
                    else:
                        estimate = Constant(call, goal).estimate(self._result)
            elif saved := self._result.constant:
                message = (
                    f"The error of log Z is {saved.error:.2g}, and a copy or a file cannot lower it. Call ulam.log_z."
                )
                estimate = replace(
                    saved, problems=(*saved.problems, *[Problem("budget", message)] * (saved.error > atol))
                )
            else:
                raise InputError(
                    f"Draws by {self.method} give the constant only with the density at hand, which a copy or a file "
                    "lacks. Call sample with that file as checkpoint=, or call ulam.log_z."
                )
        announce(problem for problem in estimate.problems if problem not in self.problems)
        return estimate

    def extend(self, *, ess: float, progress: bool | None = None, max_seconds: float | None = None) -> Draws:
        """New `Draws` that begin with these, and go on until every parameter has `ess` effective draws."""
        ess, deadline = number_between("ess", ess), deadline_after(max_seconds)
        if self._job is None:
            raise InputError(
                "Only the original draws can be extended, not a copy or a file. Save them, and call sample with that "
                "file as checkpoint= and a larger ess."
            )
        check_room(self._space, len(self._job.keys), ess=ess)
        # Tuning again would discard the draws, which only a run that has none can afford.
        goal = Goal(ess, remedies=not self._result.state["has_draws"] and self._job.warmup is None)
        job = self._job
        with held(job.checkpoint), Progress(progress) as bar:
            if job.checkpoint and (saved := job.checkpoint.read()) and saved.kept.length > self._result.kept.length:
                job = replace(job, checkpoint=None)  # Another call has gone further there.
            with Call(job, goal, bar, deadline, may_start_over=False) as call:
                return Draws(call.run(self._result), call.job)

    def plot(self, kind: str | None = None, *, parameters: str | Sequence[str] | None = None) -> Figure:
        """A matplotlib figure: `"trace"`, `"rank"`, `"corner"`, `"intervals"` or `"envelope"`.

        The default is the envelope for rejection in one variable, and else the traces. Of many numbers, it draws the
        first of each parameter and those that mixed worst. `parameters` chooses by name, as in `["tau", "z[3]"]`.
        """
        from ulam.runs import figures

        return figures.figure(self._result, self._job.caller if self._job else None, kind, parameters)

    def report(self, path: str | os.PathLike[str]) -> None:
        """Write one HTML file with the verdict, any problems with their remedies, the summary and the plots."""
        from ulam.runs import figures

        path, plates = (
            files.as_path("path", path),
            figures.plates(self._result, self._job.caller if self._job else None),
        )
        files.write(path, report.page(self._result.heading, self.problems, self._summary.rows(_MOST_REPORTED), plates))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a NetCDF file that `ulam.load` and ArviZ open, and that `sample` can carry on as a checkpoint."""
        with held(target := Checkpoint(files.as_path("path", path))):
            self._result.save(target.path)

    def to_pandas(self) -> pd.DataFrame:
        """A row for each chain and draw, and a column for each number, such as `tau` or `z[3]`."""
        return containers.data_frame(self._kept.table, self._space.labels)

    def to_csv(self, path: str | os.PathLike[str]) -> None:
        """Write the same table. A name that a spreadsheet would take for a formula gets an apostrophe in front."""
        columns = [self._kept.values(name).reshape(*self._kept.table.shape[1:], -1) for name in self]
        rows = (
            [*place, *chain(*(each[place].tolist() for each in columns))] for place in np.ndindex(columns[0].shape[:2])
        )
        axes = [axis + "_" * (axis in self._space.domains) for axis in ("chain", "draw")]
        files.write_table(files.as_path("path", path), chain([[*axes, *self._space.labels]], rows))

    def to_datatree(self) -> xr.DataTree:
        """The groups `posterior` and `sample_stats`, as ArviZ reads them, and `blobs` if there are any."""
        return self._result.tree()


def load(path: str | os.PathLike[str]) -> Draws:
    """The draws in a file that `Draws.save` or `checkpoint=` wrote. Nothing in the file is run as code."""
    return Draws(Result.load(files.as_path("path", path)), None)
