"""Chains that start at exact draws must end at exact draws. Broken kernels must fail the same test."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ulam.engine import Batched, random
from ulam.mcmc import leapfrog, nuts
from ulam.mcmc.metric import Metric

CHAINS, STEPS = 100_000, 10


def log_density(position):
    """A skewed funnel: exp(v) is Gamma(2), and x is normal with that deviation."""
    v, x = position
    return v - jnp.exp(v) - (x * jnp.exp(-v)) ** 2 / 2


def exact_draws(rng, count):
    scale = rng.gamma(2, size=count)
    return np.column_stack([np.log(scale), scale * rng.normal(size=count)])


def advance(engine="lanes", chains=CHAINS, step=0.9, tolerance=1.0, max_depth=6, least=1, harmony=0.0, varies=0):
    rng = np.random.default_rng(1)
    metric = Metric.of(np.array([0.8, 1.5]), np.array([[0.6, 0.8]]), np.array([1.3]))
    dynamics = leapfrog.Dynamics((), metric, np.float64(tolerance), np.int64(8), np.float64(harmony))
    settings = nuts.Settings(
        dynamics,
        np.int64(0),
        np.int64(STEPS),
        np.int64(max_depth),
        np.int64(least),
        np.int64(varies),
        np.int64(4),
        np.float64(0.8),
        np.float64(0),
        np.float64(np.inf),
    )
    start = nuts.Chain(random.keys(rng, CHAINS)[:chains], exact_draws(rng, CHAINS)[:chains], np.full(chains, step))
    kernel = partial(nuts.run, leapfrog.leapfrog(lambda _, x: jax.value_and_grad(log_density)(x)), STEPS)
    positions, records, _, _ = Batched(kernel, settings, start, engine=engine)(settings, start)
    return start.position, positions[:, -1], nuts.Record(*np.moveaxis(records, 2, 0))


def p_value(end):
    scale = np.exp(end[:, 0])
    return min(stats.kstest(scale, stats.gamma(2).cdf).pvalue, stats.kstest(end[:, 1] / scale, "norm").pvalue)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"step": 0.15},
        {"step": 0.3, "max_depth": 2},
        {"step": 0.6, "tolerance": np.inf},
        {"step": 3.0},
        {"least": 4},
        {"harmony": 1.0},
        {"harmony": 1.0, "step": 1.3},
        {"step": 0.3, "least": 16},
        {"step": 1.3, "least": 4, "harmony": 1.0, "varies": 1},
    ],
    ids=str,
)
def test_the_target_is_invariant(options):
    start, end, _ = advance(**options)
    assert (start != end).all(axis=1).mean() > 0.9
    assert p_value(end) > 1e-6


def test_the_test_exercises_halving():
    _, _, record = advance(chains=1000)
    assert (record.n_steps > record.size - 1).mean() > 0.1
    assert (record.outcome == leapfrog.Outcome.IRREVERSIBLE).mean() > 0.01


def test_ignoring_the_weights_is_caught(monkeypatch):
    monkeypatch.setattr(nuts, "takes", lambda uniform, weight, against: (weight > 0) & (uniform < 0.5))
    assert p_value(advance()[1]) < 1e-6


def test_a_one_sided_u_turn_rule_is_caught(monkeypatch):
    monkeypatch.setattr(nuts, "turns", lambda left, right: (left.total + right.total) @ right.last <= 0)
    assert p_value(advance(step=0.15)[1]) < 1e-6


def test_halving_without_the_way_back_is_caught(monkeypatch):
    def careless(*arguments):
        result = leapfrog.stride(*arguments)
        return result._replace(outcome=jnp.where(result.outcome == leapfrog.Outcome.IRREVERSIBLE, 0, result.outcome))

    monkeypatch.setattr(nuts, "stride", careless)
    assert p_value(advance()[1]) < 1e-6


def test_both_engines_make_the_same_transitions():
    _, on_lanes, _ = advance("lanes", chains=24, step=0.3)
    _, on_xla, _ = advance("xla", chains=24, step=0.3)
    np.testing.assert_allclose(on_lanes, on_xla, rtol=1e-6)
