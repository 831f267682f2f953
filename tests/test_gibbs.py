"""Whole numbers in the space of a plain function."""

import math
import pickle

import lattices
import numpy as np
import pytest
from scipy import special, stats

import ulam


def assert_right(estimate, truth, most_error=np.inf):
    assert np.all(abs(estimate.value - truth) <= 4.5 * estimate.error + 1e-9), (estimate, truth)
    assert np.max(estimate.error) <= most_error


def ring(x):
    s = 2 * x - 1
    return -np.sum(s * np.roll(s, 1))


def stiff_line(x):
    s = 2 * x - 1
    return 400 * np.sum(s[1:] * s[:-1]) + 0.1 * np.sum(s)


WAYS = {"traced": lambda f: f, "opaque": ulam.opaque}
GIBBS = ulam.Gibbs()  # Without it, a small space is listed and not swept.


@pytest.mark.parametrize("way", WAYS)
def test_a_frustrated_ring(way):
    draws = ulam.sample(WAYS[way](ring), ulam.integers(2, 5), method=GIBBS, rng=1)
    assert (draws.method, draws.engine) == (ulam.Gibbs(), {"traced": "lanes", "opaque": "python"}[way])
    assert draws["x"].dtype == np.int64
    assert_right(draws.expect(lambda x: (2 * x[0] - 1) * (2 * x[1] - 1)), -0.5716288063, 0.03)
    assert_right(draws.expect(lambda x: 2 * x[0] * x[2]), 0.5929589756, 0.03)
    assert_right(draws.log_z(), 5.3386261123, 0.05)
    assert np.array_equal(draws.stats["lp"][0], [ring(x) for x in draws["x"][0]])


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("init", [None, np.ones(6)])
def test_a_stiff_line_is_tempered(way, init):
    draws = ulam.sample(WAYS[way](stiff_line), ulam.integers(2, 6), method=GIBBS, init=init, ess=500, rng=2)
    assert "tempering" in repr(draws)
    assert_right(draws.expect(lambda x: x[0]), 0.7685247835, 0.03)


def test_the_constant_of_a_stiff_line():
    for seed in range(12):  # A fault in the last window of warm-up would show on only some.
        assert_right(ulam.log_z(stiff_line, ulam.integers(2, 6), method=GIBBS, rng=seed), 2000.8632824673, 0.05)


@pytest.mark.parametrize("way", WAYS)
def test_a_small_space_is_listed(way):
    def needle(x):
        return np.where(np.all(x == np.array([2, 0, 1, 1, 2, 0, 1])), 9.0, np.where(x[0] == 1, -np.inf, 0.0))

    draws = ulam.sample(WAYS[way](needle), ulam.integers(3, 7), rng=1)
    assert "one block of all 1,458 states" in repr(draws)
    assert_right(draws.expect(lambda x: needle(x) / 9), np.exp(9) / (np.exp(9) + 1457), 0.01)
    assert_right(draws.log_z(), np.log(np.exp(9) + 1457), 1e-12)


@pytest.mark.parametrize(
    "method",
    [ulam.Gibbs(), ulam.Metropolis(), ulam.MetropolisHastings(lambda rng, x: x ^ (np.arange(6) == rng.integers(6)))],
)
@pytest.mark.parametrize(("init", "kind"), [(np.ones(6), "never_moved"), (None, "not_mixed")])
def test_frozen_chains_are_not_certainty(method, init, kind):
    with pytest.warns(ulam.ReliabilityWarning):
        draws = ulam.sample(stiff_line, ulam.integers(2, 6), method=method, init=init, warmup=100, draws=200, rng=4)
    assert kind in dict(draws.problems)


def test_a_variable_that_the_model_pins_is_no_problem():
    draws = ulam.sample(lambda x: -500.0 * (x[0] - 2) ** 2 + 0.3 * x[1], ulam.integers(4, 2), method=GIBBS, rng=5)
    assert (draws["x"][..., 0] == 2).all()
    assert draws.problems == ()


def test_the_founding_example():
    marginals, log_z = lattices.founding_answer()
    draws = ulam.sample(lattices.founding, ulam.integers(50, 100), rng=6)
    assert_right(draws.expect(lambda a: a), marginals @ np.arange(50), 0.35)
    assert_right(draws.expect(lambda a: a[[0, 50, 99], None] == np.arange(30)), marginals[[0, 50, 99], :30], 0.01)
    assert_right(ulam.log_z(lattices.founding, ulam.integers(50, 100), rng=6), log_z, 0.05)


def skewed(x):
    return 0.9 * x[0] - 0.3 * (x[0] - x[1]) ** 2 - 0.2 * x[1] * x[2]


def lopsided(rng, x):
    return x + rng.choice(np.array([-1, 0, 1]), size=3, p=[0.2, 0.3, 0.5])


def log_lopsided(to, origin):
    return np.sum(np.log(np.array([0.2, 0.3, 0.5]))[to - origin + 1])


@pytest.mark.parametrize(
    "method",
    [None, GIBBS, ulam.Metropolis(), ulam.Metropolis(scale=1.5), ulam.MetropolisHastings(lopsided, log_lopsided)],
    ids=str,
)
@pytest.mark.parametrize("size", [6, 23])
def test_each_method_keeps_the_whole_law(method, size):
    states, shares, _, _ = lattices.enumerated(skewed, [size] * 3)
    draws = ulam.sample(skewed, ulam.integers(size, 3), method=method, ess=4000, rng=7)
    assert draws.engine == "lanes"
    assert_right(draws.expect(lambda x: np.outer(x, x)), np.einsum("s,si,sj->ij", shares, states, states))


def test_a_proposal_must_give_whole_numbers():
    method = ulam.MetropolisHastings(lambda rng, x: x + rng.normal(size=3))
    with pytest.raises(ulam.InputError, match="whole numbers for x"):
        ulam.sample(skewed, ulam.integers(6, 3), method=method, rng=1)


def test_a_vast_range_of_values():
    def log_density(n, m):
        return -(((n - 712_345) / 40) ** 2) / 2 - abs(m - 3.0)

    draws = ulam.sample(log_density, {"n": ulam.integers(10**6), "m": ulam.integers(10**9)}, rng=8)
    assert_right(draws.expect(lambda n: (n - 712_345) ** 2), 1600, 80)
    weights = np.exp(-abs(np.arange(100) - 3))
    assert_right(draws.expect(lambda m: m), weights @ np.arange(100) / weights.sum())


def permutation(x):
    return np.where(np.sum(x[:, None] == x) == 5, 0.3 * x @ np.arange(5), -np.inf)


def fixed_sum(x):
    if np.sum(x) != 7:
        return -np.inf
    return 0.4 * x[0] - 0.1 * x[1] * x[2]


@pytest.mark.parametrize("log_density", [permutation, fixed_sum])
def test_constraints_that_no_single_change_can_keep(log_density):
    _, _, marginals, log_z = lattices.enumerated(log_density, [5] * 5)
    draws = ulam.sample(log_density, ulam.integers(5, 5), method=GIBBS, rng=9)
    assert_right(draws.expect(lambda x: x), marginals @ np.arange(5), 0.04)
    assert_right(draws.log_z(), log_z, 0.05)


@pytest.mark.parametrize("method", [None, GIBBS], ids=str)
def test_nan_counts_as_zero_and_is_reported(method):
    with pytest.warns(ulam.ReliabilityWarning, match="NaN at x="):
        draws = ulam.sample(lambda x: np.sum(np.log(x - 0.5)), ulam.integers(4, 2), method=method, rng=10)
    assert_right(draws.expect(lambda x: x), (0.5 + 3 + 7.5) / 4.5)


@pytest.mark.parametrize("method", [None, GIBBS], ids=str)
def test_faults_of_the_function_come_through(method):
    table, options = np.zeros(3), {"method": method, "rng": 1}
    with pytest.raises(IndexError):
        ulam.sample(lambda x: table[x[0]] + table[x[1]], ulam.integers(4, 2), **options)
    with pytest.raises(ulam.InputError, match=r"\+inf"):
        ulam.sample(lambda x: -np.log(np.sum(x) * 1.0), ulam.integers(3, 2), init=[1, 1], **options)
    with pytest.raises(ZeroDivisionError):
        ulam.sample(ulam.opaque(lambda x: 1 / (int(x[0]) - 2)), ulam.integers(3, 2), init=[0, 0], **options)


def test_lists_and_new_arrays_take_a_whole_number_for_an_index():
    weights = [0.2, 0.5, 0.3]
    draws = ulam.sample(lambda x: np.log(weights[x[0]]) + np.log(np.array([1, 1, 6]))[x[1]], ulam.integers(3, 2), rng=1)
    assert draws.engine == "lanes"
    assert_right(draws.expect(lambda x: x), [1.1, 13 / 8])


COUNTS = np.random.default_rng(0).poisson(np.where(np.arange(40) < 23, 3.0, 1.2))


def change_point(year, rates):
    rate = np.where(np.arange(40) < year, rates[0], rates[1])
    return np.sum(COUNTS * np.log(rate) - rate) - np.sum(rates)


@pytest.mark.parametrize("way", WAYS)
def test_whole_numbers_beside_reals(way):
    years, before = np.arange(41), np.r_[0, np.cumsum(COUNTS)]
    shapes, rates = np.array([before, COUNTS.sum() - before]) + 1, np.array([years, 40 - years]) + 1
    logs = np.sum(special.gammaln(shapes) - shapes * np.log(rates), axis=0)
    shares, space = special.softmax(logs), {"year": ulam.integers(41), "rates": ulam.positive(2)}
    draws = ulam.sample(WAYS[way](change_point), space, ess=1000, rng=11)
    assert ("NUTS" in repr(draws)) == (way == "traced")
    assert (draws["year"].dtype, draws["rates"].dtype) == (np.int64, np.float64)
    assert_right(draws.expect(lambda year: year), shares @ years)
    assert_right(draws.expect(lambda rates: rates), shapes / rates @ shares)
    assert_right(draws.log_z(), special.logsumexp(logs), 0.05)


@pytest.mark.parametrize("way", WAYS)
def test_reals_of_extreme_scales_beside_a_whole_number(way):
    def log_density(x, k):
        a, b = (x[0] - 2e-5) / 1e-6, (x[1] - 5e4) / 1e3
        return -(a * a - 1.8 * a * b + b * b) / 0.38 + 0.5 * k

    draws = ulam.sample(WAYS[way](log_density), {"x": ulam.real(2), "k": ulam.integers(2)}, ess=500, rng=12)
    assert_right(draws.expect(lambda x: x), [2e-5, 5e4])
    assert_right(draws.expect(lambda x: (x[0] - 2e-5) * (x[1] - 5e4)), 0.9e-3)


def test_a_label_that_holds_a_real_in_its_own_mode():
    def log_density(k, x):
        return np.log(np.array([0.3, 0.7]))[k] - np.sum((x - np.array([-9.0, 9.0])[k]) ** 2) / 2

    draws = ulam.sample(log_density, {"k": ulam.integers(2), "x": ulam.real(2)}, rng=13)
    assert_right(draws.expect(lambda k: k), 0.7, 0.02)
    assert_right(draws.log_z(), np.log(2 * np.pi), 0.05)


@pytest.mark.parametrize("gap", [12, 20, 300])
def test_a_label_whose_other_value_lies_far_away(gap):
    def log_density(k, x):
        return np.log(np.where(k == 0, 0.3, 0.7)) + stats.norm.logpdf(x, gap * k, 1)

    draws = ulam.sample(log_density, {"k": ulam.integers(2), "x": ulam.real()}, rng=1)
    assert_right(draws.expect(lambda k: k), 0.7, 0.02)
    assert_right(draws.log_z(), 0, 0.05)


def test_a_spike_and_a_slab():
    y = np.array([0.5, 2.0, 3.0])

    def log_density(g, b):
        return np.sum(stats.norm.logpdf(b, 0, np.where(g == 1, 10, 1e-2)) + stats.norm.logpdf(y, b, 1))

    spike, slab = (stats.norm.pdf(y, 0, np.hypot(1, sd)) for sd in (1e-2, 10))
    draws = ulam.sample(log_density, {"g": ulam.integers(2, 3), "b": ulam.real(3)}, ess=500, rng=1)
    assert_right(draws.expect(lambda g: g), slab / (spike + slab))


def test_modes_of_the_reals_are_searched_for():
    def log_density(k, x):
        return np.logaddexp(np.log(0.3) - x @ x / 2, np.log(0.7) - (x - 20) @ (x - 20) / 2) + 0 * k

    draws = ulam.sample(log_density, {"k": ulam.integers(2), "x": ulam.real(2)}, rng=1)
    assert_right(draws.expect(lambda x: x[0] > 10), 0.7, 0.02)
    assert_right(draws.log_z(), np.log(4 * np.pi), 0.05)


def test_an_ordered_phase_is_found_beside_a_real():
    ups = np.arange(41)
    logs = 32 * ((2 * ups - 40) / 40) ** 4 - special.gammaln(ups + 1) - special.gammaln(41 - ups)
    space = {"a": ulam.integers(2, 40), "x": ulam.real()}
    draws = ulam.sample(lambda a, x: 32 * (np.sum(2 * a - 1) / 40) ** 4 - x * x / 2, space, ess=300, rng=1)
    assert_right(
        draws.expect(lambda a: (np.sum(2 * a - 1) / 40) ** 2), special.softmax(logs) @ ((2 * ups - 40) / 40) ** 2
    )


def test_a_flat_real_is_refused():
    with pytest.raises(ulam.InputError, match="not normalisable"):
        ulam.sample(lambda k, x: 0.0 * x + k, {"k": ulam.integers(2), "x": ulam.real()}, rng=1)


def test_expect_runs_to_its_tolerance():
    states, shares, _, _ = lattices.enumerated(skewed, [6] * 3)
    truth = shares @ states[:, 2]
    assert_right(ulam.expect(lambda x: x[2], skewed, ulam.integers(6, 3), rng=14), truth, 0.0105 * truth)


Y = np.random.default_rng(1).normal(3, 2, size=12)


def normal_model(mu, tau):
    return (len(Y) / 2 - 1) * np.log(tau) - tau * np.sum((Y - mu) ** 2) / 2


def draw_mu(rng, x):
    return rng.normal(Y.mean(), 1 / np.sqrt(len(Y) * x["tau"]))


def draw_tau(rng, x):
    return rng.gamma(len(Y) / 2, 2 / np.sum((Y - x["mu"]) ** 2))


def draw_tau_in_python(rng, x):
    return stats.gamma.rvs(len(Y) / 2, scale=2 / math.fsum((Y - float(x["mu"])) ** 2), random_state=rng)


NORMAL_SPACE = {"mu": ulam.real(), "tau": ulam.positive()}


@pytest.mark.parametrize(
    ("conditionals", "engine"),
    [
        ({"mu": draw_mu, "tau": draw_tau}, "lanes"),
        ({"tau": draw_tau_in_python, "mu": draw_mu}, "python"),
        ([lambda rng, x: {**x, "mu": draw_mu(rng, x)}, lambda rng, x: {**x, "tau": draw_tau(rng, x)}], "lanes"),
    ],
)
def test_the_textbook_sampler(conditionals, engine, tmp_path):
    draws = ulam.sample(normal_model, NORMAL_SPACE, method=ulam.Gibbs(conditionals), rng=15)
    assert draws.engine == engine
    assert (draws.stats["acceptance_rate"] == 1).all()
    assert_right(draws.expect(lambda mu: (mu - Y.mean()) ** 2), Y.var() / 9)
    assert_right(draws.expect(lambda tau: tau), 1 / Y.var(ddof=1))
    draws.save(tmp_path / "run.nc")
    for copy in (ulam.load(tmp_path / "run.nc"), pickle.loads(pickle.dumps(draws))):
        assert np.array_equal(copy["tau"], draws["tau"])


def test_conditionals_of_whole_numbers():
    def log_density(k, p):
        return (k + 1) * np.log(p) + (19 - k) * np.log1p(-p) - special.gammaln(k + 1) - special.gammaln(17 - k)

    conditionals = {"k": lambda rng, x: rng.binomial(16, x["p"]), "p": lambda rng, x: rng.beta(x["k"] + 2, 20 - x["k"])}
    space = {"k": ulam.integers(17), "p": ulam.interval(0, 1)}
    draws = ulam.sample(log_density, space, method=ulam.Gibbs(conditionals), rng=16)
    assert_right(draws.expect(lambda k: k), 16 / 3)


def test_conditionals_that_leave_the_space_are_reported():
    method = ulam.Gibbs({"mu": draw_mu, "tau": lambda rng, x: rng.normal(0.3, 0.3)})
    with pytest.warns(ulam.ReliabilityWarning, match="zero density"):
        ulam.sample(normal_model, NORMAL_SPACE, method=method, rng=1)


@pytest.mark.parametrize(
    ("space", "method", "message"),
    [
        (NORMAL_SPACE, lambda: ulam.Gibbs(), "needs whole numbers"),
        (NORMAL_SPACE, lambda: ulam.Gibbs({"mu": draw_mu}), "a function for each"),
        (NORMAL_SPACE, lambda: ulam.Gibbs({"mu": draw_mu, "tau": lambda rng: 1}), r"function of \(rng, x\)"),
        (NORMAL_SPACE, lambda: ulam.Gibbs(draw_mu), "a dict or a list"),
        (NORMAL_SPACE, lambda: ulam.Gibbs({"mu": draw_mu, "tau": lambda rng, x: np.ones(2)}), "must return a point"),
        (NORMAL_SPACE, lambda: ulam.Gibbs([lambda rng, x: None, lambda rng, x: {**x}]), "returned None"),
        ({"mu": ulam.integers(3), "tau": ulam.positive()}, ulam.NUTS, "mu is a whole number"),
        ({"mu": ulam.integers(3), "tau": ulam.positive()}, ulam.SMC, "mu is a whole number"),
        (None, lambda: None, "needs a space"),
    ],
)
def test_what_cannot_work_is_refused(space, method, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.sample(normal_model, space, method=method())


@pytest.mark.parametrize(
    ("log_density", "space"),
    [(stiff_line, ulam.integers(2, 6)), (change_point, {"year": ulam.integers(41), "rates": ulam.positive(2)})],
)
def test_threads_and_resuming_change_nothing(log_density, space, tmp_path, monkeypatch):
    whole = ulam.sample(log_density, space, method=GIBBS, draws=300, rng=17)
    monkeypatch.setenv("ULAM_THREADS", "1")
    with pytest.warns(ulam.ReliabilityWarning):
        ulam.sample(
            log_density, space, method=GIBBS, draws=300, rng=17, checkpoint=tmp_path / "run.nc", max_seconds=1e-3
        )
    resumed = ulam.sample(log_density, space, method=GIBBS, draws=300, rng=17, checkpoint=tmp_path / "run.nc")
    assert all(np.array_equal(whole[name], resumed[name]) for name in whole)
