"""The ensemble on hard shapes, called in Python: the right moments, in few calls."""

import numpy as np
import pytest
from scipy.special import digamma

import ulam

rng = np.random.default_rng(0)
TURN = np.linalg.qr(rng.normal(size=(10, 10)))[0]
SCALES = np.geomspace(1e-3, 1e2, 10)
MEANS, DEVIATIONS = np.array([2e-8, 5e10]), np.array([1e-9, 1e9])


def straight_banana(x):
    y = TURN @ x
    return np.concatenate([[y[0] / 10, y[1] + 0.05 * (y[0] ** 2 - 100)], y[2:]])


def units(x):
    a, b = (x - MEANS) / DEVIATIONS
    return np.array([a, (b - 0.9 * a) / np.sqrt(0.19)])


# Each maps the target to a standard normal, and keeps volumes up to a constant. The number is a ceiling on the calls.
WHITENED = {
    "far and ill-conditioned": (lambda x: TURN @ (x - 100) / SCALES, ulam.real(10), 12_000),
    "banana": (straight_banana, ulam.real(10), 40_000),
    "units": (units, np.array([1e-8, 4e10]), 8000),
    "Rosenbrock": (lambda x: np.array([x[0] - 1, 10 * (x[1] - x[0] ** 2)]), ulam.real(2), 20_000),
    "thirty dimensions": (lambda x: np.diff(x, prepend=0), ulam.real(30), 25_000),
    "a line far from the origin": (lambda x: [x[0] + x[1] * 2010 - 5e5, 6 * (x[1] - 250)], ulam.real(2), 8000),
}


@pytest.mark.parametrize("name", WHITENED)
def test_shapes_that_it_can_straighten(name, assert_right):
    whiten, space, calls = WHITENED[name]
    draws = ulam.sample(ulam.opaque(lambda x: -np.sum(np.square(whiten(x))) / 2), space, rng=1)
    assert draws.evaluations < calls
    assert_right(draws.expect(lambda x: np.asarray(whiten(x))), 0, 0.03)
    assert_right(draws.expect(lambda x: np.square(np.asarray(whiten(x)))), 1, 0.06)


@pytest.mark.parametrize(
    ("method", "chains"), [(None, 1), (None, 3), (None, 50), (ulam.Metropolis(), 4), (ulam.Metropolis(), 16)], ids=str
)
def test_walls_with_any_number_of_chains(method, chains, assert_right):
    def log_density(x):
        return -x.sum() if (x > 0).all() else -np.inf

    draws = ulam.sample(ulam.opaque(log_density), np.ones(2), method=method, chains=chains, rng=1)
    assert_right(draws.expect(lambda x: [*x, x[0] > 3]), [1, 1, np.exp(-3)], 0.03)


@pytest.mark.parametrize("method", [None, ulam.Metropolis()], ids=str)
@pytest.mark.parametrize(("shape", "wall", "side"), [(0.35, 0, 1), (0.5, 3.7, -1)])
def test_mass_piled_in_a_sliver_beside_a_wall(shape, wall, side, method, assert_right):
    def log_density(x):
        gap = side * (x[0] - wall)
        return (shape - 1) * np.log(gap) - gap - x[1] ** 2 if gap > 0 else -np.inf

    draws = ulam.sample(ulam.opaque(log_density), np.ones(2), method=method, ess=4000, rng=1)
    assert_right(draws.expect(lambda x: np.log(side * (x[0] - wall))), digamma(shape), 0.08)


def test_modes_that_the_chains_find_get_their_weights(assert_right):
    def log_density(x):
        return np.logaddexp(np.log(0.25) - np.sum((x + 3) ** 2) / 2, np.log(0.75) - np.sum((x - 3) ** 2) / 2)

    assert_right(ulam.sample(ulam.opaque(log_density), ulam.real(4), rng=1).expect(lambda x: x[0] > 0), 0.74933, 0.02)


def test_every_domain(assert_right):
    space = {"shares": ulam.simplex(3), "angle": ulam.circle(), "pair": ulam.ordered(2), "p": ulam.interval(0, 1)}

    def log_density(shares, angle, pair, p):
        assert 0 < p < 1 and pair[0] < pair[1] and (shares > 0).all()
        return np.log(shares[0]) + 20 * np.cos(angle - np.pi) - pair @ pair / 2 + np.log(p)

    estimate = ulam.sample(ulam.opaque(log_density), space, rng=1).expect(
        lambda shares, angle, pair, p: np.array([shares[0], np.cos(angle), pair[1], p])
    )
    assert_right(estimate, [0.5, -0.97467050789, np.pi**-0.5, 2 / 3], 0.02)


@pytest.mark.filterwarnings("ignore::ulam.ReliabilityWarning")
@pytest.mark.parametrize("method", [ulam.Ensemble(), ulam.Metropolis(), ulam.Metropolis(scale=1)], ids=repr)
@pytest.mark.parametrize("warmup", [0, 1, 5, 17, 40, 300])
def test_warmup_is_exact(method, warmup):
    function = ulam.opaque(lambda x: -x @ x / 2)
    draws = ulam.sample(function, ulam.real(3), method=method, warmup=warmup, draws=10, rng=1)
    assert f"after {warmup} of warm-up" in str(draws)
    assert draws.evaluations <= 16 * (warmup + 12)


@pytest.mark.parametrize(
    "log_density", [lambda x: 0.0, lambda x: x[0], lambda x: -(x[0] ** 2), lambda x: x @ x, lambda x: -(x.sum() ** 2)]
)
def test_not_normalisable(log_density):
    with pytest.raises(ulam.InputError, match="not normalisable"):
        ulam.sample(ulam.opaque(log_density), ulam.real(2), rng=1)


@pytest.mark.parametrize("floor", [np.nan, -1e30])
def test_nan_and_stand_ins_count_as_zero_density(floor, assert_right, recwarn):
    draws = ulam.sample(ulam.opaque(lambda x: -x * x / 2 if x > -1 else floor), ulam.real(), rng=1)
    assert [problem.kind for problem in draws.problems] == ["nan"] * int(np.isnan(floor))
    assert_right(draws.expect(lambda x: x), 0.28759997, 0.02)


def test_infinity_next_to_the_draws_is_an_error():
    with pytest.raises(ulam.InputError, match=r"\+inf at x="):
        ulam.sample(ulam.opaque(lambda x: np.inf if x > 2.2 else -x * x / 2), 0.0, rng=1)
