"""Densities that can only be estimated."""

import numpy as np
import pytest
import state_spaces

import ulam


def estimate(rng, x):
    """The noise grows with x, so a chain that made a fresh estimate at its own point would be biased."""
    noise = 0.4 + 0.8 / (1 + np.exp(-3 * x[0]))
    return -x @ x / 2 + rng.normal(-(noise**2) / 2, noise)


def hop(rng, x):
    return x + rng.choice([-1.0, 1.0])


@pytest.mark.parametrize("method", [None, ulam.Metropolis(), ulam.Metropolis(scale=1.5)], ids=str)
def test_the_draws_follow_the_exact_density(method, assert_right):
    seen = []

    def noted(rng, x):
        seen.append(x.tobytes())
        return estimate(rng, x)

    draws = ulam.sample(ulam.noisy(noted), ulam.real(2), method=method, rng=1)
    assert_right(draws.expect(lambda x: np.append(x, x * x)), [0, 0, 1, 1], 0.05)
    assert len(set(seen)) > 0.999 * len(seen)
    assert_right(draws.log_z(), np.log(2 * np.pi), 0.05)


def test_a_point_that_is_proposed_again_gets_new_noise(assert_right):
    noisy = ulam.noisy(lambda rng, x: -abs(x) + rng.normal(-0.5, 1))
    draws = ulam.sample(noisy, 0.0, method=ulam.MetropolisHastings(hop), ess=1000, rng=1)
    assert_right(draws.expect(lambda x: x == 0), np.tanh(0.5), 0.02)


def test_workers_and_resuming_change_nothing(tmp_path):
    def run(draws, **options):
        return ulam.sample(ulam.noisy(estimate), ulam.real(2), draws=draws, rng=1, **options)["x"]

    run(300, checkpoint=tmp_path / "run.nc")
    assert np.array_equal(run(400, checkpoint=tmp_path / "run.nc", workers=2), run(400))


def test_the_parameter_of_a_state_space_model(assert_right):
    observations = state_spaces.autoregression(0.6, blur=1).simulate(30, np.random.default_rng(0))

    def log_posterior(rng, memory):
        model = state_spaces.autoregression(memory, blur=1).model()
        return ulam.particle_filter(model, observations, particles=200, rng=rng).log_likelihood

    grid = np.linspace(-1, 1, 201)
    weights = np.exp([state_spaces.autoregression(memory, blur=1).kalman(observations)[0] for memory in grid])
    draws = ulam.sample(ulam.noisy(log_posterior), ulam.interval(-1, 1), chains=4, draws=200, rng=1)
    assert_right(draws.expect(lambda x: x), np.average(grid, weights=weights), 0.02)


def test_what_needs_exact_values_is_refused():
    for method in (ulam.NUTS(), ulam.SMC(), ulam.Importance()):
        with pytest.raises(ulam.InputError, match="is noisy"):
            ulam.sample(ulam.noisy(estimate), ulam.real(2), method=method)
    with pytest.raises(ulam.InputError, match="cannot be noisy"):
        ulam.integrate(ulam.noisy(estimate), ulam.real(2))
    with pytest.raises(ulam.InputError, match="takes rng first"):
        ulam.sample(ulam.noisy(lambda x: -x * x), ulam.real())
