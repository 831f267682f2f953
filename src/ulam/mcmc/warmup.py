"""Warm-up for NUTS, pooled over the chains.

1. Probe the gradient around the starts for each coordinate's scale.
2. Climb: short windows of short trajectories, each giving a new metric, until the chains stop gaining density.
3. Settle: longer windows, until the chains mix within one and a new metric no longer shortens the trajectories.
4. Fix the metric, and tune one step size for all chains.

No optimiser runs first: in a hierarchical model it would head for the neck of the funnel, far from the mass.
"""

from __future__ import annotations

from typing import NamedTuple, Protocol

import numpy as np

from ulam.mcmc import metric
from ulam.mcmc.metric import Metric
from ulam.mcmc.sampler import Chunk, Run
from ulam.targets.density import Density

_SHORT_WINDOW, _FIRST_WINDOW, _LAST_WINDOW = 6, 16, 12
_MOST_CLIMBING, _MOST_SETTLING = 600, 1000
_FEW_CHAINS = 16  # Fewer chains than this pool less, so their windows are longer.


class Tuning(NamedTuple):
    target_accept: float
    max_depth: int
    learning_rate: float = 0.0
    halves: bool = True  # whether rough steps are halved


class Chains(Protocol):
    density: Density
    rng: np.random.Generator
    position: np.ndarray
    step: np.ndarray
    metric: Metric
    tuning: Tuning


def warm_up(chains: Chains, run: Run, length: int | None) -> None:
    """Tune in exactly `length` transitions, or with None in as many as it takes."""
    chains.metric = Metric.of(_probe_scale(chains.density, chains.position, chains.rng))
    chains.step = np.full(len(chains.position), 0.5 * chains.position.shape[1] ** -0.25)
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


def _probe_scale(density: Density, position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each coordinate's scale, from how its gradient answers a nudge. Each round halves the error of the logarithms."""
    position = position[np.arange(_FEW_CHAINS) % len(position)]
    _, gradient = density.evaluate(position)
    scale = np.ones(position.shape[1])
    for _ in range(12):
        with np.errstate(all="ignore"):
            moved = position + np.maximum(0.1 * scale, 1e-9 * abs(position)) * rng.choice([-1, 1], position.shape)
            value, answer = density.evaluate(moved)
            if not (finite := np.isfinite(value) & np.isfinite(answer).all(axis=1)).any():
                scale = scale / 100
                continue
            guesses = np.sort((np.sqrt(abs(moved - position)) / np.sqrt(abs(answer - gradient)))[finite], axis=0)
            guess = guesses[len(guesses) // 2]
            # Where the density is flat or linear, only the size of the start hints at the units.
            old, scale = scale, np.where((guess > 0) & (guess < np.inf), guess, np.maximum(scale, abs(position[0])))
        if (abs(np.log(scale / old)) < 1).all():
            break
    return scale


def _adapt(chains: Chains, run: Run, length: int, tuning: Tuning) -> tuple[Chunk, np.ndarray]:
    """Run a window and take a new metric from it. Returns the window and its gradients."""
    usual, chains.tuning = chains.tuning, tuning
    window = run(length)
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
        window, gradients = _adapt(chains, run, length, Tuning(0.7, depth, learning_rate=1.5, halves=False))
        chains.step = (
            chains.step * 1.5
        )  # Too long a step is found out, and shortened, at less cost than too short a one.
        used += length
        lp = window.stats["lp"]
        behind = lp[:, -1] < lp[:, -1].max() - 5 * noise
        climbing = lp[:, -1] - lp[:, 0] > noise
        if used > length and climbing.mean() < 0.25 and not (climbing & behind).any():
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
        widths = (
            np.log((window.positions / chains.metric.scale).std(axis=1) / (gradients * chains.metric.scale).std(axis=1))
            / 2
        )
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
