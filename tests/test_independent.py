import pickle

import numpy as np
import pytest
from scipy import stats

import ulam
from ulam.independent import sampler

UNIT = ulam.interval(0, 1)
COVARIANCE = np.array([[1, 0.9, 0], [0.9, 1, 0], [0, 0, 1e-6]])
PRECISION = np.linalg.inv(COVARIANCE)


def log_beta(x):
    return np.log(56 * x * (1 - x) ** 6)


def normal(x):
    return -np.sum(x * x) / 2


def correlated(x):
    return -(x - 30) @ PRECISION @ (x - 30) / 2


def test_inversion_is_the_default_for_one_compiled_variable(assert_right):
    draws = ulam.sample(lambda x: np.logaddexp(np.log(0.3) - x * x / 2, np.log(1.4) - 2 * (x - 60) ** 2), 0.0, rng=1)
    assert draws.method == ulam.Inversion()
    assert_right(draws.expect(lambda x: x), 42, 0.7)
    assert_right(draws.log_z(), np.log(2 * np.pi) / 2, 1e-9)
    assert draws.summary()["ess_bulk"].min() >= 2000
    assert ulam.sample(ulam.opaque(normal), ulam.real(), rng=1).method == ulam.Ensemble()


def test_inversion_on_a_circle_and_on_whole_numbers(assert_right, tmp_path):
    draws = ulam.sample(lambda x: 20 * np.cos(x - np.pi), ulam.circle(), rng=1)
    assert_right(draws.expect(np.cos), -0.97467050789, 1e-3)
    assert draws.log_z().value == pytest.approx(19.427487495, abs=1e-9)
    logs = np.log([1, 2, 5.0])
    draws = ulam.sample(lambda k: logs[k], {"k": ulam.integers(3)}, rng=1)
    assert_right(draws.expect(lambda k: np.array([10, 20, 30.0])[k]), 25, 0.2)
    draws.save(tmp_path / "run.nc")
    assert ulam.load(tmp_path / "run.nc")["k"].dtype == draws["k"].dtype == np.int64


def test_draws_from_a_very_heavy_tail_are_not_taken_for_an_escape():
    draws = ulam.sample(lambda x: -1.035 * np.log(x), ulam.interval(1, np.inf), draws=20_000, rng=1)
    assert stats.kstest(draws["x"].ravel(), stats.pareto(0.035).cdf).pvalue > 1e-6


def test_a_bound_that_is_too_low_names_a_point_that_breaks_it():
    with pytest.raises(ulam.InputError, match=r"log_bound must be at least .* at x=0.14"):
        ulam.sample(log_beta, UNIT, method=ulam.Rejection(stats.uniform(), 0), rng=1)


def test_a_bound_is_checked_at_every_draw(monkeypatch):
    monkeypatch.setattr(sampler, "highest_ratio", lambda *_: (0.0, np.zeros(1)))
    with pytest.raises(ulam.InputError, match="log_bound must be at least"):
        ulam.sample(log_beta, UNIT, method=ulam.Rejection(stats.uniform(), 1.15), rng=1)


def test_a_found_bound_that_is_passed_is_raised_or_reported(monkeypatch, assert_right):
    monkeypatch.setattr(sampler, "highest_ratio", lambda *_: (0.0, np.zeros(1)))
    draws = ulam.sample(log_beta, UNIT, method=ulam.Rejection(stats.uniform()), ess=20_000, rng=1)
    assert_right(draws.expect(lambda x: x), 2 / 9, 1e-3)
    with pytest.warns(ulam.ReliabilityWarning, match="was passed"):
        ulam.sample(log_beta, UNIT, method=ulam.Rejection(stats.uniform()), draws=500, rng=1)


@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
def test_rejection_finds_its_bound_and_reports_its_rate(mark, assert_right):
    draws = ulam.sample(mark(log_beta), UNIT, method=ulam.Rejection(stats.uniform()), rng=1)
    bound = np.exp(draws.method.log_bound)
    assert 3.1725556528 <= bound < 3.3
    assert draws.findings["acceptance_rate"] == pytest.approx(1 / bound, abs=0.03)
    assert draws.stats["acceptance_rate"].mean() == pytest.approx(1 / bound, abs=0.04)
    assert "acceptance rate" in str(draws)
    assert_right(draws.expect(lambda x: x), 2 / 9, 0.004)
    assert_right(draws.log_z(), 0, 0.02)


@pytest.mark.parametrize("method", [ulam.Rejection, ulam.Importance])
@pytest.mark.parametrize(
    "proposal", [None, stats.multivariate_t(np.full(3, 30), COVARIANCE, df=4)], ids=["fitted", "given"]
)
def test_several_dimensions(method, proposal, assert_right):
    draws = ulam.sample(correlated, ulam.real(3), method=method(proposal), ess=20_000, rng=1)
    assert_right(draws.expect(lambda x: np.outer(x - 30, x - 30)), COVARIANCE, 0.02)
    assert_right(draws.log_z(), np.linalg.slogdet(2 * np.pi * COVARIANCE)[1] / 2, 0.005)
    assert np.cov(draws["x"].reshape(-1, 3).T) == pytest.approx(COVARIANCE, abs=0.06)


@pytest.mark.parametrize("method", [ulam.Rejection(), ulam.Importance()], ids=str)
def test_a_fitted_proposal_covers_separate_modes_and_any_space(method, assert_right):
    def log_density(x, shares):
        return np.logaddexp(np.log(0.25) + normal(x + 8), np.log(0.75) + normal(x - 8)) + np.log(shares) @ [1, 2, 3]

    draws = ulam.sample(log_density, {"x": ulam.interval(-20, 20, 2), "shares": ulam.simplex(3)}, method=method, rng=1)
    assert_right(draws.expect(lambda x: x[0] > 0), 0.75, 0.012)
    assert_right(draws.expect(lambda shares: shares), np.array([2, 3, 4]) / 9, 0.005)


@pytest.mark.parametrize(
    "proposal",
    [
        lambda: stats.t(3),
        lambda: stats.norm([0, 0.5], 2),
        lambda: stats.Normal(mu=0, sigma=2),
        lambda: stats.Normal(mu=[0, 0.5], sigma=2),
        lambda: stats.multivariate_normal([0, 0], 4),
        lambda: ulam.Distribution(lambda x: -abs(x)),
    ],
)
def test_every_kind_of_proposal(proposal, assert_right):
    draws = ulam.sample(normal, {"x": ulam.positive(2)}, method=ulam.Importance(proposal()), rng=1)
    assert draws["x"].min() > 0
    assert_right(draws.expect(lambda x: np.log(x)), -(np.euler_gamma + np.log(2)) / 2, 0.04)
    assert_right(draws.log_z(), np.log(np.pi / 2), 0.03)


def test_proposals_on_a_simplex_and_on_a_circle(assert_right):
    method = ulam.Importance(stats.dirichlet([1, 1, 1]))
    assert_right(ulam.sample(lambda x: np.log(x[0]), ulam.simplex(3), method=method, rng=1).log_z(), -np.log(6), 0.02)
    method = ulam.Importance(stats.norm(0, 3))
    assert_right(ulam.sample(lambda x: 0.0, ulam.circle(), method=method, rng=1).log_z(), np.log(2 * np.pi), 0.02)


@pytest.mark.parametrize(("size", "sd"), [(1, 0.4), (1, 0.7), (3, 0.7)])
def test_a_light_tailed_proposal_is_a_problem(size, sd):
    for seed in range(5):
        with pytest.warns(ulam.ReliabilityWarning):
            draws = ulam.sample(normal, ulam.real(size), method=ulam.Importance(stats.norm(0, sd)), rng=seed)
            estimate = draws.expect(np.square)
        assert "heavy_weights" in dict(estimate.problems)


def test_weights_are_kept_in_logs():
    draws = ulam.sample(lambda x: -100_000 - x * x / 2, ulam.real(), method=ulam.Importance(stats.norm()), rng=1)
    assert draws.log_z().value == pytest.approx(-99999.081061467, abs=1e-9)
    assert draws.findings["ess"] == pytest.approx(draws["x"].size)
    assert draws.findings["pareto_k"] < 0.5


def test_a_mode_that_the_proposal_never_reaches_is_a_problem():
    with pytest.warns(ulam.ReliabilityWarning, match=r"missed about (49|50)\."):
        ulam.sample(
            lambda x: np.logaddexp(normal(x), normal(x - 90)), 0.0, method=ulam.Importance(stats.norm(0, 2)), rng=1
        )


@pytest.mark.parametrize(
    ("space", "method", "message"),
    [
        (ulam.real(), lambda: ulam.Importance(stats.expon()), "is zero at x=-"),
        (ulam.real(2), lambda: ulam.Rejection(stats.uniform(-2, 4)), "is zero at"),
        (ulam.real(), lambda: ulam.Rejection(stats.norm(0, 0.5)), "heavier tails"),
        (ulam.positive(), lambda: ulam.Importance(stats.uniform(-2, 1)), "must reach the mass"),
        (ulam.real(3), lambda: ulam.Importance(stats.norm([0, 0])), "1 or 3 numbers"),
        (ulam.real(), lambda: ulam.Importance(stats.poisson(3)), "continuous SciPy distribution"),
        (ulam.real(), lambda: ulam.Importance(stats.gamma), "must have valid parameters"),
        (ulam.real(), lambda: ulam.Importance(stats.norm(0, -1)), "must have valid parameters"),
        (ulam.real(2), lambda: ulam.Importance(stats.vonmises_fisher([1, 0], 2)), "must have a density"),
        (ulam.real(), lambda: ulam.Importance(ulam.Distribution(normal, ulam.integers(6))), "must have a density"),
        (ulam.real(), lambda: ulam.Rejection(log_bound=1), "Give both"),
        (ulam.simplex(3), lambda: ulam.Importance(stats.uniform()), "dirichlet"),
        (ulam.real(2), ulam.Inversion, "one number"),
        (ulam.integers(5, 2), ulam.Rejection, "whole number"),
        (ulam.real(101), ulam.Importance, "up to 100 dimensions"),
    ],
)
def test_what_cannot_work_is_refused(space, method, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.sample(normal, space, method=method(), rng=1)


@pytest.mark.parametrize(
    ("space", "method"),
    [
        (ulam.real(), None),
        (ulam.real(2), ulam.Rejection()),
        (ulam.real(2), ulam.Importance()),
        (ulam.positive(), ulam.Importance(stats.t(3))),
        (ulam.real(), ulam.Rejection(stats.cauchy())),
    ],
)
@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
def test_a_resumed_run_is_the_unbroken_one(space, method, mark, tmp_path):
    def with_blob(x):
        return normal(x), 2 * x

    def run(**options):
        return ulam.sample(mark(with_blob), space, method=method or ulam.Inversion(), rng=1, **options)

    whole = run(draws=300)
    run(draws=101, checkpoint=tmp_path / "run.nc")
    resumed, loaded = run(draws=300, checkpoint=tmp_path / "run.nc"), ulam.load(tmp_path / "run.nc")
    for other in (resumed, loaded, pickle.loads(pickle.dumps(resumed))):
        assert np.array_equal(other["x"], whole["x"])
        assert np.array_equal(other.blobs["blob_0"], 2 * whole["x"])
        assert (other.log_z().value, other.findings) == (whole.log_z().value, whole.findings)
        assert np.array_equal(other.expect(np.square).value, whole.expect(np.square).value)
    assert whole.extend(ess=8000)["x"].shape[1] > 300


def test_a_checkpoint_refuses_another_proposal(tmp_path):
    ulam.sample(normal, ulam.real(), method=ulam.Importance(stats.t(3)), checkpoint=tmp_path / "run.nc", rng=1)
    with pytest.raises(ulam.InputError, match="options must be those"):
        ulam.sample(normal, ulam.real(), method=ulam.Importance(stats.t(4)), checkpoint=tmp_path / "run.nc", rng=1)


@pytest.mark.parametrize("method", [None, ulam.Importance(stats.t(3)), ulam.Rejection(stats.t(3))], ids=str)
def test_nan_is_zero_density_and_a_problem(method, assert_right):
    with pytest.warns(ulam.ReliabilityWarning, match="NaN at x=-1"):
        draws = ulam.sample(lambda x: np.where(x < -1, np.nan, -x * x / 2), ulam.real(), method=method, rng=1)
    assert_right(draws.expect(lambda x: x), 0.28759997094, 0.02)
    assert_right(draws.log_z(), 0.74618475418, 0.02)
