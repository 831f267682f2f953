import numpy as np
import pytest
from scipy import stats

import ulam
from ulam import expectation


def normal(x):
    return -np.sum(x * x) / 2


def two_modes(x):
    return np.logaddexp(np.log(0.25) + normal(x + 8), np.log(0.75) + normal(x - 8))


def funnel(v, x):
    return -v * v / 18 - x @ x / 2 * np.exp(-v) - v


KNOWN = {
    "moments": (lambda x: [x, x * x], lambda x: 2 * np.log(x) - x - 1e6, ulam.positive(), [3, 12]),
    "a rare event": (lambda x: x > 6, normal, ulam.real(), stats.norm.sf(6)),
    "a rare event in three dimensions": (lambda x: x.sum() > 5 * np.sqrt(3), normal, ulam.real(3), stats.norm.sf(5)),
    "mass that g moves": (lambda x: np.exp(6 * x[0]), normal, ulam.real(2), np.exp(18)),
    "a mean with no variance": (lambda x: x, lambda x: -2.3 * np.log(x), ulam.interval(1, np.inf), 1.3 / 0.3),
    "separate modes": (lambda x: x[0] > 0, two_modes, ulam.interval(-20, 20, 5), 0.75),
    "sixteen modes": (lambda x: x[0] > 0, lambda x: -20 * np.sum((x * x - 1) ** 2), ulam.real(4), 0.5),
    "an angle": (np.cos, lambda x: 20 * np.cos(x - np.pi), ulam.circle(), -0.97467050789),
    "g undefined where there is no mass": (
        np.sqrt,
        lambda x: -x if x > 0 else -np.inf,
        ulam.real(),
        np.sqrt(np.pi) / 2,
    ),
    "whole numbers": (lambda k: k * k, lambda k: np.log(k + 1), ulam.integers(3), 14 / 6),
}


@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
@pytest.mark.parametrize("name", KNOWN)
def test_known_means(name, mark, assert_right):
    g, log_density, space, truth = KNOWN[name]
    estimate = ulam.expect(g, mark(log_density), space, rng=1)
    assert_right(estimate, truth, 0.01 * abs(estimate.value))


def test_the_arms_of_a_curved_ridge_are_not_left_out():
    def banana(x):
        return -(x[0] ** 2) / 2 - 2 * (x[1] - x[0] ** 2) ** 2

    estimates = [ulam.expect(lambda x: x[1], banana, ulam.real(2), rng=seed) for seed in range(30)]
    scores = np.array([(estimate.value - 1) / estimate.error for estimate in estimates])
    assert abs(scores).max() < 4.5
    assert abs(scores.mean()) < 0.8


def test_a_large_offset_costs_no_precision(assert_right):
    assert_right(ulam.expect(lambda x: x, lambda x: normal(x - 1e9), ulam.real(), rtol=0, atol=1e-3, rng=1), 1e9, 1e-3)


@pytest.mark.parametrize("size", [1, 3, 20])
def test_a_mean_of_zero_stops_by_the_spread(size, assert_right):
    assert_right(ulam.expect(lambda x: x[0], normal, ulam.real(size), rng=1), 0, 0.0101)


def test_draws_serve_where_no_chart_fits(assert_right):
    assert_right(ulam.expect(lambda v: v * v, funnel, {"v": ulam.real(), "x": ulam.real(2)}, rtol=0.03, rng=1), 9, 0.3)


@pytest.mark.parametrize("method", [ulam.NUTS(), ulam.Importance(stats.t(5)), ulam.Rejection()], ids=str)
def test_a_method_of_sample(method, assert_right):
    estimate = ulam.expect(lambda x: x * x, lambda x, s: normal(x / s), ulam.real(2), method=method, args=(2,), rng=1)
    assert_right(estimate, 4, 0.01 * estimate.value)
    assert len(estimate.history.evaluations) > 1


def test_long_runs_are_pooled_from_short_ones(monkeypatch, assert_right):
    monkeypatch.setattr(expectation, "_NUMBERS_A_RUN", 50_000)
    estimate = ulam.expect(lambda x: x[0] ** 2, normal, ulam.real(12), rng=1)
    assert_right(estimate, 1, 0.01 * estimate.value)
    assert len(estimate.history.evaluations) > 4


def test_a_mean_that_does_not_exist():
    with pytest.raises(ulam.InputError, match=r"mean of g does not exist.*right tail"):
        ulam.expect(lambda x: x, lambda x: -1.8 * np.log(x), ulam.interval(1, np.inf), rng=1)
    with pytest.raises(ulam.InputError, match="g must be finite, but is inf"):
        ulam.expect(lambda x: np.exp(x[0]), lambda x: -3 * np.log1p(x @ x / 4), ulam.real(2), rng=1)
    for size in (2, 12):
        with pytest.warns(ulam.ReliabilityWarning):
            estimate = ulam.expect(
                lambda x: x[0], lambda x: -1.8 * np.log(x).sum(), ulam.interval(1, np.inf, size), rng=1
            )
        assert dict(estimate.problems).keys() & {"heavy_tail", "edge"}


@pytest.mark.parametrize("size", [1, 2])
def test_nan(size, assert_right):
    with pytest.warns(ulam.ReliabilityWarning, match="log_density is NaN"):
        estimate = ulam.expect(lambda x: x[0], lambda x: np.where(x[0] < -1, np.nan, normal(x)), ulam.real(size), rng=1)
    assert_right(estimate, 0.28759997094, 0.003)
    with pytest.raises(ulam.InputError, match="g must be finite, but is nan"):
        ulam.expect(lambda x: np.log(x[0]), normal, ulam.real(size), rng=1)


@pytest.mark.parametrize("size", [1, 2])
def test_a_density_that_cannot_be_normalised(size):
    with pytest.raises(ulam.InputError, match="not normalisable"):
        ulam.expect(np.cos, lambda x: 0.0, ulam.real(size), rng=1)


def test_the_budget():
    with pytest.warns(ulam.ReliabilityWarning):
        assert ulam.expect(lambda x: x * x, normal, ulam.real(), max_evaluations=100, rng=1).evaluations <= 100
    assert ulam.expect(lambda x: x * x, normal, ulam.real(), max_evaluations=10**5, rng=1).evaluations <= 10**5
    with pytest.warns(ulam.ReliabilityWarning, match="times the tolerance"):
        estimate = ulam.expect(lambda x: x * x, normal, ulam.real(12), rtol=1e-4, max_evaluations=10**6, rng=1)
    assert estimate.evaluations <= 1.1e6


def test_a_rare_event_in_twenty_dimensions(assert_right):
    chance = ulam.expect(lambda x: np.sum(x) > 5 * np.sqrt(20), lambda x: -x @ x / 2, ulam.real(20), rtol=0.05, rng=1)
    assert_right(chance, 2.8665157e-7, 1.5e-8)


def test_a_function_of_one_sign_meets_its_relative_tolerance(assert_right):
    chance = ulam.expect(lambda x: x[0] > 3, lambda x: -x @ x / 2, ulam.real(2), method=ulam.NUTS(), rtol=0.1, rng=1)
    assert_right(chance, 1.349898e-3, 0.1 * chance.value)


def either(x):
    return (x[0] > 5) | (np.sum(x[1:]) < -5 * np.sqrt(len(x) - 1))


def test_a_rare_event_with_two_regions(assert_right):
    assert_right(ulam.expect(either, normal, ulam.real(8), rtol=0.05, rng=1), 2 * stats.norm.sf(5), 3e-8)
    with pytest.warns(ulam.ReliabilityWarning):
        assert "rare_event" in dict(ulam.expect(either, normal, ulam.real(24), max_evaluations=1e6, rng=1).problems)


def test_a_rare_event_that_is_neither_0_nor_1(assert_right):
    loss = ulam.expect(lambda x: np.where(x[0] > 4.5, -1e6, 2.0), normal, ulam.real(11), atol=0.1, rng=1)
    assert_right(loss, 2 - (1e6 + 2) * stats.norm.sf(4.5), 0.1)


def test_an_index_out_of_range_raises_whatever_the_type_of_the_result():
    table = np.array([1, 2, 3])
    with pytest.raises(IndexError):
        ulam.expect(lambda x: table[np.searchsorted(np.array([-1, 0, 2.5]), x[0])], normal, ulam.real(3), rng=1)
