import threading

import numpy as np
import pytest
from arviz_stats.base import array_stats

import ulam
from ulam.mcmc import driver
from ulam.mcmc.hamiltonian import Hamiltonian

SPACE = {"a": ulam.real(2), "b": ulam.positive()}
AXES = {"chain_axis": 0, "draw_axis": 1}


def log_density(a, b):
    return -a @ a / 2 + 2 * np.log(b) - b


def run(**options):
    return ulam.sample(log_density, SPACE, **{"rng": 1} | options)


@pytest.mark.parametrize(
    "options", [{}, {"ess": 9000}, {"ess": 100}, {"chains": 3}, {"thin": 3}, {"warmup": 300}], ids=str
)
def test_runs_until_the_goal_is_met(options):
    draws, ess = run(**options), options.get("ess", 2000)
    for values in draws.values():
        assert np.min(array_stats.ess(values, **AXES)) >= ess
        assert np.min(array_stats.ess(values, method="tail", prob=(0.05, 0.95), **AXES)) >= ess / 2
        assert np.max(array_stats.rhat(values, **AXES)) < 1.01


@pytest.mark.parametrize("chains", [1, 5, 100])
def test_fixed_draws_and_chains(chains, assert_right):
    draws = run(draws=3001, chains=chains)
    assert draws["a"].shape == (chains, 3001, 2)
    assert_right(draws.expect(lambda a, b: b), 3, 0.07)


@pytest.mark.parametrize(
    ("size", "options"), [(50, {"draws": 200}), (3, {"draws": 100}), (3, {"draws": 1000, "chains": 1})]
)
def test_short_sound_runs_raise_no_alarm(size, options):
    assert not any(
        ulam.sample(lambda x: -x @ x / 2, ulam.real(size), rng=seed, **options).problems for seed in range(20)
    )


@pytest.mark.parametrize("warmup", [0, 1, 13, 30, 150, 1000])
def test_warmup_is_exact(warmup):
    assert f"after {warmup:,} of warm-up" in str(run(warmup=warmup, draws=3000))


def test_thinning_keeps_every_kth_draw():
    np.testing.assert_array_equal(run(draws=300, thin=7)["a"], run(draws=2100)["a"][:, 6::7])


@pytest.mark.filterwarnings("ignore::ulam.ReliabilityWarning")
def test_each_chain_starts_at_its_init():
    draws = run(
        init=[{"a": [1e4, 0], "b": 1}, {"a": [-1e4, 0], "b": 1}], warmup=0, draws=1, method=ulam.NUTS(max_depth=1)
    )
    assert draws["a"][0, 0, 0] > 5000 > -5000 > draws["a"][1, 0, 0]


@pytest.mark.parametrize(
    ("function", "space"),
    [
        (lambda x, mean, *, scale: -(((x - mean) / scale) ** 2) / 2, 0.0),
        (lambda x, mean, scale: -(((x - mean) / scale) ** 2) / 2, {"x": 0.0}),
        (lambda mean, x, scale: -(((x - mean) / scale) ** 2) / 2, {"x": 0.0}),
    ],
)
def test_args_and_kwargs(function, space, assert_right):
    draws = ulam.sample(function, space, args=(4.0,), kwargs={"scale": 0.1}, rng=1)
    assert_right(draws.expect(lambda x: x), 4, 0.003)


def test_threads_chunks_and_stints_do_not_change_the_draws(monkeypatch):
    usual = run()["a"]
    assert not np.array_equal(usual[:, :50], run(rng=2)["a"][:, :50])
    np.testing.assert_array_equal(run(rng=np.random.default_rng(1))["a"], usual)
    monkeypatch.setenv("ULAM_THREADS", "1")
    monkeypatch.setattr(driver, "_CHUNK_SECONDS", 0)
    monkeypatch.setattr(Hamiltonian, "_best_stint", lambda self, sizes: 2 ** int(sizes.sum() % 5))
    np.testing.assert_array_equal(run()["a"], usual)


def test_calls_from_several_threads():
    results = {}
    threads = [threading.Thread(target=lambda k=k: results.update({k: run(rng=k)["a"]})) for k in range(4)]
    for act in (threading.Thread.start, threading.Thread.join):
        for thread in threads:
            act(thread)
    for k in range(4):
        np.testing.assert_array_equal(results[k], run(rng=k)["a"])


@pytest.mark.parametrize("options", [{}, {"draws": 10_000}, {"thin": 50}], ids=str)
def test_out_of_time_keeps_the_draws_so_far(options):
    with pytest.warns(ulam.ReliabilityWarning):
        draws = run(max_seconds=1e-9, **options)
    assert draws.problems[0].kind == "time"
    assert draws["b"].size
    assert "max_seconds" in str(draws)
    assert draws.extend(ess=2000).stats["acceptance_rate"].mean() > 0.7


def test_a_higher_target_accept_gives_shorter_steps():
    usual, careful = run(), run(method=ulam.NUTS(target_accept=0.97))
    assert careful.stats["acceptance_rate"].mean() > 0.93 > usual.stats["acceptance_rate"].mean()
    assert careful.method == ulam.NUTS(target_accept=0.97)


@pytest.mark.parametrize(
    "options",
    [
        {"ess": 0},
        {"ess": np.nan},
        {"ess": 1e12},
        {"draws": 0},
        {"draws": 10**10},
        {"warmup": -1},
        {"thin": 1.5},
        {"chains": True},
        {"chains": 3, "init": {"b": [1, 2]}},
        {"method": "nuts"},
        {"device": "tpu"},
        {"workers": 0},
        {"workers": "all"},
        {"rng": "seed"},
        {"max_seconds": -1},
        {"args": np.ones(3)},
        {"kwargs": {"a": 1}},
    ],
    ids=str,
)
def test_a_bad_option_is_named(options):
    with pytest.raises(ulam.InputError, match=next(iter(options))):
        run(**options)
