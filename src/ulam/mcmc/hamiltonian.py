"""NUTS as a method that the driver can run, and the trouble that its chains meet."""

from typing import Any

import numpy as np

from ulam.core.errors import Problem
from ulam.mcmc import nuts, scouting, verdict, warmup
from ulam.mcmc.leapfrog import Outcome
from ulam.mcmc.methods import NUTS
from ulam.mcmc.metric import Metric
from ulam.mcmc.sampler import Chunk, Plan, Unsuitable, generator_at
from ulam.mcmc.trajectories import HALVINGS, Trajectories
from ulam.mcmc.warmup import Chains, Trouble
from ulam.targets.density import Density
from ulam.targets.starts import Starts

_REMEDIES = 2  # of each kind
_MOST_BESIDE_WALLS = 64  # dimensions
_STINTS = 2 ** np.arange(7)


class Hamiltonian:
    """If it `may_give_up`, it raises `Unsuitable` on finding that the gradient is a poor guide."""

    def __init__(self, density: Density, method: NUTS, may_give_up: bool) -> None:
        self.density, self._method, self._may_give_up = density, method, may_give_up and density.may_jump
        self.capacity = int(np.clip(2**15 // density.space.size, 8, 256))
        self._kernel = Trajectories(density, self.capacity)
        self.engine, self.engine_reason = self._kernel.engine, self._kernel.reason

    def blank(self, starts: Starts, keys: np.ndarray, warmup: int | None) -> Chains:
        position, usual = (
            starts.position,
            nuts.Tuning(float(self._method.target_accept), int(self._method.max_depth), harmony=1.0),
        )
        metric, trouble = Metric.of(np.ones(position.shape[1])), Trouble(position[:0], position[:0])
        plan = Plan(limit=-1 if warmup is None else warmup)
        return Chains(keys, position, np.ones(len(position)), metric, usual, usual, trouble, plan)

    def start(self, chains: Chains) -> Chains:
        return warmup.start(self.density, chains)

    def advance(self, chains: Chains, count: int) -> tuple[Chains, Chunk]:
        chain = nuts.Chain(chains.keys, chains.position, chains.step)
        positions, record, step, undefined_at = self._kernel(
            chain, chains.metric, chains.transitions, count, chains.tuning, chains.stint
        )
        chunk = Chunk(positions, statistics(record))
        chains = chains._replace(
            position=positions[:, -1].copy(),
            step=step,
            transitions=chains.transitions + count,
            stint=self._best_stint(record.size),
            trouble=chains.trouble.after(chunk, undefined_at),
        )
        return chains, chunk

    def _best_stint(self, sizes: np.ndarray) -> int:
        """The longest stint in which lanes lose less by idling than they save by keeping in step.

        They save about half the cost of the tree, which grows with the dimension as the gradient's does with the data.
        """
        if not self.density.is_compiled:
            return 1
        tree, gradient = self.density.space.size + 5, sum(array.size for array in self.density.data) / 20
        recent = sizes[:, -8:].reshape(-1, 1)
        ticks = (np.ceil(recent / _STINTS) * _STINTS - 1).sum(axis=0)
        return int(_STINTS[ticks <= ticks[0] * (1 + 0.6 * tree / (tree + gradient))][-1])

    def learn(self, chains: Chains, window: Chunk) -> Chains:
        stage = chains.plan.stage
        chains = warmup.learn(self.density, chains, window)
        # Chains that are still climbing may lean on walls that are nowhere near the mass.
        if self._may_give_up and (
            stage == "settle" or (stage == "climb" and chains.plan.start >= 4 * window.positions.shape[1])
        ):
            # In many dimensions, cutting trajectories short at walls still costs less than doing without a gradient.
            minds_walls = stage == "settle" and self.density.space.size <= _MOST_BESIDE_WALLS
            reach = chains.metric.spread(generator_at(chains).normal(size=chains.position.shape))
            if obstacle := scouting.unseen_by_gradient(self.density, chains.position, reach, walls=minds_walls):
                raise Unsuitable(f"the density has {obstacle} among its mass, which a gradient cannot see")
        return chains

    def remedy(self, chains: Chains, needed: float) -> Chains | None:
        # Tuning again is worth a small share of a run that promises to be long, or to miss its goal.
        effort = int(min(500, needed / 30)) if needed > 20 * chains.transitions else 0
        if chains.trouble.divergent and chains.shortenings < _REMEDIES:
            usual = chains.usual._replace(target_accept=1 - (1 - chains.usual.target_accept) / 4)
            chains = chains._replace(usual=usual, shortenings=chains.shortenings + 1)
        elif chains.trouble.stuck > warmup.STUCK * chains.trouble.transitions and not chains.usual.varies:
            chains = chains._replace(usual=chains.usual._replace(varies=1))
        elif effort and chains.retunings < _REMEDIES:
            # Chains are often slow because they stick where the density bends more than usual.
            usual = chains.usual._replace(target_accept=max(chains.usual.target_accept, 0.9))
            chains = chains._replace(usual=usual, retunings=chains.retunings + 1)
        else:
            return None
        return warmup.tune_again(chains, max(50, effort))

    def problems(self, chains: Chains, slow: bool) -> list[Problem]:
        trouble, space = chains.trouble, self.density.space
        problems = [
            problem for position in trouble.undefined_at for problem in verdict.of_undefined(self.density, position)
        ]
        if trouble.divergent:
            # Name the parameter in which the divergent draws stand furthest from where the chains usually are.
            shift = np.median(trouble.divergent_at, axis=0) - np.median(chains.position, axis=0)
            parameter = space.free_label(int(np.argmax(abs(shift) / chains.metric.scale)))
            message = (
                f"{trouble.divergent:,} of {trouble.transitions:,} trajectories diverged, even in steps {2**HALVINGS} "
                f"times shorter, so the draws may miss a region. Look at {parameter} first; one was near "
                f"{space.describe(trouble.divergent_at[0])}. If that is the neck of a funnel, write the "
                "parameters as mean + scale * z, or give the scale a prior that avoids 0."
            )
            problems.append(Problem("divergences", message))
        if slow and trouble.unfinished > trouble.transitions / 10:
            message = (
                f"{trouble.unfinished / trouble.transitions:.0%} of the trajectories were cut short at depth "
                f"{self._method.max_depth}. Look for parameters that the density cannot tell apart, or pass "
                "method=ulam.NUTS(max_depth=...) with a larger depth."
            )
            problems.append(Problem("tree_depth", message))
        return problems

    def describe(self, chains: Chains) -> str:
        return f"NUTS with a {chains.metric}"


def statistics(record: nuts.Record) -> dict[str, Any]:
    """Under ArviZ's names. The arrays may be NumPy's or JAX's."""
    return {name: getattr(record, name) for name in ("lp", "energy", "acceptance_rate", "step_size")} | {
        "tree_depth": record.size.__array_namespace__().frexp(record.size - 1)[1].astype(int),
        "n_steps": record.n_steps.astype(int),
        "diverging": record.outcome == Outcome.DIVERGED,
        "_irreversible": record.outcome == Outcome.IRREVERSIBLE,
        "reached_max_treedepth": (record.outcome == Outcome.FINE) & (record.turned == 0),
    }
