"""`MarkovChain`: a chain on finitely many states, worked out exactly."""

import math
import os
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from ulam.core.errors import InputError, Problem, announce
from ulam.core.inputs import generator, number_between, path_to_read, whole_number
from ulam.core.sheets import Sheet, Shown, abridged
from ulam.io.transitions import read_transitions
from ulam.markov import counting, matrices, powers, solving, structure, walks
from ulam.stats.shares import as_shares, as_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_STEPS = 1 << 30
_MOST_COLUMNS = 12


class MarkovChain(Shown):
    """Row `i` of `matrix`, an array or a SciPy sparse matrix, holds the chances of the moves from state `i`.

    States go in by their labels, which are 0 to n − 1 by default. Vectors come out as arrays in the order of `states`.

    >>> weather = MarkovChain([[0.9, 0.1], [0.5, 0.5]], ["sun", "rain"])
    >>> weather.stationary().round(3), weather.hitting_time("rain").round()
    (array([0.833, 0.167]), array([10.,  0.]))
    """

    counts: Any = None  # of the moves, if it was fitted
    errors: Any = None  # the standard error of each entry, likewise
    problems: tuple[Problem, ...] = ()

    def __init__(self, matrix: Any, states: Iterable[Hashable] | None = None) -> None:
        if hasattr(matrix, "columns") and hasattr(matrix, "index") and set(matrix.columns) == set(matrix.index):
            states = list(matrix.index if states is None else states)
            matrix = matrix.loc[states, states] if set(states) == set(matrix.index) else matrix[list(matrix.index)]
        matrix = matrices.as_matrix(matrix)
        count = matrix.shape[0]
        self.states: Any = (
            range(count)
            if states is None
            else tuple(np.asarray(states).tolist() if hasattr(states, "__array__") else states)
        )
        if len(self.states) != count or (states is not None and len(self._numbers) != count):
            raise InputError(f"states must be {count} different labels, one for each row, but is {self.states!r:.80}.")
        self._matrix = matrices.normalised(matrix, lambda k: f"state {self.states[k]!r}")
        self._work = matrices.for_work(self._matrix)

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> MarkovChain:
        """From a table of text: a matrix, with or without labels, or a list of moves as from, to and probability."""
        matrix, states = read_transitions(path := path_to_read("path", path))
        try:
            return cls(matrix, states)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None

    @classmethod
    def fit(cls, sequences: Any, states: Iterable[Hashable] | None = None) -> MarkovChain:
        """The most likely chain for one sequence of states, or a list of them. It has `counts` and `errors` too."""
        counts, labels = counting.counts_of(sequences, None if states is None else list(states))
        totals = counts.sum(axis=1)
        weights = sparse.diags_array(1 / np.maximum(totals, 1))
        shares = weights @ counts
        errors = (weights @ (shares - shares * shares)).sqrt()
        form = (lambda x: x.toarray()) if len(labels) <= 1000 else sparse.csr_array
        chain = cls(form(shares + sparse.diags_array(1.0 * (totals == 0))), labels)
        chain.counts, chain.errors = form(counts), form(errors)
        if unseen := [labels[k] for k in np.flatnonzero(totals == 0)]:
            message = (
                f"No move from {unseen!r:.80} was seen, so those states were made absorbing. Give longer sequences."
            )
            chain.problems = (Problem("unseen", message),)
        announce(chain.problems)
        return chain

    @property
    def matrix(self) -> Any:
        return self._matrix.copy()

    def __repr__(self) -> str:
        named = ", ".join(map(repr, self.states[:6])) + ", …" * (len(self.states) > 6)
        return f"MarkovChain({len(self.states):,} states: {named})"

    def _sheet(self) -> Sheet:
        corner = self._matrix[:_MOST_COLUMNS, :_MOST_COLUMNS]
        corner = corner.toarray() if sparse.issparse(corner) else corner
        head = ["from \\ to", *map(str, self.states[:_MOST_COLUMNS])]
        rows = abridged(
            head, len(self.states), lambda k: [head[k + 1], *(f"{p:.4g}" for p in corner[k])], range(len(corner))
        )
        return Sheet(f"A Markov chain of {len(self.states):,} states", rows, self.problems or None)

    def plot(self) -> Figure:
        """A diagram of the states by class; or for more than 30, a map of the matrix in order of class."""
        from ulam.plots import chains

        moves = sparse.coo_array(self._matrix, copy=True)
        moves.eliminate_zeros()
        return chains.chain(moves, self.states, self._classes, self.periods)

    @cached_property
    def _numbers(self) -> dict[Any, int]:
        try:
            return {state: k for k, state in enumerate(self.states)}
        except TypeError:
            raise InputError(f"states must be labels such as strings or numbers, but is {self.states!r:.80}.") from None

    def _has(self, state: Any) -> bool:
        if isinstance(self.states, range):
            return isinstance(state, int | np.integer) and 0 <= int(state) < len(self.states)
        return isinstance(state, Hashable) and state in self._numbers

    def _number(self, state: Any) -> int:
        if not self._has(state):
            raise InputError(f"There is no state {state!r:.60} in {self}.")
        return int(state) if isinstance(self.states, range) else self._numbers[state]

    def _labels(self, numbers: np.ndarray) -> list[Any]:
        return [self.states[k] for k in numbers.tolist()]

    def _mask(self, states: Any) -> np.ndarray:
        is_one = self._has(states) or isinstance(states, str) or not isinstance(states, Iterable)
        mask = np.zeros(len(self.states), bool)
        mask[[self._number(state) for state in ([states] if is_one else states)]] = True
        return mask

    def _vector(self, name: str, given: Any, check: Callable[[str, Any], np.ndarray]) -> np.ndarray:
        if isinstance(given, Mapping) or (hasattr(given, "items") and all(map(self._has, given.keys()))):
            given, pairs = np.zeros(len(self.states)), dict(given.items())
            given[[self._number(state) for state in pairs]] = as_weights(name, list(pairs.values()))
        if (vector := check(name, given)).shape != (len(self.states),):
            raise InputError(
                f"{name} must have a number for each of the {len(self.states)} states, but has shape {vector.shape}."
            )
        return vector

    def _law(self, start: Any) -> np.ndarray:
        is_state = self._has(start) or isinstance(start, str) or not isinstance(start, Iterable)
        return self._mask(start) * 1.0 if is_state else self._vector("start", start, as_shares)

    @cached_property
    def _classes(self) -> list[np.ndarray]:
        return structure.recurrent_classes(self._work)

    @property
    def recurrent_classes(self) -> list[list[Any]]:
        """The sets of states that lead to each other and to no others."""
        return list(map(self._labels, self._classes))

    @property
    def transient_states(self) -> list[Any]:
        return self._labels(np.setdiff1d(np.arange(len(self.states)), np.concatenate(self._classes)))

    @property
    def periods(self) -> list[int]:
        """One for each recurrent class."""
        is_sticky = self._work.diagonal() > 0
        return [structure.period(self._work, states, is_sticky) for states in self._classes]

    def _within(self, states: np.ndarray) -> Any:
        return (
            self._work
            if len(states) == len(self.states)
            else matrices.for_work(matrices.part_of(self._work, states, states))
        )

    @property
    def is_reversible(self) -> bool:
        """Whether its stationary laws are in detailed balance, to nine digits."""
        return all(structure.potentials(self._within(states), 1e-9)[1] for states in self._classes if len(states) > 1)

    @cached_property
    def _laws(self) -> tuple[list[np.ndarray], list[Problem]]:
        problems: list[Problem] = []
        return [
            solving.stationary(self._within(x), problems) if len(x) > 1 else np.ones(1) for x in self._classes
        ], problems

    def stationary_distributions(self) -> np.ndarray:
        """A row for each recurrent class. Every stationary law is a mixture of them."""
        if len(self._classes) * len(self.states) > 1 << 28:
            raise InputError(
                f"The chain has {len(self._classes):,} recurrent classes, whose laws would take over 2 GB."
            )
        (laws, problems), table = self._laws, np.zeros((len(self._classes), len(self.states)))
        for row, states, law in zip(table, self._classes, laws):
            row[states] = law
        announce(problems)
        return table

    def stationary(self) -> np.ndarray:
        """The one law that a step leaves as it is."""
        if len(self._classes) > 1:
            named = " and ".join(
                f"{self._labels(states[:6])}{' …' * (len(states) > 6)}" for states in self._classes[:4]
            )
            raise InputError(
                f"The chain has {len(self._classes):,} recurrent classes, so no single stationary law: {named}"
                f"{' and more' * (len(self._classes) > 4)}. Ask for stationary_distributions()."
            )
        return self.stationary_distributions()[0]

    def distribution(self, start: Any, steps: int) -> np.ndarray:
        """The law after so many steps from `start`: a state, a vector, or a dict of states' chances."""
        return powers.advanced(self._work, self._law(start), whole_number("steps", steps, least=0))

    def path_probability(self, path: Iterable[Any]) -> float:
        """The chance of going through these states, given the first."""
        numbers = np.array([self._number(state) for state in path], int) if isinstance(path, Iterable) else []
        if not len(numbers):
            raise InputError(f"path must list at least one state, but is {path!r:.60}.")
        return float(np.prod(self._work[numbers[:-1], numbers[1:]])) if len(numbers) > 1 else 1.0

    def reachable(self, state: Any) -> list[Any]:
        """The states that it leads to in any number of steps, itself included."""
        return self._labels(
            np.flatnonzero(structure.reached(self._work, np.arange(len(self.states)) == self._number(state)))
        )

    def hitting_probability(self, targets: Any) -> np.ndarray:
        """From each state, the chance of ever being in a target: one state, or several."""
        return self._hitting(targets, wants_time=False)

    def hitting_time(self, targets: Any) -> np.ndarray:
        """From each state, the mean number of steps to a target. It is infinite where the chain may never get there."""
        return self._hitting(targets, wants_time=True)

    def _hitting(self, targets: Any, wants_time: bool) -> np.ndarray:
        problems: list[Problem] = []
        result = solving.hitting(self._work, self._mask(targets), wants_time, problems)
        announce(problems)
        return result

    def mixing_time(self, tolerance: float = 0.25) -> float:
        """The fewest steps after which every start is within `tolerance` of the stationary law, in total variation.

        It is infinite unless there is one recurrent class, and that is aperiodic.
        """
        tolerance = number_between("tolerance", tolerance, 1e-13, 1)
        if len(self.states) > powers.MOST_DENSE:
            raise InputError(
                f"mixing_time takes at most {powers.MOST_DENSE:,} states, but there are {len(self.states):,}."
            )
        return powers.mixing_time(self._work, self.stationary(), tolerance) if self.periods == [1] else math.inf

    def metropolize(self, target: Any) -> MarkovChain:
        """The Metropolis–Hastings chain that proposes by this one, for a `target` of weights that need not sum to 1."""
        if not (weights := self._vector("target", target, as_weights)).any():
            raise InputError("target must give some state a weight above 0.")
        moves = matrices.off_diagonal(self._matrix).tocoo()
        back = sparse.csr_array(self._matrix)[moves.col, moves.row] if moves.nnz else moves.data
        with np.errstate(all="ignore"):  # A state of no weight takes every proposal.
            taken = np.where(
                weights[moves.row] > 0, np.fmin(moves.data, weights[moves.col] / weights[moves.row] * back), moves.data
            )
        staying = self._matrix.diagonal() + np.bincount(moves.row, moves.data - taken, len(weights))
        matrix = sparse.csr_array((taken, moves.coords), shape=moves.shape) + sparse.diags_array(staying)
        return MarkovChain(
            matrix if sparse.issparse(self._matrix) else matrix.toarray(),
            None if isinstance(self.states, range) else self.states,
        )

    @cached_property
    def _aliases(self) -> walks.Aliases:
        return walks.aliases_of(self._work)

    def simulate(self, steps: int, start: Any, *, rng: Any = None) -> np.ndarray:
        """An array of `steps + 1` states that begins at `start`, or at a draw from it if that is a law."""
        if (steps := whole_number("steps", steps, least=0)) > _MOST_STEPS:
            raise InputError(f"steps may be at most {_MOST_STEPS:,}, which takes 8 GB, but is {steps:,}.")
        generated = generator(rng)
        first = self._number(start) if self._has(start) else generated.choice(len(self.states), p=self._law(start))
        path = walks.walk(self._aliases, first, steps, generated)
        if isinstance(self.states, range):
            return path
        is_plain = len(set(map(type, self.states))) == 1 and np.isscalar(self.states[0])
        return (np.array(self.states) if is_plain else np.fromiter(self.states, object))[path]
