"""Sweeps of a density that is only a function: each update of a whole number tries several of its values."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.core.errors import Problem
from ulam.core.space import Space
from ulam.engine import Host, call_host, random
from ulam.engine.arrays import at, only_if, put
from ulam.gibbs import held, reals
from ulam.gibbs.ladder import OUTSIDE
from ulam.gibbs.model import Level, Moves, Stream
from ulam.mcmc import verdict
from ulam.targets.compiled import Compiled
from ulam.targets.density import Density

_TRIES = 16, 4  # values in an update of a compiled function, and of one in Python
_HOT_TRIES = 3
_FEW_REALS = 32
_CALL = 3e4  # the cost of a call in Python
_STANDS_FOR_ZERO = -1e20


class Notes(NamedTuple):
    evaluations: Any
    walls: Any  # points of zero density that were met
    undefined_at: Any  # the latest point next to the draws with NaN or +inf; or NaN
    gliding: reals.Gliding


class Data(NamedTuple):
    density: Any
    counts: Any  # of each whole number's values
    tries: Any
    tuning: reals.Tuning
    log_volume: Any  # of the whole numbers


class Walk(NamedTuple):
    whole: Array
    free: Array
    lp: Array
    notes: Notes
    stream: Stream


@dataclass(frozen=True)
class Function:
    """A state is the free coordinates and then their log density. Kernels are kept for each space apart."""

    space: Space = field(compare=False)
    log_density: Callable[[Any, Array, Array], Array] | None  # None for a black box
    value_and_gradient: Callable[[Any, Array, Array], tuple[Array, Array]] | None
    has_pairs: bool

    def prepared(self, data: Data, weights: np.ndarray) -> Data:
        return data

    def move(self, data: Data, level: Level, state: Array, notes: Any, stream: Stream) -> tuple[Array, Any, Stream]:
        def sweep() -> Walk:
            walk = lax.fori_loop(0, len(data.counts), lambda k, walk: self._update(data, level, k, walk), start)
            if self.has_pairs:
                walk = lax.fori_loop(0, len(data.counts), lambda k, walk: self._exchange(data, level, k, walk), walk)
            return self._move_reals(data, level, walk) if walk.free.size else walk

        start = Walk(*self._apart(state), state[-1], notes, stream)
        if level.is_hottest is False:
            walk = sweep()
        else:
            walk = lax.cond(level.is_hottest, lambda: self._from_reference(data, start), sweep)
        return jnp.append(self._together(walk.whole, walk.free), walk.lp), walk.notes, walk.stream

    def terms(self, data: Data, state: Array) -> Array:
        reference = reals.log_reference(data.tuning, self._apart(state)[1]) - data.log_volume
        return jnp.stack([jnp.maximum(state[-1], OUTSIDE), reference])

    def _apart(self, state: Array) -> tuple[Array, Array]:
        space = self.space
        whole, free = (
            [state[part] for name, part in space.slices.items() if (name in space.whole) == kind]
            for kind in (True, False)
        )
        return jnp.concatenate(whole).astype(jnp.int64), jnp.concatenate(free) if free else state[:0]

    def _together(self, whole: Array, free: Array) -> Array:
        return jnp.concatenate(self.space.interleaved(whole.astype(float), free))

    def _try(self, data: Data, is_cold: Any, whole: Array, free: Array, notes: Notes) -> tuple[Array, Notes]:
        """The log density, in which whatever is undefined counts as zero density."""
        if self.log_density:
            lp = self.log_density(data.density, whole, free)
        else:
            lp = call_host(data.density, self._together(whole, free), 1)[0]
        is_defined, is_positive = lp < jnp.inf, lp > _STANDS_FOR_ZERO
        undefined_at = only_if(~is_defined & is_cold, lambda: self._together(whole, free), notes.undefined_at)
        noted = Notes(notes.evaluations + 1, notes.walls + ~is_positive, undefined_at, notes.gliding)
        return jnp.where(is_defined & is_positive, lp, -jnp.inf), noted

    def _update(self, data: Data, level: Level, k: Array, walk: Walk) -> Walk:
        """Draw a whole number from among `tries` evenly spaced values, in which its present one has a random place.

        If those are all its values, this is its full conditional. If not, the spacing is random, on all scales.
        """
        count, old = at(data.counts, k), at(walk.whole, k)
        tries = jnp.minimum(count, jnp.where(level.is_cold, data.tries, jnp.minimum(data.tries, _HOT_TRIES)))
        stream, u = random.next_uniform(walk.stream)
        stream, v = random.next_uniform(stream)
        spacing = jnp.floor(jnp.where(u < 0.5, jnp.exp(2 * u * jnp.log(count)), 1 + (2 * u - 1) * (count - 1)))
        spacing, place = jnp.where(tries == count, 1.0, spacing), jnp.floor(v * tries)

        def consider(j: Array, carry: tuple[Walk, Array, Array]) -> tuple[Walk, Array, Array]:
            (whole, free, lp, notes, stream), chosen, others = carry
            value = old + spacing * jnp.where(j <= place, -j, j - place)
            value = (value - count * jnp.floor((value + 0.5) / count)).astype(jnp.int64)
            whole = put(whole, k, value)
            new, notes = self._try(data, level.is_cold, whole, free, notes)
            stream, u = random.next_uniform(stream)
            # `others` is the weight of all the values so far, in units of the one that is chosen.
            gain = level.weights[0] * (new - lp)
            ratio = jnp.exp(-abs(gain))
            mine, theirs = jnp.where(gain > 0, 1.0, ratio), jnp.where(gain > 0, others * ratio, others)
            is_taken = u * (mine + theirs) < mine
            others = (mine + theirs) / jnp.where(is_taken, mine, jnp.where(gain > 0, ratio, 1.0))
            return (
                Walk(whole, free, jnp.where(is_taken, new, lp), notes, stream),
                jnp.where(is_taken, value, chosen),
                others,
            )

        start = walk._replace(stream=stream), old, jnp.float64(1)
        walk, chosen, _ = lax.fori_loop(1, tries.astype(jnp.int64), consider, start)
        return walk._replace(whole=put(walk.whole, k, chosen))

    def _exchange(self, data: Data, level: Level, k: Array, walk: Walk) -> Walk:
        """Swap two whole numbers, or pass 1 between them. That keeps permutations, counts and sums as they are."""
        stream, u = random.next_uniform(walk.stream)
        stream, v = random.next_uniform(stream)
        other = jnp.floor(u * len(data.counts)).astype(jnp.int64)
        a, b = at(walk.whole, k), at(walk.whole, other)
        shift = jnp.where(v < 0.5, b - a, jnp.where(v < 0.75, 1, -1))
        fits = (other != k) & (a + shift >= 0) & (a + shift < at(data.counts, k))
        fits &= (b - shift >= 0) & (b - shift < at(data.counts, other))
        walk = walk._replace(stream=stream)

        def offer() -> Walk:
            return self._offer(data, level, walk, put(put(walk.whole, k, a + shift), other, b - shift), walk.free, 0.0)

        return only_if(fits & (shift != 0), offer, walk)

    def _offer(self, data: Data, level: Level, walk: Walk, whole: Array, free: Array, log_ratio: Any) -> Walk:
        lp, notes = self._try(data, level.is_cold, whole, free, walk.notes)
        stream, u = random.next_uniform(walk.stream)
        is_taken = u < jnp.exp(level.weights[0] * (lp - walk.lp) + log_ratio)
        whole, free, lp = (jnp.where(is_taken, new, old) for new, old in zip((whole, free, lp), walk[:3]))
        return Walk(whole, free, lp, notes, stream)

    def _move_reals(self, data: Data, level: Level, walk: Walk) -> Walk:
        def step(k: Array, walk: Walk) -> Walk:
            stream, free = reals.stepped(data.tuning, level.is_cold, k, walk.free, walk.stream)
            gain = reals.log_reference(data.tuning, free) - reals.log_reference(data.tuning, walk.free)
            return self._offer(data, level, walk._replace(stream=stream), walk.whole, free, level.weights[1] * gain)

        def glide() -> Walk:
            assert self.value_and_gradient
            stream, key = random.next_key(walk.stream)
            notes = walk.notes
            free, lp, gliding, steps = reals.glide(
                self.value_and_gradient, data.density, data.tuning, key, walk.whole, walk.free, notes.gliding
            )
            return Walk(
                walk.whole, free, lp, notes._replace(evaluations=notes.evaluations + steps, gliding=gliding), stream
            )

        # Random steps find the scales faster than trajectories do, and can cross where a gradient sees nothing.
        glides = bool(self.value_and_gradient) and level.is_cold
        is_spared = glides & (data.tuning.learning_rate == 0) & (len(walk.free) > _FEW_REALS)
        walk = lax.fori_loop(0, jnp.where(is_spared, 0, len(walk.free)), step, walk)
        return only_if(glides, glide, walk)

    def _from_reference(self, data: Data, walk: Walk) -> Walk:
        stream, key = random.next_key(walk.stream)
        whole = jnp.floor(random.uniform(key, 0, jnp.arange(len(data.counts))) * data.counts).astype(jnp.int64)
        free = reals.from_reference(data.tuning, key) if walk.free.size else walk.free
        return Walk(whole, free, *self._try(data, False, whole, free, walk.notes), stream)


class Formula:
    """The terms of a state are its log density and that of the reference, which is flat in the whole numbers.

    With `is_plain` it is a random walk: two values at a time, and neither gradients nor pairs.
    """

    first_aid = ""

    def __init__(self, density: Density, position: np.ndarray, is_plain: bool) -> None:
        self.density, space = density, density.space
        self._counts, self._is_whole = space.counts[space.counts > 0], space.counts > 0
        self.is_free = space.counts != 1
        self.aids = ("pairs",) * (len(self._counts) > 1 and not is_plain)
        self._tries = 2 if is_plain else _TRIES[not density.is_compiled]
        self._host = None if density.is_compiled else Host(lambda free: density.values(free)[:, None], space.size, 1)
        self.blank_tuning = reals.blank_tuning(space.size - len(self._counts))
        may_glide = not (is_plain or self._is_whole.all())
        self._glides = may_glide and isinstance(density, Compiled) and density.has_gradient_in_reals(position)

    def moves(self, aid: str, tuning: reals.Tuning, rungs: int, tallies: bool) -> Moves:
        density, counts = self.density, self._counts
        model = density.model
        form = Function(
            density.space, model and model.split_density, model.split_gradient if self._glides else None, bool(aid)
        )
        own = self._host.address if self._host else density.data
        data = Data(
            own, counts.astype(float), np.float64(1 if tuning.holds else self._tries), tuning, np.log(counts).sum()
        )
        tries = min(self._tries, _HOT_TRIES) if rungs > 1 else self._tries
        calls = (np.minimum(counts, tries) - 1 + bool(aid)).sum() + len(tuning.centre) + 20 * self._glides
        return Moves(form, data, calls * (density.work / 10 + 15 if isinstance(density, Compiled) else _CALL))

    def weights(self, warmth: np.ndarray) -> np.ndarray:
        return np.column_stack([warmth, 1 - warmth])

    def log_reference(self, aid: str) -> float:
        return 0.0

    def log_density(self, aid: str, terms: np.ndarray) -> np.ndarray:
        return np.where(terms[..., 0] > OUTSIDE, terms[..., 0], -np.inf)

    def states(self, position: np.ndarray, lp: np.ndarray) -> np.ndarray:
        return np.column_stack([position, lp])

    def blank_notes(self, aid: str, chains: int, tallies: bool) -> Notes:
        zeros, nowhere = np.zeros(chains), np.full((chains, len(self.is_free)), np.nan)
        return Notes(zeros, zeros, nowhere, reals.Gliding(zeros, zeros))

    def retune(self, tuning: reals.Tuning, notes: Notes, window: np.ndarray) -> tuple[reals.Tuning, bool]:
        return (
            (tuning, True)
            if self._is_whole.all()
            else reals.retuned(tuning, notes.gliding, window[..., ~self._is_whole])
        )

    def set_learning(self, tuning: reals.Tuning, is_on: bool, may_hold: bool) -> reals.Tuning:
        return tuning._replace(learning_rate=np.float64(reals.LEARNING_RATE * is_on), holds=tuning.holds * may_hold)

    def other_modes(self, tuning: reals.Tuning, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        if self._is_whole.all():
            return state[None][:0]
        summits = held.other_modes(self.density, state[:-1], tuning.metric, self._glides, rng)
        return self.states(summits, self.density.values(summits) if len(summits) else np.empty(0))

    def has_walls(self, notes: Notes) -> bool:
        return bool(notes.walls.any())

    def account(self, before: Notes, after: Notes, sweeps: int) -> None:
        if self._host:
            self._host.check()
        else:
            self.density.evaluations += int((after.evaluations - before.evaluations).sum())

    def problems(self, notes: Notes) -> list[Problem]:
        met = notes.undefined_at[~np.isnan(notes.undefined_at[:, 0])]
        problems = verdict.of_undefined(self.density, met[0]) if len(met) else []
        if divergent := int(notes.gliding.divergent.sum()):
            message = (
                f"{divergent:,} trajectories of the reals diverged, so the draws may miss a region. If there is a "
                "funnel, write the parameters as mean + scale * z, or give the scale a prior that avoids 0."
            )
            problems.append(Problem("divergences", message))
        return problems

    def describe(self, aid: str) -> list[str]:
        reals_by = ["NUTS" if self._glides else "random steps"] * (not self._is_whole.all())
        return [f"{method} for the reals" for method in reals_by] + ["pair moves"] * bool(aid)
