"""Leapfrog steps, which halve themselves where the density bends too sharply for the step size.

A step whose energy error is too large is taken again as 2, 4, 8, ... shorter ones. It counts only if the way back
would choose the same number, so it stays reversible (after WALNUTS: Bou-Rabee, Carpenter, Kleppe and Liu, 2025).
Chains then enter the neck of a funnel instead of diverging at its mouth.

With harmony, the drift is shortened so that a step is an exact rotation for a standard normal. It stays reversible and
keeps volume. Only the density's departure from its metric's Gaussian then costs energy, so steps can be longer.
"""

from collections.abc import Callable
from enum import IntEnum
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import Array, lax

from ulam.engine import subroutine
from ulam.engine.arrays import only_if
from ulam.mcmc.metric import Metric

# A point where the density is not finite is taken for a wall, not an overshoot, if steps this much shorter reach it.
_WALL_HALVINGS = 2


class Outcome(IntEnum):
    FINE = 0
    IRREVERSIBLE = 1
    DIVERGED = 2
    WALL = 3  # an ordinary step led to zero density, or next to zero
    UNDEFINED = 4  # an ordinary step led to NaN or +inf


class Point(NamedTuple):
    """The position is in free coordinates; momentum and force are whitened."""

    position: Array
    momentum: Array
    force: Array
    lp: Array
    energy: Array


class Dynamics(NamedTuple):
    """What all chains share."""

    data: Any
    metric: Metric
    tolerance: Any  # the largest change of energy within one step
    halvings: Any  # the most that a step may take
    harmony: Any = 0.0  # 0 or 1


class Stride(NamedTuple):
    end: Point
    outcome: Array
    halvings: Array
    evaluations: Array


class Step(NamedTuple):
    end: Point
    kicks: tuple[Array, Array]  # the squared lengths of the kicks at its start and its end


Leapfrog = Callable[[Dynamics, Point, Array], Step]


def leapfrog(value_and_gradient: Callable[[Any, Array], tuple[Array, Array]]) -> Leapfrog:
    return subroutine(partial(plain_step, value_and_gradient))


def plain_step(
    value_and_gradient: Callable[[Any, Array], tuple[Array, Array]], dynamics: Dynamics, start: Point, step: Array
) -> Step:
    first_kick = step / 2 * start.force
    momentum = start.momentum + first_kick
    drift = step / (1 + dynamics.harmony * step**2 / 4)
    position = start.position + drift * dynamics.metric.velocity(momentum)
    lp, gradient = value_and_gradient(dynamics.data, position)
    force = dynamics.metric.force(gradient)
    last_kick = step / 2 * force
    momentum = momentum + last_kick
    end = Point(position, momentum, force, lp, momentum @ momentum / 2 - lp)
    return Step(end, (first_kick @ first_kick, last_kick @ last_kick))


def _is_smooth(start: Point, step: Step, tolerance: Array) -> Array:
    """Whether a step is short enough. It is the same test in both directions.

    In a quadratic well, the energy error is half the change in the squared kick. An error without such a change is a
    jump in the density, which no shorter step would cure.
    """
    error, (before, after) = abs(step.end.energy - start.energy), step.kicks
    return (error < tolerance) | ((error < jnp.inf) & (abs(after - before) < tolerance / 4))


def stride(advance: Leapfrog, dynamics: Dynamics, start: Point, step: Array) -> Stride:
    """Move on by the time `step`, in as many leapfrog steps as it needs."""
    whole = advance(dynamics, start, step)
    plain = Stride(whole.end, jnp.int64(Outcome.FINE), jnp.int64(0), jnp.int64(1))

    is_rough = ~_is_smooth(start, whole, dynamics.tolerance) & (step != 0)

    def refined() -> Stride:
        forward = _search(advance, dynamics, start, step, plain, 1, dynamics.halvings * is_rough)
        coarser = jnp.where(forward.outcome == Outcome.FINE, forward.halvings - 1, -1)
        back = _search(advance, dynamics, forward.end, -step, forward, 0, coarser)
        outcome = jnp.where(_settles(back), Outcome.IRREVERSIBLE, forward.outcome)
        return forward._replace(outcome=outcome, evaluations=back.evaluations)

    return only_if(is_rough, refined, plain, is_rare=True)


def _settles(attempt: Stride) -> Array:
    """Whether an attempt ends the search for the number of halvings."""
    return (attempt.outcome == Outcome.FINE) | (
        (attempt.outcome >= Outcome.WALL) & (attempt.halvings >= _WALL_HALVINGS)
    )


def _search(
    advance: Leapfrog, dynamics: Dynamics, start: Point, step: Array, before: Stride, low: Any, high: Any
) -> Stride:
    """Try from `low` to `high` halvings, and return the first attempt that settles, or else the last."""
    ordinary_kick = 4 * start.position.size + 100

    def attempt(last: Stride) -> Stride:
        halvings = last.halvings + 1
        pieces = 1 << halvings

        def piece(state: tuple) -> tuple:
            point, _, taken = state
            moved = advance(dynamics, point, step / pieces)
            outcome = jnp.where(moved.end.lp == -jnp.inf, Outcome.WALL, Outcome.UNDEFINED)
            # After a violent kick, whatever is not finite is put down to overflow.
            is_ordinary = ~jnp.isfinite(moved.end.energy) & (moved.kicks[0] < ordinary_kick)
            outcome = jnp.where(is_ordinary, outcome, Outcome.DIVERGED)
            return moved.end, jnp.where(_is_smooth(point, moved, dynamics.tolerance), Outcome.FINE, outcome), taken + 1

        state = start, jnp.int64(Outcome.FINE), jnp.int64(0)
        end, outcome, taken = lax.while_loop(lambda s: (s[1] == Outcome.FINE) & (s[2] < pieces), piece, state)
        return Stride(end, outcome, halvings, last.evaluations + taken)

    first = before._replace(outcome=jnp.int64(Outcome.DIVERGED), halvings=jnp.int64(low - 1))
    return lax.while_loop(lambda last: ~_settles(last) & (last.halvings < high), attempt, first)
