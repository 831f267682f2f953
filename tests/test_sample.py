"""Known answers from plain calls. Any warning fails a test, so each also shows that there was no false alarm."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import ulam

y, s = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])


def schools(mu, tau, z):
    return -(mu**2) / 50 - np.log1p(tau**2 / 25) - z @ z / 2 - np.sum(((y - mu - tau * z) / s) ** 2) / 2


@pytest.mark.parametrize("engine", ["lanes", "xla"])
def test_eight_schools_against_quadrature(engine, assert_right, monkeypatch):
    monkeypatch.setenv("ULAM_ENGINE", engine)
    mu, tau = np.meshgrid(np.linspace(-25, 35, 300), np.arange(0.025, 150, 0.05))
    variance = s**2 + tau[..., None] ** 2
    weight = np.exp(-(mu**2) / 50 - ((y - mu[..., None]) ** 2 / variance + np.log(variance)).sum(-1) / 2) / (
        25 + tau**2
    )
    draws = ulam.sample(schools, {"mu": ulam.real(), "tau": ulam.positive(), "z": ulam.real(8)}, ess=10_000, rng=1)
    assert draws.engine == engine
    assert_right(draws.expect(lambda mu, tau, z: [mu, tau]), [np.average(x, weights=weight) for x in (mu, tau)], 0.04)


LAWS = {
    "gamma": (lambda x: 2 * np.log(x) - x, ulam.positive(), lambda x: [x, x**2], [3, 12]),
    "gamma with a pole": (lambda x: -0.9 * np.log(x) - x, ulam.positive(), np.log, special.psi(0.1)),
    "beta": (lambda x: -np.log(x * (1 - x)) / 2, ulam.interval(0, 1), lambda x: x**2, 0.375),
    "half lines": (
        lambda x: -abs(x).sum(),
        ulam.interval([1, -np.inf, 0], [np.inf, -2, 1]),
        lambda x: x,
        [2, -3, 0.41802],
    ),
    "dirichlet": (lambda x: np.log(x) @ [-0.5, 0.5, 2, 4], ulam.simplex(4), lambda x: x, [0.05, 0.15, 0.3, 0.5]),
    "order statistics": (lambda x: -x @ x / 2, ulam.ordered(3), lambda x: x, np.array([-1.5, 0, 1.5]) / np.sqrt(np.pi)),
    "uniform angles": (lambda x: 0.0, ulam.circle(2), lambda x: x**2, [np.pi**2 / 3] * 2),
    "matrix": (lambda x: -np.sum(x / [[1, 2, 3], [4, 5, 6]]), ulam.positive(2, 3), lambda x: x, [[1, 2, 3], [4, 5, 6]]),
    "cauchy": (lambda x: -np.log1p(x**2), ulam.real(), lambda x: abs(x) < 1, 0.5),
    "wall": (lambda x: np.where(x > 0, -x, -np.inf), ulam.real(), lambda x: x, 1),
    "wall of -1e30": (lambda x: np.where(x > -1, -(x**2) / 2, -1e30), ulam.real(), lambda x: x, 0.28759997),
    "jump": (
        lambda x: -(x**2) / 2 + 4.2 * (x > 1.5),
        ulam.real(),
        lambda x: x > 1.5,
        1 / (1 + 13.96845 * np.exp(-4.2)),
    ),
    "tiny": (lambda x: -((x / 1e-25) ** 2) / 2, ulam.real(), lambda x: (x / 1e-25) ** 2, 1),
    "huge": (lambda x: -((x / 1e25) ** 2) / 2, ulam.real(), lambda x: (x / 1e25) ** 2, 1),
    "far and narrow": (lambda x: -(((x - 1e6) / 1e-3) ** 2) / 2, ulam.real(), lambda x: ((x - 1e6) / 1e-3) ** 2, 1),
}


@pytest.mark.parametrize("name", LAWS)
def test_known_law(name, assert_right):
    log_density, space, g, truth = LAWS[name]
    draws = ulam.sample(log_density, space, method=ulam.NUTS(), ess=10_000, rng=1)
    assert not draws.stats["diverging"].any()
    assert_right(draws.expect(g), truth, 0.03 * np.maximum(abs(np.array(truth)), 0.5))


@pytest.mark.parametrize("space", [np.array([1e-8, 4e10]), ulam.real(2)], ids=["from a start", "from nothing"])
def test_scales_eighteen_powers_of_ten_apart(space, assert_right):
    def standard(x):
        return (x - [2e-8, 5e10]) / [1e-9, 1e9]

    def log_density(x):
        a, b = standard(x)
        return -(a * a - 1.8 * a * b + b * b) / 0.38

    draws = ulam.sample(log_density, space, rng=1)
    assert_right(draws.expect(standard), [0, 0], 0.03)
    assert_right(draws.expect(lambda x: np.outer(standard(x), standard(x))), [[1, 0.9], [0.9, 1]], 0.07)


@pytest.mark.parametrize(
    ("space", "mean", "sd"),
    [
        (ulam.positive(), 1000, 0.01),
        (ulam.positive(), 299792458, 1),
        (ulam.positive(), 6.674e-11, 1e-15),
        (ulam.interval(0, 1e6), 365.25, 1e-3),
        (ulam.real(2), np.array([6e23, 1.6e-19]), np.array([1e21, 1e-21])),
        (ulam.positive(2), np.array([6e23, 1.6e-19]), np.array([1e21, 1e-21])),
    ],
)
@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_a_precise_value_far_from_the_starts(space, mean, sd, method, assert_right):
    draws = ulam.sample(lambda x: -np.sum(((x - mean) / sd) ** 2) / 2, space, method=method, rng=1)
    assert_right(draws.expect(lambda x: ((x - mean) / sd) ** 2), 1, 0.07)


def test_centred_funnel(assert_right):
    space = {"v": ulam.real(), "x": ulam.real(9)}
    draws = ulam.sample(lambda v, x: -(v**2) / 18 - 4.5 * v - x @ x * np.exp(-v) / 2, space, rng=1)
    assert_right(draws.expect(lambda v, x: [v, v**2]), [0, 9], [0.08, 0.35])


@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_mass_across_the_seam_of_the_circle(method, assert_right):
    draws = ulam.sample(lambda x: 20 * np.cos(x - np.pi), ulam.circle(), method=method, rng=1)
    assert_right(draws.expect(np.cos), -0.97467050789, 0.002)
    summary = draws.summary()
    assert np.pi - abs(summary["mean"]["x"]) < 4.5 * summary["error"]["x"] < 0.04
    assert summary["sd"]["x"] == pytest.approx(0.2266, rel=0.1)
    assert -np.pi <= draws["x"].min() < draws["x"].max() < np.pi


def test_badly_scaled_regression(assert_right):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(500, 5)) * [0, 1e3, 1e-3, 1e5, 1] + [1, 2e3, 0, 1e6, 2020]
    observed = x @ [1e4, 2e-3, 500, 1e-5, 3] + rng.normal(size=500)
    space = {"b": ulam.real(5), "sigma": ulam.positive()}
    draws = ulam.sample(
        lambda b, sigma: -np.sum((observed - x @ b) ** 2) / 2 / sigma**2 - 501 * np.log(sigma), space, rng=1
    )
    inverse = np.linalg.pinv(x)
    assert_right(draws.expect(lambda b, sigma: b), inverse @ observed, 0.03 * np.linalg.norm(inverse, axis=1))
    assert draws.stats["n_steps"].mean() < 10


@pytest.mark.parametrize(("size", "kind"), [(600, "low-rank"), (600, "diagonal"), (30, "dense")])
def test_the_metric_suits_the_target(size, kind):
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(30, 30)))[0] * np.geomspace(1, 300, 30)
    log_density = {
        "diagonal": lambda x: -np.sum((x * np.geomspace(1e-3, 1e3, size)) ** 2) / 2,
        "low-rank": lambda x: -(x @ x - 0.999 * x.sum() ** 2 / size) / 2,
        "dense": lambda x: -np.sum((x @ rotation) ** 2) / 2,
    }[kind]
    draws = ulam.sample(log_density, ulam.real(size), rng=1)
    assert f"{kind} metric" in str(draws)
    assert draws.stats["n_steps"].mean() < 32
    assert -2 * draws.stats["lp"].mean() == pytest.approx(size, abs=0.5 * np.sqrt(size))


def test_chains_leave_a_negligible_local_optimum(assert_right):
    draws = ulam.sample(
        lambda x: np.logaddexp(-50 * (x - 1.5) ** 2, -100 - 50 * (x + 2.5) ** 2), ulam.real(), method=ulam.NUTS(), rng=1
    )
    assert_right(draws.expect(lambda x: x), 1.5, 0.003)


@pytest.mark.parametrize("library", [np, jnp], ids=["numpy", "jax"])
@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_data_changed_in_place_is_read_afresh_without_compiling(library, method, assert_right, monkeypatch):
    data, settings = np.zeros(50), {"scale": 1.5}

    def log_density(x):
        return -library.sum((library.asarray(data) - x) ** 2) / 2 / settings["scale"]

    first = ulam.sample(log_density, ulam.real(), method=method, rng=1)
    data += 7
    settings["scale"] = 200.0
    with monkeypatch.context() as patch:
        patch.delattr("ulam.engine.lanes.native._compile")
        second = ulam.sample(log_density, ulam.real(), method=method, rng=1)
    assert_right(first.expect(lambda x: [x, x**2]), [0, 0.03], 0.005)
    assert_right(second.expect(lambda x: [x, (x - 7) ** 2]), [7, 4], 0.2)


@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_data_of_a_jax_loop_is_read_afresh(method, assert_right):
    data = np.zeros(30)

    def log_density(x):
        return jax.lax.scan(lambda total, row: (total - (row - x) ** 2 / 2, None), 0.0, data)[0]

    for data[:] in (1.0, 5.0):
        assert_right(ulam.sample(log_density, ulam.real(), method=method, rng=1).expect(lambda x: x), data[0], 0.005)


def test_a_density_that_doubles_its_argument(assert_right):
    def log_density(x):
        x *= 2
        return -x @ x / 2

    start = np.ones(2)
    assert_right(ulam.sample(log_density, start, rng=1).expect(lambda x: x**2), [0.25, 0.25], 0.02)
    assert (start == 1).all()


@pytest.mark.parametrize("seed", range(4))
def test_a_centred_hierarchy_far_from_its_starts_stays_out_of_the_funnel(seed):
    rng, shares = np.random.default_rng(0), np.linspace(0.1, 1, 8)
    y = rng.normal(190, 30, (12, 1)) * shares + rng.normal(0, 8, (12, 8))

    def log_density(top, mean, tau, sigma):
        prior = -tau / 30 - sigma / 10 - np.sum(((top - mean) / tau) ** 2) / 2 - 12 * np.log(tau)
        return prior - np.sum(((y - top[:, None] * shares) / sigma) ** 2) / 2 - y.size * np.log(sigma)

    space = {"top": ulam.real(12), "mean": ulam.real(), "tau": ulam.positive(), "sigma": ulam.positive()}
    draws = ulam.sample(log_density, space, rng=seed)
    assert str(draws.method) == "NUTS" and draws["tau"].min() > 5 and draws.evaluations < 300_000
