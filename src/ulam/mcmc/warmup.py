"""Warm-up for NUTS, pooled over the chains.

1. Probe the gradient around the starts for each coordinate's scale.
2. Climb: short windows of short trajectories, each giving a new metric, until the chains stop gaining density.
3. Settle: longer windows, until the chains mix within one and a new metric no longer shortens the trajectories.
4. Fix the metric, and tune one step size for all chains.

An optimiser steps in only if the chains are still vastly far from the mass after several windows. Run first, it would
take the chains of a hierarchical model into the neck of its funnel.
"""

from typing import NamedTuple

import numpy as np

from ulam.mcmc import metric, scouting
from ulam.mcmc.metric import Metric
from ulam.mcmc.nuts import Tuning
from ulam.mcmc.sampler import Chunk, Plan, generator_at, margin, noise, pooled, sources_for, spread_between
from ulam.targets.density import Density

_SHORT_WINDOW, _FIRST_WINDOW, _LAST_WINDOW = 6, 16, 12
_MOST_CLIMBING, _MOST_SETTLING = 600, 1000
# Between these, a trajectory has eight points as it does at the first, and only goes round too far.
_IDLE_STEPS = 0.75, 1.1
STUCK = 0.025  # the share of transitions that are stuck, from which the steps vary


class Trouble(NamedTuple):
    """A tally of transitions."""

    divergent_at: np.ndarray  # the draws of the first few
    undefined_at: np.ndarray  # one row, or none
    transitions: int = 0
    unfinished: int = 0  # stopped by the limit on depth
    divergent: int = 0
    stuck: int = 0  # irreversible, as were the two before
    irreversible: np.ndarray = np.empty((0, 2), bool)  # whether each chain's last two were

    def after(self, chunk: Chunk, undefined_at: np.ndarray) -> Trouble:
        """With further transitions. A row of `undefined_at` that is NaN stands for none."""
        diverging, flags = chunk.stats["diverging"], chunk.stats["_irreversible"]
        flags = np.hstack(
            [self.irreversible if len(self.irreversible) == len(flags) else np.zeros((len(flags), 2), bool), flags]
        )
        return Trouble(
            np.concatenate([self.divergent_at, chunk.positions.swapaxes(0, 1)[np.nonzero(diverging.T)]])[:100],
            np.concatenate([self.undefined_at, undefined_at[~np.isnan(undefined_at).any(axis=1)]])[:1],
            self.transitions + diverging.size,
            self.unfinished + int(chunk.stats["reached_max_treedepth"].sum()),
            self.divergent + int(diverging.sum()),
            self.stuck + _stuck(flags),
            flags[:, -2:].copy(),
        )


def _stuck(irreversible: np.ndarray) -> int:
    return int(np.count_nonzero(irreversible[:, :-2] & irreversible[:, 1:-1] & irreversible[:, 2:]))


class Chains(NamedTuple):
    keys: np.ndarray
    position: np.ndarray
    step: np.ndarray
    metric: Metric
    usual: Tuning
    tuning: Tuning  # in this window
    trouble: Trouble
    plan: Plan
    transitions: int = 0
    settled_by: int = 0  # the transition at which settling must end
    cost: float = np.inf  # steps a transition in the last window
    stint: int = 4
    stride: int = 1  # transitions a draw; 0 while a crowd of chains is still spreading
    shortenings: int = 0
    retunings: int = 0


def start(density: Density, chains: Chains) -> Chains:
    return _climb(_afresh(density, chains))


def tune_again(chains: Chains, length: int) -> Chains:
    """Tune chains that have found the mass, from one long window."""
    usual = chains.usual._replace(least=1)
    plan = Plan(end=chains.transitions).then("retune", pooled(chains, length))
    return chains._replace(plan=plan, usual=usual, tuning=usual._replace(learning_rate=0.2, varies=0))


def learn(density: Density, chains: Chains, window: Chunk) -> Chains:
    plan = chains.plan
    if plan.stage == "step":
        steps = window.stats["step_size"]
        logs = np.log(np.column_stack([steps[:, steps.shape[1] // 2 + 1 :], chains.step]))
        step = np.exp(np.median(logs.mean(axis=1)))
        step = _IDLE_STEPS[0] if _IDLE_STEPS[0] < step < _IDLE_STEPS[1] else step
        usual = chains.usual._replace(least=_least(window, step, chains.usual.max_depth))
        flags = window.stats.get("_irreversible", steps < 0)
        usual = usual._replace(varies=usual.varies | int(_stuck(flags) > 3 * STUCK * flags.size))
        return _frozen(chains._replace(step=np.full(len(logs), step), usual=usual))
    old = chains.metric
    chains, gradients = _adapted(density, chains, window)
    if plan.stage == "climb":
        return _after_climbing(density, chains, window, gradients)
    if plan.stage == "settle":
        return _after_settling(_without_strays(chains, window, gradients), window, old)
    return _tune_step(chains, max(pooled(chains, 4 * _LAST_WINDOW), plan.length // 2))


def _least(window: Chunk, step: float, max_depth: int) -> int:
    """A length that many trajectories reach. Those that turn sooner would hold back the slowest direction."""
    times = (window.stats["step_size"] * 2.0 ** window.stats["tree_depth"])[:, window.positions.shape[1] // 3 :]
    depth = np.nan_to_num(np.round(np.log2(np.quantile(times, 0.7) / step)))
    return 1 << int(np.clip(depth, 0, min(max_depth, 2 if step > _IDLE_STEPS[0] else 8)))


def _afresh(density: Density, chains: Chains) -> Chains:
    count, size = chains.position.shape
    scale = scouting.probe_scale(density, chains.position, generator_at(chains))
    return chains._replace(metric=Metric.of(scale), step=np.full(count, 0.5 * size**-0.25))


def _adapted(density: Density, chains: Chains, window: Chunk) -> tuple[Chains, np.ndarray]:
    """With a new metric from a window. Also returns the window's gradients."""
    count, _, size = window.positions.shape
    gradients = density.evaluate(window.positions.reshape(-1, size))[1].reshape(count, -1, size)
    new = metric.estimate(window.positions, gradients, chains.metric)
    with np.errstate(all="ignore"):
        ratio = chains.metric.stiffness(gradients) / new.stiffness(gradients)
    known = np.sort(ratio[(ratio > 0) & (ratio < np.inf)])
    ratio = np.where((ratio > 0) & (ratio < np.inf), ratio, known[len(known) // 2] if len(known) else 1.0)
    return chains._replace(metric=new, step=np.minimum(chains.step * ratio, 2.0)), gradients


def _last_window(chains: Chains) -> int:
    limit = chains.plan.limit
    return pooled(chains, _LAST_WINDOW) if limit < 0 else min(limit, max(_LAST_WINDOW, limit // 8))


def _climb(chains: Chains) -> Chains:
    length, plan = pooled(chains, _SHORT_WINDOW), chains.plan
    if plan.end + length > (_MOST_CLIMBING if plan.limit < 0 else (plan.limit - _last_window(chains)) * 2 // 3):
        return _begin_settling(chains)
    # Far from the mass every step has a large energy error, and a long trajectory only swings back and forth.
    depth = min(chains.usual.max_depth, 4 + plan.end // (3 * length))
    return chains._replace(
        plan=plan.then("climb", length), tuning=Tuning(0.7, depth, 1.5, windfall=5 * noise(chains.position.shape[1]))
    )


def _after_climbing(density: Density, chains: Chains, window: Chunk, gradients: np.ndarray) -> Chains:
    chains = chains._replace(step=chains.step * 1.5)  # A step too long is corrected more cheaply than one too short.
    lp, chance, windows = window.stats["lp"], noise(chains.position.shape[1]), chains.plan.end // chains.plan.length
    behind = lp[:, -1] < lp[:, -1].max() - 5 * chance
    # A chain whose steps are all refused has not arrived: it is still finding its step size.
    climbing = (lp[:, -1] - lp[:, 0] > chance) | (window.stats["acceptance_rate"].mean(axis=1) < 0.2)
    if windows in (5, 15) and np.ptp(lp) > (vast := 100 * (chains.position.shape[1] + 10)):
        # Chains this far apart need different scales, so the shared metric holds them all back.
        chains = _afresh(density, chains._replace(position=scouting.ascend(density, chains.position, vast)))
    elif windows > 1 and climbing.mean() < 0.25 and not (climbing & behind).any():
        return _begin_settling(_without_strays(chains, window, gradients))
    return _climb(chains)


def _without_strays(chains: Chains, window: Chunk, gradients: np.ndarray) -> Chains:
    """Move chains that are stuck where the mass is negligible to where others are.

    A chain's surroundings are weighed by height and by width, so that a low, wide mode keeps its chains.
    """
    size, height = chains.position.shape[1], window.stats["lp"].max(axis=1)
    if height.min() > height.max() - margin(size):
        return chains
    with np.errstate(all="ignore"):
        spreads = (window.positions / chains.metric.scale).std(axis=1), (gradients * chains.metric.scale).std(axis=1)
        widths = np.log(spreads[0] / spreads[1]) / 2
    mass = height + np.where(np.isfinite(widths), widths, 0).sum(axis=1)
    sources = sources_for((height < height.max() - margin(size)) & (mass < mass.max() - margin(size)))
    return chains._replace(position=chains.position[sources], step=chains.step[sources])


def _begin_settling(chains: Chains) -> Chains:
    plan = chains.plan
    end = plan.end + _MOST_SETTLING if plan.limit < 0 else plan.limit - _last_window(chains)
    return _settle(chains._replace(settled_by=end), pooled(chains, _FIRST_WINDOW))


def _settle(chains: Chains, length: int) -> Chains:
    if (budget := chains.settled_by - chains.plan.end) <= 0:
        return _tune_step(chains, _last_window(chains))
    plan = chains.plan.then("settle", budget if budget < 2.5 * length else length)
    return chains._replace(plan=plan, tuning=chains.usual._replace(learning_rate=0.5))


def _after_settling(chains: Chains, window: Chunk, old: Metric) -> Chains:
    (count, size), plan, cost = chains.position.shape, chains.plan, float(window.stats["n_steps"].mean())
    # While trajectories are long, a better metric may repay more warm-up many times over.
    dense_is_near = (
        count * plan.length / 1.3 < metric.draws_for_dense(size) < count * (chains.settled_by - plan.end) / 3
    )
    may_improve = cost > 10 * size**0.25 and (cost < chains.cost / 1.5 or dense_is_near)
    if (
        plan.limit < 0
        and not may_improve
        and chains.metric.is_near(old)
        and spread_between(window.positions / old.scale) < 1
    ):
        return _tune_step(chains, _last_window(chains))
    return _settle(chains._replace(cost=cost), plan.length * 3 // 2)


def _tune_step(chains: Chains, length: int) -> Chains:
    if not length:
        return _frozen(chains)
    tuning = chains.usual._replace(learning_rate=min(0.5, 12 / length), varies=0)
    return chains._replace(plan=chains.plan.then("step", length), tuning=tuning)


def _frozen(chains: Chains) -> Chains:
    nowhere = chains.position[:0]
    return chains._replace(plan=chains.plan.then("", 0), tuning=chains.usual, trouble=Trouble(nowhere, nowhere))
