"""Look over the warm-up of Markov chains for signs of separate modes."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ulam.core.space import Space
from ulam.mcmc.sampler import Chunk, generator_at, spread_between
from ulam.smc import gaps, law, search
from ulam.smc.clouds import Cloud, is_same, polished
from ulam.smc.search import Effort, Mode, Search
from ulam.stats.weights import normalised
from ulam.targets.density import Density, Searchable

_FEW = 16  # dimensions
_FEWEST_DRAWS, _MOST_DRAWS = 6, 1024


@dataclass
class Scout:
    """If it is `thorough`, the search may cost as much as the chains' warm-up did. Otherwise, a small part of that."""

    density: Density
    has_gradient: bool
    hints: np.ndarray  # free coordinates
    is_thorough: bool

    def review(self, state: Any, window: Chunk) -> tuple[list[Mode], int]:
        """The modes, and how many of them, at the front, have chains in them. None while it is too soon to tell."""
        (chains, length, size), is_over = window.positions.shape, not state.plan.stage
        # Chains that move slowly along one curved ridge also lie apart, for a while.
        patience = 24 if self.has_gradient else 60
        if not is_over and not (state.plan.stage == "settle" and length >= patience):
            return [], 0
        if chains * length < _FEWEST_DRAWS and not self.is_thorough:
            return [], 0
        self.density.forget([state.position])  # What else is at hand depends on the clock, and the calls must not.
        spent = state.transitions * chains * (window.stats["n_steps"].mean() if self.has_gradient else 1)
        step = -(-chains * length // max(_MOST_DRAWS, 8 * size))
        points, lp = window.positions[:, ::step].reshape(-1, size), window.stats["lp"][:, ::step].ravel()
        groups, is_long = [np.arange(len(lp))], length >= 3 * patience
        with np.errstate(all="ignore"):
            # An ensemble may have learnt to jump between modes, so its chains can agree and yet be in several.
            # In many dimensions, modes can lie far apart though no one coordinate shows it.
            if (is_over and (not self.has_gradient or size > _FEW)) or _are_apart(window.positions):
                groups = gaps.split(self.density.values, points, lp, by_height=is_long)
            # A lone chain is more likely to be on its way than to have a mode to itself.
            if not is_over and (len(groups) == 1 or not (is_long or sorted(map(len, groups))[-2] > 0.15 * len(lp))):
                return [], 0
            clouds = [Cloud(points[rows], lp[rows]) for rows in groups]
            return self._modes(state, clouds, spent)

    def _modes(self, state: Any, clouds: list[Cloud], spent: float) -> tuple[list[Mode], int]:
        prior = law.of_metric(state.metric) if self.has_gradient else None
        if self.density.space.size > search.LARGEST:
            return [cloud.fitted(prior) for cloud in clouds], len(clouds)
        hints = self.hints[np.isfinite(self.hints).all(axis=1)]
        finder = Search(self.density, self.has_gradient, hints, generator_at(state))
        # Nearly always there is one mode, and then a rough law will do.
        if is_rough := prior is not None and len(clouds) == 1 and not self.is_thorough:
            known = [Mode.of_draws(law.resized(prior, clouds[0].points), *clouds[0])]
        else:
            known = polished(clouds, prior, finder) if len(clouds) > 1 else [clouds[0].fitted(prior)]
        if len(known) == 1 and state.plan.stage:
            return [], 0
        modes = finder.run(known, *efforts(self.density, spent, self.is_thorough))
        if len(known) == 1 < len(modes):
            # Chains on a long ridge may not have been to its top yet.
            cloud, others = clouds[0], modes[1:]
            top = finder.summit(*cloud, known[0].law)
            others = [mode for mode in others if not is_same(cloud.lp.max(), top, _level(mode, known[0], cloud), mode)]
            modes = [cloud.fitted(prior) if is_rough else known[0], *others]
        return modes, len(known)


def efforts(density: Searchable, spent: float, is_thorough: bool) -> tuple[Effort, Effort]:
    """For the first round of the search, and for any later ones, after a warm-up of so many evaluations."""
    if not density.is_compiled:
        later = Effort(0.1 * spent + 300, 256, 16)
        return later if is_thorough else Effort(0.05 * spent + 100, 256, 8), later
    cheap = (1 << 23) / (density.means.work + 100)
    later = Effort(spent + 4 * cheap, 1024, 48)
    return later if is_thorough else Effort(0.2 * spent + cheap, 256, 12), later


def _level(found: Mode, known: Mode, cloud: Cloud) -> float:
    """Only a summit in the midst of the draws can be a spike. Any other is where they are still heading."""
    return found.height if known.surrounds(found.summit[None])[0] else cloud.lp.max()


def _are_apart(positions: np.ndarray) -> bool:
    """In some coordinate, or in their distance from the middle."""
    deviations = positions - positions.mean(axis=(0, 1))
    deviations /= abs(deviations).mean(axis=(0, 1))
    return spread_between(np.dstack([deviations, np.sqrt(np.vecdot(deviations, deviations))])) > 2


def missed(modes: list[Mode], visited: int, space: Space) -> str:
    """A message about the heaviest of the modes that have no chain, if it matters."""
    if len(modes) <= visited:
        return ""
    shares = normalised(np.array([mode.log_mass for mode in modes]))
    if shares[k := visited + int(shares[visited:].argmax())] < search.MATTERS:
        return ""
    return (
        f"There is another mode at {space.describe(modes[k].summit, digits=3)}, with roughly {shares[k]:.2%} of "
        "the mass, and no chain is in it. Leave out method= and draws=, or pass method=ulam.SMC(), to weigh the modes."
    )
