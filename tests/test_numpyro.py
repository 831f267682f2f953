import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.contrib.control_flow import scan
from numpyro.diagnostics import effective_sample_size
from numpyro.infer import MCMC, NUTS
from scipy import stats

import ulam

RNG = np.random.default_rng(1)
X, GROUP = RNG.normal(size=120), np.arange(120) % 8
EFFECTS = RNG.multivariate_normal([1, -1], [[1, 0.5], [0.5, 0.5]], 8)
Y = EFFECTS[GROUP, 0] + EFFECTS[GROUP, 1] * X + RNG.normal(size=120)


def correlated_effects(x, y=None):
    mean = numpyro.sample("mean", dist.Normal(0, 3).expand([2]).to_event(1))
    scale = numpyro.sample("scale", dist.HalfNormal(jnp.ones(2)).to_event(1))
    factor = numpyro.sample("factor", dist.LKJCholesky(2, 2.0))
    with numpyro.plate("groups", 8):
        z = numpyro.sample("z", dist.Normal(0, 1).expand([2]).to_event(1))
    effects = numpyro.deterministic("effects", mean + scale * (z @ factor.T))
    sigma = numpyro.sample("sigma", dist.Exponential(1))
    numpyro.sample("y", dist.Normal(effects[GROUP, 0] + effects[GROUP, 1] * x, sigma), obs=y)


def robust_regression(x, y=None):
    reach = numpyro.sample("reach", dist.Gamma(6, 2))
    slope = numpyro.sample("slope", dist.Uniform(-reach, reach))  # Its support moves.
    freedom = numpyro.sample("freedom", dist.Uniform(2, 30))
    numpyro.sample("y", dist.StudentT(freedom, slope * x, numpyro.sample("sigma", dist.LogNormal())), obs=y)


def shares(x, y=None):
    p = numpyro.sample("p", dist.Dirichlet(jnp.ones((2, 3))))
    numpyro.sample("y", dist.Categorical(p[(x > 0) * 1]), obs=np.digitize(y, [0, 1.5]))


@pytest.mark.parametrize("model", [correlated_effects, robust_regression, shares])
def test_the_posterior_is_numpyros(model):
    ours = ulam.sample(*ulam.from_numpyro(model, X, y=Y), rng=1)
    with jax.enable_x64(True):
        mcmc = MCMC(NUTS(model, target_accept_prob=0.9), num_warmup=500, num_samples=6000, progress_bar=False)
        mcmc.run(jax.random.key(1), X, y=Y)
    assert (ours.engine, str(ours.method)) == ("lanes", "NUTS")
    for name, theirs in mcmc.get_samples(group_by_chain=True).items():
        theirs, moves = np.asarray(theirs), np.std(theirs, axis=(0, 1)) > 1e-9
        for power in (1, 2):
            a, b = (x[:, :, moves] ** power for x in (ours[name], theirs))
            error = np.sqrt(sum(x.var(axis=(0, 1)) / effective_sample_size(x) for x in (a, b)))
            assert (abs(a.mean(axis=(0, 1)) - b.mean(axis=(0, 1))) < 4.5 * error).all(), name


def test_sites_in_a_scan_and_supports_that_move_seldom(assert_right):
    def model():
        def step(last, _):
            numpyro.sample("share", dist.Uniform(0, 2 + jnp.tanh(last - 9)))
            return numpyro.sample("x", dist.Normal(last + 1)), None

        scan(step, 0.0, None, length=3)
        numpyro.sample("u", dist.Uniform(0, jnp.maximum(numpyro.sample("a", dist.Normal(50, 1)), 4)))

    draws = ulam.sample(*ulam.from_numpyro(model), rng=1)
    assert_right(draws.expect(lambda x: x), [1, 2, 3], 0.05)
    assert (draws["u"].mean(), draws["share"].shape[2:]) == (pytest.approx(25, abs=1.5), (3,))


def test_a_prior_of_every_kind_has_no_constant():
    def prior():
        numpyro.sample("c", dist.LKJ(3, 2.0))
        numpyro.sample("l", dist.LKJCholesky(3, 1.5).expand([2]))
        numpyro.sample("w", dist.Wishart(5.0, jnp.eye(2)))
        numpyro.sample("a", dist.VonMises(3.0, 2.0))
        numpyro.sample("t", dist.TruncatedNormal(0.0, 1.0, high=-1.0))

    constant = ulam.log_z(*ulam.from_numpyro(prior), rng=1)
    assert abs(constant.value) < 4.5 * constant.error < 0.25


@pytest.mark.parametrize(
    ("model", "words"),
    [
        (lambda: numpyro.sample("n", dist.Poisson(3.0)), "Sum it out"),
        (lambda: numpyro.sample("y", dist.Normal(), obs=1.0), "has none"),
        (lambda: numpyro.plate("rows", 10, subsample_size=2), "subsample_size"),
    ],
)
def test_what_cannot_be_sampled_is_refused(model, words):
    with pytest.raises(ulam.InputError, match=words):
        ulam.from_numpyro(model)


@pytest.mark.parametrize("wrap", [lambda f: f, ulam.opaque], ids=["traced", "opaque"])
def test_correlation_matrices_under_the_lkj_law(wrap, tmp_path, assert_right):
    draws = ulam.sample(wrap(lambda x: 2 * np.log(np.diag(np.linalg.cholesky(x))).sum()), ulam.correlation(3), rng=1)
    squares = draws.expect(lambda x: x[np.tril_indices(3, -1)] ** 2)
    assert_right(squares, 4 * stats.beta(2.5, 2.5).var(), 0.01)
    assert (draws["x"] == draws["x"].mT).all() and (draws["x"][..., 1, 1] == 1).all()
    draws.save(tmp_path / "run.nc")
    assert str(ulam.load(tmp_path / "run.nc")) == str(draws) and "nan" not in str(draws)


@pytest.mark.parametrize(("cholesky", "volume"), [(False, np.pi**2 / 2), (True, 2 * np.pi)])
def test_the_volume_of_the_correlation_matrices(cholesky, volume, assert_right):
    domain = ulam.correlation(3, cholesky=cholesky)
    assert_right(ulam.integrate(lambda x: 1.0, domain, rng=1), volume, 0.01)
    free = np.random.default_rng(1).normal(size=(5, 3))
    np.testing.assert_allclose(domain.unconstrain(domain.constrain(free)[0]), free)
    with pytest.raises(ulam.InputError, match="strictly inside"):
        ulam.sample(lambda x: 0.0, domain, init=np.full((3, 3), -0.9) + 1.9 * np.eye(3))
