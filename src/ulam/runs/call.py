"""Carry out a job: by one route, and by another if that fails."""

import copy
import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from ulam.core import interrupts
from ulam.core.devices import CROWD, is_on_gpu, on_device
from ulam.core.errors import InputError, Problem
from ulam.core.estimate import Estimate
from ulam.core.threads import one_blas_thread
from ulam.engine import random
from ulam.gibbs import annealing, estimates
from ulam.gibbs.field import FieldDensity
from ulam.gibbs.listed import Listed
from ulam.gibbs.sampler import Sweeps
from ulam.independent.methods import Independent, Rejection
from ulam.integration.goal import Goal as Precision
from ulam.mcmc.crowd import Crowd
from ulam.mcmc.driver import Driver, Goal, Report, Run
from ulam.mcmc.ensemble.sampler import LARGEST, Guided
from ulam.mcmc.hamiltonian import Hamiltonian
from ulam.mcmc.hastings import Hastings
from ulam.mcmc.methods import NUTS, SMC, Ensemble, Gibbs
from ulam.mcmc.sampler import CHAINS, Chunk, Sampler, Unsuitable
from ulam.runs import snapshots
from ulam.runs.account import account
from ulam.runs.checkpoint import is_unchanged
from ulam.runs.choice import AnyMethod, Choice, Detour, Route
from ulam.runs.job import Job, digest
from ulam.runs.modes import APART, ASKED, review
from ulam.runs.result import Result
from ulam.smc.sampler import OneMode, Sequential
from ulam.smc.search import Mode
from ulam.stats.superchains import SUPERCHAINS, superchain_of
from ulam.targets import workers
from ulam.targets.black_box import BlackBox
from ulam.targets.compiled import MISMATCH_ADVICE, Compiled
from ulam.targets.density import Density
from ulam.targets.pointwise import Mismatch
from ulam.targets.starts import Starts, find_starts, refuse

_UNFINISHED = Problem("unfinished", "The run was still under way. Call sample with this checkpoint to finish it.")


@dataclass
class Call:
    job: Job
    goal: Goal
    report: Report
    deadline: float
    may_start_over: bool = True  # An extension must begin with the draws that it extends.
    _newest: Result | None = None

    def __enter__(self) -> Call:
        """Within the block, all runs share one reading of the density's data, and one set of workers."""
        self._evaluations = 0  # on routes that were given up
        self._choice = Choice(
            self.job.caller, self.job.method, self.job.init, self.job.keys[0], self.job.factors, self.job.method is None
        )
        with ExitStack() as exits:
            exits.enter_context(on_device(self.job.device))
            if is_on_gpu():
                self._choice.check_compiles(self.job.is_opaque)
            if self.job.has_spare_keys:
                count = self._choice.chains_on_gpu(self.goal.ess, self.goal.draws)
                self.job = replace(self.job, keys=self.job.keys[:count], has_spare_keys=False)
            self._exits, self._pools = exits.pop_all(), dict[bool, Any]()
        return self

    def __exit__(self, *failure: Any) -> None:
        self._exits.__exit__(*failure)

    @property
    def is_in_python(self) -> bool:
        return self.job.is_opaque or not self._choice.is_traced

    def run(self, earlier: Result | None = None) -> Result:
        """From the start, or on from an `earlier` result."""
        if not earlier:
            return self._run(Detour(self._route_of(None)), None)
        self.job = self.job.as_it_began(earlier, self._earlier_name)
        self._choice.init, self._choice.key = self.job.init, self.job.keys[0]
        return self._run(Detour(self._route_of(earlier)), earlier)

    def temper(self, earlier: Result, modes: list[Mode]) -> Result:
        """Start afresh by SMC, from modes in the coordinates that `reopened` gives."""
        self.job = replace(self.job, method=SMC(), warmup=None, thin=1)
        self._choice.asked, self._evaluations = self.job.method, 0
        return self._run(Detour(self._route_of(earlier)._replace(why_smc=ASKED), modes), None)

    def constant_by_sweeps(self, goal: Precision) -> Estimate:
        """On a space with whole numbers, by tempering from fresh starts."""
        self._choice.for_the_space(is_in_python=False)
        # Its error comes from the scatter of the chains, so it needs its own number of them.
        keys = random.keys(np.random.default_rng(self.job.keys[0]), CROWD if len(self.job.keys) >= CROWD else CHAINS)
        self.job = replace(self.job, keys=keys, warmup=None, thin=0)
        self._choice.asked, self._route = Gibbs(), self._route_of(None)
        while True:
            density, method = self._choice.density(self._route)
            try:
                with self._on_workers(density):
                    sampler, run = self._begin(density, method, Detour(self._route))
                    assert isinstance(sampler, Sweeps)
                    if isinstance(sampler.model, Listed):
                        estimate, states = sampler.model.constant()
                    else:
                        estimate, chains = estimates.constant(sampler, run.state, goal)
                        states = chains.ladder.states[:8, 0]
                    if isinstance(density, Compiled):
                        for state in states[:, None]:
                            _check(density, state[:, :-1], state[:, -1], self._route)
                    return estimate
            except Detour as detour:
                self._route = detour.route

    @contextmanager
    def reopened(self, earlier: Result) -> Iterator[Density]:
        """The density that an earlier result came from, in free coordinates."""
        choice, route = copy.copy(self._choice), self._route_of(earlier)
        choice.asked = SMC() if isinstance(earlier.method, NUTS) else Ensemble()
        choice.key = self.job.keys[0] ^ np.uint32(earlier.evaluations % 2**32)  # Its noise must be new.
        try:
            density = choice.density(route)[0]
        except Detour:
            raise self._changed() from None
        with self._on_workers(density):
            if self._newest is not earlier and density.disagreement(earlier.kept.telling()):
                raise self._changed()
            yield density

    def _route_of(self, earlier: Result | None) -> Route:
        route = Route(*earlier.setup["route"]) if earlier else Route()
        return route._replace(why_python=route.why_python or "it is marked as opaque" * self.job.is_opaque)

    def _run(self, way: Detour, earlier: Result | None) -> Result:
        self._starts = self.job.caller.user.space.plain().given_starts(self.job.init)
        while True:
            try:
                self._route = way.route
                self._newest = self._follow(way, earlier)
                return self._newest
            except Detour as detour:
                way, earlier = detour, None

    def _on_workers(self, density: Density) -> AbstractContextManager[None]:
        if not isinstance(density, BlackBox):
            return one_blas_thread()
        if self.job.workers in (None, 1):
            return nullcontext()
        if (kind := density.caller.forgives) not in self._pools:
            self._pools[kind] = self._exits.enter_context(workers.pool(self.job.workers, density.caller))
        return density.on(self._pools[kind])

    @property
    def _earlier_name(self) -> str:
        checkpoint = self.job.checkpoint
        return f"the checkpoint {checkpoint.path}" if checkpoint and self.may_start_over else "the run"

    def _changed(self) -> InputError:
        return InputError(
            f"The density or its data has changed since {self._earlier_name} was made, so it cannot be carried on. "
            f"{'Name another file' if self.may_start_over else 'Call sample again'} to start afresh."
        )

    def _follow(self, way: Detour, earlier: Result | None) -> Result:
        route = way.route
        try:
            density, method = self._choice.density(route)
        except Detour:
            if earlier:  # It needed none before, and starting over would overwrite it.
                raise self._changed() from None
            raise
        density.evaluations = self._evaluations
        with self._on_workers(density):
            try:
                if earlier:
                    sampler, run = self._resume(density, method, earlier)
                else:
                    sampler, run = self._begin(density, method, way)
                driver = Driver(sampler, run, self.job.thin, self.report, self.deadline)
                if isinstance(sampler, Hamiltonian | Guided) and not (route.has_one_mode or density.is_noisy):
                    driver.after_window = partial(self._review, density, isinstance(method, NUTS))
                if isinstance(sampler, Hamiltonian) and density.is_compiled:
                    driver.first_share = 0.7  # With fewer, the tails never have enough.
                if isinstance(sampler, Sweeps):
                    driver.affordable = sampler.affordable
                return self._drive(driver, SMC() if route.why_smc else method)
            except Mismatch as cause:
                if earlier:
                    raise self._changed() from None
                raise Detour(route._replace(why_python=str(cause))) from None
            except Unsuitable as cause:
                raise Detour(route._replace(why_not_nuts=str(cause))) from None
            except OneMode as cause:
                raise Detour(route._replace(why_smc="", has_one_mode=True), starts=cause.starts) from None
            finally:
                self._evaluations = density.evaluations

    def _review(self, density: Density, has_gradient: bool, state: Any, window: Chunk) -> None:
        is_free = not self.goal.draws and self.may_start_over
        self._route = review(self.job, is_free, self._route, density, has_gradient, state, window)

    def _sampler(
        self, density: Density, method: AnyMethod, position: np.ndarray, modes: Sequence[Mode] = ()
    ) -> Sampler:
        if self._route.why_smc:
            return Sequential(
                density, isinstance(method, NUTS), list(modes), self.job.method is None, self._route.why_smc == APART
            )
        return self._choice.sampler(density, method, self.goal, self.job.keys, position, self.job.thin)

    def _begin(self, density: Density, method: AnyMethod, way: Detour) -> tuple[Sampler, Run]:
        job, route, given = self.job, way.route, density.space.given_starts(self.job.init)
        if way.modes or way.starts is not None:
            given = way.modes[0].summit[None] if way.starts is None else way.starts
        rng = np.random.default_rng(job.keys[0])
        is_nested = len(job.keys) >= CROWD and len(given) <= SUPERCHAINS
        count = SUPERCHAINS if is_nested else len(job.keys)
        if isinstance(density, FieldDensity):
            starts = density.starts(given, count, rng)
        else:
            if job.factors and np.isnan(given).any():
                given = annealing.some_states(job.factors, job.keys[:count], rng).astype(float)
            starts = find_starts(density, given, count, rng, with_gradient=isinstance(method, NUTS))
        # Independent methods make a search of their own, which may well succeed where this one fails.
        is_independent = isinstance(method, Independent)
        if starts.usable.any() or not is_independent:
            self._vet(density, starts, route, searched=bool(np.isnan(given).any()))
        scouts, starts = starts, Starts(*(x[superchain_of(len(job.keys))] for x in starts)) if is_nested else starts
        sampler = self._sampler(density, method, starts.position, way.modes)
        has_scouts = is_nested and isinstance(sampler, Crowd) and job.warmup is None
        began_apart = has_scouts or (is_nested and bool(len(given) == SUPERCHAINS or np.isnan(given).all()))
        state = sampler.start(sampler.blank(scouts if has_scouts else starts, job.keys, job.warmup))
        is_confined = is_independent or len(density.space.whole) == len(density.space.domains)
        reach = math.inf if is_confined else 0.0 if density.is_compiled else float(abs(starts.position).max())
        return sampler, Run(state, reach=reach, began_apart=began_apart)

    def _vet(self, density: Density, starts: Starts, route: Route, searched: bool) -> None:
        if isinstance(density, Compiled):
            _check(density, starts.position, starts.lp, route)
        if not starts.usable.any():
            if (
                not isinstance(self.job.method, NUTS)
                and (np.isfinite(starts.lp) & ~np.isfinite(starts.gradient).all(axis=1)).any()
            ):
                raise Unsuitable("the gradient of the density is not finite at the start")
            refuse(density, starts, searched)
        if isinstance(density, BlackBox):
            density.check(starts, has_own_workers=isinstance(self.job.workers, Real) and self.job.workers != 1)

    def _resume(self, density: Density, method: AnyMethod, earlier: Result) -> tuple[Sampler, Run]:
        job, saved, name = self.job, earlier.state, self._earlier_name
        if earlier.setup["coordinates"] != [digest(density.space), density.is_compiled]:
            raise self._changed()
        position = saved["run.state.position"]
        sampler = self._sampler(density, method, position)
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

    def _drive(self, driver: Driver, method: AnyMethod) -> Result:
        checkpoint, density = self.job.checkpoint, driver.sampler.density
        # In Python the coordinates may differ, so all that was learnt about modes is lost.
        route = Route(*self._route[:2])

        def result(problems: tuple[Problem, ...] = (_UNFINISHED,)) -> Result:
            return self._result(driver, method, self._route, problems)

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
        with interrupts.deferred():
            final = result(problems)
            if checkpoint:
                final.save(checkpoint.path)
        return final

    def _result(self, driver: Driver, method: AnyMethod, route: Route, problems: tuple[Problem, ...]) -> Result:
        sampler, density, kept = driver.sampler, driver.sampler.density, driver.kept().for_keeps()
        heading, findings, problems = account(
            driver, route, self.job.method is None, self._starts, self.job.factors, problems
        )
        if isinstance(method, Rejection) and method.proposal is not None:
            method = replace(method, log_bound=findings["log_bound"])
        setup = self.job.setup() | {
            "space": digest(density.user.space),
            "coordinates": [digest(density.space), density.is_compiled],
            "route": list(route),
            "goal": list(self.goal[:2]),
        }
        state = snapshots.flatten(driver.run) | {"fingerprint": density.fingerprint(), "init": self._starts}
        return Result(kept, method, sampler.engine, heading, problems, density.evaluations, setup, state, findings)


def _check(density: Compiled, free: np.ndarray, lp: np.ndarray, route: Route) -> None:
    if cause := density.first_mismatch(free, lp):
        raise Detour(Route(cause, route.why_not_nuts)) from None
