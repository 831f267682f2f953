"""The traced forms of `scipy.stats` must equal SciPy's, outside the support and for bad parameters too."""

import numpy as np
import pytest
from scipy import stats

import ulam
from ulam.core.space import Space
from ulam.targets.compiled import Compiled, trace_density
from ulam.targets.function import UserFunction
from ulam.targets.tracing.distributions import _FAMILIES, _TAILS


def assert_same(function, points):
    user = UserFunction("f", function, Space(ulam.real(points.shape[1])))
    trace = trace_density(user)
    assert trace.obstacle == ""
    density = Compiled(user, user.space, trace, for_gradients=False)
    assert density.batched("log_density").reason == ""
    own = np.array([density.call_user({"x": point}) for point in points])
    assert np.isfinite(own).sum() > 10
    # NaN and −inf are both zero density, and SciPy lets some log densities underflow.
    np.testing.assert_allclose(np.fmax(density.values(points), -700), np.fmax(own, -700), rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("name", _FAMILIES)
def test_log_densities(name):
    law, rng = getattr(stats, name), np.random.default_rng(0)
    if isinstance(law, stats.rv_discrete):
        points = np.column_stack([rng.integers(-2, 14, 2000) / 2, rng.uniform(-0.2, 1.2, (2000, law.numargs))])
        if law.shapes.startswith("n"):
            points[:, 1] = rng.integers(1, 8, 2000)
        assert_same(lambda v: law.logpmf(*v), points)
    else:
        points = rng.uniform(-0.5, 3, (2000, law.numargs + 3))
        assert_same(lambda v: law.logpdf(*v[:-1], scale=v[-1]), points)


@pytest.mark.parametrize("name", _TAILS)
@pytest.mark.parametrize("method", ["logcdf", "sf"])
def test_tails(name, method):
    law, rng = getattr(stats, name), np.random.default_rng(0)
    assert_same(lambda v: getattr(law(*v[1:]), method)(v[0]), rng.uniform(0.3, 3, (100, law.numargs + 3)))


COVARIANCE = np.array([[2, 0.5], [0.5, 1]])
FROZEN, logpdf = stats.multivariate_normal([1, 2], COVARIANCE), stats.norm.logpdf


@pytest.mark.parametrize(
    "function",
    [
        lambda v: FROZEN.logpdf(v[:2]) + FROZEN.pdf([v[2], v[0]]),
        lambda v: stats.multivariate_normal.logpdf(COVARIANCE, v[:2], COVARIANCE * v[2]).sum(),
        lambda v: stats.multivariate_normal.logpdf(v, 0 * v, cov=v) + stats.multivariate_normal(v, 2).logpdf([0, 1, 2]),
        lambda v: stats.multivariate_normal.logpdf(v, mean=1, cov=2) @ v,
        lambda v: stats.dirichlet.logpdf(v / v.sum(), v) + stats.dirichlet([1, 2, 3]).logpdf(v / v.sum()),
        lambda v: logpdf([0, 1, 2], loc=v).sum() + stats.gamma(a=2, scale=3).pdf(x=v[0]) + stats.norm.ppf(0.9),
    ],
)
def test_ways_to_call_them(function):
    assert_same(function, np.random.default_rng(0).uniform(0.3, 3, (30, 3)))
