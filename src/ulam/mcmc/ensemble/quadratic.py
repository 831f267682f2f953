"""Fit a quadratic to values of the log density. For a Gaussian it is exact, from a few points."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

LARGEST = 64  # dimensions: the fit takes time as their sixth power


class Quadratic(NamedTuple):
    """`slopes @ z - curvatures @ z**2 / 2`, in the coordinates `z = axes.T @ x`."""

    axes: np.ndarray
    slopes: np.ndarray
    curvatures: np.ndarray
    doubt: float  # roughly, the error of a curvature
    misfit: float  # the deviation of the residuals
    extras: np.ndarray  # the coefficients of any further terms

    def gradients(self, points: np.ndarray) -> np.ndarray:
        return (self.slopes - points @ self.axes * self.curvatures) @ self.axes.T


def terms(size: int) -> int:
    return (size + 1) * (size + 2) // 2


def fit(
    points: np.ndarray, values: np.ndarray, weights: np.ndarray | None = None, extras: Sequence[np.ndarray] = ()
) -> Quadratic | None:
    """From points of about unit spread, with the columns of `extras` as further terms; None if they are too few."""
    count, size = points.shape
    roots = np.ones(count) if weights is None else np.sqrt(weights)
    spare = roots @ roots - terms(size) - sum(columns.shape[1] for columns in extras)
    if size > LARGEST or spare < 2 + 0.1 * terms(size):
        return None
    first, second = np.triu_indices(size)
    design = np.hstack([points[:, first] * points[:, second] - (first == second), points, np.ones((count, 1)), *extras])
    design *= roots[:, None]
    targets = (values - np.median(values)) * roots
    with np.errstate(all="ignore"):
        gram = design.T @ design
        # Further terms may repeat each other.
        gram.flat[:: len(gram) + 1] *= np.where(np.arange(len(gram)) < terms(size), 1 + 1e-13, 1 + 1e-7)
        try:
            coefficients = np.linalg.solve(gram, targets @ design)
        except np.linalg.LinAlgError:
            return None
        misfit = float(np.linalg.norm(targets - design @ coefficients) / np.sqrt(spare))
    if not np.isfinite(misfit):
        return None
    hessian, (squares, slopes, _, rest) = (
        np.zeros((size, size)),
        np.split(coefficients, terms(size) - np.array([size + 1, 1, 0])),
    )
    hessian[first, second] = squares
    curvatures, axes = np.linalg.eigh(-hessian - hessian.T)
    return Quadratic(axes, slopes @ axes, curvatures, misfit * np.sqrt(2 * size / spare), misfit, rest)
