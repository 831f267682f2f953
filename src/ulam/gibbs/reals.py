"""The reals that stand beside whole numbers: their moves, and the Student t that is their reference."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import random, subroutine
from ulam.gibbs.model import Stream
from ulam.mcmc import leapfrog, metric, nuts
from ulam.mcmc.methods import NUTS
from ulam.mcmc.metric import Metric
from ulam.mcmc.trajectories import HALVINGS, TOLERANCE

_FREEDOM = 4
_REACH = 5.0  # of a random step, in deviations
LEARNING_RATE = 0.3
# Reals that start anywhere would drag all chains' whole numbers one way, before other values had shown their worth.
_HOLDS = 6


class Tuning(NamedTuple):
    centre: Any
    cover: Metric  # of all chains together, for the reference
    metric: Metric  # of one chain
    step: Any  # of NUTS
    learning_rate: Any  # of each chain's own step; zero once tuning is over
    holds: Any  # the windows, at most, for which the whole numbers must yet stay at their starts


class Gliding(NamedTuple):
    """What a chain's trajectories have met in this window."""

    log_stretch: Any  # of the step
    divergent: Any


def blank_tuning(size: int) -> Tuning:
    unit = Metric.of(np.ones(max(1, size)))
    return Tuning(np.zeros(size), unit, unit, np.float64(0.5), np.float64(LEARNING_RATE), np.int64(_HOLDS * bool(size)))


def retuned(old: Tuning, gliding: Gliding, window: np.ndarray) -> tuple[Tuning, bool]:
    """From positions `(chain, draw, size)`. Also returns whether the scales have stayed about as they were."""
    late = window[:, window.shape[1] // 4 :]
    new = metric.from_draws(late, old.metric)
    is_near = new.is_near(old.metric)
    step = min(2.0, old.step * np.exp(np.median(gliding.log_stretch))) if is_near else 0.5
    cover = metric.from_draws(late.reshape(1, -1, late.shape[2]), old.cover)
    holds = np.int64(0 if is_near else max(0, old.holds - 1))
    tuning = Tuning(late.mean(axis=(0, 1)), cover, new, np.float64(step), old.learning_rate, holds)
    return tuning, is_near and not old.holds


def log_reference(tuning: Tuning, free: Array) -> Array:
    if not (size := len(free)):
        return jnp.float64(0)
    scale, _, gains, _ = tuning.cover
    whitened = tuning.cover._replace(scale=1 / scale, gains=-gains / (1 + gains)).force(free - tuning.centre)
    half = (_FREEDOM + size) / 2
    constant = math.lgamma(half) - math.lgamma(_FREEDOM / 2) - size / 2 * math.log(_FREEDOM * math.pi)
    return constant - jnp.log(scale).sum() - jnp.log1p(gains).sum() - half * jnp.log1p(whitened @ whitened / _FREEDOM)


def from_reference(tuning: Tuning, key: Array) -> Array:
    normals = random.normal(key, 1, len(tuning.centre) + _FREEDOM)
    spread, extra = normals[:-_FREEDOM], normals[-_FREEDOM:]
    return tuning.centre + tuning.cover.velocity(spread) * jnp.sqrt(_FREEDOM / (extra @ extra))


def stepped(tuning: Tuning, is_cold: Any, axis: Array, free: Array, stream: Stream) -> tuple[Stream, Array]:
    """A step along one whitened axis. Short ones are common, as the whole numbers may leave the reals little room."""
    stream, u = random.next_uniform(stream)
    length = _REACH * (2 * u - 1) * abs(2 * u - 1)
    whitened = jnp.where(jnp.arange(len(free)) == axis, length, 0.0)
    return stream, free + lax.cond(is_cold, tuning.metric.velocity, tuning.cover.velocity, whitened)


def glide(
    value_and_gradient: Callable[..., Any],
    data: Any,
    tuning: Tuning,
    key: Array,
    whole: Array,
    free: Array,
    so_far: Gliding,
) -> tuple[Array, Array, Gliding, Array]:
    """One transition of NUTS, with the whole numbers held. Also gives the log density, and the number of steps."""

    @subroutine
    def advance(dynamics: leapfrog.Dynamics, whole: Array, start: leapfrog.Point, step: Array) -> leapfrog.Step:
        return leapfrog.plain_step(lambda data, x: value_and_gradient(data, whole, x), dynamics, start, step)

    usual, dynamics = NUTS(), leapfrog.Dynamics(data, tuning.metric, jnp.float64(TOLERANCE), jnp.int64(HALVINGS))
    first, one, depth = map(jnp.int64, (0, 1, usual.max_depth))
    settings = nuts.Settings(
        dynamics, first, one, depth, one, 0 * one, one, usual.target_accept, tuning.learning_rate, jnp.inf
    )
    chain = nuts.Chain(key, free, tuning.step * jnp.exp(so_far.log_stretch))
    positions, records, step, _ = nuts.run(partial(_holding, advance, whole), 1, settings, chain)
    record = nuts.Record(*records[0])
    log_stretch = jnp.where(tuning.learning_rate > 0, jnp.log(abs(step) / tuning.step), 0.0)
    return (
        positions[0],
        record.lp,
        Gliding(log_stretch, so_far.divergent + (record.outcome == leapfrog.Outcome.DIVERGED)),
        record.n_steps,
    )


def _holding(advance: Callable[..., Any], whole: Array, dynamics: leapfrog.Dynamics, *rest: Any) -> leapfrog.Step:
    return advance(dynamics, whole, *rest)
