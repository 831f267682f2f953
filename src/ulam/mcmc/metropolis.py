"""The Metropolis–Hastings transition, in two halves: propose, and accept.

For a compiled density the halves and the density are one native loop. Otherwise Python calls the density in between.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import Batched, random
from ulam.targets.density import Target

_ACCEPT = 0  # the minor counter for the uniform that decides

# From (settings, key, the transition's number, position) to (proposal, log Hastings ratio, tag).
Propose = Callable[[Any, Array, Array, Array], tuple[Array, Array, Array]]


class Here(NamedTuple):
    position: Any
    lp: Any


class Trial(NamedTuple):
    position: Any
    lp: Any
    log_ratio: Any
    tag: Any  # whatever the proposer wants to remember


class Record(NamedTuple):
    here: Here  # after the transition
    trial: Trial
    chance: Any  # of acceptance


def accept(key: Array, number: Array, here: Here, trial: Trial) -> Record:
    """A refused proposal repeats the present point. NaN and +inf are refused, and left for the caller to report."""
    log_odds = trial.lp - here.lp + trial.log_ratio
    chance = jnp.where(log_odds < np.inf, jnp.exp(jnp.minimum(log_odds, 0.0)), 0.0)
    taken = random.uniform(key, number, _ACCEPT) < chance
    return Record(jax.tree.map(partial(jnp.where, taken), Here(trial.position, trial.lp), here), trial, chance)


def run(propose: Propose, log_density: Callable[[Any, Array], Array], capacity: int, shared: Any, own: Any) -> Record:
    """Make `count` transitions. Each array of the result has `capacity` rows, of which that many are filled."""
    (data, settings, first, count), (key, start) = shared, own

    def transition(k: Array, state: tuple[Here, Record]) -> tuple[Here, Record]:
        here, records = state
        position, log_ratio, tag = propose(settings, key, first + k, here.position)
        record = accept(key, first + k, here, Trial(position, log_density(data, position), log_ratio, tag))
        return record.here, jax.tree.map(
            lambda rows, x: lax.dynamic_update_index_in_dim(rows, x, k, 0), records, record
        )

    example = Record(start, Trial(start.position, start.lp, start.lp, jnp.int64(0)), start.lp)
    records = jax.tree.map(lambda x: jnp.zeros((capacity, *x.shape), x.dtype), example)
    return lax.fori_loop(0, count, transition, (start, records))[1]


def turn(propose: Propose, shared: Any, own: Any) -> tuple[Here, Array, tuple[Array, Array, Array]]:
    """Settle the trial of the transition before `number`, and make the next proposal."""
    (settings, number), (key, here, trial) = shared, own
    here, _, chance = accept(key, number - 1, here, trial)
    return here, chance, propose(settings, key, number, here.position)


def _stay(settings: Any, key: Array, number: Array, position: Array) -> tuple[Array, Array, Array]:
    return position, jnp.float64(0), jnp.int64(0)


class Kernel:
    """Transitions of all chains. `name` tells proposers apart; `in_python` stands in for one that is not compiled."""

    def __init__(
        self,
        density: Target,
        name: Hashable,
        propose: Propose | None,
        settings: Any,
        capacity: int = 0,
        in_python: Callable[[np.ndarray, int, np.ndarray], tuple[np.ndarray, np.ndarray]] | None = None,
    ) -> None:
        self._density, self._in_python = density, None if propose else in_python
        self.capacity = capacity or int(np.clip(2**15 // density.space.size, 8, 512))
        key, here = np.zeros((1, 2), np.uint32), Here(np.zeros((1, density.space.size)), np.zeros(1))
        self._is_fused = density.is_compiled and propose is not None

        def compile() -> Batched:
            if density.is_compiled and propose:
                loop = partial(run, propose, density.model.log_density, self.capacity)
                return Batched(loop, (density.data, settings, np.int64(0), np.int64(0)), (key, here))
            own = key, here, _refused(here)
            return Batched(partial(turn, propose or _stay), (settings, np.int64(0)), own, alone=np.inf)

        self._batched = density.kernel(name, compile)
        self.engine, self.reason = (self._batched.engine, self._batched.reason) if self._is_fused else ("python", "")

    def __call__(self, settings: Any, keys: np.ndarray, here: Here, first: int, count: int) -> Record:
        """The records `(chain, count, ...)` of `count` transitions."""
        if self._is_fused:
            records = self._batched((self._density.data, settings, np.int64(first), np.int64(count)), (keys, here))
            self._density.evaluations += len(keys) * count
            return jax.tree.map(lambda array: array[:, :count], records)
        trial, rows = _refused(here), []
        for number in range(first, first + count + 1):
            here, chance, (position, log_ratio, tag) = self._batched((settings, np.int64(number)), (keys, here, trial))
            rows.append(Record(here, trial, chance))
            if number < first + count:
                if self._in_python:
                    position, log_ratio = self._in_python(keys, number, here.position)
                trial = Trial(position, self._density.values(position), log_ratio, tag)
        return jax.tree.map(lambda *arrays: np.stack(arrays, axis=1), *rows[1:])


def _refused(here: Here) -> Trial:
    count = len(here.lp)
    return Trial(here.position, np.full(count, -np.inf), np.zeros(count), np.zeros(count, int))


def nearest_undefined(old: np.ndarray, trials: Trial, distance: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Of the row `old`, if any, and the trials at which the density was NaN or +inf: the first of the nearest."""
    if not (undefined := ~(trials.lp < np.inf)).any():
        return old
    rows = np.concatenate([old, trials.position.swapaxes(0, 1)[undefined.T]])
    return rows[[np.argmin(np.nan_to_num(distance(rows), nan=np.inf))]]
