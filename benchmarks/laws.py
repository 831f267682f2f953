"""Laws of one variable with known answers: a log density, its domain, and the same law from SciPy."""

import numpy as np
from scipy import stats

import ulam


class Blend:
    def __init__(self, *parts):
        self.parts = parts

    def cdf(self, x):
        return sum(weight * law.cdf(x) for weight, law in self.parts)


class Arcsine:
    """SciPy's loses digits near 1."""

    def cdf(self, x):
        x = np.clip(x, 0, 1)
        return 2 / np.pi * np.arctan2(np.sqrt(x), np.sqrt(1 - x))


def gaussian(x, mean, sd):
    return np.exp(-(((x - mean) / sd) ** 2) / 2) / sd


def two_boxes(x):
    return 0.0 if 0 < x < 1 or 1000 < x < 1003 else -np.inf


def shifted_gamma(x):
    return -0.7 * np.log(x - 3) - x if x > 3 else -np.inf


R, P, UNIT = ulam.real(), ulam.positive(), ulam.interval(0, 1)
LAWS = {
    "normal": (lambda x: -x * x / 2, R, stats.norm()),
    "narrow and far": (lambda x: -((x - 5000) ** 2) / (2 * 0.02**2), R, stats.norm(5000, 0.02)),
    "tiny": (lambda x: -(((x - 1.6e-19) / 1e-22) ** 2) / 2, R, stats.norm(1.6e-19, 1e-22)),
    "vast": (lambda x: -((x / 1e50) ** 2) / 2 - 1000, R, stats.norm(0, 1e50)),
    "beyond 40 deviations": (lambda x: -x * x / 2, ulam.interval(40, np.inf), stats.truncnorm(40, np.inf)),
    "two modes": (
        lambda x: np.log(0.3 * gaussian(x, 0, 1) + 0.7 * gaussian(x, 60, 0.5)),
        ulam.interval(-10, 70),
        Blend((0.3, stats.norm()), (0.7, stats.norm(60, 0.5))),
    ),
    "a needle far away": (
        lambda x: np.log(gaussian(x, 0, 1) + gaussian(x, 12345.678, 1e-4)),
        R,
        Blend((0.5, stats.norm()), (0.5, stats.norm(12345.678, 1e-4))),
    ),
    "a needle on a slope": (
        lambda x: np.log(9 * gaussian(x, 0, 1) + gaussian(x, 0.731, 1e-7)),
        R,
        Blend((0.9, stats.norm()), (0.1, stats.norm(0.731, 1e-7))),
    ),
    "Cauchy": (lambda x: -np.log1p(x * x), R, stats.cauchy()),
    "Student t, 0.1": (lambda x: -0.55 * np.log1p(x * x / 0.1), R, stats.t(0.1)),
    "Pareto": (lambda x: -1.8 * np.log(x), ulam.interval(1, np.inf), stats.pareto(0.8)),
    "Lévy": (lambda x: -1.5 * np.log(x) - 0.5 / x, P, stats.levy()),
    "log-normal": (lambda x: -np.log(x) - np.log(x) ** 2 / 50, P, stats.lognorm(5)),
    "gamma, 0.01": (lambda x: -0.99 * np.log(x) - x, P, stats.gamma(0.01)),
    "gamma, 10,000": (lambda x: 9999 * np.log(x) - x, P, stats.gamma(1e4)),
    "arcsine": (lambda x: -np.log(x * (1 - x)) / 2, UNIT, Arcsine()),
    "beta, 2 and 0.1": (lambda x: np.log(x) - 0.9 * np.log1p(-x), UNIT, stats.beta(2, 0.1)),
    "a pole inside": (lambda x: -0.6 * np.log(abs(x - 0.3)) - abs(x - 0.3), R, stats.dgamma(0.4, 0.3)),
    "a pole at a wall": (shifted_gamma, R, stats.gamma(0.3, 3)),
    "Laplace": (lambda x: -abs(x - np.pi), R, stats.laplace(np.pi)),
    "triangle": (lambda x: np.log(np.minimum(x / 0.3, (1 - x) / 0.7)), UNIT, stats.triang(0.3)),
    "a gap": (two_boxes, R, Blend((0.25, stats.uniform()), (0.75, stats.uniform(1000, 3)))),
    "a zero inside": (lambda x: 2 * np.log(abs(x)) - abs(x), R, stats.dgamma(3)),
    "logistic, which overflows": (lambda x: np.log(np.exp(x) / (1 + np.exp(x)) ** 2), R, stats.logistic()),
    "semicircle": (lambda x: np.log1p(-x * x) / 2, ulam.interval(-1, 1), stats.semicircular()),
}


def u_error(law, exact, u):
    """How far u lies outside the exact probabilities of the floats on either side of its quantile, at worst."""
    x = law.icdf(u)
    spacing = np.maximum(np.spacing(abs(x)), np.finfo(float).tiny)
    return np.maximum(0, np.maximum(exact.cdf(x - spacing) - u, u - exact.cdf(x + spacing))).max()
