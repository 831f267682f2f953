"""Chains that start at exact draws must end at exact draws, however poor the guide. Broken kernels must not."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from ulam.engine import Batched, random
from ulam.mcmc import metropolis
from ulam.mcmc.ensemble import guides, moves, warps
from ulam.mcmc.ensemble.bends import Bend
from ulam.mcmc.ensemble.moves import KINDS, Edges, Kind
from ulam.mcmc.ensemble.parts import Part

CHAINS, STEPS = 100_000, 60


def log_density(_, position):
    """A skewed banana: the first is Gamma(3), and the second is normal about its square over 5."""
    a, b = position
    return jnp.where(a > 0, 2 * jnp.log(a) - a - (b - a**2 / 5) ** 2 / 2, -jnp.inf)


def advance(kind, propose=moves.propose):
    rng = np.random.default_rng(1)
    a = rng.gamma(3, size=CHAINS)
    start = np.column_stack([a, a**2 / 5 + rng.normal(size=CHAINS)])
    parts = [
        Part(np.array([-1.0, 0]), np.array([[1, 0], [0.5, 1]]), 5, 0.7),
        Part(np.array([2.0, 1]), 2 * np.eye(2), 9, 0.3),
    ]
    bend = Bend(np.array([1.0, 0]), -0.5, np.array([0, 0.1]))
    # The high wall is false, and the other coordinate's too.
    walls = Edges(np.array([-2, -np.inf]), np.array([5.0, 9]), np.array([0, -2.0]), np.array([1.5, 4]))
    shape = guides._Shape(parts, [bend], warps.fit(start[:300] - 2, np.array([True, False])), 0.3, walls)
    guide = guides._assembled(np.full(2, 2.0), shape, Part(np.zeros(2), np.diag([1.0, 3])))
    shared = (), moves.Settings(guide, (kind == KINDS) * 1.0), np.int64(0), np.int64(STEPS)
    own = random.keys(rng, CHAINS), metropolis.Here(start, 2 * np.log(a) - a - (start[:, 1] - a**2 / 5) ** 2 / 2)
    kernel = Batched(partial(metropolis.run, propose, log_density, STEPS), shared, own)
    assert kernel.engine == "lanes"
    return start, kernel(shared, own).here.position[:, -1]


def p_value(end):
    a, b = end.T
    return min(stats.kstest(a, stats.gamma(3).cdf).pvalue, stats.kstest(b - a**2 / 5, "norm").pvalue)


@pytest.mark.parametrize("kind", Kind)
def test_the_target_is_invariant(kind):
    start, end = advance(kind)
    assert (start != end).all(axis=1).mean() > 0.9
    assert p_value(end) > 1e-6


@pytest.mark.parametrize("kind", [Kind.FRESH, Kind.PULL, Kind.WALK])
def test_leaving_out_the_hastings_ratio_is_caught(kind):
    def careless(*arguments):
        position, log_ratio, tag = moves.propose(*arguments)
        return position, 0 * log_ratio, tag

    assert p_value(advance(kind, careless)[1]) < 1e-6
