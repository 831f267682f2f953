"""`ECDF`: the empirical distribution function of data, with its errors."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ulam.core.errors import InputError
from ulam.core.inputs import array_shape, generator, number_between, real_array
from ulam.core.sheets import Sheet, Shown
from ulam.stats.shares import as_weights

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Band(NamedTuple):
    """The true function lies between `lower` and `upper` everywhere at once. Each holds from its `x` to the next."""

    x: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    half_width: float


class ECDF(Shown):
    """Call it for the share of the data at or below x.

    `weights` are relative, as importance or survey weights are, so errors go by their effective number, `size`.

    >>> cdf = ECDF([2, 1, 2, 5])
    >>> cdf(2), round(cdf.band(0.95).half_width, 3)
    (0.75, 0.679)
    """

    def __init__(self, data: ArrayLike, weights: ArrayLike | None = None) -> None:
        values = _numbers("data", data)
        if not values.size or values.size != max(values.shape, default=1):
            raise InputError(
                f"data must be a list of numbers, but has shape {values.shape}. Flatten it, or pick a column."
            )
        if weights is None:
            ordered, masses, self.size = np.sort(values, axis=None), None, float(values.size)
        else:
            masses = as_weights("weights", weights)
            if masses.size != values.size or not masses.any():
                raise InputError(
                    f"weights must be {values.size:,} numbers, not all 0, but has "
                    f"{np.count_nonzero(masses):,} above 0 among {masses.size:,}."
                )
            values, masses = values.ravel()[masses.ravel() > 0], masses[masses > 0] / masses.max()
            order = values.argsort()
            ordered, masses, self.size = values[order], masses[order], float(masses.sum() ** 2 / (masses @ masses))
        ends = np.flatnonzero(np.r_[ordered[1:] != ordered[:-1], True])
        sums = ends + 1 if masses is None else np.cumsum(masses)[ends]
        self.values, self._levels = ordered[ends], np.r_[0, sums / sums[-1]]

    def __repr__(self) -> str:
        return f"ECDF({len(self.values):,} distinct values from {self.values[0]:.6g} to {self.values[-1]:.6g})"

    def _sheet(self) -> Sheet:
        rows = [[f"{q:.0%}", f"{self.quantile(q):.6g}"] for q in (0, 0.05, 0.25, 0.5, 0.75, 0.95, 1)]
        return Sheet(repr(self), [["share", "quantile"], *rows])

    def plot(self, level: float = 0.95) -> Figure:
        """The function, with its band."""
        from ulam.plots import laws

        return laws.ecdf(self.values, self._levels, self.band(level).half_width, level)

    def __call__(self, x: ArrayLike) -> Any:
        points = _numbers("x", x)
        # Among many values, a search is quick only if it follows one for a neighbour.
        order: Any = points.argsort(axis=None) if min(points.size, len(self.values)) > 1 << 14 else slice(None)
        shares = np.empty(points.size)
        shares[order] = self._levels[np.searchsorted(self.values, points.ravel()[order], "right")]
        return _plain(shares.reshape(points.shape))

    def standard_error(self, x: ArrayLike) -> Any:
        """√(F(1 − F) / n), at each x by itself."""
        return _plain(np.sqrt((share := self(x)) * (1 - share) / self.size))

    def band(self, level: float = 0.95) -> Band:
        """By the inequality of Dvoretzky, Kiefer and Wolfowitz. With unequal weights it is only approximate."""
        reach = math.sqrt(math.log(2 / (1 - number_between("level", level, 0, 1))) / (2 * self.size))
        return Band(
            np.r_[-np.inf, self.values], (self._levels - reach).clip(0), (self._levels + reach).clip(max=1), reach
        )

    def quantile(self, q: ArrayLike) -> Any:
        """The least value at which the function reaches q."""
        if ((shares := _numbers("q", q)) < 0).any() or (shares > 1).any():
            raise InputError(f"q must be from 0 to 1, but is {q!r:.60}.")
        return _plain(self.values[np.searchsorted(self._levels[1:], shares * (1 - 1e-15))])

    def sample(self, shape: int | Sequence[int] = (), *, rng: Any = None) -> Any:
        """Draws from the data, with replacement."""
        return self.quantile(generator(rng).random(array_shape(shape)))


def _numbers(name: str, value: Any) -> np.ndarray:
    array = real_array(name, value)
    if (is_nan := np.isnan(array) | np.ma.getmaskarray(value)).any():
        raise InputError(
            f"{name} must have no NaN, but has one at position {is_nan.argmax()}. Drop the missing values."
        )
    return array


def _plain(array: Any) -> Any:
    return array if np.ndim(array) else float(array)
