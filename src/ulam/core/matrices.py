"""The domain of correlation matrices."""

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from ulam.core.domains import MOST_NUMBERS, Domain, spelled
from ulam.core.inputs import check_size, whole_number

_SLACK = 1e-3  # in a matrix that was typed


class Correlation(Domain):
    """A free coordinate is the inverse tanh of a partial correlation (Lewandowski, Kurowicka and Joe, 2009)."""

    is_tied = True

    def __init__(self, order: int, is_factor: bool, text: str) -> None:
        super().__init__((order, order), order * (order - 1) // 2, text)
        self._is_factor, self._eye, self._below = is_factor, np.eye(order), np.tril_indices(order, -1)
        self._is_below, self._places = np.tri(order, k=-1, dtype=bool), np.zeros(self.shape, int)
        self._places[self._below] = np.arange(self.size)
        rows, columns = self._below
        self._powers = (rows - columns + 1 if is_factor else order - columns) * 1.0  # of each sech, in the Jacobian
        self.is_fixed = self._is_below.T | (self._eye > 0) & (np.arange(order) == 0) if is_factor else self._eye > 0

    @property
    def key(self) -> Hashable:
        return super().key, self._is_factor

    @property
    def is_mapped(self) -> np.ndarray:
        return np.ones(self.size, bool)

    def constrain(self, free: Any) -> tuple[Any, Any]:
        xp, distance = free.__array_namespace__(), free * free.__array_namespace__().where(free > 0, 1.0, -1.0)
        log_sech = math.log(2) - distance - xp.log1p(xp.exp(-2 * distance))
        partials, logs = (xp.where(self._is_below, x[..., self._places], 0.0) for x in (xp.tanh(free), log_sech))
        # Each entry of the Cholesky factor takes its share of the length that its row has left.
        factor = (partials + self._eye) * xp.exp(xp.cumsum(logs, axis=-1) - logs)
        log_jacobian = xp.sum(self._powers * log_sech, axis=-1)
        if self._is_factor:
            return factor, log_jacobian
        lower = xp.where(self._is_below, factor @ factor.mT, 0.0)
        return lower + lower.mT + self._eye, log_jacobian

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            is_inside = self._fits(values, _SLACK)
            values = np.where(is_inside[..., None, None], values, self._eye)
            factor = values if self._is_factor else np.linalg.cholesky(values)
            rest = np.sqrt(np.cumsum(factor[..., ::-1] ** 2, axis=-1))[..., ::-1]  # of each row, from there on
            rows, columns = self._below
            return np.where(
                is_inside[..., None], np.arcsinh(factor[..., rows, columns] / rest[..., rows, columns + 1]), np.nan
            )

    def holds(self, values: Any) -> Any:
        """Compiled code needs no eigenvalues: it raises no error at a matrix that rounding has made singular."""
        if self._is_factor:
            return self._all((values > 0) | (self._eye == 0))
        return self.contains(values) if isinstance(values, np.ndarray) else self._all(abs(values - self._eye) < 1)

    def contains(self, values: Any) -> Any:
        return self._fits(values, 1e-9)

    def _fits(self, values: Any, slack: float) -> Any:
        xp = values.__array_namespace__()
        if self._is_factor:
            has_form = self._all((values == 0) | ~self._is_below.T) & self.holds(values)
            return has_form & (abs(xp.sum(values**2, axis=-1) - 1) < slack).all(axis=-1)
        has_form = self._all((abs(values - values.mT) < slack) & (abs(values - 1) * self._eye < slack))
        least = xp.linalg.eigvalsh(xp.where(has_form[..., None, None], values, self._eye))[..., 0]
        return has_form & (least > 1e-15 * len(self._eye))


def correlation(k: int, *, cholesky: bool = False) -> Domain:
    """`k` × `k` correlation matrices, or with `cholesky`, their lower triangular factors.

    The density is with respect to the entries below the diagonal.
    """
    k = whole_number("The order of a correlation matrix", k, least=2)
    check_size("A domain", k * k, MOST_NUMBERS)
    return Correlation(k, bool(cholesky), spelled("correlation", k, *["cholesky=True"] * bool(cholesky)))
