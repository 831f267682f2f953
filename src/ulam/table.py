"""`Table`: a joint or conditional law of a few named variables."""

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ulam.core.errors import InputError
from ulam.core.inputs import signature_of
from ulam.core.sheets import Sheet, Shown, abridged
from ulam.stats.shares import as_shares, as_weights, is_whole_of_one

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_ENTRIES = 1 << 27


class Table(Shown):
    """`probabilities` has an axis for each of the `variables`: their names, or a dict from names to their values.

    With `conditions`, it is the law of the other variables for each value of those. Tables multiply by the chain rule.

    >>> ill = Table([0.99, 0.01], {"ill": [False, True]})
    >>> test = Table([[0.95, 0.05], [0.1, 0.9]], {"ill": [False, True], "test": ["-", "+"]}, conditions="ill")
    >>> round((ill * test).given(test="+").probability(ill=True), 3)
    0.154
    """

    def __init__(self, probabilities: ArrayLike, variables: Any, *, conditions: str | Iterable[str] = ()) -> None:
        weights = as_weights("probabilities", probabilities, _MOST_ENTRIES)
        self.variables = _variables(variables, weights.shape)
        self.conditions = self._names(conditions)
        if not self.conditions:
            weights = as_shares("probabilities", weights)
        else:
            sums = weights.sum(axis=self._axes(self._outcomes), keepdims=True)
            for place in np.argwhere(abs(sums - 1) > 1e-9):
                case = {
                    name: values[k]
                    for (name, values), k in zip(self.variables.items(), place)
                    if name in self.conditions
                }
                if not is_whole_of_one(weights[self._index(case)]):
                    raise InputError(
                        f"The probabilities given {case} must sum to 1, but sum to {sums[tuple(place)]:.6g}."
                    )
            weights /= sums
        self.probabilities = weights
        weights.flags.writeable = False

    @classmethod
    def _of(cls, probabilities: np.ndarray, variables: dict[str, tuple], conditions: Iterable[str]) -> Table:
        table = cls.__new__(cls)
        table.probabilities, table.variables = np.array(probabilities), variables
        table.conditions = tuple(name for name in variables if name in conditions)
        table.probabilities.flags.writeable = False
        return table

    @classmethod
    def from_data(cls, frame: Any) -> Table:
        """The frequencies in a DataFrame, or a dict of columns. Each column is a variable, with its values in order."""
        import pandas as pd

        try:
            frame = pd.DataFrame(frame)
        except (ValueError, TypeError) as error:
            raise InputError(f"frame must be a DataFrame or a dict of equally long columns, but: {error}.") from None
        if frame.empty or frame.columns.has_duplicates:
            raise InputError("frame must have some rows, and a different name for each column.")
        if (is_missing := frame.isna()).any(axis=None):
            row, column = np.argwhere(is_missing.to_numpy())[0]
            raise InputError(
                f"The data must be whole, but {frame.columns[column]} is missing in row {row}. Drop or fill it."
            )
        columns = {str(name): pd.Categorical(column) for name, column in frame.items()}
        shape = _fitting(len(column.categories) for column in columns.values())
        counts = np.bincount(
            np.ravel_multi_index([column.codes for column in columns.values()], shape), minlength=math.prod(shape)
        )
        return cls(
            counts.reshape(shape) / len(frame), {name: column.categories.tolist() for name, column in columns.items()}
        )

    def __repr__(self) -> str:
        return self._sheet().text(str.ljust)

    def _case(self, k: int) -> list[str]:
        return [
            str(values[j]) for values, j in zip(self.variables.values(), np.unravel_index(k, self.probabilities.shape))
        ]

    def _sheet(self) -> Sheet:
        title = f"P({', '.join(self._outcomes)}{' | ' * bool(self.conditions)}{', '.join(self.conditions)})"
        chances = self.probabilities.ravel()
        return Sheet(
            "", abridged([*self.variables, title], len(chances), lambda k: [*self._case(k), f"{chances[k]:.6g}"])
        )

    def plot(self) -> Figure:
        """A bar for each entry."""
        from ulam.plots import estimates

        return estimates.bars(lambda k: ", ".join(self._case(k)), self.probabilities.ravel(), ", ".join(self.variables))

    @property
    def _outcomes(self) -> tuple[str, ...]:
        return tuple(name for name in self.variables if name not in self.conditions)

    def _names(self, names: Any) -> tuple[str, ...]:
        listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
        if any(not isinstance(name, str) or name not in self.variables for name in listed) or len(set(listed)) < len(
            listed
        ):
            raise InputError(f"Variables must be different ones of {list(self.variables)}, but are {list(listed)}.")
        return listed

    def _axes(self, names: Iterable[str]) -> tuple[int, ...]:
        return tuple(map(list(self.variables).index, names))

    def _index(self, case: Mapping[str, Any]) -> tuple[Any, ...]:
        for name in self._names(case):
            if not isinstance(case[name], Hashable) or case[name] not in self.variables[name]:
                raise InputError(f"{name} has the values {self.variables[name]!r:.80}, but not {case[name]!r:.60}.")
        return tuple(
            values.index(case[name]) if name in case else slice(None) for name, values in self.variables.items()
        )

    def aligned(self, variables: Mapping[str, tuple]) -> np.ndarray:
        """The probabilities with an axis for each of these variables, and their values in that order."""
        array = self.probabilities
        for axis, (name, values) in enumerate(self.variables.items()):
            if set(values) != set(variables.get(name, ())):
                raise InputError(
                    f"{name} must have the same values in both, but has {values!r:.60} and {variables.get(name)!r:.60}."
                )
            array = array if values == variables[name] else array.take([values.index(x) for x in variables[name]], axis)
        array = array.transpose(self._axes(name for name in variables if name in self.variables))
        return array.reshape([len(values) if name in self.variables else 1 for name, values in variables.items()])

    def joint(self, *groups: Any) -> np.ndarray:
        """The probabilities with one axis for each group of names, and the other variables summed out."""
        if self.conditions:
            raise InputError(
                f"This needs a joint law, but the table is conditional on {self.conditions}. Multiply by their law."
            )
        named = list(map(self._names, groups))
        shape = [math.prod(len(self.variables[name]) for name in group) for group in named]
        return self.marginal(*itertools.chain(*named)).probabilities.reshape(shape)

    def marginal(self, *names: str) -> Table:
        """The law of these variables, in this order. A conditional table keeps its conditions."""
        kept = (*(name for name in self.conditions if name not in names), *self._names(names))
        array = self.probabilities.transpose(
            self._axes([*kept, *(name for name in self.variables if name not in kept)])
        )
        summed = array.sum(axis=tuple(range(len(kept), array.ndim)))
        return self._of(summed, {name: self.variables[name] for name in kept}, self.conditions)

    def _conditioned(
        self, array: np.ndarray, variables: dict[str, tuple], conditions: Iterable[str], case: str
    ) -> Table:
        sums = array.sum(axis=tuple(k for k, name in enumerate(variables) if name not in conditions), keepdims=True)
        if not np.all(sums > 0):
            raise InputError(f"A condition must be possible, but {case} has probability 0.")
        return self._of(array / sums, variables, conditions)

    def given(self, /, **values: Any) -> Table:
        """The law of the other variables, once these are known. That is Bayes' rule."""
        others = {name: each for name, each in self.variables.items() if name not in values}
        return self._conditioned(self.probabilities[self._index(values)], others, self.conditions, str(values))

    def conditional(self, *names: str) -> Table:
        """The law of the other variables for each value of these. Where those values cannot happen, it is flat."""
        conditions = {*self.conditions, *self._names(names)}
        is_impossible = self.probabilities.sum(axis=self._axes(self.variables.keys() - conditions), keepdims=True) == 0
        return self._conditioned(self.probabilities + is_impossible, self.variables, conditions, "")

    def probability(self, event: Callable[..., Any] | None = None, /, **values: Any) -> float:
        """The chance that variables have these values, and that `event`, a function of some by name, is true."""
        names = self._names(signature_of(event).parameters) if event else ()
        kept = [*names, *(name for name in self._names(values) if name not in names)]
        chances = self.joint(*kept)
        counts = np.zeros(chances.shape, bool)
        counts[self.marginal(*kept)._index(values)] = True
        if event:
            for place in np.argwhere(counts):
                counts[tuple(place)] = event(**{name: self.variables[name][k] for name, k in zip(names, place)})
        return min(1.0, float(chances[counts].sum()))

    def independent(self, a: Any, b: Any, *, given: Any = (), rtol: float = 1e-9) -> bool:
        """Whether `a` and `b`, each a name or several, are independent, perhaps once `given` is known."""
        joint = self.joint(given, a, b)
        product = joint.sum(axis=1, keepdims=True) * joint.sum(axis=2, keepdims=True)
        return bool(np.allclose(joint * joint.sum(axis=(1, 2), keepdims=True), product, rtol=rtol, atol=0))

    def __mul__(self, other: Table) -> Table:
        if not isinstance(other, Table):
            return NotImplemented
        mine, theirs = set(self._outcomes), set(other._outcomes)
        if twice := mine & theirs:
            raise InputError(
                f"Only one of two tables may give the law of {sorted(twice)}. Make the other conditional on it."
            )
        variables = self.variables | {
            name: values for name, values in other.variables.items() if name not in self.variables
        }
        _fitting(map(len, variables.values()))
        product, conditions = self.aligned(variables) * other.aligned(variables), variables.keys() - mine - theirs
        table = self._of(product, variables, conditions)
        if not np.allclose(product.sum(axis=table._axes(table._outcomes)), 1):
            raise InputError("Each of these tables is conditional on the other, so their product is no law.")
        return table


def _fitting(lengths: Iterable[int]) -> tuple[int, ...]:
    if (entries := math.prod(shape := tuple(lengths))) > _MOST_ENTRIES or len(shape) > 32:
        raise InputError(
            f"A table may have at most {_MOST_ENTRIES:,} entries and 32 variables, but this has {entries:,}."
        )
    return shape


def _variables(given: Any, shape: tuple[int, ...]) -> dict[str, tuple]:
    names = [given] if isinstance(given, str) or not isinstance(given, Iterable) else list(given)
    if len(names) != len(shape) or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise InputError(
            f"variables must have a different name for each of the {len(shape)} axes, but is {given!r:.80}."
        )
    variables = {}
    for name, length in zip(names, shape):
        values = given[name] if isinstance(given, Mapping) else range(length)
        values = tuple(values.tolist() if hasattr(values, "tolist") else values) if isinstance(values, Iterable) else ()
        if len(values) != length or not all(isinstance(x, Hashable) for x in values) or len(set(values)) < length:
            raise InputError(f"{name} must have {length} different values, as its axis does, but has {values!r:.60}.")
        variables[name] = values
    return variables
