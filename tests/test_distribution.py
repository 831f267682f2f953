import math
import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from laws import LAWS, gaussian, u_error
from scipy import special, stats

import ulam

TAILS = np.geomspace(1e-14, 0.1, 200)
U = np.concatenate([np.random.default_rng(0).random(20_000), TAILS, 1 - TAILS])


def normal(x):
    return -x * x / 2


@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
@pytest.mark.parametrize("name", LAWS)
def test_quantiles_and_probabilities_are_right_to_ten_places(name, mark):
    log_density, domain, exact = LAWS[name]
    law = ulam.Distribution(mark(log_density), domain)
    assert u_error(law, exact, U) < 1e-10
    x = law.icdf(U)
    assert abs(law.cdf(x) - exact.cdf(x)).max() < 1e-10
    assert abs(law.cdf(x) + law.ccdf(x) - 1).max() < 1e-10


def test_a_narrow_peak_far_away_needs_no_hint():
    law = ulam.Distribution(lambda x: -((x - 5000) ** 2) / (2 * 0.02**2))
    assert law.log_z == pytest.approx(-2.9930844722, abs=1e-10)
    assert law.icdf(0.975) == pytest.approx(5000.0391992797, abs=1e-10)


def test_a_distant_mode_keeps_its_weight():
    law = ulam.Distribution(*LAWS["two modes"][:2])
    assert law.mean() == pytest.approx(42, abs=1e-9)
    assert law.median() == pytest.approx(59.717025589, abs=1e-9)


def test_init_shows_a_peak_that_nothing_else_would():
    def log_density(x):
        return np.log(gaussian(x, 0, 1) + gaussian(7 * x, 1e5, 1e-6) * 7)

    assert ulam.Distribution(log_density, init=1e5 / 7).cdf(100) == pytest.approx(0.5, abs=1e-5)


@pytest.mark.parametrize(
    ("log_density", "domain", "message"),
    [
        (lambda x: -np.log(1 + abs(x)), ulam.real(), "left tail is not integrable"),
        (lambda x: x * x / 2, ulam.positive(), "right tail is not integrable"),
        (lambda x: np.log(np.exp(x * x / 2)), ulam.positive(), "right tail is not integrable"),
        (lambda x: -np.log1p(x * x) / 2, ulam.positive(), "right tail is not integrable"),
        (lambda x: 0.0, ulam.interval(-np.inf, 3), "left tail is not integrable"),
        (lambda x: -np.log(x) - x, ulam.positive(), "pole at x=0 is not integrable"),
        (lambda x: -1.2 * np.log(abs(x - 0.3)), ulam.interval(0, 1), "pole at x=0.3 is not integrable"),
        (lambda x: np.inf if 1 < x < 2 else -x * x, ulam.real(), r"is \+inf from x=1"),
        (lambda x: -np.inf, ulam.real(), "must be finite somewhere"),
        (normal, ulam.real(2), "one number"),
        (normal, ulam.integers(10**9), "at most"),
    ],
)
def test_what_has_no_law_is_refused(log_density, domain, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.Distribution(log_density, domain)


@pytest.mark.parametrize(
    ("log_density", "domain", "exact"),
    [
        (lambda x: 2 * np.log(x) - x, ulam.positive(), stats.gamma(3)),
        (lambda x: -1.55 * np.log1p(x * x / 2.1), ulam.real(), stats.t(2.1)),
        (lambda x: -0.99 * np.log(x) - x, ulam.positive(), stats.gamma(0.01)),
        (lambda x: np.log(x) - 0.9 * np.log1p(-x), ulam.interval(0, 1), stats.beta(2, 0.1)),
        (lambda x: -((x - 1e9) ** 2) / 2, ulam.real(), stats.norm(1e9)),
        (lambda x: np.log(np.exp(-x * x / 2) + 1e-300), ulam.real(), stats.norm()),
    ],
)
def test_moments_entropy_and_density(log_density, domain, exact):
    law = ulam.Distribution(log_density, domain)
    assert law.mean() == pytest.approx(exact.mean(), rel=1e-9, abs=1e-9)
    assert law.variance() == pytest.approx(exact.var(), rel=1e-8)
    assert law.entropy() == pytest.approx(exact.entropy(), rel=1e-8)
    x = exact.ppf([0.3, 0.6, 0.9])
    assert law.logpdf(x) == pytest.approx(exact.logpdf(x), abs=1e-9)


def test_a_moment_that_does_not_exist_is_infinite_and_says_so():
    law = ulam.Distribution(*LAWS["Pareto"][:2])
    with pytest.warns(ulam.ReliabilityWarning, match="mean does not exist"):
        assert law.mean() == np.inf
    with pytest.warns(ulam.ReliabilityWarning, match="mean does not exist"):
        assert np.isnan(ulam.Distribution(*LAWS["Cauchy"][:2]).mean())
    with pytest.warns(ulam.ReliabilityWarning, match="variance does not exist"):
        assert ulam.Distribution(lambda x: -1.5 * np.log1p(x * x / 2)).variance() == np.inf


@pytest.mark.parametrize("name", ["normal", "Cauchy", "Laplace"])
def test_far_tails_keep_their_digits(name):
    law, exact = ulam.Distribution(*LAWS[name][:2]), LAWS[name][2]
    p = np.geomspace(1e-250, 1e-4, 300)
    assert law.cdf(exact.ppf(p)) == pytest.approx(p, rel=1e-7, abs=0)
    assert exact.sf(law.iccdf(p)) == pytest.approx(p, rel=1e-7, abs=0)


@pytest.mark.parametrize("count", [50_000, 1_000_003])
@pytest.mark.parametrize("name", ["normal", "a gap", "Student t, 0.1", "arcsine"])
def test_draws_follow_the_law(name, count):
    log_density, domain, exact = LAWS[name]
    x = ulam.Distribution(log_density, domain).sample(count, rng=1)
    u = exact.cdf(x)
    assert stats.kstest(u, "uniform").pvalue > 1e-6 > stats.kstest(u**1.05, "uniform").pvalue
    assert max(abs(np.corrcoef(u[lag:], u[:-lag])[0, 1]) for lag in (1, 8)) < 5 / math.sqrt(count)
    assert domain.holds(x).all() if name == "arcsine" else np.isfinite(x).all()


def test_draws_depend_on_the_seed_alone(monkeypatch):
    law = ulam.Distribution(normal)
    first = law.sample((500, 400), rng=3)
    monkeypatch.setenv("ULAM_THREADS", "1")
    assert first.shape == (500, 400)
    assert np.array_equal(first, law.sample((500, 400), rng=3))
    assert isinstance(law.sample(rng=1), float)
    assert law.sample(0).shape == (0,)


def test_the_ends_of_the_domain():
    law = ulam.Distribution(lambda x: -x, ulam.positive())
    assert law.icdf([0, 1]).tolist() == [0, np.inf]
    assert law.cdf([-np.inf, -1, 0, np.inf]).tolist() == [0, 0, 0, 1]
    assert law.pdf([-1, 0, np.inf]).tolist() == [0, 0, 0]
    assert np.isnan(law.cdf(np.nan))
    with pytest.raises(ulam.InputError, match="from 0 to 1"):
        law.icdf(1.5)


def test_whole_numbers():
    law = ulam.Distribution(lambda k: k * np.log(4) - special.gammaln(k + 1), ulam.integers(200))
    k, exact = np.arange(12), stats.poisson(4)
    assert law.log_z == pytest.approx(4)
    assert (law.mean(), law.variance(), law.entropy()) == pytest.approx((4, 4, exact.entropy()))
    assert law.pdf([-1, 2, 2.5, 200]) == pytest.approx([0, exact.pmf(2), 0, 0])
    assert law.cdf(k + 0.5) == pytest.approx(exact.cdf(k))
    assert law.ccdf(60) == pytest.approx(exact.sf(60), rel=1e-9, abs=0)
    assert np.array_equal(law.icdf(law.cdf(k)), k)
    x = law.sample(100_000, rng=1)
    assert x.dtype.kind == "i"
    assert abs(x.mean() - 4) < 4.5 * 2 / math.sqrt(len(x))


def test_nan_beside_the_mass_is_zero_density_and_a_problem():
    with pytest.warns(ulam.ReliabilityWarning, match="NaN at x=-1"):
        law = ulam.Distribution(lambda x: np.where(x < -1, np.nan, -x * x / 2))
    assert (law.log_z, law.mean()) == pytest.approx((0.74618475418, 0.28759997094), abs=1e-10)


@pytest.mark.parametrize("exp", [np.exp, math.exp])
def test_overflow_far_from_the_mass_is_harmless(exp):
    law = ulam.Distribution(ulam.opaque(lambda x: np.log(x**3 / (exp(x) - 1))), ulam.positive())
    assert law.log_z == pytest.approx(math.log(math.pi**4 / 15), abs=1e-10)


def test_an_exception_beside_the_mass_is_passed_on():
    with pytest.raises(ValueError, match=r"math domain|expected a") as caught:
        ulam.Distribution(lambda x: math.log(x) - x * x)
    assert "ulam called log_density at x=-" in caught.value.__notes__[0]


def test_what_cannot_be_followed_is_a_problem():
    with pytest.warns(ulam.ReliabilityWarning, match="too rough"):
        ulam.Distribution(lambda x: np.sin(1e9 * x), ulam.interval(0, 1))
    with pytest.warns(ulam.ReliabilityWarning, match="too narrow"):
        ulam.sample(lambda x: -(((x - 1) * 1e20) ** 2), 1.0, rng=1)
    with pytest.warns(ulam.ReliabilityWarning, match="beyond the largest float"):
        assert ulam.Distribution(lambda x: -1.01 * np.log(x), ulam.interval(1, np.inf)).log_z == pytest.approx(
            math.log(100)
        )


COUNTS = np.random.default_rng(0).negative_binomial(3, 0.4, 200)


def dispersion(r):
    mean = COUNTS.mean()
    ways = special.gammaln(COUNTS + r) - special.gammaln(r)
    return np.sum(ways + r * np.log(r / (r + mean)) + COUNTS * np.log(mean / (r + mean))) - np.log1p(r * r)


def concentration(a):
    return 12 * np.log(a) + special.gammaln(a) - special.gammaln(a + 100) - 2 * np.log1p(a)


@pytest.mark.parametrize("log_density", [dispersion, concentration])
def test_a_formula_that_cancels_far_out_gains_no_mass_there(log_density, assert_right):
    grid = np.linspace(1e-3, 60, 20_000)
    mean = special.softmax([log_density(x) for x in grid]) @ grid
    assert ulam.Distribution(log_density, ulam.positive()).mean() == pytest.approx(mean, rel=1e-8)
    assert_right(ulam.expect(lambda x: x, log_density, ulam.positive(), rng=1), mean, 0.01 * mean)
    for method in (None, ulam.Rejection(stats.halfcauchy(0, 4)), ulam.Importance(stats.halfcauchy(0, 4))):
        draws = ulam.sample(log_density, ulam.positive(), method=method, rng=1)
        assert draws.engine == "lanes"
        assert_right(draws.expect(lambda x: x), mean, 0.03)


def test_a_formula_that_cancels_at_its_pole():
    law = ulam.Distribution(lambda x: -np.log(x) / 2 - 0.8 * np.log(1 - np.sqrt(x)), ulam.interval(0, 1))
    assert law.log_z == pytest.approx(math.log(10), abs=1e-8)


def test_a_copy_is_the_same_law():
    law = ulam.Distribution(normal)
    copy = pickle.loads(pickle.dumps(law))
    assert (copy.pdf(0.3), copy.icdf(0.3)) == pytest.approx((law.pdf(0.3), law.icdf(0.3)), rel=1e-14)


@pytest.mark.parametrize("name", LAWS)
def test_the_cubics_that_large_samples_use_are_right_to_ten_places(name):
    log_density, domain, exact = LAWS[name]
    cubics = ulam.Distribution(log_density, domain)._law.table.cubics().reshape(-1, 4)
    steps, s = np.divmod(U * len(cubics), 1)
    x = np.polynomial.polynomial.polyval(s, cubics[steps.astype(int)].T, tensor=False)
    assert np.isfinite(x).mean() > 0.4  # Where floats are coarse, as at a distant needle, no cubic is as good.
    assert u_error(SimpleNamespace(icdf=lambda _: x[np.isfinite(x)]), exact, U[np.isfinite(x)]) < 1e-10
