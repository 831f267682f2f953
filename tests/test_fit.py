import math
import pickle

import numpy as np
import pytest
from scipy import optimize, special, stats

import ulam

RNG = np.random.default_rng(0)
X, U, T = RNG.gamma(3, 200, 300), RNG.beta(2, 5, 300), 4 + 2 * RNG.standard_t(4, 500)
DESIGN = np.column_stack([np.ones(400), RNG.normal(size=(400, 2)) * [1, 1000]])
LABELS = RNG.random(400) < special.expit(DESIGN @ [0.5, -1, 0.002])
TWO = {"a": ulam.positive(), "b": ulam.positive()}
digamma = special.digamma


def t_scores(m, s, nu):
    z = (T - m) / s
    w = (nu + 1) / (nu + z * z)
    return w * z, w * z * z - 1, digamma((nu + 1) / 2) - digamma(nu / 2) - np.log1p(z * z / nu) + (w * z * z - 1) / nu


FAMILIES = {
    "normal": (
        lambda m, s: stats.norm.logpdf(X, m, s),
        {"m": ulam.real(), "s": ulam.positive()},
        lambda m, s: (X - m, (X - m) ** 2 - s * s),
    ),
    "gamma": (
        lambda a, b: stats.gamma.logpdf(X, a, scale=b),
        TWO,
        lambda a, b: (np.log(X / b) - digamma(a), X - a * b),
    ),
    "beta": (
        lambda a, b: stats.beta.logpdf(U, a, b),
        TWO,
        lambda a, b: (np.log(U) - digamma(a) + digamma(a + b), np.log1p(-U) - digamma(b) + digamma(a + b)),
    ),
    "weibull": (
        lambda a, b: stats.weibull_min.logpdf(X, a, scale=b),
        TWO,
        lambda a, b: (1 / a + np.log(X / b) * (1 - (X / b) ** a), (X / b) ** a - 1),
    ),
    "t": (
        lambda m, s, nu: stats.t.logpdf(T, nu, m, s),
        {"m": ulam.real(), "s": ulam.positive(), "nu": ulam.positive()},
        t_scores,
    ),
    "logistic": (
        lambda b: LABELS * (DESIGN @ b) - np.logaddexp(0, DESIGN @ b),
        {"b": ulam.real(3)},
        lambda *b: DESIGN.T * (LABELS - special.expit(DESIGN @ b)),
    ),
}
WAYS = {"traced": lambda f: f, "opaque": ulam.opaque}


@pytest.mark.parametrize("region", ["euclidean", "kl"])
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", FAMILIES)
def test_it_reaches_the_roots_of_the_score_equations(family, way, region):
    log_likelihood, space, scores = FAMILIES[family]
    result = ulam.fit(WAYS[way](log_likelihood), space, region=region)
    found = np.hstack(list(result.values.values()))
    root = optimize.root(lambda shares: np.mean(scores(*found * shares), axis=1), np.full(len(found), 1.01), tol=1e-13)
    np.testing.assert_allclose(root.x, 1, rtol=1e-8)
    assert (np.diff(result.path.log_likelihood) > -1e-9).all()
    assert result.path.log_likelihood[-1] == result.log_likelihood
    assert result.aic == 2 * len(found) - 2 * result.log_likelihood


@pytest.mark.parametrize("way", WAYS)
def test_errors_and_intervals_of_a_normal_sample(way):
    x, (_, space, _) = X[:8], FAMILIES["normal"]
    result, drop = ulam.fit(WAYS[way](lambda m, s: stats.norm.logpdf(x, m, s).sum()), space), stats.chi2.ppf(0.9, 1)
    np.testing.assert_allclose(result.covariance, np.diag([x.var() / 8, x.var() / 16]), rtol=1e-6, atol=1e-3)
    np.testing.assert_allclose(
        result.interval("m", 0.9), x.mean() + np.array([-1, 1]) * x.std() * np.sqrt(np.expm1(drop / 8))
    )
    ratios = x.var() / np.array(result.interval("s", 0.9)) ** 2
    np.testing.assert_allclose(8 * (ratios - 1 - np.log(ratios)), drop, rtol=1e-6)


def test_the_likeliest_law_is_the_nearest_to_the_data():
    counts = np.array([12, 30, 33, 20, 5])

    def law(p):
        return stats.binom.pmf(np.arange(5), 4, p)

    likeliest = ulam.fit(lambda p: counts @ np.log(law(p)), ulam.interval(0, 1))
    nearest = ulam.fit(lambda p: -ulam.kl(counts / 100, law(p)), ulam.interval(0, 1))
    assert likeliest.values["x"] == pytest.approx(nearest.values["x"], rel=1e-8) == counts @ np.arange(5) / 400


def test_every_continuous_domain():
    counts, angles = np.array([5, 3, 12]), np.array([3.0, -3.1, 2.9, -2.9, -3.0])

    def log_likelihood(shares, cuts, angle, below):
        return (
            counts @ np.log(shares)
            - np.sum((cuts - [1, 5]) ** 2) / 2
            + 9 * np.sum(np.cos(angles - angle))
            - (below + 9) ** 2 / 2
        )

    space = {
        "shares": ulam.simplex(3),
        "cuts": ulam.ordered(2),
        "angle": ulam.circle(),
        "below": ulam.interval(-np.inf, 0),
    }
    result = ulam.fit(log_likelihood, space)
    np.testing.assert_allclose(result.values["shares"], counts / 20)
    np.testing.assert_allclose(result.errors["shares"], np.sqrt(counts * (20 - counts) / 8000), rtol=1e-6)
    assert result.values["angle"] == pytest.approx(np.angle(np.exp(1j * angles).sum()))
    np.testing.assert_allclose(result.interval("cuts"), [[-0.959964, 3.040036], [2.959964, 6.959964]], rtol=1e-5)
    np.testing.assert_allclose(result.interval("below"), [-10.959964, -7.040036], rtol=1e-6)
    coin = ulam.fit(lambda p: 3 * np.log(p) + 17 * np.log1p(-p), ulam.interval(0, 1))
    np.testing.assert_allclose(result.interval("shares[1]"), coin.interval("x"), rtol=1e-6)


LIVES = np.array([1.02, 1.05, 1.1, 1.3, 1.7, 2.6, 4.5, 9])


def weibull(a, b, start=1.0):
    return stats.weibull_min.logpdf(LIVES, a, start, b).sum()


def test_a_weibull_with_a_known_start():
    assert list(ulam.fit(weibull, TWO).values.values()) == pytest.approx([0.5702694352, 1.1123099441], rel=1e-9)


FAULTS = {
    "weibull": (weibull, TWO | {"start": ulam.real()}, "unbounded", "start"),
    "bounded weibull": (weibull, TWO | {"start": ulam.interval(-np.inf, 1.02)}, "unbounded", "start"),
    "one point": (lambda m, s: stats.norm.logpdf(3.0, m, s), FAMILIES["normal"][1], "unbounded", "s"),
    "a slope": (lambda x: 2 * x, {"x": ulam.real()}, "unbounded", "x"),
    "no heads": (lambda p, m: 9 * np.log1p(-p) - m * m, {"p": ulam.interval(0, 1), "m": ulam.real()}, "boundary", "p"),
    "a wall": (
        lambda start, b: stats.expon.logpdf(LIVES, start, b).sum(),
        {"start": ulam.real(), "b": ulam.positive()},
        "boundary",
        "start",
    ),
    "separated": (
        lambda b: -np.logaddexp(0, -np.sign(LIVES - 2) * (b[0] + b[1] * LIVES)).sum(),
        {"b": ulam.real(2)},
        "boundary",
        "b[",
    ),
    "a kink": (lambda m: -np.abs(LIVES[:7] - m).sum(), {"m": ulam.real()}, "not_smooth", "m"),
    "a sum": (
        lambda u, v, m: -np.sum((LIVES - u - v) ** 2) - m * m,
        dict.fromkeys("uvm", ulam.real()),
        "not_identified",
        "u, v apart",
    ),
    "a product": (lambda a, b: -np.sum((LIVES - a * b) ** 2), TWO, "not_identified", "a, b apart"),
    "unused": (lambda a, b: -np.sum((LIVES - a) ** 2), TWO, "not_identified", "b"),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", FAULTS)
def test_what_is_no_smooth_maximum_is_named(name, way):
    log_likelihood, space, kind, words = FAULTS[name]
    with pytest.warns(ulam.ReliabilityWarning):
        result = ulam.fit(WAYS[way](log_likelihood), space)
    assert f" {words}" in dict(result.problems).get(kind, "").partition(":" if kind == "not_identified" else "=")[0], (
        result
    )
    if name == "a wall":
        assert list(result.values.values()) == pytest.approx([1.02, LIVES.mean() - 1.02])
    if name == "no heads":
        assert result.interval("p") == pytest.approx((0, -np.expm1(-stats.chi2.ppf(0.95, 1) / 18)))
    if name == "a sum":
        assert (result.errors["u"], result.errors["m"]) == (np.inf, pytest.approx(np.sqrt(0.5)))
        assert result.interval("u") == (-np.inf, np.inf)


@pytest.mark.parametrize(("seed", "means", "sd"), [(3, (10, 20), 2), (1, (55, 80), 6), (4, (160, 180), 5)])
def test_a_mixture_needs_no_start(seed, means, sd):
    x = np.random.default_rng(seed).normal(np.repeat(means, [100, 170]), sd)

    def log_likelihood(w, m, s):
        return np.logaddexp(
            np.log(w) + stats.norm.logpdf(x, m[0], s[0]), np.log1p(-w) + stats.norm.logpdf(x, m[1], s[1])
        )

    result = ulam.fit(log_likelihood, {"w": ulam.interval(0, 1), "m": ulam.real(2), "s": ulam.positive(2)})
    assert np.sort(result.values["m"]) == pytest.approx(means, abs=sd / 2)


def test_kinks_and_walls_across_the_axes():
    rng, space = np.random.default_rng(1), {"a": ulam.real(), "b": ulam.real(), "s": ulam.positive()}
    u = rng.uniform(0, 10, 100)
    y = 2 + 3 * u + rng.laplace(size=100)
    with pytest.warns(ulam.ReliabilityWarning, match="kink"):
        result = ulam.fit(lambda a, b, s: stats.laplace.logpdf(y, a + b * u, s), space)
    least = -optimize.linprog(-y, A_eq=[u * 0 + 1, u], b_eq=[0, 0], bounds=(-1, 1)).fun
    assert result.log_likelihood == pytest.approx(-100 * np.log(least / 50) - 100, abs=1e-4)
    with pytest.warns(ulam.ReliabilityWarning, match="boundary"):
        result = ulam.fit(lambda a, s: stats.uniform.logpdf(u, a, s), {"a": ulam.real(), "s": ulam.positive()})
    assert list(result.values.values()) == pytest.approx([u.min(), np.ptp(u)], abs=1e-5)


def test_new_data_are_read():
    x = LIVES.copy()

    def log_likelihood(m):
        return -np.sum((x - m) ** 2)

    for factor in (1, 3):
        x[:] = factor * LIVES
        assert ulam.fit(log_likelihood, 0.0).values["x"] == pytest.approx(x.mean())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ulam.fit(np.sum, ulam.integers(3)), "continuous space"),
        (lambda: ulam.fit(lambda x: -x * x, 1.0, region="kl"), "each observation"),
        (lambda: ulam.fit(lambda x: -x * x, 1.0, region="round"), "region must be"),
        (lambda: ulam.fit(lambda x: -((np.array([1, np.nan]) - x) ** 2), ulam.real()), "nan in term 1"),
        (lambda: ulam.fit(lambda x: -x * x, 1.0).interval("y"), "name must be"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ulam.InputError, match=message):
        call()


def parabola(m):
    return -((m - 1) ** 2) / 2


def test_a_fit_can_be_pickled():
    copy = pickle.loads(pickle.dumps(ulam.fit(parabola, {"m": ulam.real()})))
    assert copy.interval("m") == pytest.approx((1 - 1.959964, 1 + 1.959964))


@pytest.mark.parametrize("log", [math.log, lambda x: math.log1p(x - 1)])
def test_a_step_beyond_the_domain_of_a_math_function(log):
    assert ulam.fit(lambda x: 3 * log(x) - 100 * x, ulam.real()).values["x"] == pytest.approx(0.03)
