"""Integrands on the unit cube with known integrals. Each takes one point, or points along a leading axis."""

import itertools
import math
from typing import NamedTuple

import mpmath
import numpy as np
from scipy.special import erf


class Case(NamedTuple):
    name: str
    size: int
    f: object
    truth: float
    is_smooth: bool


# The sum of each of Genz's families' coefficients, which sets how hard it is.
DIFFICULTY = {
    "oscillatory": 9.0,
    "product peak": 7.25,
    "corner peak": 1.85,
    "Gaussian": 7.03,
    "kink": 20.4,
    "step": 4.3,
}


def genz(family, size, rng):
    a, u = rng.uniform(0.1, 1, size), rng.uniform(0.1, 0.9, size)
    a *= DIFFICULTY[family] / a.sum()
    if family == "oscillatory":
        phase = 2 * np.pi * u[0]
        return lambda x: np.cos(phase + x @ a), math.cos(phase + a.sum() / 2) * np.prod(np.sin(a / 2) / (a / 2))
    if family == "product peak":
        widths = a**-2
        return lambda x: 1 / np.prod(widths + (x - u) ** 2, axis=-1), np.prod(
            a * (np.arctan(a * (1 - u)) + np.arctan(a * u))
        )
    if family == "corner peak":
        with mpmath.workdps(60):  # The terms nearly cancel.
            corners = itertools.product((0, 1), repeat=size)
            total = sum((-1) ** sum(c) / (1 + mpmath.fdot(c, a.tolist())) for c in corners)
        return lambda x: (1 + x @ a) ** -(size + 1.0), float(total) / math.factorial(size) / np.prod(a)
    if family == "Gaussian":
        return lambda x: np.exp(-np.sum((a * (x - u)) ** 2, axis=-1)), _gaussian_mass(u, 1 / a / math.sqrt(2))
    if family == "kink":
        return lambda x: np.exp(-abs(x - u) @ a), np.prod((2 - np.exp(-a * u) - np.exp(-a * (1 - u))) / a)
    ends = np.append(u[:2], np.ones(size - 2))
    return lambda x: np.exp(x @ a) * ((x[..., 0] < u[0]) & (x[..., 1] < u[1])), np.prod(np.expm1(a * ends) / a)


def _gaussian_mass(centre, sd):
    reach = sd * math.sqrt(2)
    return np.prod(reach * math.sqrt(math.pi) / 2 * (erf((1 - centre) / reach) + erf(centre / reach)))


def peaks(count, size, sd, rng):
    centres = rng.uniform(0.2, 0.8, (count, size))

    def f(x):
        return np.sum(np.exp(-np.sum((x[..., None, :] - centres) ** 2, axis=-1) / (2 * sd**2)), axis=-1)

    return f, sum(_gaussian_mass(centre, sd) for centre in centres)


def ridge(size, rng):
    """A Gaussian with deviations from 0.005 to 0.05, askew to the axes, and all but wholly within the cube."""
    sds, centre = np.geomspace(0.005, 0.05, size), rng.uniform(0.4, 0.6, size)
    whiten = np.linalg.qr(rng.normal(size=(size, size)))[0] / sds
    return lambda x: np.exp(-np.sum(((x - centre) @ whiten) ** 2, axis=-1) / 2), np.prod(sds * math.sqrt(2 * math.pi))


def lorentzian(size, width, rng):
    u = rng.uniform(0.2, 0.8, size)
    return lambda x: np.prod(width / (width**2 + (x - u) ** 2), axis=-1), np.prod(
        np.arctan((1 - u) / width) + np.arctan(u / width)
    )


def cases(seed=0):
    rng = np.random.default_rng(seed)
    found = [
        Case(family, size, *genz(family, size, rng), family not in ("kink", "step"))
        for family in DIFFICULTY
        for size in (2, 6, 12)
    ]
    return [
        *found,
        Case("narrow peak", 2, *peaks(1, 2, 0.003, rng), True),
        Case("narrow peak", 6, *peaks(1, 6, 0.03, rng), True),
        Case("three peaks", 4, *peaks(3, 4, 0.03, rng), True),
        Case("skew ridge", 4, *ridge(4, rng), True),
        Case("Lorentzian", 4, *lorentzian(4, 0.01, rng), True),
    ]
