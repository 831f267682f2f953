"""The No-U-Turn Sampler (Hoffman and Gelman, 2014), with multinomial sampling (Betancourt, 2017), for one chain.

It is a state machine that adds one point to the trajectory at each tick. The tree is a binary counter: while bit k of
its size is set, `spans[k]` sums up a finished run of 2ᵏ points. A new point joins runs as a carry ripples through the
bits, and each join is tested for a U-turn. A turn among the first `least` points ends the trajectory only once it has
them all, which is as reversible, since it too depends on the tree alone.

Chains share lanes, and every lane pays for a branch that any takes. So they start new trajectories together, after
each stint of ticks. With a stint of 1 no lane ever waits; with a longer one, all join their runs at the same ticks.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from ulam.engine import random
from ulam.engine.arrays import at, only_if, put
from ulam.mcmc.leapfrog import Dynamics, Leapfrog, Outcome, Point, stride
from ulam.mcmc.methods import DEEPEST

DIVERGENCE = 1000.0  # the rise in energy at which a trajectory is given up
LONGEST_STEP = (
    1.3  # with harmony. Three such steps take a Gaussian to its far side, and one cannot gain by longer ones.
)


class Tuning(NamedTuple):
    target_accept: float
    max_depth: int
    learning_rate: float = 0.0
    least: int = 1  # a power of two: the points that a trajectory has even if it turns sooner
    harmony: float = 0.0
    windfall: float = math.inf  # If finite, the chains are climbing: they take such gains greedily, and halve no steps.
    varies: int = 0  # 1 if every fourth transition takes steps a half or a quarter as long


class Settings(NamedTuple):
    """What all chains share in one call."""

    dynamics: Dynamics
    first: Any  # the number of the first transition
    count: Any
    max_depth: Any
    least: Any
    varies: Any
    stint: Any  # a power of two; it changes the speed, never the draws
    target_accept: Any
    learning_rate: Any  # of each chain's step size; zero whenever draws are kept
    windfall: Any  # a gain in log density that excuses energy errors; infinite whenever draws are kept


class Chain(NamedTuple):
    key: Any
    position: Any
    step: Any


class Record(NamedTuple):
    """What a transition reports beside its draw."""

    lp: Any
    energy: Any
    acceptance_rate: Any
    step_size: Any
    size: Any  # points in the trajectory
    n_steps: Any
    outcome: Any
    turned: Any


class Span(NamedTuple):
    """The momenta at the two ends of a run of points, in the order of building, and their sum over the run."""

    first: Array
    last: Array
    total: Array


class Draw(NamedTuple):
    """A point without its momentum, from which the next trajectory can start."""

    position: Array
    force: Array
    lp: Array
    energy: Array

    @staticmethod
    def at(point: Point) -> Draw:
        return Draw(point.position, point.force, point.lp, point.energy)


class Tree(NamedTuple):
    front: Point  # the end that is growing
    back: Point
    step: Array  # negative when growing backwards in time
    size: Array
    spans: Span
    draw: Draw  # chosen from the finished doublings, which weigh `weight` together
    weight: Array
    candidate: Draw  # chosen from the doubling under way, which weighs `new_weight` so far
    new_weight: Array
    start_lp: Array
    start_energy: Array
    acceptance: Array
    evaluations: Array
    outcome: Array
    turned: Array


def _row(stack: Any, k: Array) -> Any:
    return jax.tree.map(lambda rows: at(rows, k), stack)


def _with_row(stack: Any, k: Any, row: Any) -> Any:
    return jax.tree.map(lambda rows, x: put(rows, k, x), stack, row)


def plant(tree: Tree, momentum: Array, step: Array) -> Tree:
    """Start a trajectory at the last draw. The momentum is symmetric, so the first doubling may as well go forwards."""
    position, force, lp, _ = tree.draw
    root = Point(position, momentum, force, lp, momentum @ momentum / 2 - lp)
    return tree._replace(
        front=root,
        back=root,
        draw=Draw.at(root),
        spans=_with_row(tree.spans, 0, Span(momentum, momentum, momentum)),
        step=step,
        size=jnp.int64(1),
        weight=jnp.float64(1),
        new_weight=jnp.float64(0),
        start_lp=lp,
        start_energy=root.energy,
        acceptance=jnp.float64(0),
        evaluations=jnp.int64(0),
        outcome=jnp.int64(Outcome.FINE),
        turned=jnp.bool(False),
    )


def turns(left: Span, right: Span) -> Array:
    """Whether two adjacent runs make a U-turn: together, or either with the nearest point of the other."""

    def opposed(total: Array, one_end: Array, other_end: Array) -> Array:
        return (total @ one_end <= 0) | (total @ other_end <= 0)

    return (
        opposed(left.total + right.total, left.first, right.last)
        | opposed(left.total + right.first, left.first, right.first)
        | opposed(left.last + right.total, left.last, right.last)
    )


def _carry(spans: Span, size: Array, momentum: Array, reverse: Array) -> tuple[Span, Array, Array]:
    """Add a point to the counter. Returns the spans, whether a join turned, and whether that was the last join."""

    def ripple(state: tuple) -> tuple:
        level, spans, first, total, turned, _whole, _ = state
        joins = (size >> level) & 1 == 1

        def join() -> tuple:
            left = _row(spans, level)
            return left.first, left.total + total, turns(left, Span(first, momentum, total))

        def rest() -> Span:
            ends = jnp.where(reverse, momentum, first), jnp.where(reverse, first, momentum)
            return _with_row(spans, level, Span(*ends, total))

        first, total, turned = only_if(joins, join, (first, total, turned))
        spans = only_if(~joins, rest, spans)
        return level + 1, spans, first, total, turned, size >> (level + 1) == 0, joins & ~turned

    state = jnp.int64(0), spans, momentum, momentum, jnp.bool(False), jnp.bool(False), jnp.bool(True)
    _, spans, _, _, turned, whole, _ = lax.while_loop(lambda state: state[-1], ripple, state)
    return spans, turned, whole


def takes(uniform: Array, weight: Array, against: Array) -> Array:
    """True with probability min(1, weight / against)."""
    return uniform * against < weight


def grow(advance: Leapfrog, settings: Settings, tree: Tree, words: tuple[Array, Array], is_wanted: Array) -> Tree:
    """Add one point to the trajectory. Under `vmap` all chains do, but stand still unless it `is_wanted`."""
    point, outcome, halvings, evaluations = stride(advance, settings.dynamics, tree.front, tree.step * is_wanted)
    fall = tree.start_energy - point.energy + jnp.fmax(point.lp - tree.start_lp - settings.windfall, 0.0) / 2
    # A smooth step that loses so much at once has met a stand-in for −inf, such as −1e30.
    lost = jnp.where(point.energy - tree.front.energy > DIVERGENCE / 2, Outcome.WALL, Outcome.DIVERGED)
    outcome = jnp.where((outcome == Outcome.FINE) & (fall < -DIVERGENCE), lost, outcome)
    fine = outcome == Outcome.FINE
    weight = jnp.where(fine, jnp.exp(jnp.minimum(fall, 600.0)), 0.0)

    # Within a doubling, points are chosen in proportion to their weights.
    new_weight = tree.new_weight + weight
    chosen = takes(random.coarse_uniform(words[0]), weight, new_weight)
    candidate = only_if(chosen, lambda: Draw.at(point), tree.candidate)

    complete = (tree.size + 1) & tree.size == 0
    reverse = complete & fine & (words[1] & 1 == 1)
    spans, turned, whole = only_if(
        ~tree.turned,
        lambda: _carry(tree.spans, tree.size, point.momentum, reverse),
        (tree.spans, tree.turned, tree.turned),
    )
    whole |= tree.size < settings.least

    # A finished doubling is favoured over the older points, unless it turned within itself.
    accepted = complete & fine & (whole | ~turned) & takes(random.coarse_uniform(words[1]), new_weight, tree.weight)
    draw = only_if(accepted, lambda: candidate, tree.draw)
    front, back = only_if(reverse, lambda: (tree.back, point), (point, tree.back))
    return Tree(
        front=front,
        back=back,
        step=jnp.where(reverse, -tree.step, tree.step),
        size=tree.size + 1,
        spans=spans,
        draw=draw,
        weight=jnp.where(complete, tree.weight + new_weight, tree.weight),
        candidate=candidate,
        new_weight=jnp.where(complete, 0.0, new_weight),
        start_lp=tree.start_lp,
        start_energy=tree.start_energy,
        # A step that had to be halved counts as refused, since this tunes the size of whole steps.
        acceptance=tree.acceptance + jnp.where(halvings == 0, jnp.minimum(weight, 1.0), 0.0),
        evaluations=tree.evaluations + evaluations,
        outcome=outcome,
        turned=turned,
    )


def _fineness(settings: Settings, done: Any) -> Any:
    """Where every other step has to be halved, trajectories are irreversible at once, and a chain seldom gets in or
    out. A few transitions in shorter steps move freely there.
    """
    number = settings.first + done
    return 1 << settings.varies * ((number & 3 == 0).astype(int) + (number & 7 == 0))


def run(advance: Leapfrog, capacity: int, settings: Settings, chain: Chain) -> tuple[Array, Array, Array, Array]:
    """Make `settings.count` transitions.

    Returns the positions `(capacity, size)` and the records `(capacity, fields)`, of which the first `count` rows are
    filled; the step size to go on with; and the last position at which the density was undefined, or NaN.
    """
    dynamics, size = settings.dynamics, chain.position.size
    zeros, zero = jnp.zeros(size), jnp.float64(0)

    # Drawing all momenta first keeps every lane busy while they are drawn.
    def draw_momentum(k: Array, momenta: Array) -> Array:
        return _with_row(momenta, k, random.coarse_normal(chain.key, settings.first + k, size, 2**31))

    momenta = lax.fori_loop(0, settings.count, draw_momentum, lax.empty((capacity, size), jnp.float64))

    def stint(state: tuple) -> tuple:
        done, tree, positions, records, undefined_at = state
        fineness = _fineness(settings, done)
        own = settings._replace(least=jnp.minimum(settings.least * fineness, 1 << settings.max_depth))

        def ended(tree: Tree) -> Array:
            return (
                tree.turned & (tree.size >= own.least)
                | (tree.outcome != Outcome.FINE)
                | (tree.size >> settings.max_depth > 0)
            )

        def tick(beat: Array, tree: Tree) -> Tree:
            in_step = ~ended(tree) & (tree.size & (settings.stint - 1) == beat)
            number = settings.first + done
            return only_if(
                in_step,
                lambda: grow(advance, own, tree, random.words(chain.key, number, tree.size), in_step),
                tree,
                is_rare=True,
            )

        tree = lax.fori_loop(0, settings.stint, tick, tree)

        def finish() -> tuple:
            draw, rate, step = tree.draw, tree.acceptance / (tree.size - 1), abs(tree.step)
            record = Record(draw.lp, draw.energy, rate, step, tree.size, tree.evaluations, tree.outcome, tree.turned)
            step = step * fineness * jnp.exp(settings.learning_rate * (rate - settings.target_accept))
            step = jnp.where(dynamics.harmony > 0, jnp.minimum(step, LONGEST_STEP), step)
            step /= _fineness(settings, done + 1)
            return (
                done + 1,
                plant(tree, lax.optimization_barrier(_row(momenta, done + 1)), step),  # It is gathered once.
                _with_row(positions, done, draw.position),
                _with_row(records, done, jnp.array(record, float)),
                only_if(tree.outcome == Outcome.UNDEFINED, lambda: tree.front.position, undefined_at),
            )

        return only_if(ended(tree), finish, (done, tree, positions, records, undefined_at))

    # A step of length zero evaluates the start with the very code that carries on a chain, so chunks leave no trace.
    start, _ = advance(dynamics, Point(chain.position, zeros, zeros, zero, zero), zero)
    draw = Draw.at(start)
    stacks = Span(*[lax.empty((DEEPEST + 1, size), jnp.float64)] * 3)
    count = jnp.int64(0)
    fields = start, start, zero, count, stacks, draw, zero, draw, zero
    seed = Tree(*fields, zero, zero, zero, count, count, jnp.bool(False))  # `plant` fills in the rest.
    state = (
        count,
        plant(seed, momenta[0], chain.step / _fineness(settings, 0)),
        lax.empty((capacity, size), jnp.float64),
        lax.empty((capacity, len(Record._fields)), jnp.float64),
        jnp.full(size, jnp.nan),
    )
    _, tree, positions, records, undefined_at = lax.while_loop(lambda state: state[0] < settings.count, stint, state)
    return positions, records, tree.step * _fineness(settings, settings.count), undefined_at
