"""Each test runs on a GPU if there is one, and in any case through XLA on the processor, which stands in for it."""

import warnings

import jax
import numpy as np
import pytest
from scipy import signal, special, stats

import ulam
from ulam.core.devices import on_device
from ulam.mcmc import resident
from ulam.stats.diagnostics import diagnose, r_hat_limit

HAS_GPU = jax.default_backend() == "gpu"
SPACE = {"scale": ulam.positive(), "x": ulam.real(2)}


def skewed(scale, x):
    """A gamma of shape 3, and two normals about it."""
    return 2 * np.log(scale) - scale - np.sum((x - scale) ** 2) / 2


@pytest.fixture(
    params=["stand-in", pytest.param("card", marks=pytest.mark.skipif(not HAS_GPU, reason="JAX finds no GPU"))]
)
def gpu(request, monkeypatch):
    monkeypatch.setenv("ULAM_GPU", "cpu" if request.param == "stand-in" else "")
    return {"device": "gpu", "rng": 1}


@pytest.mark.parametrize("method", [ulam.NUTS(), ulam.Ensemble(), ulam.SMC()], ids=str)
def test_sample(gpu, method, assert_right, tmp_path):
    draws = ulam.sample(skewed, SPACE, method=method, ess=8000, **gpu)
    assert len(draws["scale"]) == (16 if method == ulam.SMC() else 1024)
    assert_right(draws.expect(lambda x: x**2), 13, 0.25)
    assert_right(draws.log_z(), np.log(4 * np.pi), 0.05)
    draws.save(tmp_path / "run.nc")
    assert str(ulam.load(tmp_path / "run.nc")) == str(draws)


def test_many_rows_get_few_chains(gpu, assert_right):
    y = np.random.default_rng(1).poisson(3, 140_000)
    draws = ulam.sample(lambda x: np.sum(y * x[0] - np.exp(x[0] + 0 * y)) - x[1] ** 2, ulam.real(2), ess=500, **gpu)
    assert (len(draws["x"]), draws.engine) == (32, "xla")
    assert_right(draws.expect(lambda x: np.exp(x[0])), y.mean(), 1e-3)


def test_a_checkpoint_goes_on_to_the_same_draws(gpu, tmp_path):
    whole = ulam.sample(skewed, SPACE, draws=40, **gpu)
    ulam.sample(skewed, SPACE, draws=10, checkpoint=tmp_path / "run.nc", **gpu)
    resumed = ulam.sample(skewed, SPACE, draws=40, checkpoint=tmp_path / "run.nc", **gpu)
    np.testing.assert_array_equal(resumed["x"], whole["x"])


def test_nested_r_hat_passes_a_sound_run_and_flags_broken_ones(gpu):
    assert ulam.sample(skewed, SPACE, draws=4, **gpu).problems == ()
    for density, options in ((skewed, {"warmup": 0}), (lambda scale, x: -scale - 9 * np.sum((x**2 - 4) ** 2), {})):
        with warnings.catch_warnings(action="ignore", category=ulam.ReliabilityWarning):
            broken = ulam.sample(density, SPACE, draws=4, method=ulam.NUTS(), **options, **gpu)
        assert "not_mixed" in dict(broken.problems)


def test_short_chains_are_judged_by_their_scatter():
    rng, x = np.random.default_rng(1), np.empty((1, 1024, 8))
    x[..., 0] = rng.normal(size=1024)
    for t in range(1, 8):
        x[..., t] = 0.9 * x[..., t - 1] + np.sqrt(0.19) * rng.normal(size=1024)
    ess, _, r_hat = diagnose(x)
    assert ess == pytest.approx(1024 / np.mean(0.9 ** abs(np.subtract.outer(*[np.arange(8)] * 2))), rel=0.1)
    assert r_hat < r_hat_limit(1, 1024, ess[0]) < diagnose(x + 0.3 * np.repeat(rng.normal(size=16), 64)[:, None]).r_hat


def test_many_chains_that_remember_their_starts_are_flagged():
    def two_modes(x):
        return np.logaddexp(np.log(0.8) - (x + 8) @ (x + 8) / 2, np.log(0.2) - (x - 8) @ (x - 8) / 2)

    scattered = np.random.default_rng(1).choice([-8.0, 8.0], (1024, 1), p=[0.2, 0.8]) * np.ones(2)
    for options in (
        {"init": scattered, "draws": 100},
        {"init": np.zeros(2), "chains": 1024, "warmup": 100, "draws": 16},
        {"init": np.full(2, 3.0), "chains": 1024, "warmup": 200, "draws": 16, "method": ulam.Metropolis(scale=0.01)},
    ):
        with pytest.warns(ulam.ReliabilityWarning):
            assert "not_mixed" in dict(ulam.sample(two_modes, ulam.real(2), rng=1, **options).problems)


def test_integrals_and_constants(gpu, assert_right):
    assert_right(ulam.integrate(lambda x: x @ x < 1, ulam.interval(0, 1, 3), rtol=1e-4, **gpu), np.pi / 6, 6e-5)
    assert_right(ulam.log_z(lambda x: -x @ x / 2, ulam.real(5), **gpu), 2.5 * np.log(2 * np.pi), 0.05)


@pytest.mark.parametrize("count", [5, 5001])
def test_a_ring_of_spins(gpu, count, assert_right):
    edges = np.c_[np.arange(count), np.roll(np.arange(count), 1)]
    field, t = ulam.MarkovField.ising(np.zeros(count), edges, 0.4), np.tanh(0.4)
    agree = ulam.sample(field, ess=400, **gpu).expect(lambda x: np.mean(x[1:] == x[:-1]))
    assert_right(agree, (1 + (t + t ** (count - 1)) / (1 + t**count)) / 2, 0.005)
    if count == 5:
        assert_right(ulam.log_z(field, method=ulam.Gibbs(), **gpu), ulam.log_z(field).value, 0.05)


def test_a_function_of_whole_numbers(gpu, assert_right):
    draws = ulam.sample(lambda x: -0.3 * x.sum(), ulam.integers(50, 4), **gpu)
    assert_right(draws.expect(lambda x: x), special.softmax(-0.3 * np.arange(50)) @ np.arange(50), 0.05)


def test_the_filter(gpu, assert_right):
    model = ulam.StateSpace(
        lambda rng: rng.normal(), lambda rng, x, t: 0.9 * x + rng.normal(), lambda y, x, t: stats.norm.logpdf(y, x, 0.5)
    )
    result = ulam.particle_filter(model, [0.5, np.nan, np.nan, -1], particles=100_001, **gpu).update(0.3)
    assert_right(result.log_likelihood, -4.3826045041, 0.02)
    assert result.mean.value[-1] == pytest.approx(0.1088208813, abs=4.5 * result.mean.error[-1])
    assert result.quantile(0.5).value[-1] == pytest.approx(0.109, abs=0.02)
    assert result.smooth().value[-1] == pytest.approx(0.109, abs=0.02)


def test_denoise(gpu):
    rng, disc = np.random.default_rng(1), np.hypot(*np.mgrid[-40:40, -40:40]) < 25
    assert np.mean(ulam.denoise(disc ^ (rng.random(disc.shape) < 0.1), **gpu).image != disc) < 0.01
    noisy = disc + rng.normal(0, 0.1, disc.shape)
    np.testing.assert_allclose(ulam.denoise(noisy, **gpu).image, ulam.denoise(noisy, rng=1).image, atol=1e-9)


def test_nothing_falls_back_to_python(gpu):
    for call in (ulam.sample, ulam.integrate):
        with pytest.raises(ulam.InputError, match="can be compiled"):
            call(ulam.opaque(lambda x: -x @ x), ulam.real(2), **gpu)


@pytest.mark.skipif(HAS_GPU, reason="There is a GPU")
def test_without_a_gpu_the_error_says_what_to_install():
    model = ulam.StateSpace(lambda rng: rng.normal(), lambda rng, x, t: x, lambda y, x, t: -(x**2))
    for call, arguments in (
        (ulam.sample, (skewed, SPACE)),
        (ulam.integrate, (np.sin, ulam.interval(0, 1))),
        (ulam.particle_filter, (model, [1.0])),
        (ulam.denoise, (np.eye(4, dtype=bool),)),
    ):
        with pytest.raises(ulam.InputError, match=r"\[cuda\]"):
            call(*arguments, device="gpu")


@pytest.mark.parametrize("length", [7, 40])
def test_the_diagnostics_on_the_gpu_are_those_of_the_processor(gpu, length):
    rng = np.random.default_rng(1)
    x = signal.lfilter([1], [1, -0.6], rng.standard_t(3, size=(4, 2048, length + 30)))[..., 30:]
    x[1] += np.repeat(rng.normal(size=16), 128)[:, None]
    x[2], x[3] = 1e-200 * np.exp(x[2].clip(max=50)), 3.0
    with on_device("gpu"):
        found = resident.diagnose(x, resident.blocks_of(x), True)
    for ours, exact, tolerance in zip(found, diagnose(x), (0.01, 0.08, 0.002)):
        np.testing.assert_allclose(ours, exact, tolerance)
