"""Temper particles from one mode's cover to the density: reweigh, resample, move (Del Moral and others, 2006).

Every state of the moves' chains becomes a particle, so none is wasted (Dau and Chopin, 2022). Islands never exchange
particles, so each gives an independent estimate of the mass.
"""

import math
from typing import NamedTuple

import numpy as np

from ulam.exact.search import usable
from ulam.mcmc.metropolis import Here
from ulam.smc import bridge, moving
from ulam.smc.cover import Mixture
from ulam.smc.moving import LEGS, Tuning
from ulam.smc.tempered import Tempered
from ulam.stats import weights
from ulam.targets.density import Density

ISLANDS = 16
_KEPT_WORTH, _LAST_WORTH = 0.5, 0.04  # of the particles, at each stage
_GOOD = 0.6  # A cover whose own draws are worth this much needs no moves.
_MOST_STAGES, _MOST_SETTLING = 400, 16
_REACH = 4.0  # the log of a weight, over the mean
_FORGOTTEN = 0.01, 0.05  # a correlation times the share of the mass, if the density is compiled and if not


class Population(NamedTuple):
    position: np.ndarray  # (island, particle, size)
    lp: np.ndarray
    ratio: np.ndarray  # of the density to the mixture's, in logs
    log_weight: np.ndarray  # An island's mean weight estimates the constant at this beta.
    undefined_at: np.ndarray  # one row, or none
    tuning: Tuning = Tuning()
    beta: float = 0.0
    stages: int = 0  # of moves
    settling: int = 0  # those among them at a beta of 1
    memory: float = 1.0  # how much the particles recall of where they were before those
    last_step: np.ndarray = np.empty(0)  # the log weights that took them to 1
    last_length: float = 0.0  # of that step in beta
    beyond: float = 0.0  # the share of the settled particles that are where that step would seldom have put any
    is_done: bool = False

    @staticmethod
    def none() -> Population:
        nothing = np.empty(0)
        return Population(nothing, nothing, nothing, nothing, nothing, is_done=True)

    @property
    def is_stuck(self) -> bool:
        return self.settling >= _MOST_SETTLING

    @property
    def log_masses(self) -> np.ndarray:
        """For each island."""
        return weights.log_sums(self.log_weight) - math.log(self.log_weight.shape[1])


class Tempering(NamedTuple):
    density: Density
    has_gradient: bool
    mixture: Mixture
    label: int
    is_covered: bool  # whether the cover's own draws are known to reach all of the mode
    is_final: bool  # whether the particles will be kept
    is_crowded: bool  # whether it holds many modes, between which no particle will move

    def begin(self, count: int, rng: np.random.Generator) -> Population:
        cover = self.mixture.covers[self.label]
        lp = self.density.values(position := cover.draw(count, rng))
        undefined_at = position[~(lp < np.inf)]
        radii = cover.laws[0].radii(undefined_at)
        undefined_at = undefined_at[radii < min(radii.min(initial=np.inf) * 1.001, position.shape[1] + 16)][:1]
        log_weight = np.full((ISLANDS, count // ISLANDS), self.mixture.log_shares[self.label])
        return self._reweighed(Population(*self._placed(position, usable(lp)), log_weight, undefined_at))

    def _placed(self, position: np.ndarray, lp: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        ratio = usable(lp - Tempered(self.density, self.mixture, self.label, 0).terms(position)[1])
        return position.reshape(ISLANDS, -1, position.shape[1]), lp.reshape(ISLANDS, -1), ratio.reshape(ISLANDS, -1)

    def _reweighed(self, old: Population) -> Population:
        ratios = old.ratio[old.ratio > max(-1e15, old.ratio.max() - 1e12)]  # Below lies a stand-in for −inf.
        if not len(ratios):
            return old._replace(log_weight=old.ratio, beta=1.0, is_done=True)
        step = left = 1 - old.beta
        worth = weights.effective_size(left * ratios) / len(ratios)
        is_simple = not self.density.is_compiled or len(self.mixture.covers[self.label].laws) == 1
        is_direct = not old.stages and (self.is_covered or (is_simple and worth > _GOOD))
        is_direct = is_direct and not weights.heavy_tail(weights.normalised(ratios))
        # The last step is measured from both of its ends, so it may be much longer than the others.
        is_last = worth > max(_LAST_WORTH, 12 / len(ratios)) and not self.is_crowded
        if not (is_direct or is_last or worth > _KEPT_WORTH or old.stages >= _MOST_STAGES):
            step = _longest_step(ratios, left)
        beta, last_step = (old.beta + step, old.last_step) if step < left else (1.0, step * old.ratio)
        new = old._replace(log_weight=old.log_weight + step * old.ratio, beta=beta, is_done=is_direct)
        return new._replace(last_step=last_step, last_length=step)

    def _moved(self, start: Here, old: Population, rng: np.random.Generator) -> tuple[np.ndarray, Tuning]:
        target = Tempered(self.density, self.mixture, self.label, old.beta)

        def log_share(position: np.ndarray) -> np.ndarray:
            is_needed = old.beta == 1 and len(self.mixture.covers) > 1
            return np.subtract(*target.terms(position)) if is_needed else np.zeros(len(position))

        kind, cover = moving.ByGradients if self.has_gradient else moving.ByValues, self.mixture.covers[self.label]
        if old.beta == 1:  # Most moves are made here, and the density by itself costs far less.
            return moving.move(kind(self.density, cover, old.tuning), start, old.tuning, log_share, rng)
        start = start._replace(lp=target.given(*start))
        moved = moving.move(kind(target, cover, old.tuning), start, old.tuning, log_share, rng)
        self.density.evaluations += target.evaluations * target.is_compiled
        return moved

    def stage(self, old: Population, rng: np.random.Generator) -> Population:
        (_, count, size), log_masses = old.position.shape, old.log_masses
        # An island that has died out borrows particles, which keep its weight of zero.
        homes = np.where(log_masses > -np.inf, np.arange(ISLANDS), log_masses.argmax())
        rows = np.tile(np.arange(LEGS - 1, count, LEGS), (ISLANDS, 1))  # Once at 1, the chains go on from their ends.
        if not old.settling:
            rows = np.array([weights.in_order(old.log_weight[home], count // LEGS, rng) for home in homes])
        chosen = homes[:, None], rows
        start = Here(old.position[chosen].reshape(-1, size), old.lp[chosen].ravel())
        moved, tuning = self._moved(start, old, rng)
        flat = moved.reshape(-1, size)
        position, lp, ratio = self._placed(flat, usable(self.density.values(flat)))
        log_weight = np.repeat(log_masses[:, None], count, axis=1)
        new = old._replace(position=position, lp=lp, ratio=ratio, log_weight=log_weight, stages=old.stages + 1)
        paths = np.dstack([old.ratio[chosen], ratio.reshape(ISLANDS, -1, LEGS)])
        correlation = _correlations(paths[..., :-1].reshape(-1, 1), paths[..., 1:].reshape(-1, 1))
        if old.beta < 1:
            return self._reweighed(
                new._replace(tuning=tuning.after(correlation, 16 + 4 * size * (not self.has_gradient)))
            )
        # A long arm of a mode gains its weight only as beta reaches 1, where no weighing can find it. Chains must.
        recall = 0.0 if self.is_crowded else _correlations(start.position, moved[:, -1])
        longer = tuning.after(max(correlation, recall ** (1 / LEGS)), 24 if self.has_gradient else 64 + 16 * size)
        tuning = tuning._replace(length=max(longer.length, tuning.length))
        new = new._replace(settling=old.settling + 1, memory=old.memory * max(recall, 0.25), tuning=tuning)
        return self._if_settled(new, drifts=(paths[..., -1] - paths[..., 0]).mean(axis=1))

    def _if_settled(self, population: Population, drifts: np.ndarray) -> Population:
        """Finish, if the chains have forgotten their starts and the islands' ratios have stopped drifting."""
        # The lighter a mode is, the less its faults matter.
        forgotten = min(0.9, _FORGOTTEN[not self.density.is_compiled] / math.exp(self.mixture.log_shares[self.label]))
        is_level = abs(drifts.mean()) <= 0.8 * drifts.std() or forgotten > 0.5
        done = _bridged(population)
        # If the chains keep finding nothing that the weights had not, it matters little how slowly they move.
        if population.is_stuck or (is_level and done.beyond < 0.002 and done.settling >= _MOST_SETTLING / 3):
            return done
        # If they have found much, there is likely to be more.
        needed = forgotten**2 if done.beyond > 0.02 and self.is_final else forgotten
        return done if is_level and done.memory < needed else population


def _bridged(settled: Population) -> Population:
    """With the last step of beta measured from both of its ends."""
    before, after = settled.last_step, settled.last_length * settled.ratio
    log_factor, of_before, of_after = bridge.solve(before, after, after.size / LEGS)
    # Dividing by each island's own mean would bias it, so that is linearised about the mean of all.
    backward = weights.normalised(weights.log_sums(of_after)) * ISLANDS
    forward = weights.log_sums(of_before) - weights.log_sum(of_before) + math.log(ISLANDS)
    as_weighed = weights.log_sums(before) - math.log(before.shape[1])
    change = np.nan_to_num(log_factor + forward + np.log(np.maximum(2 - backward, 0.1)) - as_weighed)
    beyond = float(np.mean(after > log_factor + _REACH))
    return settled._replace(log_weight=settled.log_weight + change[:, None], beyond=beyond, is_done=True)


def _longest_step(ratios: np.ndarray, most: float) -> float:
    low, high = math.log(min(most, 0.1 / np.ptp(ratios))), math.log(most)
    while high - low > 0.05:
        middle = (low + high) / 2
        is_short = weights.effective_size(math.exp(middle) * ratios) > _KEPT_WORTH * len(ratios)
        low, high = (middle, high) if is_short else (low, middle)
    return math.exp(low)


def _correlations(before: np.ndarray, after: np.ndarray) -> float:
    """The largest among the columns, less what chance adds to it."""
    before, after = (each - each.mean(axis=0) for each in (before, after))
    before, after = (np.clip(each / (abs(each).mean(axis=0) + 1e-300), -6, 6) for each in (before, after))
    largest = ((before * after).sum(axis=0) / np.sqrt((before**2).sum(axis=0) * (after**2).sum(axis=0) + 1e-300)).max()
    return max(0.0, float(largest - (1 - largest**2) * math.sqrt(2 * math.log(before.shape[1]) / len(before))))
