"""Decide whether chains should hand over to SMC."""

from typing import Any

import numpy as np

from ulam.mcmc.methods import SMC
from ulam.mcmc.sampler import CHAINS, Chunk, spread_between
from ulam.runs.choice import Detour, Route
from ulam.runs.job import Job
from ulam.smc.scout import Scout, missed
from ulam.smc.search import Mode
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
    if may_move_on and len(modes) > 1 and (starts := _in_the_only_heavy(modes, visited, window)) is not None:
        raise Detour(route._replace(has_one_mode=True), starts=starts)
    if may_move_on and len(modes) > 1:
        # An ensemble that jumps between all the modes gives the constant in fewer calls than SMC would.
        has_all = not (has_gradient or state.plan.stage) and len(modes) == visited
        if not (job.is_thorough and has_all and spread_between(window.positions) < 1):
            raise Detour(route._replace(why_smc=APART if visited > 1 else FOUND), modes)
    return route._replace(other_modes=missed(modes, visited, density.space))


def _in_the_only_heavy(modes: list[Mode], visited: int, window: Chunk) -> np.ndarray | None:
    """A start for each chain, if some are in a mode beside which all others weigh nothing, however rough the masses."""
    (chains, _, size), masses = window.positions[:CHAINS].shape, np.array([mode.log_mass for mode in modes])
    if (best := int(masses.argmax())) >= visited or not np.sort(masses)[-2] < masses[best] - 15 - size / 2:
        return None
    points = window.positions.reshape(-1, size)
    points = points[modes[best].explains(points, window.stats["lp"].ravel())]
    return points[np.linspace(0, len(points) - 1, chains).astype(int)] if len(points) >= chains else None
