"""Decide whether chains should hand over to SMC."""

from __future__ import annotations

from typing import Any

from ulam.mcmc.methods import SMC
from ulam.mcmc.sampler import Chunk, spread_between
from ulam.runs.choice import Detour, Route
from ulam.runs.job import Job
from ulam.smc.scout import Scout, missed
from ulam.targets.density import Density

ASKED, APART, FOUND = "it was asked for", "the chains settled in separate modes", "a search found another mode"


def review(
    job: Job, is_free: bool, route: Route, density: Density, has_gradient: bool, state: Any, window: Chunk
) -> Route:
    """After a window of warm-up, raise `Detour` if SMC is needed. If that is ruled out, the route notes what is missed.

    A run `is_free` if it may start again, and need not make a set number of draws.
    """
    is_asked = isinstance(job.method, SMC)
    may_move_on = is_asked or (job.method is None and is_free)
    is_rationed = not is_free and job.warmup is not None and not density.is_compiled
    if not may_move_on and (state.plan.stage or is_rationed):
        return route
    scout = Scout(density, has_gradient, density.space.given_starts(job.init), is_asked or job.is_thorough)
    modes, visited = scout.review(state, window)
    if is_asked and modes:
        raise Detour(route._replace(why_smc=ASKED), modes)
    if may_move_on and len(modes) > 1:
        # An ensemble that jumps between all the modes gives the constant in fewer calls than SMC would.
        has_all = not (has_gradient or state.plan.stage) and len(modes) == visited
        if not (job.is_thorough and has_all and spread_between(window.positions) < 1):
            raise Detour(route._replace(why_smc=APART if visited > 1 else FOUND), modes)
    return route._replace(other_modes=missed(modes, visited, density.space))
