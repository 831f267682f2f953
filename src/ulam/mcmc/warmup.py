"""Warm-up for NUTS, pooled over the chains.

1. Probe the gradient around the starts for each coordinate's scale.
2. Climb: short windows of short trajectories, each giving a new metric, until the chains stop gaining density.
3. Settle: longer windows, until the chains mix within one and a new metric no longer shortens the trajectories.
4. Fix the metric, and tune one step size for all chains.

An optimiser steps in only if the chains are still vastly far from the mass after several windows. Run first, it would
take the chains of a hierarchical model into the neck of its funnel.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from ulam.mcmc import metric, scouting
from ulam.mcmc.metric import Metric
from ulam.mcmc.sampler import Chunk, Run
from ulam.targets.density import Density

_SHORT_WINDOW, _FIRST_WINDOW, _LAST_WINDOW = 6, 16, 12
_MOST_CLIMBING, _MOST_SETTLING = 600, 1000
_MOST_NUMBERS = 1 << 23  # in the positions of one window
_FEW_CHAINS = 16  # Fewer chains than this pool less, so their windows are longer.


class Tuning(NamedTuple):
    target_accept: float
    max_depth: int
    learning_rate: float = 0.0
    windfall: float = np.inf  # If finite, the chains are climbing: they take such gains greedily, and halve no steps.


class Chains(Protocol):
    density: Density
    rng: np.random.Generator
    position: np.ndarray
    step: np.ndarray
    metric: Metric
    tuning: Tuning


def warm_up(chains: Chains, run: Run, length: int | None) -> None:
    """Tune in exactly `length` transitions, or with None in as many as it takes."""
    _start_afresh(chains)
    if length is None:
        _climb(chains, run, _MOST_CLIMBING)
        _settle(chains, run, _MOST_SETTLING, stop_early=True)
        _tune_step(chains, run, _window(chains, _LAST_WINDOW))
        return
    last = min(length, max(_LAST_WINDOW, length // 8))
    climbed = _climb(chains, run, (length - last) * 2 // 3)
    _settle(chains, run, length - last - climbed, stop_early=False)
    _tune_step(chains, run, last)


def tune_again(chains: Chains, run: Run, length: int) -> None:
    """Tune chains that have found the mass, from one long window."""
    _adapt(chains, run, _window(chains, length), chains.tuning._replace(learning_rate=0.2))
    _tune_step(chains, run, _window(chains, max(4 * _LAST_WINDOW, length // 2)))


def _window(chains: Chains, length: int) -> int:
    return round(length * max(1.0, _FEW_CHAINS / len(chains.position)) ** 0.7)


def _start_afresh(chains: Chains) -> None:
    chains.metric = Metric.of(scouting.probe_scale(chains.density, chains.position, chains.rng))
    chains.step = np.full(len(chains.position), 0.5 * chains.position.shape[1] ** -0.25)


def _adapt(chains: Chains, run: Run, length: int, tuning: Tuning) -> tuple[Chunk, np.ndarray]:
    """Run a window and take a new metric from it. Returns the window and its gradients."""
    usual, chains.tuning = chains.tuning, tuning
    longest = max(_FIRST_WINDOW, _MOST_NUMBERS // chains.position.size)
    for remaining in range(length, 0, -longest)[::-1]:  # Of a window too large to hold, only the end counts.
        window = run(min(remaining, longest))
    chains.tuning = usual
    count, _, size = window.positions.shape
    gradients = chains.density.evaluate(window.positions.reshape(-1, size))[1].reshape(count, -1, size)
    old, chains.metric = chains.metric, metric.estimate(window.positions, gradients, chains.metric)
    with np.errstate(all="ignore"):
        ratio = old.stiffness(gradients) / chains.metric.stiffness(gradients)
    known = np.sort(ratio[(ratio > 0) & (ratio < np.inf)])
    ratio = np.where((ratio > 0) & (ratio < np.inf), ratio, known[len(known) // 2] if len(known) else 1.0)
    chains.step = np.minimum(chains.step * ratio, 2.0)
    return window, gradients


def _climb(chains: Chains, run: Run, budget: int) -> int:
    """Returns the number of transitions used."""
    size, length, used = chains.position.shape[1], _window(chains, _SHORT_WINDOW), 0
    noise = 2 + 2 * np.sqrt(size)  # Among the mass, the log density has a spread of about √(size / 2).
    while used + length <= budget:
        # Far from the mass every step has a large energy error, and a long trajectory only swings back and forth.
        depth = min(chains.tuning.max_depth, 4 + used // (3 * length))
        window, gradients = _adapt(chains, run, length, Tuning(0.7, depth, learning_rate=1.5, windfall=5 * noise))
        chains.step = chains.step * 1.5  # A step that is too long is corrected more cheaply than one too short.
        used += length
        lp = window.stats["lp"]
        behind = lp[:, -1] < lp[:, -1].max() - 5 * noise
        # A chain whose steps are all refused has not arrived: it is still finding its step size.
        climbing = (lp[:, -1] - lp[:, 0] > noise) | (window.stats["acceptance_rate"].mean(axis=1) < 0.2)
        if used in (5 * length, 15 * length) and np.ptp(lp) > (vast := 100 * (size + 10)):
            # Chains this far apart need different scales, so the shared metric holds them all back.
            chains.position = scouting.ascend(chains.density, chains.position, vast)
            _start_afresh(chains)
        elif used > length and climbing.mean() < 0.25 and not (climbing & behind).any():
            _restart_strays(chains, window, gradients)
            break
    return used


def _restart_strays(chains: Chains, window: Chunk, gradients: np.ndarray) -> None:
    """Move chains that are stuck where the mass is negligible to where others are.

    A chain's surroundings are weighed by height and by width, so that a low, wide mode keeps its chains.
    """
    size, height = chains.position.shape[1], window.stats["lp"].max(axis=1)
    margin = 20 + 5 * np.sqrt(size)
    if height.min() > height.max() - margin:
        return
    with np.errstate(all="ignore"):
        spreads = (window.positions / chains.metric.scale).std(axis=1), (gradients * chains.metric.scale).std(axis=1)
        widths = np.log(spreads[0] / spreads[1]) / 2
    mass = height + np.where(np.isfinite(widths), widths, 0).sum(axis=1)
    strays = (height < height.max() - margin) & (mass < mass.max() - margin)
    sources = np.arange(len(mass))
    sources[strays] = np.resize(np.flatnonzero(~strays), np.count_nonzero(strays))
    chains.position, chains.step = chains.position[sources], chains.step[sources]


def _settle(chains: Chains, run: Run, budget: int, stop_early: bool) -> None:
    length, cost = _window(chains, _FIRST_WINDOW), None
    while budget > 0:
        length = budget if budget < 2.5 * length else length
        old = chains.metric
        window, gradients = _adapt(chains, run, length, chains.tuning._replace(learning_rate=0.5))
        _restart_strays(chains, window, gradients)
        budget -= length
        previous, cost = cost, window.stats["n_steps"].mean()
        count, _, size = window.positions.shape
        # While trajectories are long, a better metric may repay more warm-up many times over.
        dense_is_near = count * length / 1.3 < metric.draws_for_dense(size) < count * budget / 3
        may_improve = cost > 10 * size**0.25 and (previous is None or cost < previous / 1.5 or dense_is_near)
        if stop_early and not may_improve and chains.metric.is_near(old) and _mixes(window.positions / old.scale):
            return
        length = length * 3 // 2


def _mixes(positions: np.ndarray) -> bool:
    """Whether each half of each chain covers most of the spread of all, in every coordinate."""
    count, length, size = positions.shape
    halves = positions[:, length % 2 :].reshape(2 * count, -1, size)
    with np.errstate(all="ignore"):
        return bool((halves.mean(axis=1).var(axis=0, ddof=1) < halves.var(axis=1, ddof=1).mean(axis=0)).all())


def _tune_step(chains: Chains, run: Run, length: int) -> None:
    if not length:
        return
    usual = chains.tuning
    chains.tuning = usual._replace(learning_rate=min(0.5, 12 / length))
    steps = run(length).stats["step_size"]
    chains.tuning = usual
    logs = np.log(np.column_stack([steps[:, length // 2 + 1 :], chains.step]))
    chains.step = np.full(len(logs), np.exp(np.median(logs.mean(axis=1))))
