import math
import os
import signal
import tracemalloc

import numpy as np
import pytest
from integrands import cases
from scipy import special, stats

import ulam

UNIT, SQUARE = ulam.interval(0, 1), ulam.interval(0, 1, 2)
PLACES = np.random.default_rng(0).uniform(-10, 10, (150, 3))
STEP = cases(1)[17]  # Its cliffs are what a spline is apt to starve.
ROOT = math.sqrt(2 * math.pi)


def quarter_disc(x):
    return 4 * np.sqrt(1 - x * x)


def kinds(f, space, **options):
    with pytest.warns(ulam.ReliabilityWarning):
        return dict(ulam.integrate(f, space, rng=1, **options).problems).keys()


@pytest.mark.parametrize("case", cases(), ids=lambda case: f"{case.name} {case.size}")
def test_genz_families_and_peaks(case, assert_right):
    estimate = ulam.integrate(case.f, ulam.interval(0, 1, case.size), rtol=1e-4, rng=1)
    assert_right(estimate, case.truth, 1e-4 * abs(estimate.value))


KNOWN = {
    "a narrow peak far away": (lambda x: np.exp(-(((x - 5000) / 0.02) ** 2) / 2), ulam.real(), 0.02 * ROOT),
    "a needle on a pedestal": (lambda x: 1 + 1e7 * np.exp(-(((x - 0.31) / 1e-7) ** 2) / 2), UNIT, 1 + ROOT),
    "the same in a square": (
        lambda x, y: 1 + 1e10 * np.exp(-((x - 0.31) ** 2 + (y - 0.77) ** 2) / 2e-10),
        {"x": UNIT, "y": UNIT},
        1 + ROOT**2,
    ),
    "a pole that floats cannot reach": (lambda x: (1 - x) ** -0.9, UNIT, 10),
    "poles on two faces": (lambda x: np.prod(x**-0.7), SQUARE, 1 / 0.09),
    "a pole along a line": (lambda x: abs(x[0] - x[1]) ** -0.3, SQUARE, 2 / 0.7 / 1.7),
    "overflow far out": (lambda x: np.prod(x**3 / (np.exp(x) - 1)), ulam.positive(2), (np.pi**4 / 15) ** 2),
    "Cauchy tails": (lambda x: np.prod(1 / (1 + x * x)), ulam.real(4), np.pi**4),
    "a change of sign": (lambda x: np.cos(x) * np.exp(-x), ulam.positive(), 0.5),
    "wild scales": (lambda x: np.exp(-((x[0] / 1e-9 - 20) ** 2 + (x[1] / 1e9 - 50) ** 2) / 2), ulam.real(2), ROOT**2),
    "a simplex": (lambda x: np.prod(x), ulam.simplex(4), 1 / 5040),
    "an ordered vector": (lambda x: np.exp(-x @ x / 2), ulam.ordered(3), ROOT**3 / 6),
    "a circle and a ray": (
        lambda r, a: r * np.exp(-r * r) * np.cos(a) ** 2,
        {"r": ulam.positive(), "a": ulam.circle()},
        np.pi / 2,
    ),
    "a tail that cancels": (lambda x: 1 - np.exp(-(x**-1.1)), ulam.positive(), math.gamma(1 - 1 / 1.1)),
    "a pole that cancels": (lambda x: np.exp(-x) * (1 - np.exp(-x)) ** -0.9, ulam.positive(), 10),
    "a pendulum": (lambda x: 1 / np.sqrt(np.cos(x) - np.cos(1)), UNIT, 2**0.5 * special.ellipk(np.sin(0.5) ** 2)),
    "an overflow that raises": (lambda x: 1 / (math.exp(x) + 1), ulam.positive(), math.log(2)),
    "thirty peaks": (
        lambda x: np.exp(-50 * np.sum((x - PLACES[:30]) ** 2, axis=1)).sum(),
        ulam.real(3),
        30 * (np.pi / 50) ** 1.5,
    ),
    "a constant": (lambda x: 2, ulam.interval(0, [1, 3]), 6),
}


@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
@pytest.mark.parametrize("name", KNOWN)
def test_known_integrals(name, mark, assert_right):
    f, space, truth = KNOWN[name]
    estimate = ulam.integrate(mark(f), space, rtol=3e-3, rng=1)
    assert_right(estimate, truth, 3e-3 * estimate.value)


@pytest.mark.parametrize(
    ("f", "space", "truth"),
    [
        (lambda x: np.exp(-x @ x / 2), ulam.real(50), ROOT**50),
        (lambda x: np.mean(x) ** 2, ulam.interval(0, 1, 1000), 1 / 4 + 1 / 12_000),
        (lambda x: np.sum((x - 0.5) ** 2) < 0.05**2, ulam.interval(0, 1, 6), 8.0745512188e-8),
    ],
)
def test_many_dimensions_and_a_small_ball(f, space, truth, assert_right):
    assert_right(ulam.integrate(f, space, rng=1), truth, 1.01e-3 * truth)


def test_each_element_has_its_own_error(assert_right):
    with pytest.warns(ulam.ReliabilityWarning, match=r"Nothing was hit: f\[2\]"):
        estimate = ulam.integrate(lambda x, y: [np.sin(x), 1e50 * x * y, 0, 1e-12 * y], {"x": UNIT, "y": UNIT}, rng=1)
    truth = np.array([1 - math.cos(1), 2.5e49, 0, 5e-13])
    assert_right(estimate, truth, 1e-3 * truth)
    assert len(estimate.problems) == 1


@pytest.mark.parametrize("space", [ulam.real(), ulam.real(2)], ids=str)
def test_elements_with_peaks_of_their_own(space, assert_right):
    def f(x):
        return np.array([[np.exp(-np.sum(x * x) / 2), 1e-30 * np.exp(-np.sum((x - 400) ** 2) / 2e-4)]])

    truth = np.array([[1, 1e-30]]) * (ROOT * np.array([1, 0.01])) ** math.prod(space.shape)
    assert_right(ulam.integrate(f, space, rng=1), truth, 1.01e-3 * truth)


@pytest.mark.parametrize(
    ("f", "space", "truth"),
    [
        (lambda x: x + (x < 0.500004), UNIT, 1.000004),
        (lambda x: np.prod(x**-0.4), SQUARE, 1 / 0.36),
        (lambda x: 1 / (1 - x[0] * x[1]), SQUARE, np.pi**2 / 6),
        (lambda x: (x @ x) ** -0.5, ulam.interval(-1, 1, 2), 8 * np.arcsinh(1)),
        (lambda x: abs(x) ** -0.5, ulam.interval(-1, 1), 4),
        (STEP.f, ulam.interval(0, 1, 12), STEP.truth),
        (lambda x: np.exp(x.sum()), ulam.interval(0, 1, 5), (math.e - 1) ** 5),
    ],
)
def test_intervals_hold_where_replicates_tend_to_agree(f, space, truth):
    intervals = np.array([ulam.integrate(f, space, rng=seed).interval() for seed in range(100)])
    assert np.mean((intervals[:, 0] <= truth) & (truth <= intervals[:, 1])) >= 0.85


def test_a_value_of_zero_stops_by_the_size_of_the_integrand(assert_right):
    assert_right(ulam.integrate(np.sin, ulam.circle(), rng=1), 0, 4e-3)
    assert_right(ulam.integrate(np.sin, ulam.circle(), atol=1e-8, rng=1), 0, 1e-8)


@pytest.mark.parametrize(
    ("method", "variance"),
    [
        (ulam.HitOrMiss(4), np.pi * (4 - np.pi)),
        (ulam.MeanValue(), 32 / 3 - np.pi**2),
        (ulam.Importance(stats.uniform(-1, 2)), 64 / 3 - np.pi**2),
    ],
)
def test_pi_by_the_textbook_has_the_error_of_theory(method, variance, assert_right):
    estimate = ulam.integrate(quarter_disc, UNIT, method=method, rng=1)
    assert_right(estimate, np.pi, 1e-3 * estimate.value)
    assert estimate.error == pytest.approx(math.sqrt(variance / estimate.evaluations), rel=0.02)
    assert ulam.integrate(quarter_disc, UNIT, method=method, rtol=0, max_evaluations=12_345).evaluations == 12_345


def test_throws_that_all_hit_are_no_certainty(assert_right):
    assert_right(ulam.integrate(lambda x: x > 1e-5, UNIT, method=ulam.HitOrMiss(1), rng=1), 1 - 1e-5, 1e-3)


def test_importance_with_a_fitted_proposal_and_with_a_light_one(assert_right):
    assert_right(ulam.integrate(lambda x: np.exp(-x @ x), ulam.real(2), method=ulam.Importance(), rng=1), np.pi, 4e-3)
    method = ulam.Importance(stats.norm(0, 0.4))
    assert "heavy_tail" in kinds(lambda x: np.exp(-x * x / 2), ulam.real(), method=method, max_evaluations=10**5)


@pytest.mark.parametrize("method", [None, ulam.MeanValue()], ids=str)
def test_the_history_ends_with_the_estimate(method):
    estimate = ulam.integrate(lambda x: x * x.sum(), SQUARE, method=method, rng=1)
    evaluations, values, errors = estimate.history
    assert values.shape == errors.shape == (len(evaluations), 2)
    assert len(evaluations) >= 4
    assert (np.diff(evaluations) > 0).all()
    assert np.array_equal(values[-1], estimate.value)
    assert (errors[0] > 2 * errors[-1]).all()


def test_doubts():
    assert "missed_mass" in kinds(
        lambda x: np.exp(-50 * np.sum((x - PLACES) ** 2, axis=1)).sum(), ulam.real(3), max_evaluations=10**6
    )
    method = ulam.Importance(stats.norm(0, 2))
    assert "missed_mass" in kinds(lambda x: np.exp(-x * x / 2) + np.exp(-((x - 99) ** 2)), ulam.real(), method=method)
    assert "imprecise" in kinds(lambda x: -np.log(1 - x) / (1 - x) ** 0.9, UNIT)
    assert "rare_event" in kinds(
        lambda x: np.sum(np.sin(40 * x)) > 5.99999, ulam.interval(0, 1, 6), max_evaluations=10**6
    )
    assert "rare_event" in kinds(lambda x: x > 2, UNIT, method=ulam.MeanValue(), max_evaluations=10**4)
    assert "edge" in kinds(lambda x: np.exp(-(x[0] ** 2)) / (1 + abs(x[1])), ulam.real(2), max_evaluations=10**6)
    assert "budget" in kinds(lambda x: x @ x < 1, SQUARE, rtol=1e-9, max_evaluations=10**5)
    assert "time" in kinds(lambda x: x @ x < 1, SQUARE, rtol=1e-12, max_seconds=0.2)
    assert "unsearched" in kinds(lambda x: np.exp(-x @ x), ulam.real(2), max_evaluations=100)


@pytest.mark.parametrize("most", [32, 1000, 5000, 10**5])
@pytest.mark.parametrize("space", [SQUARE, ulam.positive(), ulam.positive(2)], ids=str)
@pytest.mark.filterwarnings("ignore::ulam.ReliabilityWarning")
def test_max_evaluations_is_kept_to(space, most):
    calls = []
    f = ulam.opaque(lambda x: calls.append(len(x)) or np.exp(-x.reshape(len(x), -1).sum(axis=1)), vectorized=True)
    estimate = ulam.integrate(f, space, rtol=0, max_evaluations=most, rng=1)
    assert most / 2 <= estimate.evaluations <= most
    assert sum(calls) <= estimate.evaluations


def test_max_seconds_ends_the_search_too():
    assert "unsearched" in kinds(ulam.opaque(lambda x: np.exp(-x @ x)), ulam.real(2), max_seconds=1e-6)


def test_ctrl_c_returns_the_estimate_so_far(assert_right):
    calls = []

    def f(x):
        calls.append(len(x))
        if sum(calls) > 100_000:
            os.kill(os.getpid(), signal.SIGINT)
        return np.sum(x * x, axis=1) < 1

    with pytest.warns(ulam.ReliabilityWarning, match="Ctrl-C"):
        assert_right(ulam.integrate(ulam.opaque(f, vectorized=True), SQUARE, rtol=1e-9, rng=1), np.pi / 4, 1e-3)


def test_memory_does_not_grow_with_the_evaluations():
    def peak(evaluations):
        tracemalloc.start()
        ulam.integrate(lambda x: x @ x < 1, SQUARE, rtol=0, max_evaluations=evaluations, rng=1)
        _, size = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return size

    peak(10**6)  # It compiles.
    assert peak(3 * 10**8) < peak(10**7) + 10**6


def test_the_result_depends_on_the_seed_and_the_data_alone(monkeypatch):
    centre = np.array([0.3, 0.6])

    def f(x, width):
        return np.exp(-np.sum((x - centre) ** 2) / width)

    first = ulam.integrate(f, SQUARE, args=(1e-3,), rtol=1e-5, rng=1).value
    opaque = ulam.integrate(ulam.opaque(f), SQUARE, args=(0.1,), rng=1).value
    assert opaque == ulam.integrate(ulam.opaque(f), SQUARE, kwargs={"width": 0.1}, workers=2, rng=1).value
    monkeypatch.setenv("ULAM_THREADS", "1")
    assert first == ulam.integrate(f, SQUARE, args=(1e-3,), rtol=1e-5, rng=1).value
    centre[0] = 0
    assert ulam.integrate(f, SQUARE, args=(1e-3,), rng=1).value == pytest.approx(first / 2, rel=5e-3)


def test_a_function_that_is_not_its_formula_runs_in_python(assert_right):
    def f(x):
        try:
            return math.sqrt(1 - x @ x)
        except ValueError:
            return 0.0

    assert_right(ulam.integrate(f, SQUARE, rng=1), np.pi / 6, 1e-3)


@pytest.mark.parametrize(
    ("f", "space", "options", "message"),
    [
        (lambda x: np.sqrt(1 - x @ x), SQUARE, {}, r"f must be finite, but is nan at x=\["),
        (lambda x: np.log(x - 0.3), UNIT, {}, "f must be finite, but is nan at x=0"),
        (lambda x: np.log(x - 0.3) * np.exp(-x), ulam.positive(), {}, "f must be finite, but is nan at x=0"),
        (lambda x: np.log(x - 0.3), UNIT, {"method": ulam.MeanValue()}, "f must be finite, but is nan at x=0"),
        (lambda x: np.nan, ulam.real(), {}, "f must be finite"),
        (lambda x: 1 / x, UNIT, {}, "pole at x=0 is not integrable"),
        (lambda x: 1 / x, ulam.interval(1, np.inf), {}, "right tail is not integrable"),
        (np.tan, ulam.interval(0, np.pi / 2), {}, "pole at x=1.57.* is not integrable"),
        (lambda x: np.log(1 + 1 / x), ulam.positive(), {}, "right tail is not integrable"),
        (lambda x: 1e306 * x, UNIT, {}, "overflow"),
        (lambda x: 1.0, ulam.interval(0, 1e3, 200), {}, "volume"),
        (np.exp, (0, 1), {}, r"ulam.interval\(0, 1\)"),
        (np.sum, SQUARE, {"method": ulam.Importance(stats.dirichlet([1, 1]))}, "one simplex"),
        (quarter_disc, UNIT, {"method": ulam.HitOrMiss(3)}, "between 0 and the height 3, but it is 3.* at x=0"),
        (np.sin, ulam.circle(), {"method": ulam.HitOrMiss(1)}, "between 0 and the height"),
        (np.exp, ulam.positive(), {"method": ulam.MeanValue()}, "finite bounds"),
        (np.exp, UNIT, {"method": ulam.Importance(stats.uniform(0, 0.5))}, "is zero at"),
        (np.exp, UNIT, {"method": ulam.NUTS()}, "method must be"),
        (np.exp, UNIT, {"rtol": 0}, "must be above 0"),
        (np.exp, UNIT, {"rtol": -1}, "rtol must be"),
        (np.exp, ulam.integers(3), {}, "continuous space"),
        (lambda x: np.exp(1j * x), UNIT, {}, "real and imaginary"),
        (lambda x: None, UNIT, {}, "real number or an array"),
        (lambda x: [1.0] * int(1 + 2 * x), UNIT, {}, "one shape"),
        (ulam.opaque(np.sum, vectorized=True), SQUARE, {}, "along the first axis"),
    ],
)
def test_bad_input(f, space, options, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.integrate(f, space, rng=1, **options)


def test_an_exception_keeps_its_type_and_names_the_point():
    with pytest.raises(ValueError, match=r"math domain|expected a") as caught:
        ulam.integrate(lambda x: math.log(x - 0.5), UNIT, rng=1)
    assert "ulam called f at x=0" in caught.value.__notes__[0]


def test_area(assert_right):
    y, x = np.mgrid[-300:500, -500:2000]
    mask = (x * x + 2 * y * y < 400**2) | ((abs(x - 1900) < 20) & (abs(y) < 20))
    for image in (mask, mask * np.uint8(255), mask[..., None]):
        assert_right(ulam.area(image, rng=1), mask.sum(), 1.01e-3 * mask.sum())
    thrown = ulam.area(mask, method=ulam.HitOrMiss(1), rtol=0.01, rng=1)
    assert_right(thrown, mask.sum(), 0.011 * mask.sum())
    assert thrown.error == pytest.approx(mask.size * mask.std() / math.sqrt(thrown.evaluations), rel=0.03)
    for image in (np.eye(2000, dtype=bool), np.zeros((5, 5), bool), np.ones((5, 5), bool)):
        assert_right(ulam.area(image, rng=1), image.sum(), 1e-3 * image.sum())
    for image in (np.arange(4).reshape(2, 2), np.ones(3, bool), np.ones((4, 4, 3)), "disc.png", [[1, 0], [1]]):
        with pytest.raises(ulam.InputError, match="mask must"):
            ulam.area(image)
