"""`MarkovField`: a law of whole numbers, given by tables over a few of them each."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ulam.core.devices import on_device
from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import Estimate
from ulam.core.inputs import deadline_after, generator, number_between, path_to_read
from ulam.core.progress import Progress
from ulam.fields import building
from ulam.fields.exact import Elimination
from ulam.fields.factors import MOST_ENTRIES, Factors
from ulam.integration.goal import Goal
from ulam.io import uai
from ulam.mcmc.methods import Gibbs


class MostProbable(NamedTuple):
    state: np.ndarray
    log_density: float  # without the constant
    is_exact: bool  # If not, it is the best that annealing found.
    problems: tuple[Problem, ...] = ()


class MarkovField:
    """Variable `i` has the values 0 to `sizes[i] - 1`, and the log density is a sum of factors.

    A factor is a pair: some variables, and a table of log potentials with an axis for each. `-inf` forbids. A field
    goes to `sample`, `expect` and `log_z` in the place of a density and its space.

    >>> agree = np.log([[3, 1], [1, 3]])
    >>> field = MarkovField([2, 2, 2], [((0, 1), agree), ((1, 2), agree)])
    >>> field.observe({0: 1}).marginals().value[2]
    array([0.375, 0.625])
    """

    def __init__(self, sizes: ArrayLike, factors: Iterable[tuple[Any, ArrayLike]]) -> None:
        self._factors = building.from_factors(sizes, factors)

    @classmethod
    def _of(cls, factors: Factors) -> MarkovField:
        field = cls.__new__(cls)
        field._factors = factors
        return field

    @classmethod
    def pairwise(cls, unary: ArrayLike, edges: ArrayLike, tables: ArrayLike) -> MarkovField:
        """From log potentials `(n, k)`, pairs of variables `(m, 2)`, and their tables: `(k, k)` or `(m, k, k)`."""
        return cls._of(building.pairwise(unary, edges, tables))

    @classmethod
    def ising(cls, h: ArrayLike, edges: ArrayLike, couplings: ArrayLike) -> MarkovField:
        """Spins with log p = Σ hᵢsᵢ + Σ Jsᵢsⱼ, for one coupling J or one for each edge. Value 0 is −1, and 1 is +1."""
        return cls._of(building.ising(h, edges, couplings))

    @classmethod
    def read(
        cls, path: str | os.PathLike[str], evidence: str | os.PathLike[str] | Mapping[int, int] | None = None
    ) -> MarkovField:
        """From a model file of the UAI competitions, with an evidence file or a dict."""
        field = cls(*uai.read_model(path_to_read("path", path), MOST_ENTRIES))
        if evidence is None:
            return field
        if not isinstance(evidence, Mapping):
            evidence = uai.read_evidence(path_to_read("evidence", evidence), field.sizes)
        return field.observe(evidence)

    @property
    def sizes(self) -> np.ndarray:
        return self._factors.sizes.copy()

    def __repr__(self) -> str:
        sizes, count = self._factors.sizes, sum(len(group.scopes) for group in self._factors.groups)
        values = sizes.max() if sizes.min() == sizes.max() else f"{sizes.min()} to {sizes.max()}"
        variables, factors = (
            f"{n:,} {noun}{'s' * (n != 1)}" for n, noun in ((len(sizes), "variable"), (count, "factor"))
        )
        return f"MarkovField({variables} with {values} values, {factors} joining them)"

    def observe(self, evidence: Mapping[int, int]) -> MarkovField:
        """A field with the same variables, of which these have the given values.

        Its constant is the total weight of the states that fit: for a Bayesian network, the chance of the evidence.
        """
        return self._of(self._factors.observe(building.evidence_for(self._factors.sizes, evidence)))

    def log_density(self, state: ArrayLike) -> Any:
        """Of a state `(n,)` or of states `(..., n)`, without the constant."""
        return self._factors.log_density(building.states_for(self._factors, state))

    def marginals(
        self,
        *,
        atol: float = 0.01,
        method: Gibbs | None = None,
        max_evaluations: int | None = None,
        rng: Any = None,
        progress: bool | None = None,
        device: str | None = None,
        max_seconds: float | None = None,
    ) -> Estimate:
        """The law of each variable, as `(n, largest size)`, with no error above `atol`.

        It is exact if the field is narrow enough for variable elimination, unless `method=ulam.Gibbs()`.
        """
        deadline, generated = deadline_after(max_seconds), generator(rng)
        with on_device(device), Progress(progress) as report:
            goal = Goal.of(0, number_between("atol", atol), max_evaluations, deadline, report)
            if elimination := self._elimination(method):
                return elimination.marginals()
            from ulam.gibbs import estimates

            estimate = estimates.marginals(self._factors, goal, generated)
        announce(estimate.problems)
        return estimate

    def most_probable(
        self,
        *,
        method: Gibbs | None = None,
        rng: Any = None,
        progress: bool | None = None,
        max_seconds: float | None = None,
    ) -> MostProbable:
        """Exactly if the field is narrow enough, and otherwise, or with `method=ulam.Gibbs()`, by annealing."""
        deadline, generated, problems = deadline_after(max_seconds), generator(rng), list[Problem]()
        if elimination := self._elimination(method):
            state = elimination.most_probable()
        else:
            from ulam.gibbs import annealing

            with Progress(progress) as report:
                state, problems = annealing.best_state(self._factors, Goal(0, None, None, deadline, report), generated)
        announce(problems)
        return MostProbable(state.astype(int), float(self.log_density(state)), bool(elimination), tuple(problems))

    def _elimination(self, method: Any) -> Elimination | None:
        if method not in (None, Gibbs()):
            raise InputError(f"method must be None or ulam.Gibbs() here, but is {method!r}.")
        return None if method else Elimination.of(self._factors)


def factors_of(density: Any) -> Factors | None:
    return density._factors if isinstance(density, MarkovField) else None
