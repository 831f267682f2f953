"""Carry out a call of `sample` or `extend`."""

from __future__ import annotations

import hashlib
import math
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.core.space import Space
from ulam.independent.methods import Independent, Rejection
from ulam.independent.sampler import Independently
from ulam.mcmc.driver import Driver, Goal, Report, Run
from ulam.mcmc.ensemble.sampler import LARGEST
from ulam.mcmc.hastings import Hastings
from ulam.mcmc.methods import NUTS
from ulam.mcmc.sampler import Sampler, Unsuitable
from ulam.runs import snapshots
from ulam.runs.checkpoint import Checkpoint, check_setup, is_unchanged
from ulam.runs.choice import AnyMethod, Choice, Detour, Route
from ulam.runs.result import Result, describe_method
from ulam.targets.black_box import BlackBox
from ulam.targets.calls import Caller
from ulam.targets.compiled import MISMATCH_ADVICE, Compiled
from ulam.targets.density import Density
from ulam.targets.pointwise import Mismatch
from ulam.targets.starts import Starts, find_starts, refuse

_UNFINISHED = Problem("unfinished", "The run was still under way. Call sample with this checkpoint to finish it.")

_FINDINGS = {
    "acceptance_rate": "The acceptance rate was {acceptance_rate:.3g}, under a log bound of {log_bound:.6g}.",
    "pareto_k": "The weights have an ESS of {ess:,.0f} and a Pareto k of {pareto_k:.2f}.",
}


@dataclass(frozen=True)
class Job:
    """The checked options of `sample` that stay the same for as long as its chains go on."""

    caller: Caller
    is_opaque: bool
    method: AnyMethod | None
    init: Any
    keys: np.ndarray  # one for each chain
    is_seeded: bool
    workers: Any
    warmup: int | None = None
    thin: int = 1
    checkpoint: Checkpoint | None = None

    def setup(self) -> dict[str, Any]:
        method = self.method and describe_method(self.method)
        return {"chains": len(self.keys), "method": method, "warmup": self.warmup, "thin": self.thin}


@dataclass
class Call:
    job: Job
    goal: Goal
    report: Report
    deadline: float
    may_start_over: bool = True  # An extension must begin with the draws that it extends.

    def __post_init__(self) -> None:
        self._evaluations = 0  # on routes that were given up

    def run(self, earlier: Result | None = None) -> Result:
        """From the start, or on from an `earlier` result."""
        route = Route("it is marked as opaque" * self.job.is_opaque)
        if earlier:
            why_python, why_not_nuts = earlier.setup["route"]
            route, self.job = Route(why_python or route.why_python, why_not_nuts), self._as_it_began(earlier)
        self._choice = Choice(self.job.caller, self.job.method, self.job.init)
        self._starts = self.job.caller.user.space.plain().given_starts(self.job.init)
        while True:
            try:
                return self._follow(route, earlier)
            except Detour as detour:
                route, earlier = detour.route, None

    @property
    def _earlier_name(self) -> str:
        checkpoint = self.job.checkpoint
        return f"the checkpoint {checkpoint.path}" if checkpoint and self.may_start_over else "the run"

    def _changed(self) -> InputError:
        return InputError(
            f"The density or its data has changed since {self._earlier_name} was made, so it cannot be carried on. "
            f"{'Name another file' if self.may_start_over else 'Call sample again'} to start afresh."
        )

    def _as_it_began(self, earlier: Result) -> Job:
        """This job with the seed and the starts of the earlier one, if the two are otherwise the same."""
        job, space = self.job, self.job.caller.user.space
        keys, starts = earlier.state["run.state.keys"], earlier.state["init"]
        check_setup(earlier.setup, job.setup() | {"space": _digest(space)}, self._earlier_name)
        check_setup({"rng": keys.tolist()}, {"rng": job.keys.tolist()} if job.is_seeded else {}, self._earlier_name)
        init = {name: starts[:, rows].reshape(-1, *space.domains[name].shape) for name, rows in space.rows.items()}
        return replace(job, keys=keys, init={name: x for name, x in init.items() if not np.isnan(x).any()})

    def _follow(self, route: Route, earlier: Result | None) -> Result:
        try:
            density, method = self._choice.density(route)
        except Detour:
            if earlier:  # It needed none before, and starting over would overwrite it.
                raise self._changed() from None
            raise
        density.evaluations = self._evaluations
        with density.on(self.job.workers) if isinstance(density, BlackBox) else nullcontext():
            try:
                if earlier:
                    sampler, run = self._resume(density, method, earlier)
                else:
                    sampler, run = self._begin(density, method, route)
                return self._drive(Driver(sampler, run, self.job.thin, self.report, self.deadline), method, route)
            except Mismatch as cause:
                if earlier:
                    raise self._changed() from None
                raise Detour(route._replace(why_python=str(cause))) from None
            except Unsuitable as cause:
                raise Detour(route._replace(why_not_nuts=str(cause))) from None
            finally:
                self._evaluations = density.evaluations

    def _begin(self, density: Density, method: AnyMethod, route: Route) -> tuple[Sampler, Run]:
        job, given = self.job, density.space.given_starts(self.job.init)
        rng = np.random.default_rng(job.keys[0])
        starts = find_starts(density, given, len(job.keys), rng, with_gradient=isinstance(method, NUTS))
        # Independent methods make a search of their own, which may well succeed where this one fails.
        is_independent = isinstance(method, Independent)
        if starts.usable.any() or not is_independent:
            self._vet(density, starts, route, searched=bool(np.isnan(given).any()))
        sampler = self._choice.sampler(density, method, self.goal.ess, job.keys, starts.position)
        state = sampler.start(sampler.blank(starts, job.keys, job.warmup))
        reach = math.inf if is_independent else 0.0 if density.is_compiled else float(abs(starts.position).max())
        return sampler, Run(state, reach=reach)

    def _vet(self, density: Density, starts: Starts, route: Route, searched: bool) -> None:
        if isinstance(density, Compiled):
            _check(density, starts.position, starts.lp, route)
        if not starts.usable.any():
            if not self.job.method and (np.isfinite(starts.lp) & ~np.isfinite(starts.gradient).all(axis=1)).any():
                raise Unsuitable("the gradient of the density is not finite at the start")
            refuse(density, starts, searched)
        if isinstance(density, BlackBox):
            density.check(starts, has_own_workers=isinstance(self.job.workers, Real) and self.job.workers != 1)

    def _resume(self, density: Density, method: AnyMethod, earlier: Result) -> tuple[Sampler, Run]:
        job, saved, name = self.job, earlier.state, self._earlier_name
        if earlier.setup["coordinates"] != [_digest(density.space), density.is_compiled]:
            raise self._changed()
        position = saved["run.state.position"]
        sampler = self._choice.sampler(density, method, self.goal.ess, job.keys, position)
        blank = sampler.blank(Starts(position, np.zeros(len(position)), position, position), job.keys, job.warmup)
        try:
            run = snapshots.restore(saved, blank, earlier.kept, density.space)
        except KeyError:
            raise InputError(f"This version of ulam cannot carry on {name}. ulam.load still opens it.") from None
        if not is_unchanged(density, run, saved["fingerprint"]):
            raise self._changed()
        if isinstance(sampler, Hastings) and not sampler.made(run.state):
            raise InputError(f"The method's propose or log_q has changed since {name} was made. Start afresh.")
        if self.goal.draws and run.made // job.thin > self.goal.draws:
            raise InputError(f"There are more than draws={self.goal.draws} in {name} already. Open it with ulam.load.")
        density.evaluations = run.evaluations
        if earlier.setup["goal"] != list(self.goal[:2]):
            run = run._replace(target=run.made // job.thin, expected=0.0, slowest=run.slowest[:0])
        return sampler, run

    def _drive(self, driver: Driver, method: AnyMethod, route: Route) -> Result:
        checkpoint, density = self.job.checkpoint, driver.sampler.density

        def result(problems: tuple[Problem, ...] = (_UNFINISHED,)) -> Result:
            return self._result(driver, method, route, problems)

        if checkpoint:
            driver.after_chunk = lambda: checkpoint.write_if_due(result)
        try:
            problems = driver.reach(self.goal)
        except Exception as error:
            # A verdict such as "not normalisable" stands only if it is the user's function that was sampled.
            latest = driver.run.latest
            if isinstance(error, InputError) and isinstance(density, Compiled) and latest and self.may_start_over:
                _check(density, latest.positions[:, 0], latest.stats["lp"][:, 0], route)
            if checkpoint and driver.run.latest:
                with suppress(OSError, InputError):
                    result().save(checkpoint.path)
            raise
        kinds = dict(problems)
        fits_python = not isinstance(self.job.method, NUTS) and density.space.size <= LARGEST
        if "mismatch" in kinds and fits_python and self.may_start_over and not kinds.keys() & {"time", "interrupted"}:
            raise Detour(route._replace(why_python=kinds["mismatch"].removesuffix(MISMATCH_ADVICE)))
        final = result(problems)
        if checkpoint:
            final.save(checkpoint.path)
        return final

    def _result(self, driver: Driver, method: AnyMethod, route: Route, problems: tuple[Problem, ...]) -> Result:
        sampler, density, kept = driver.sampler, driver.sampler.density, driver.kept()
        lines, findings = [driver.describe()], {}
        if isinstance(sampler, Independently):
            findings = sampler.findings(driver.run.state, kept)
            lines += [line.format(**findings) for name, line in _FINDINGS.items() if name in findings]
            problems = *sampler.doubts(driver.run.state, kept, findings), *problems
            if isinstance(method, Rejection) and method.proposal is not None:
                method = replace(method, log_bound=findings["log_bound"])
        if reason := density.reason or sampler.engine_reason:
            lines.append(f"{'XLA' if sampler.engine == 'xla' else 'Python'} ran it because {reason}.")
        if route.why_not_nuts:
            lines.append(f"NUTS was set aside because {route.why_not_nuts}.")
        setup = self.job.setup() | {
            "space": _digest(density.user.space),
            "coordinates": [_digest(density.space), density.is_compiled],
            "route": list(route),
            "goal": list(self.goal[:2]),
        }
        state = snapshots.flatten(driver.run) | {"fingerprint": density.fingerprint(), "init": self._starts}
        return Result(
            kept, method, sampler.engine, "\n".join(lines), problems, density.evaluations, setup, state, findings
        )


def _check(density: Compiled, free: np.ndarray, lp: np.ndarray, route: Route) -> None:
    if cause := density.first_mismatch(free, lp):
        raise Detour(route._replace(why_python=cause)) from None


def _digest(space: Space) -> str:
    return hashlib.sha256(repr((list(space.domains), space.key)).encode()).hexdigest()
