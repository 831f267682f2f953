"""Look for further modes of the reals, with the whole numbers held at their values in one chain."""

from collections.abc import Callable, Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ulam.core.space import Space
from ulam.mcmc.metric import Metric
from ulam.smc import law, search
from ulam.smc.scout import efforts
from ulam.targets.density import Density, Searchable
from ulam.targets.terrain import Means


class Held(Searchable):
    def __init__(self, density: Density, position: np.ndarray) -> None:
        space = density.space
        super().__init__(Space({name: domain for name, domain in space.domains.items() if name not in space.whole}))
        self._density, self._position, self._is_real = density, position, space.counts == 0
        self.is_compiled, self.data = density.is_compiled, (density.data, position[~self._is_real].astype(np.int64))
        if model := density.model:
            self.model = SimpleNamespace(value_and_gradient=lambda data, free: model.split_gradient(*data, free))

    @property
    def means(self) -> Means:
        return self._density.means

    def with_whole(self, free: np.ndarray) -> np.ndarray:
        rows = np.tile(self._position, (len(free), 1))
        rows[:, self._is_real] = free
        return rows

    def probe(self, free: np.ndarray, with_gradients: bool) -> tuple[np.ndarray, np.ndarray]:
        self.evaluations += len(free)
        values, gradients = self._density.probe(self.with_whole(free), with_gradients)
        return values, gradients[:, self._is_real] if with_gradients else gradients

    def values(self, free: np.ndarray) -> np.ndarray:
        return self.probe(free, False)[0]

    def evaluate(self, free: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.probe(free, True)

    def kernel[Item](self, key: Hashable, make: Callable[[], Item]) -> Item:
        return self._density.kernel(("held", key), make)


def other_modes(density: Density, position: np.ndarray, metric: Metric, has_gradient: bool, rng: Any) -> np.ndarray:
    """The summits, as whole positions, of the modes that matter beside the one that this position is in."""
    held, here = Held(density, position), position[None, density.space.counts == 0]
    if held.space.size > search.LARGEST:
        return position[None][:0]
    density.forget([position])  # What else is at hand depends on the clock, and the calls must not.
    finder = search.Search(held, has_gradient, here[:0], rng)
    with np.errstate(all="ignore"):
        own = finder.summit(here, held.values(here), law.of_metric(metric))
        modes = finder.run([own], *efforts(held, 0, is_thorough=True))[1:] if own else []
    return held.with_whole(np.reshape([mode.summit for mode in modes], (-1, held.space.size)))
