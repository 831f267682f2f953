"""The particle filter, against Kalman's and against enumeration."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import state_spaces
from scipy import stats

import ulam

NAN = np.nan
WALK = ulam.StateSpace(
    lambda rng: rng.normal(), lambda rng, x, t: 0.9 * x + rng.normal(), lambda y, x, t: stats.norm.logpdf(y, x, 0.5)
)
GAPPY = [0.5, NAN, NAN, -1, 0.3]


def in_python(model, vectorized=False):
    def log_likelihood(y, x, t):
        return -2 * (y - x) ** 2 - np.log(np.pi / 2) / 2

    def transition(rng, x, t):
        return rng.normal(0.9 * x)

    return replace(
        model, transition=ulam.opaque(transition, vectorized), log_likelihood=ulam.opaque(log_likelihood, vectorized)
    )


@pytest.mark.parametrize(
    ("model", "engine"),
    [(WALK, "lanes"), (WALK, "xla"), (in_python(WALK), "python"), (in_python(WALK, True), "python")],
)
def test_missing_observations(model, engine, monkeypatch, assert_right):
    monkeypatch.setenv("ULAM_ENGINE", "xla" if engine == "xla" else "lanes")
    result = ulam.particle_filter(model, GAPPY, rng=1)
    _, (means, variances), (smooth, _) = state_spaces.autoregression().kalman(np.array(GAPPY)[:, None])
    assert np.allclose([means[-1, 0], variances[-1, 0]], [0.1088208813, 0.2064327274])
    assert result.engine == engine
    assert_right(result.log_likelihood, -4.3826045041, 0.05)
    assert_right(result.mean, means[:, 0], 0.03)
    assert_right(result.variance, variances[:, 0], 0.06)
    assert_right(result.smooth(), smooth[:, 0], 0.05)
    assert result.ess.shape == (5,)


@pytest.mark.parametrize(
    "observations",
    [
        [0.5, None, None, -1, 0.3],
        np.ma.masked_equal([0.5, 9, 9, -1, 0.3], 9),
        pd.Series(GAPPY, dtype="Float64"),
        pd.Series([0.5, pd.NA, None, -1, 0.3]),
        iter(GAPPY),
    ],
    ids=lambda each: type(each).__name__,
)
def test_other_ways_to_write_them(observations):
    results = [ulam.particle_filter(WALK, each, particles=500, rng=1) for each in (observations, GAPPY)]
    assert results[0].log_likelihood.value == results[1].log_likelihood.value


def test_an_outlier_is_named():
    with pytest.warns(ulam.ReliabilityWarning, match="At t = 2"):
        assert ulam.particle_filter(WALK, [0.5, 0.2, 60, -1, 0.3], rng=1).mean.problems


def test_an_impossible_observation_is_named_and_passed_over():
    model = replace(WALK, log_likelihood=lambda y, x, t: 0.0 if abs(y - x) < 1 else -np.inf)
    with pytest.warns(ulam.ReliabilityWarning, match="t = 1 is impossible"):
        result = ulam.particle_filter(model, [0.5, 60, 0.1], rng=1)
    assert result.log_likelihood.value == -np.inf
    assert abs(result.mean.value[-1]) < 1


@pytest.mark.parametrize("linear", [state_spaces.autoregression(0.98, 0.2, 1), state_spaces.TRACKING], ids=["1", "4"])
def test_it_matches_the_kalman_filter_and_smoother(linear, assert_right):
    observations = linear.simulate(40, np.random.default_rng(0))
    observations[10:13] = NAN
    log_likelihood, (means, variances), smooth = linear.kalman(observations)
    result = ulam.particle_filter(linear.model(), observations, particles=50_000, rng=1)
    assert_right(result.log_likelihood, log_likelihood, 0.3)
    assert_right(result.mean, means, 0.2)
    assert_right(result.variance, variances, 0.5)
    assert_right(result.quantile([0.1, 0.5]), [means - 1.281551566 * variances**0.5, means], 0.3)
    smoothed = result.smooth()
    assert_right(smoothed.mean, smooth[0], 0.2)
    assert_right(smoothed.variance, smooth[1], 0.5)


def test_the_likelihood_is_unbiased_and_its_error_is_its_scatter():
    linear = state_spaces.autoregression(blur=1.5)
    observations = linear.simulate(100, np.random.default_rng(0))
    runs = [ulam.particle_filter(linear.model(), observations, particles=777, rng=k).log_likelihood for k in range(200)]
    gaps = np.array([run.value for run in runs]) - linear.kalman(observations)[0]
    assert abs(np.exp(gaps).mean() - 1) < 4.5 * np.exp(gaps).std() / 200**0.5
    assert 0.8 < np.mean([run.error for run in runs]) / gaps.std() < 1.35


@pytest.mark.parametrize("mark", [lambda f: f, ulam.opaque], ids=["compiled", "opaque"])
def test_a_guide_gives_the_same_answer_with_less_error(mark, assert_right):
    def centre(x, y):
        return (0.9 * x + 400 * y) / 401

    linear = state_spaces.autoregression(blur=0.05)
    observations = linear.simulate(12, np.random.default_rng(0))[:, 0]
    observations[[0, 5]] = NAN
    model = ulam.StateSpace(
        WALK.initial,
        WALK.transition,
        lambda y, x, t: -200 * (y - x) ** 2 + np.log(200 / np.pi) / 2,
        propose=mark(lambda rng, x, y, t: rng.normal(centre(x, y), 401**-0.5)),
        log_q=lambda to, x, y, t: -401 * (to - centre(x, y)) ** 2 / 2 + np.log(401) / 2,
        log_transition=lambda to, x, t: -((to - 0.9 * x) ** 2) / 2,
    )
    result = ulam.particle_filter(model, observations, rng=1)
    assert_right(result.log_likelihood, linear.kalman(observations[:, None])[0], 0.05)


def test_whole_numbers_for_states_and_observations(assert_right):
    moves, shows = np.array([[0.9, 0.1], [0.3, 0.7]]), np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])
    model = ulam.StateSpace(
        lambda rng: 0, lambda rng, x, t: rng.choice(2, p=moves[x]), lambda y, x, t: np.log(shows[x, y])
    )
    forward, observations = np.array([1.0, 0]) * shows[:, 0], [0, 2, 2, 1, 0]
    for y in observations[1:]:
        forward = forward @ moves * shows[:, y]
    result = ulam.particle_filter(model, observations, rng=1)
    assert result.engine == "lanes"
    assert_right(result.log_likelihood, np.log(forward.sum()), 0.05)
    assert abs(result.mean.value[-1] - forward[1] / forward.sum()) < 4.5 * result.mean.error[-1]


def test_a_whole_start_may_become_real_and_time_may_index_data(assert_right):
    push = np.array([0, 1.5, -4, 0.25])
    model = ulam.StateSpace(lambda rng: [0, 1], lambda rng, x, t: x + push[t] + rng.normal(size=2), lambda y, x, t: 0.0)
    assert_right(ulam.particle_filter(model, np.zeros(4), rng=1).mean, np.cumsum(push)[:, None] + [0, 1], 0.03)
    with pytest.raises(IndexError) as caught:
        ulam.particle_filter(model, np.zeros(5))
    assert "ulam called transition at x=" in caught.value.__notes__[0]


def test_one_at_a_time_is_the_same_as_all_at_once(monkeypatch):
    observations = state_spaces.TRACKING.simulate(8, np.random.default_rng(0))
    observations[3] = NAN
    model = state_spaces.TRACKING.model()
    whole = ulam.particle_filter(model, observations, particles=20_001, rng=1)
    monkeypatch.setenv("ULAM_THREADS", "1")
    online = ulam.particle_filter(model, particles=20_001, rng=1)
    assert "no observations" in repr(online)
    for t, y in enumerate(observations):
        assert online.update(None if t == 3 else y).mean.value.shape == (t + 1, 4)
    assert repr(online) == repr(whole)
    assert np.allclose(online.mean.value, whole.mean.value, rtol=1e-10)
    assert np.allclose(online.quantile(0.5).value, whole.quantile(0.5).value, rtol=1e-10)


def test_an_update_reads_the_data_afresh_and_a_failed_one_changes_nothing():
    push = np.zeros(1)
    model = ulam.StateSpace(lambda rng: 0.0, lambda rng, x, t: x + push[0], lambda y, x, t: np.sqrt(y))
    result = ulam.particle_filter(model, [1.0, 1.0], particles=100, rng=1)
    push[0] = 5
    with pytest.raises(ulam.InputError, match="log_likelihood is NaN at t=2"):
        result.update(-1.0)
    assert result.update(1.0).mean.value == pytest.approx([0, 0, 5])
    assert result.quantile(0.5).value.tolist() == [0, 0, 5]


def test_partly_missing_rows_go_to_the_function(assert_right):
    def model(add):
        return ulam.StateSpace(
            lambda rng: rng.normal(size=2), lambda rng, x, t: x, lambda y, x, t: -add((y - x) ** 2) / 2
        )

    assert_right(ulam.particle_filter(model(np.nansum), [[1, NAN], [NAN, 2]], rng=1).mean, [[0.5, 0], [0.5, 1]], 0.03)
    with pytest.raises(ulam.InputError, match="partly missing"):
        ulam.particle_filter(model(np.sum), [[1, NAN], [NAN, 2]], rng=1)


def test_nan_at_some_particles_is_reported(assert_right):
    model = replace(WALK, log_likelihood=lambda y, x, t: 0 * np.log(x + 1))
    with pytest.warns(ulam.ReliabilityWarning, match="log_likelihood is NaN at t=0, x=-"):
        assert_right(ulam.particle_filter(model, [0], rng=1).mean, 0.28759997094, 0.02)


def test_a_constant_in_the_state_is_reported():
    model = ulam.StateSpace(
        lambda rng: rng.normal(size=2),
        lambda rng, x, t: [x[0], rng.normal()],
        lambda y, x, t: -((y - x[1]) ** 2) * 2,
    )
    with pytest.warns(ulam.ReliabilityWarning, match="number 0 of the state has only a few ancestors"):
        ulam.particle_filter(model, np.ones(1000), particles=2000, rng=1)


def test_memory_does_not_grow_with_particles_times_steps():
    def peak(steps):
        tracemalloc.start()
        ulam.particle_filter(WALK, np.zeros(steps), particles=50_000, rng=1).quantile(0.5)
        return tracemalloc.get_traced_memory()[1], tracemalloc.stop()

    peak(2)
    assert peak(200)[0] < 1.5 * peak(10)[0]


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({}, {"observations": ["high"]}, "real numbers"),
        ({}, {"observations": 1.0}, "real numbers"),
        ({}, {"observations": [[1, 2], [3]]}, "one shape"),
        ({}, {"observations": [1, np.inf]}, "t=1"),
        ({}, {"observations": {2001: 1.0}}, "real numbers"),
        ({"transition": ulam.opaque(lambda rng, x, t: x + rng.normal(), vectorized=True)}, {}, "size=x.shape"),
        ({}, {"particles": 1}, "particles"),
        ({}, {"particles": 1e10}, "2 GB"),
        ({"transition": lambda x, t: x}, {}, r"function of \(rng, x, t\)"),
        ({"transition": lambda rng, x, t: [x, x]}, {}, r"shape \(\)"),
        ({"transition": lambda rng, x, t: None}, {}, "real number"),
        ({"transition": lambda rng, x, t: x * np.nan}, {}, "transition returned x=nan"),
        ({"log_likelihood": lambda y, x, t: np.ones(2)}, {}, "one number"),
        ({"log_likelihood": lambda y, x, t: np.where(x > 2, np.inf, 0)}, {}, "is inf at t=0"),
        ({"propose": lambda rng, x, y, t: x}, {}, "log_q is missing"),
    ],
)
def test_bad_input(changes, arguments, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.particle_filter(replace(WALK, **changes), **{"observations": [1.0, 2.0]} | arguments)


@pytest.mark.parametrize("observations", [[0, 1, 3, 1, 0], [0, 1, -999, 1, 0], [0] * 20], ids=["high", "low", "state"])
def test_an_index_out_of_range_raises_as_in_numpy(observations):
    logs = np.zeros((8, 3))
    model = ulam.StateSpace(lambda rng: 0, lambda rng, x, t: x + rng.integers(2), lambda y, x, t: logs[x, y])
    with pytest.raises(IndexError):
        ulam.particle_filter(model, observations, rng=1)


@pytest.mark.parametrize("observations", [[0, None, 2], [0, NAN, 2], np.ma.masked_equal([0, 9, 2], 9), [0, pd.NA, 2]])
def test_whole_observations_stay_whole_beside_missing_ones(observations):
    logs = np.array([-1.0, -10, -100])
    model = replace(WALK, log_likelihood=lambda y, x, t: logs[y])
    assert ulam.particle_filter(model, observations, rng=1).log_likelihood.value == pytest.approx(-101)


def test_an_update_keeps_the_mask_and_the_shape(assert_right):
    model = ulam.StateSpace(
        lambda rng: rng.normal(size=2), lambda rng, x, t: x, lambda y, x, t: -np.nansum((y - x) ** 2) / 2
    )
    result = ulam.particle_filter(model, rng=1).update(np.ma.array([1.0, 3], mask=[0, 1])).update(pd.NA)
    assert_right(result.mean, [0.5, 0], 0.03)
    with pytest.raises(ulam.InputError, match=r"shape \(2,\)"):
        result.update(5.0)


def test_quantiles_beyond_the_particles_have_wide_errors(assert_right):
    result = ulam.particle_filter(
        replace(WALK, transition=lambda rng, x, t: rng.normal()), [NAN] * 50, particles=500, rng=1
    )
    assert_right(result.quantile(1e-4), stats.norm.ppf(1e-4), 1.5)
