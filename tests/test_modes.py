"""Separate modes get their right weights, and other trouble is no reason to leave NUTS."""

import itertools

import numpy as np
import pytest

import ulam
from ulam.smc.sampler import Sequential

LOG_TAU = np.log(2 * np.pi)


def mixture(weights, centres, widths):
    centres, widths = np.array(centres, float), np.array(widths, float)
    constants = np.log(weights) - centres.shape[1] * (np.log(widths) + LOG_TAU / 2)

    def log_density(x):
        logs = constants - np.sum((x - centres) ** 2, axis=1) / widths**2 / 2
        return logs.max() + np.log(np.exp(logs - logs.max()).sum())

    return log_density


def far_apart(x):
    return np.logaddexp(np.log(0.25) - np.sum((x + 8) ** 2) / 2, np.log(0.75) - np.sum((x - 8) ** 2) / 2)


BOX = ulam.interval(-20, 20, 5)
MIXTURES = {
    "narrow beside wide": ([0.3, 0.7], [[-4] * 10, [5] * 10], [2, 0.1]),
    "far from every start": ([0.1, 0.9], [[0] * 3, [40] * 3], [1, 1]),
    "one in a hundred": ([0.99, 0.01], [[0] * 4, [9] * 4], [1, 1]),
    "spike and slab": ([0.5, 0.5], [[0] * 10] * 2, [1, 0.05]),
    "five": ([0.1, 0.15, 0.2, 0.25, 0.3], [[0, 0], [9, 0], [0, 9], [-9, 3], [4, -9]], [0.2, 0.5, 1, 0.3, 0.1]),
}


@pytest.mark.parametrize("log_density", [far_apart, ulam.opaque(far_apart)], ids=["compiled", "opaque"])
def test_plain_sample_weighs_two_modes_and_lists_them(log_density, assert_right):
    draws = ulam.sample(log_density, BOX, rng=1)
    assert draws.method == ulam.SMC()
    assert_right(draws.expect(lambda x: x[0] > 0), 0.75, 0.015)
    assert_right(draws.log_z(), 4.594692666, 0.05)
    assert draws.findings == {"modes": 2}
    assert ((draws["x"][..., 0] < 0) == draws.stats["mode"]).all()
    assert "It found 2 modes" in repr(draws)
    assert "% around x=[" in repr(draws)


@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
@pytest.mark.parametrize("name", MIXTURES)
def test_mixtures(name, mark, assert_right):
    weights, centres, widths = map(np.array, MIXTURES[name])
    draws = ulam.sample(mark(mixture(weights, centres, widths)), ulam.real(centres.shape[1]), rng=1)
    assert draws.findings["modes"] == len(weights)
    square = weights @ (centres[:, 0] ** 2 + widths**2)
    assert_right(draws.expect(lambda x: x[0] ** 2), square, 0.2 * square)
    assert_right(draws.log_z(), 0, 0.05)


@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
def test_curved_modes_keep_their_arms(mark, assert_right):
    def banana(x, centre):
        return -((x[0] - centre) ** 2) / 8 - 2 * (x[1] - (x[0] - centre) ** 2 / 2) ** 2 - x[2] ** 2 / 2

    draws = ulam.sample(mark(lambda x: np.logaddexp(banana(x, -15), np.log(3) + banana(x, 15))), ulam.real(3), rng=1)
    assert_right(draws.expect(lambda x: np.array([x[0] > 0, x[1]])), [0.75, 2], 0.08)
    assert_right(draws.log_z(), np.log(4) + 1.5 * LOG_TAU, 0.05)


@pytest.mark.parametrize(("size", "modes"), [(4, 16), (9, np.inf)])
def test_a_well_in_each_corner(size, modes, assert_right):
    def well(x):
        return -8 * (x * x - 1) ** 2 + 0.3 * x

    grid = np.linspace(-3, 3, 6001)
    draws = ulam.sample(lambda x: well(x).sum(), ulam.real(size), rng=1)
    assert draws.findings["modes"] == modes
    assert_right(draws.expect(lambda x: x), np.average(grid, weights=np.exp(well(grid))), 0.03)
    assert_right(draws.log_z(), size * np.log(np.trapezoid(np.exp(well(grid)), grid)), 0.05)


@pytest.mark.parametrize("seed", range(4))
def test_one_ring_inside_another(seed, assert_right):
    def rings(x):
        return np.logaddexp(*(-50 * (np.sqrt(x @ x) - radius) ** 2 for radius in (2, 6)))

    assert_right(ulam.sample(rings, ulam.real(2), rng=seed).expect(lambda x: x @ x > 16), 0.75, 0.02)


def test_a_period_with_many_aliases(assert_right):
    rng = np.random.default_rng(1)
    times = np.sort(rng.uniform(0, 100, 25))
    y = np.sin(2 * np.pi * times / 7.3) + 1.2 * rng.normal(size=25)

    def waves(period):
        return np.array([np.sin(2 * np.pi * times / period), np.cos(2 * np.pi * times / period)])

    def log_marginal(period):
        covariance = np.eye(25) + waves(period).T @ waves(period)
        return LOG_TAU - (y @ np.linalg.solve(covariance, y) + np.linalg.slogdet(covariance)[1]) / 2

    grid = np.linspace(2, 30, 14001)
    heights = np.exp(list(map(log_marginal, grid)))
    space = {"period": ulam.interval(2, 30), "b": ulam.real(2)}
    draws = ulam.sample(lambda period, b: -(np.sum((y - b @ waves(period)) ** 2) + b @ b) / 2, space, rng=1)
    assert_right(draws.expect(lambda period: period), np.average(grid, weights=heights), 0.25)
    assert_right(draws.log_z(), np.log(np.trapezoid(heights, grid)), 0.05)


def test_a_black_box_with_a_gradient_is_tempered_by_it(assert_right):
    def gradient(x):
        return -2 * (abs(x) - [6, 0]) ** 5 * np.sign(x)

    log_density = ulam.opaque(lambda x: -np.sum((abs(x) - [6, 0]) ** 6) / 3, gradient=gradient)
    assert_right(ulam.sample(log_density, ulam.real(2), ess=400, rng=1).expect(lambda x: x[0] > 0), 0.5, 0.03)


@pytest.mark.parametrize("weight", [1e-5, 1e-30])
def test_a_negligible_optimum_is_no_reason_to_leave_nuts(weight, assert_right):
    draws = ulam.sample(mixture([1, weight], [[2] * 4, [-2] * 4], [0.3, 0.3]), ulam.real(4), rng=1)
    assert draws.method == ulam.NUTS()
    assert_right(draws.expect(lambda x: x), 2, 0.01)


def test_nor_is_the_neck_of_a_funnel():
    space = {"v": ulam.real(), "x": ulam.real(9)}
    draws = ulam.sample(lambda v, x: -v * v / 18 - 4.5 * v - x @ x * np.exp(-v) / 2, space, ess=400, rng=1)
    assert draws.method == ulam.NUTS()


@pytest.mark.parametrize(
    "options", [{"method": ulam.NUTS()}, {"draws": 500}, {"draws": 3000, "chains": 1, "warmup": 100}], ids=str
)
def test_where_it_may_not_move_on_it_says_what_is_missed(options):
    with pytest.warns(ulam.ReliabilityWarning, match=r"another mode at x=\[40, 40, 40\], with roughly (8|9)"):
        draws = ulam.sample(mixture(*MIXTURES["far from every start"]), ulam.real(3), rng=1, **options)
    with pytest.warns(ulam.ReliabilityWarning, match="another mode"):
        draws.extend(ess=10_000)


def test_the_search_passes_over_points_where_a_black_box_fails(assert_right):
    calls = []

    def log_density(x):
        calls.append(abs(x).max())
        if len(calls) > 300 and calls[-1] > 25:
            raise RuntimeError("The solver did not converge.")
        return -x @ x / 2

    assert_right(ulam.sample(ulam.opaque(log_density), ulam.real(3), rng=1).expect(lambda x: x * x), 1, 0.05)
    assert max(calls[300:]) > 25


def test_smc_can_be_asked_for(assert_right):
    draws = ulam.sample(lambda x: 2 * np.log(x) - x, ulam.positive(), method=ulam.SMC(), draws=300, chains=5, rng=1)
    assert draws["x"].shape == (5, 300)
    assert_right(draws.expect(lambda x: x), 3, 0.08)
    assert_right(draws.log_z(), np.log(2), 0.05)
    with pytest.raises(ulam.InputError, match="warmup"):
        ulam.sample(far_apart, BOX, method=ulam.SMC(), warmup=100)


def test_smc_is_saved_extended_and_resumed(tmp_path, monkeypatch):
    def shells(x):
        return np.logaddexp(*(-50 * (np.sqrt(np.sum((x - c) ** 2)) - 2) ** 2 for c in (-2.5, 2.5)))

    whole = ulam.sample(shells, ulam.real(3), ess=500, rng=1)
    longer = whole.extend(ess=4000)
    assert np.array_equal(longer["x"][:, : whole["x"].shape[1]], whole["x"])

    advance, steps = Sequential.advance, itertools.count(1)

    def interrupted(*arguments):
        if next(steps) % 5 == 0:
            raise KeyboardInterrupt
        return advance(*arguments)

    monkeypatch.setattr(Sequential, "advance", interrupted)
    with pytest.warns(ulam.ReliabilityWarning, match="Ctrl-C|effective|draws|mixed") as caught:
        while (resumed := ulam.sample(shells, ulam.real(3), ess=500, checkpoint=tmp_path / "run.nc", rng=1)).problems:
            pass
    assert sum("Ctrl-C" in str(each.message) for each in caught) > 3
    assert np.array_equal(resumed["x"], whole["x"])
    loaded = ulam.load(tmp_path / "run.nc")
    assert (loaded.log_z().value, repr(loaded)) == (whole.log_z().value, repr(whole))
