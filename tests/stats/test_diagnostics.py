import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import signal, stats

from ulam.stats.diagnostics import chance_r_hat, diagnose, mean_error
from ulam.stats.tails import pareto_shape


def chains_of_every_kind(chains, length):
    rng = np.random.default_rng(length)

    def autoregression(memory):
        return signal.lfilter([1], [1, -memory], rng.normal(size=(chains, length)))

    return np.array(
        [
            *map(autoregression, (0, -0.6, 0.5, 0.9, 0.995)),
            rng.standard_cauchy((chains, length)),
            autoregression(0.5).round(),
            np.repeat(autoregression(0), 3, axis=1)[:, :length],
            autoregression(0) + np.arange(chains)[:, None],
            autoregression(0) * np.arange(1, chains + 1)[:, None],
            1e9 + autoregression(0.3) * 1e-3,
            np.exp(40 * autoregression(0.3)),
        ]
    )


@pytest.mark.parametrize(("chains", "length"), [(4, 1000), (16, 125), (2, 9), (3, 4), (2, 40_000)])
def test_agrees_with_arviz(chains, length):
    draws, axes = chains_of_every_kind(chains, length), {"chain_axis": 1, "draw_axis": 2}
    bulk, tail, r_hat = diagnose(draws)
    np.testing.assert_allclose(bulk, array_stats.ess(draws, method="bulk", **axes), rtol=1e-4)
    np.testing.assert_allclose(tail, array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes), rtol=1e-4)
    np.testing.assert_allclose(r_hat, array_stats.rhat(draws, **axes), rtol=1e-5)
    np.testing.assert_allclose(mean_error(draws)[2], array_stats.mcse(draws, **axes), rtol=1e-4)


def test_constant_chains_have_no_diagnostics():
    assert np.isnan(diagnose(np.full((1, 4, 100), 0.1))).all()
    assert [x[0] for x in mean_error(np.full((1, 4, 100), 0.1))[:2]] == [0.1, 0]


def test_chains_frozen_apart_have_not_mixed():
    bulk, _, r_hat = diagnose(np.arange(1.0, 5).reshape(1, 4, 1).repeat(100, axis=2))
    assert r_hat > 100
    assert bulk < 10


@pytest.mark.parametrize("unit", [1e-25, 1e-250, 1e200])
def test_units_do_not_matter(unit):
    draws = np.random.default_rng(0).normal(size=(2, 4, 500))
    np.testing.assert_allclose(diagnose(draws * unit), diagnose(draws), rtol=1e-4)
    np.testing.assert_allclose(np.array(mean_error(draws * unit)) / unit, mean_error(draws), rtol=1e-9)


def test_the_calibrated_r_hat_passes_many_sound_quantities():
    bulk, _, r_hat = diagnose(signal.lfilter([1], [1, -0.5], np.random.default_rng(0).normal(size=(500, 16, 400))))
    assert 1.01 < r_hat.max() < chance_r_hat(500, 16, 2000)
    assert bulk.min() > 1000


@pytest.mark.parametrize("shape", [0.0, 0.5, 1.0])
def test_pareto_shape_agrees_with_arviz(shape):
    values = stats.genpareto(shape).rvs(200_000, random_state=1)
    expected = array_stats.pareto_khat(values[None], chain_axis=0, draw_axis=1, r_eff=1.0, tail="right")
    assert pareto_shape(values) == pytest.approx(expected, abs=1e-6)
