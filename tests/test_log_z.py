"""The normalising constant, from a density and from draws."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import evidences
import numpy as np
import pytest
from scipy import special

import ulam

LOG_TAU = np.log(2 * np.pi)
CASES = [case for case in evidences.cases() if case.name != "Rosenbrock, 10"]


def normal(x):
    return -x @ x / 2


@pytest.mark.parametrize("is_opaque", [False, True], ids=["compiled", "opaque"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_known_constants(case, is_opaque, assert_right):
    log_density = ulam.opaque(case.log_density, vectorized=True) if is_opaque else case.log_density
    assert_right(ulam.log_z(log_density, case.space, rng=1), case.log_z, 0.05)


def test_a_small_correlated_mass_in_a_vast_box(assert_right):
    assert_right(
        ulam.log_z(evidences.gaussian(30).log_density, ulam.interval(-100, 100, 30), rng=1), -4.1695609883, 0.05
    )


@pytest.mark.parametrize("method", [None, ulam.NUTS(), ulam.Ensemble(), ulam.SMC()], ids=str)
def test_scales_far_apart(method, assert_right):
    def log_density(x):
        a, b = (x[0] - 2e-8) / 1e-9, (x[1] - 5e10) / 1e9
        return -(a * a - 1.8 * a * b + b * b) / 2 / (1 - 0.81)

    assert_right(ulam.log_z(log_density, [1e-8, 4e10], method=method, rng=1), 1.007511463, 0.05)


@pytest.mark.parametrize(
    "method", [None, ulam.NUTS(), ulam.Ensemble(), ulam.Metropolis(scale=0.5), ulam.SMC()], ids=str
)
def test_the_circle(method, assert_right):
    draws = ulam.sample(lambda x: 20 * np.cos(x - np.pi), ulam.circle(), method=method, rng=1)
    assert_right(draws.log_z(), 19.427487495, 0.05)


@pytest.mark.parametrize("method", [None, ulam.NUTS(), ulam.Ensemble(), ulam.SMC()], ids=str)
def test_a_stand_in_for_zero_and_nan(method, assert_right):
    cut = ulam.log_z(lambda x: np.where(x < -1, -1e30, -x * x / 2), ulam.real(), method=method, rng=1)
    assert_right(cut, 0.74618475418, 0.05)
    with pytest.warns(ulam.ReliabilityWarning, match="NaN"):
        undefined = ulam.log_z(lambda x: np.where(x < -1, np.nan, -x * x / 2), ulam.real(), method=method, rng=1)
    assert_right(undefined, 0.74618475418, 0.05)


def test_every_domain_has_its_measure(assert_right):
    def log_density(shares, rate, ranks):
        return np.log(shares) @ np.array([1.0, 2, 3]) + 2 * np.log(rate) - rate - ranks @ ranks / 2

    space = {"shares": ulam.simplex(3), "rate": ulam.positive(), "ranks": ulam.ordered(3)}
    truth = special.gammaln([2, 3, 4]).sum() - special.gammaln(9) + np.log(2) + 1.5 * LOG_TAU - np.log(6)
    assert_right(ulam.log_z(log_density, space, atol=0.01, rng=1), truth, 0.01)
    assert_right(ulam.log_z(lambda k: 0.0 * k, ulam.integers(7)), np.log(7), 1e-6)


def test_a_funnel_whose_neck_no_fitted_law_reaches(assert_right):
    space = {"v": ulam.real(), "x": ulam.real(9)}
    estimate = ulam.log_z(lambda v, x: -v * v / 18 - 4.5 * v - x @ x * np.exp(-v) / 2, space, rng=1)
    assert_right(estimate, 5 * LOG_TAU + np.log(3), 0.05)


def test_where_no_bridge_would_hold_it_tempers(assert_right):
    estimate = ulam.log_z(lambda x: -x.sum(), ulam.positive(200), rng=1)
    assert_right(estimate, 0, 0.05)
    assert estimate.freedom == 15


@pytest.mark.parametrize(("size", "atol"), [(2, 1e-4), (6, 2e-3)])
def test_a_tight_tolerance(size, atol, assert_right):
    assert_right(
        ulam.log_z(lambda x: -1e5 - np.sum(abs(x)), ulam.real(size), atol=atol, rng=1), size * np.log(2) - 1e5, atol
    )


def test_workers_change_nothing():
    alone = ulam.log_z(ulam.opaque(normal), ulam.real(3), rng=1)
    with ThreadPoolExecutor(2) as threads:
        assert all(
            ulam.log_z(ulam.opaque(normal), ulam.real(3), workers=each, rng=1).value == alone.value
            for each in (2, threads)
        )


def test_the_constant_of_draws_needs_their_density(tmp_path, assert_right):
    centre = np.zeros(4)
    draws = ulam.sample(lambda x: normal(x - centre), ulam.real(4), checkpoint=tmp_path / "run.nc", rng=1)
    saved = (tmp_path / "run.nc").read_bytes()
    assert_right(draws.log_z(atol=0.002), 2 * LOG_TAU, 0.002)
    assert draws.log_z().value == draws.log_z().value
    assert (tmp_path / "run.nc").read_bytes() == saved
    for copy in (ulam.load(tmp_path / "run.nc"), pickle.loads(pickle.dumps(draws))):
        with pytest.raises(ulam.InputError, match="density at hand"):
            copy.log_z()
    centre += 1
    with pytest.raises(ulam.InputError, match="has changed"):
        draws.log_z()


def test_a_constant_density(assert_right):
    assert_right(ulam.log_z(lambda x: 0.0, ulam.interval(0, 3, 5), rng=1), 5 * np.log(3), 0.05)


def test_a_saved_constant_says_if_it_is_too_rough():
    copy = pickle.loads(pickle.dumps(ulam.sample(normal, ulam.real(2), method=ulam.SMC(), rng=1)))
    with pytest.warns(ulam.ReliabilityWarning, match="cannot lower it"):
        assert copy.log_z(atol=1e-5).value == copy.log_z().value


def test_limits_are_reported():
    with pytest.warns(ulam.ReliabilityWarning, match="Raise max_evaluations"):
        estimate = ulam.log_z(ulam.opaque(normal), ulam.real(4), atol=1e-4, max_evaluations=6000, rng=1)
    assert estimate.evaluations < 7000
    with pytest.warns(ulam.ReliabilityWarning):
        assert "time" in dict(ulam.log_z(ulam.opaque(normal), ulam.real(4), max_seconds=1e-6, rng=1).problems)


@pytest.mark.parametrize("size", [1, 2, 5])
def test_no_constant(size):
    with pytest.raises(ulam.InputError, match="normalisable"):
        ulam.log_z(lambda x: 0.0 * x[0], ulam.real(size), rng=1)


@pytest.mark.parametrize("options", [{"atol": 0}, {"method": "SMC"}, {"device": "tpu"}, {"workers": 0}], ids=str)
def test_bad_options(options):
    with pytest.raises(ulam.InputError, match=next(iter(options))):
        ulam.log_z(normal, ulam.real(2), **options)
