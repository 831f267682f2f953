"""The special functions, against 40-digit arithmetic."""

import mpmath
import numpy as np
import pytest
from jax import lax

from ulam.engine import Batched

rng = np.random.default_rng(1)


def between(low, high):
    return rng.uniform(low, high, 600)


def magnitudes(low, high):
    return 10 ** between(low, high)


def both_signs(values):
    return np.concatenate([values, -values])


# The function, its exact form, where to test it, and the most units in the last place that it may be off.
BOUNDS = {
    "exp": (mpmath.exp, [between(-707, 709.7), between(-1, 1)], 1.5),
    "expm1": (mpmath.expm1, [between(-50, 709.7), between(-1, 1), both_signs(magnitudes(-300, 0))], 3),
    "log": (mpmath.log, [magnitudes(-307, 308), between(0.5, 2), 1 + both_signs(magnitudes(-15, -1))], 1.5),
    "log1p": (mpmath.log1p, [magnitudes(-300, 308), between(-1, 2), -magnitudes(-300, 0), [1.7e308]], 2),
    "logistic": (lambda x: 1 / (1 + mpmath.exp(-x)), [between(-700, 50), between(-3, 3)], 3),
    "tanh": (mpmath.tanh, [between(-25, 25), both_signs(magnitudes(-300, 0))], 4),
    "sin": (mpmath.sin, [between(-7, 7), both_signs(magnitudes(-300, 20)), np.pi * np.arange(1, 500)], 3),
    "cos": (mpmath.cos, [between(-7, 7), both_signs(magnitudes(-3, 20)), np.pi * np.arange(0.5, 500)], 3),
    "lgamma": (mpmath.loggamma, [magnitudes(-300, -2), magnitudes(1, 300)], 8),
    "digamma": (mpmath.digamma, [magnitudes(-300, -1), magnitudes(0.7, 300)], 8),
}


def on_lanes(function, *arguments):
    return Batched(lambda _, own: function(*own), (), arguments, engine="lanes")((), arguments)


def errors(got, exact, *arguments):
    with mpmath.workdps(40):
        return np.array([float(abs(y - exact(*map(mpmath.mpf, x)))) for y, *x in zip(got, *arguments)])


@pytest.mark.parametrize("name", BOUNDS)
def test_units_in_the_last_place(name):
    exact, points, bound = BOUNDS[name]
    x = np.concatenate(points)
    got = on_lanes(getattr(lax, name), x)
    assert (errors(got, exact, x) / np.spacing(abs(got))).max() <= bound


@pytest.mark.parametrize("name", ["lgamma", "digamma"])
def test_absolute_error_near_zeros(name):
    x = np.linspace(0.1, 10, 700)
    assert errors(on_lanes(getattr(lax, name), x), BOUNDS[name][0], x).max() < 1e-14


def test_power():
    rng = np.random.default_rng(2)
    x, y = 10 ** rng.uniform(-30, 30, 1000), rng.uniform(-10, 10, 1000)
    got = on_lanes(lax.pow, x, y)
    assert (errors(got, mpmath.power, x, y) / got).max() < 2e-13
