"""The ensemble as a method that the driver can run."""

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.mcmc import verdict
from ulam.mcmc.ensemble import arms, guides, moves, search, settling
from ulam.mcmc.ensemble.chains import Chains, Memory
from ulam.mcmc.ensemble.moves import KINDS, Kind, Settings
from ulam.mcmc.ensemble.probes import Newton, Sweep
from ulam.mcmc.metropolis import Here, Kernel, nearest_undefined
from ulam.mcmc.sampler import Chunk, Plan
from ulam.targets.density import Density
from ulam.targets.starts import Starts

LARGEST = 500  # dimensions
_REMEDIES = 3
_THINNEST = 1e-11
_ORDINARY = 6.0  # A point within so many deviations of the mean in every coordinate is next to the draws.


class Guided:
    """With `walks_only` it is random-walk Metropolis. `ess` is the number of effective draws wanted."""

    def __init__(self, density: Density, ess: float, walks_only: bool) -> None:
        if (size := density.space.size) > LARGEST:
            raise InputError(
                f"Without a gradient a space may have at most {LARGEST} dimensions, but this has {size:,}. "
                + (f"Python must run the density because {density.reason}. " if density.reason else "")
                + "Write it so that it can be traced, or pass ulam.opaque(f, gradient=...)."
            )
        self.density, self._ess, self._walks_only = density, ess, walks_only
        self._settings = Settings(guides.gaussian(np.zeros(size), np.eye(size)), settling.FIRST_SHARES)
        self._kernel = Kernel(density, "ensemble", moves.propose, self._settings)
        self.capacity, self.engine, self.engine_reason = self._kernel.capacity, self._kernel.engine, self._kernel.reason

    def blank(self, starts: Starts, keys: np.ndarray, warmup: int | None) -> Chains:
        position, size = starts.position, starts.position.shape[1]
        empty, nowhere = position[:, None][:, :0], position[:0]
        probes = Sweep.around(position), Newton(position[0], 0.0, np.eye(size), empty)
        memory = Memory(
            empty, empty[..., 0], nowhere, np.empty(0), np.zeros((2, len(KINDS))), position[0], np.ones(size)
        )
        plan = Plan(limit=-1 if warmup is None else warmup)
        return Chains(keys, position, starts.lp, *probes, self._settings, memory, nowhere, plan, self._ess)

    def start(self, chains: Chains) -> Chains:
        return search.start(chains)

    def advance(self, chains: Chains, count: int) -> tuple[Chains, Chunk]:
        if chains.plan.stage in search.STAGES:
            chunks = []
            for _ in range(count):
                chains, chunk = search.advance(self.density, chains)
                chunks.append(chunk)
            return chains, Chunk.join(chunks)
        settings, start = chains.settings, Here(chains.position, chains.lp)
        if self._walks_only and not chains.plan.stage:
            settings = settings._replace(shares=settings.shares * (KINDS == Kind.WALK))
        here, trial, chance = self._kernel(settings, chains.keys, start, chains.transitions, count)
        stats = {"lp": here.lp, "acceptance_rate": chance}
        if chains.plan.stage:
            origins = np.concatenate([start.position[:, None], here.position[:, :-1]], axis=1)
            stats |= {"_point": trial.position, "_value": trial.lp, "_move": trial.tag, "_origin": origins}
        else:
            chains = chains._replace(memory=settling.remember(chains, here))
            stats["diverging"] = np.zeros(chance.shape, bool)  # for code that cannot know which method is chosen
        chains = chains._replace(
            position=here.position[:, -1],
            lp=here.lp[:, -1],
            transitions=chains.transitions + count,
            undefined_at=nearest_undefined(chains.undefined_at, trial, lambda rows: _remoteness(chains.memory, rows)),
        )
        return chains, Chunk(here.position, stats)

    def learn(self, chains: Chains, window: Chunk) -> Chains:
        chains = chains._replace(rounds=chains.rounds + 1)
        if chains.plan.stage in search.STAGES:
            chains = search.learn(chains, window)
            self._check_flatness(chains.newton.factor)
            return chains
        return settling.learn(self.density, chains, window, self._walks_only)

    def _check_flatness(self, factor: np.ndarray) -> None:
        """A flat direction that lies across the axes is soon too long for floats to keep apart from the others."""
        directions, lengths, _ = np.linalg.svd(factor / abs(factor).max(axis=1, keepdims=True))
        if lengths[-1] < _THINNEST * lengths[0]:
            names = [self.density.space.free_label(int(k)) for k in np.argsort(-abs(directions[:, -1]))[:2]]
            verdict.refuse(self.density, f"a combination of {' and '.join(sorted(names))}")

    def remedy(self, chains: Chains, needed: float) -> Chains | None:
        """Tune again if the run has met something that the guide lacks, or is long enough to repay a finer one."""
        total, remaining = needed * len(chains.position), needed - (chains.transitions - chains.plan.end)
        is_surprised = total * min(chains.efficiency, 0.5) > 4 * self._ess and remaining > chains.transitions
        is_long = total > 10 * self._ess and remaining > 12 * chains.transitions
        if not (is_surprised or is_long) or chains.retunings >= _REMEDIES:
            return None
        chains = chains._replace(retunings=chains.retunings + 1)
        return settling.tune_again(chains, int(min(needed / 30, chains.transitions / 2)), self._walks_only)

    def problems(self, chains: Chains, slow: bool) -> list[Problem]:
        near = chains.undefined_at[_remoteness(chains.memory, chains.undefined_at) < _ORDINARY]
        undefined = [problem for position in near for problem in verdict.of_undefined(self.density, position)]
        return undefined + arms.problems(self.density, chains.arms)

    def describe(self, chains: Chains) -> str:
        if self._walks_only:
            return "Metropolis with a tuned random walk"
        guide = chains.settings.guide
        traits = {"warped": guide.is_warped or guide.has_edges, "bent": guide.bends.count}
        traits["mixture"] = guide.parts.count > 2 + any(traits.values())
        return f"Ensemble with a {', '.join(name for name, holds in traits.items() if holds) or 'plain'} guide"


def _remoteness(memory: Memory, points: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return abs((points - memory.mean) / memory.deviation).max(axis=1)
