"""What a round of tempering, once for each mode, gives: better covers, or draws."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ulam.smc import gaps
from ulam.smc.cover import Cover, Mixture, Stack, cover, held_out
from ulam.smc.law import Law, fit
from ulam.smc.population import ISLANDS, Population
from ulam.smc.search import MATTERS
from ulam.stats import weights
from ulam.targets.density import Density

_OVERLAP, _DIP = 0.06, 0.5  # a share of the mixture, and a fall in the log density
_LEAST_YIELD = 1 / 128  # draws a particle


class Harvest(NamedTuple):
    """The particles of the modes that are finished. Their weights add up to the estimate of the constant."""

    position: np.ndarray
    lp: np.ndarray
    log_weight: np.ndarray
    label: np.ndarray
    log_masses: np.ndarray  # (mode, island)
    stages: np.ndarray
    is_stuck: np.ndarray
    beyond: np.ndarray

    @staticmethod
    def empty(size: int) -> Harvest:
        reals, wholes = np.empty(0), np.empty(0, int)
        return Harvest(np.empty((0, size)), reals, reals, wholes, np.empty((0, ISLANDS)), wholes, wholes, reals)

    def plus(self, done: Population) -> Harvest:
        count = done.lp.size
        new = Harvest(
            done.position.reshape(count, -1),
            done.lp.ravel(),
            done.log_weight.ravel() - math.log(count),
            np.full(count, len(self.stages)),
            done.log_masses[None],
            np.array([done.stages]),
            np.array([done.is_stuck]),
            np.array([done.beyond]),
        )
        return Harvest(*map(np.concatenate, zip(self, new)))

    @property
    def scatter(self) -> float:
        """The relative variance of an island's mass."""
        return float((weights.normalised(weights.log_sums(self.log_masses.T)) * ISLANDS).var(ddof=1))

    @property
    def doubt(self) -> float:
        """The share of the mass that all islands may have missed alike: half of what only their chains found."""
        return float(weights.normalised(weights.log_sums(self.log_masses)) @ self.beyond / 2)

    def worth(self) -> float:
        """The independent draws that would be as good, for the weights and for the modes' shares."""
        masses = weights.normalised(self.log_masses)
        shares = masses.sum(axis=1)
        variance = ((masses - np.outer(shares, masses.sum(axis=0))) ** 2).sum() * ISLANDS / (ISLANDS - 1)
        for_shares = shares @ (1 - shares) / (1.5 * variance) if variance > 1e-20 else math.inf
        return min(weights.effective_size(self.log_weight), for_shares)

    def draws(self, chains: int, rng: np.random.Generator) -> np.ndarray:
        """Rows `(chain, draw)`, as many as the particles are worth.

        The modes take turns at random. Within each, relatives stay together, where the usual diagnostics see them.
        """
        count = chains * max(1, int(max(self.worth(), _LEAST_YIELD * len(self.lp)) / chains))
        rows = weights.in_order(self.log_weight, count, rng)
        mixed = np.empty_like(rows)
        mixed[np.argsort(rng.permutation(self.label[rows]), kind="stable")] = rows
        return mixed.reshape(chains, -1)


class Refit(NamedTuple):
    stack: Stack
    is_covered: np.ndarray  # for each mode, whether its cover's own draws will do
    is_settled: bool
    has_joined: bool
    unseen: float  # by chains without a gradient
    typical: np.ndarray  # draws from the heaviest mode


class _Group(NamedTuple):
    log_mass: float
    source: int  # the label that gave most of it
    rows: np.ndarray  # of draws


def refit(density: Density, old: Mixture, harvest: Harvest, regroups: bool, rng: np.random.Generator) -> Refit:
    """Drop the modes that do not matter, join those that touch, part any that are two, and cover each afresh."""
    groups = sorted(_groups(density, old, harvest, regroups, rng), key=lambda group: -group.log_mass)
    total = weights.log_sum(harvest.log_weight)
    groups = [group for group in groups if group.log_mass > total + math.log(MATTERS)]
    covers, gains, is_covered, unseen = [], [], [], 0.0
    for log_mass, source, rows in groups:
        points, lp, before = harvest.position[rows], harvest.lp[rows], old.covers[source]
        count = weights.effective_size(harvest.log_weight[harvest.label == source]) / (1 + bool(harvest.stages[source]))
        if regroups and log_mass > groups[0].log_mass - 4:
            new = cover(points, lp, count, before.laws[0], rng)
        else:
            new = Cover.of(fit(points, count, before.laws[0]))
        logs = [each.log_density(points) for each in (before, new)]
        # A single law is fitted to the very points that judge it.
        flattery = 2 * points.shape[1] / count * (len(new.laws) == 1)
        gains.append(float(np.mean((logs[1] - logs[0])[held_out(len(lp))])) - flattery)
        covers.append(new if gains[-1] > 0 else before)
        # The mean weight among draws of the density is the inverse of what the cover's own draws are worth.
        ratios = lp - logs[gains[-1] > 0] - log_mass
        cost = np.exp(np.minimum(ratios, 50)).mean()
        unseen += covers[-1].unseen(ratios) * math.exp(log_mass - total)
        # Where moves are cheap, only a nearly Gaussian mode goes without them.
        limit = 12 if not density.is_compiled else 1.6 if len(covers[-1].laws) == 1 else 0
        is_covered.append(cost < limit and not harvest.is_stuck[source])
    log_masses = np.array([group.log_mass for group in groups])
    # A light mode gets few particles, so a poor cover of it costs little.
    gains = np.array(gains) * np.sqrt(np.exp(log_masses - log_masses[0]))
    is_settled = bool((gains < 0.12).all()) and len(groups) <= len(old.covers)
    has_joined = any(np.ptp(harvest.label[group.rows]) for group in groups)
    return Refit(
        Stack.of(covers, log_masses),
        np.array(is_covered),
        is_settled,
        has_joined,
        unseen,
        harvest.position[groups[0].rows],
    )


def _groups(
    density: Density, old: Mixture, harvest: Harvest, regroups: bool, rng: np.random.Generator
) -> Iterator[_Group]:
    log_masses = weights.log_sums(harvest.log_masses) - math.log(ISLANDS)
    rows = {}
    for k in np.flatnonzero(log_masses > log_masses.max() + 2 * math.log(MATTERS)).tolist():
        own = np.flatnonzero(harvest.label == k)
        rows[k] = own[weights.in_order(harvest.log_weight[own], len(own), rng)]
    for joined in _touching(old, harvest, rows):
        pooled = np.concatenate([rows[k] for k in joined])
        labels, parts = harvest.label[pooled], [np.arange(len(pooled))]
        shares = log_masses[labels] - np.log(np.bincount(labels)[labels])
        if regroups and (len(joined) > 1 or harvest.is_stuck[joined[0]]):
            parts = gaps.split(density.values, harvest.position[pooled], harvest.lp[pooled], by_height=True)
        for part in parts:
            chosen = part[weights.in_order(shares[part], len(part), rng)]
            yield _Group(weights.log_sum(shares[part]), int(np.bincount(labels[chosen]).argmax()), pooled[chosen])


def _touching(mixture: Mixture, harvest: Harvest, rows: dict[int, np.ndarray]) -> list[list[int]]:
    """Sets of labels of one mode: where one's particles lie, another's cover has a say, with no dip between."""
    sets = {k: [k] for k in rows}
    for k, own in rows.items():
        some = own[:: -(-len(own) // 256)]
        logs, lp = mixture.logs(harvest.position[some]), harvest.lp[some]
        says = np.exp(logs - weights.log_sums(logs)[:, None])
        is_level = (lp - lp.mean()) @ says > -_DIP * says.sum(axis=0)
        for other in np.flatnonzero((says.mean(axis=0) > _OVERLAP) & is_level).tolist():
            if other in sets and sets[other] is not sets[k]:
                both = sets[k] + sets[other]
                sets |= dict.fromkeys(both, both)
    return [each for k, each in sets.items() if each[0] == k]


def one_for_all(laws: list[Law]) -> Law:
    """For more modes than could have a law each."""
    means = np.array([law.mean for law in laws])
    factor = np.hstack([(means - means.mean(axis=0)).T, *(law.factor for law in laws)]) / math.sqrt(len(laws))
    scale = 1.5 * np.hypot.reduce(factor, axis=1)
    return Law.of(means.mean(axis=0), scale, np.empty((0, len(scale))), np.empty(0), 8)
