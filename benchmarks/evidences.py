"""Densities whose constants are known, each with the box that nested samplers take for their prior."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import integrate, special

import ulam


class Case(NamedTuple):
    """The mass outside the box is negligible, or else `log_z` leaves it out. `log_density` takes batches too."""

    name: str
    log_density: Callable
    size: int
    reach: float  # The box is ±reach on each axis.
    log_z: float

    @property
    def space(self):
        return ulam.interval(-self.reach, self.reach, self.size)


def squares(x):
    return np.sum(x * x, axis=-1)


def gaussian(size, correlation=0.9):
    covariance = correlation + (1 - correlation) * np.eye(size)
    whiten = np.linalg.cholesky(np.linalg.inv(covariance))
    log_z = np.linalg.slogdet(2 * np.pi * covariance)[1] / 2
    return Case(f"Gaussian, {size}", lambda x: -squares(x @ whiten) / 2, size, 10, log_z)


def rosenbrock(size):
    """Each number depends only on the one before, so the integral is a product of matrices."""

    def link(x, following):
        return -(100 * (following - x * x) ** 2 + (1 - x) ** 2)

    grid, step = np.linspace(-5, 5, 2001, retstep=True)
    weights = step * np.where(abs(grid) < 5, 1, 0.5)
    links = np.exp(link(grid[:, None], grid)) * weights
    inner = np.ones(len(grid))
    for _ in range(size - 1):
        inner = links @ inner
    return Case(
        f"Rosenbrock, {size}",
        lambda x: np.sum(link(x[..., :-1], x[..., 1:]), axis=-1),
        size,
        5,
        np.log(weights @ inner),
    )


def shells(size, radius=2.0, width=0.1):
    centre = 3.5 * np.eye(size)[0]

    def log_density(x):
        left, right = (-((np.sqrt(squares(x - c)) - radius) ** 2) / (2 * width**2) for c in (-centre, centre))
        return np.logaddexp(left, right)

    radial = integrate.quad(
        lambda r: r ** (size - 1) * np.exp(-((r - radius) ** 2) / (2 * width**2)), 0, 4, points=[radius]
    )
    return Case(
        f"shells, {size}", log_density, size, 6, np.log(4 * np.pi ** (size / 2) / special.gamma(size / 2) * radial[0])
    )


def mixture(size, narrow=0.3):
    """A quarter of the mass is in a wide mode, and the rest in a narrow one."""
    rng = np.random.default_rng(size)
    first, second = rng.uniform(1, 4, size), rng.uniform(-4, -1, size)

    def log_density(x):
        wide = np.log(0.25) - squares(x - first) / 2
        return np.logaddexp(wide, np.log(0.75) - squares((x - second) / narrow) / 2 - size * np.log(narrow))

    return Case(f"two modes, {size}", log_density, size, 10, size / 2 * np.log(2 * np.pi))


def regression(size, rows=100):
    """With a N(0, 1) prior on each coefficient and a known noise, the data are jointly normal."""
    rng = np.random.default_rng(size)
    design = rng.normal(size=(rows, size)) + rng.normal(size=(rows, 1))
    y = design @ rng.normal(size=size) + rng.normal(size=rows)
    covariance = np.eye(rows) + design @ design.T
    log_z = -(y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(2 * np.pi * covariance)[1]) / 2
    constant = (rows + size) / 2 * np.log(2 * np.pi)
    return Case(
        f"regression, {size}", lambda b: -(squares(y - b @ design.T) + squares(b)) / 2 - constant, size, 5, log_z
    )


def cases():
    return [gaussian(10), gaussian(30), rosenbrock(2), rosenbrock(10), shells(2), shells(10), mixture(5), regression(8)]
