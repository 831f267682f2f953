"""Problems on which nothing should go wrong."""

import evidences
import lattices
import numpy as np
import state_spaces
from scipy import special, stats

import ulam
from calibration.questions import Constant, Expected, Integral, Other, Sampled, squares

LOG_TAU = np.log(2 * np.pi)
SKEWED = {"scale": ulam.positive(), "x": ulam.real(2)}


def skewed(scale, x):
    """A gamma of shape 3, and two normals about it."""
    return 2 * np.log(scale) - scale - squares(x - scale) / 2


def normal(x):
    return -squares(x) / 2


def gamma(x):
    return 2 * np.log(x) - x


def chains():
    def of_skewed(name, density=skewed, **options):
        return Sampled(name, 13, lambda x: x[0] ** 2, density, SKEWED, options=options)

    def noisy(rng, x):
        return normal(x) + rng.normal(0, 0.5)

    def mixed(k, x):
        return k * np.log(3) - special.gammaln(k + 1) - (x - k) ** 2 / 8

    scaling = ulam.MetropolisHastings(lambda rng, x: x * np.exp(0.8 * rng.normal()), lambda to, origin: -np.log(to))
    in_turn = {"a": lambda rng, x: rng.normal(0.6 * x["b"], 0.8), "b": lambda rng, x: rng.normal(0.6 * x["a"], 0.8)}
    return [
        Sampled("NUTS, correlated", 0.9, lambda x: x[0] * x[1], evidences.gaussian(10).log_density, ulam.real(10)),
        Sampled("NUTS, simplex", 2 / 9, lambda x: x[0], lambda x: np.arange(1, 4) @ np.log(x), ulam.simplex(3)),
        Sampled(
            "NUTS, angles",
            special.i1(2) / special.i0(2),
            lambda x: np.cos(x[0]),
            lambda x: 2 * np.sum(np.cos(x)),
            ulam.circle(2),
        ),
        of_skewed("NUTS, 1,024 chains", chains=1024, ess=8000),
        of_skewed("Ensemble", method=ulam.Ensemble()),
        Sampled("Ensemble, opaque", 1, lambda x: x[0] ** 2, ulam.opaque(normal, vectorized=True), ulam.real(3)),
        Sampled("Ensemble, noisy", 1, lambda x: x[0] ** 2, ulam.noisy(noisy), ulam.real(2), options={"ess": 500}),
        of_skewed("Metropolis", method=ulam.Metropolis()),
        Sampled("Metropolis–Hastings", 3, lambda x: x, gamma, ulam.positive(), options={"method": scaling}),
        of_skewed("SMC", method=ulam.SMC()),
        Sampled(
            "Gibbs, conditionals",
            0.6,
            lambda a, b: a * b,
            lambda a, b: -(a * a - 1.2 * a * b + b * b) / 1.28,
            {"a": ulam.real(), "b": ulam.real()},
            options={"method": ulam.Gibbs(in_turn)},
        ),
        Sampled("Gibbs, with a real", 3, lambda x: x, mixed, {"k": ulam.integers(30), "x": ulam.real()}),
        Sampled(
            "Gibbs, 16² spins", lattices.kaufman_energy(16, 0.3), lattices.energy_of(16), lattices.ferromagnet(16, 0.3)
        ),
    ]


def independent():
    def by(method):
        return Sampled(str(method), 3, lambda x: x, gamma, ulam.positive(), options={"method": method})

    return [by(ulam.Inversion()), by(ulam.Rejection(stats.expon(scale=3))), by(ulam.Importance())]


def integrals():
    def by(method):
        cube, truth = ulam.interval(0, 1, 3), (1 - np.exp(-1)) ** 3
        name = f"integrate, {type(method).__name__}" if method else "integrate"
        return Integral(name, truth, lambda x: np.exp(-np.sum(x)), cube, options={"method": method, "rtol": 3e-3})

    disc, regression = np.hypot(*np.mgrid[-500:500, -500:500]) < 400, evidences.regression(8)
    spins, gibbs = lattices.ferromagnet(8, 0.35), {"method": ulam.Gibbs()}
    return [
        *map(
            by,
            (None, ulam.HitOrMiss(1), ulam.MeanValue(), ulam.Importance(stats.multivariate_t(np.full(3, 0.4), 0.1, 4))),
        ),
        Other("area", disc.sum(), lambda rng: ulam.area(disc, rng=rng)),
        Expected("expect, 3-d", 13, lambda x: x[0] ** 2, skewed, SKEWED),
        Expected("expect, 15-d", 15, squares, normal, ulam.real(15)),
        Constant("log_z, 3-d", np.log(4 * np.pi), skewed, SKEWED),
        Constant("log_z, regression", regression.log_z, regression.log_density, regression.space),
        Constant("log_z, spins", lattices.kaufman_log_z(8, 0.35), spins, options=gibbs),
        Other("Draws.log_z", np.log(4 * np.pi), lambda rng: ulam.sample(skewed, SKEWED, rng=rng).log_z()),
    ]


def fields():
    ring = ulam.MarkovField.ising(np.linspace(-0.5, 0.5, 12), lattices.torus_edges(12), 0.5)
    image, edges = np.random.default_rng(0).random((4, 4)) < 0.5, lattices.torus_edges(4, 4)
    edges = edges[edges[:, 1] < edges[:, 0]]  # without those that wrap around
    posterior = ulam.MarkovField.ising(np.where(image, 1, -1).ravel() * np.log(4) / 2, edges, 0.5)
    return [
        Other(
            "marginals", ring.marginals().value[3, 1], lambda rng: ring.marginals(method=ulam.Gibbs(), rng=rng), (3, 1)
        ),
        Other(
            "denoise",
            posterior.marginals().value[5, 1],
            lambda rng: ulam.denoise(image, noise=0.2, strength=0.5, rng=rng).probabilities,
            (1, 1, 1),
        ),
    ]


def filters():
    linear = state_spaces.autoregression()
    model, y = linear.model(), linear.simulate(30, np.random.default_rng(0))
    log_likelihood, (means, variances), (smoothed, _) = linear.kalman(y)

    def of(name, truth, part, index=(20, 0)):
        return Other(f"filter, {name}", truth, lambda rng: part(ulam.particle_filter(model, y, rng=rng)), index)

    return [
        of("likelihood", log_likelihood, lambda result: result.log_likelihood, ()),
        of("mean", means[20, 0], lambda result: result.mean),
        of("variance", variances[20, 0], lambda result: result.variance),
        of("quantile", stats.norm(means, variances**0.5).ppf(0.9)[20, 0], lambda result: result.quantile(0.9)),
        of("smoothed", smoothed[20, 0], lambda result: result.smooth()),
    ]


def information():
    def draws(rng):
        return ulam.sample(normal, ulam.real(2), rng=rng)

    wider, shares = stats.multivariate_normal(np.zeros(2), 4), np.arange(1, 11) / 55
    return [
        Other("entropy of draws", LOG_TAU + 1, lambda rng: ulam.entropy(draws(rng))),
        Other("cross-entropy of draws", LOG_TAU + np.log(4) + 0.25, lambda rng: ulam.cross_entropy(draws(rng), wider)),
        Other("KL of draws", np.log(4) - 0.75, lambda rng: ulam.kl(draws(rng), wider)),
        Other("estimate_entropy", LOG_TAU + 1, lambda rng: ulam.estimate_entropy(rng.normal(size=(3000, 2)))),
        Other(
            "estimate_entropy, labels",
            stats.entropy(shares),
            lambda rng: ulam.estimate_entropy(rng.choice(10, 2000, p=shares)),
        ),
        Other("estimate_kl", 0.5, lambda rng: ulam.estimate_kl(rng.normal(size=3000), rng.normal(1, size=3000))),
    ]


def questions():
    return [*chains(), *independent(), *integrals(), *fields(), *filters(), *information()]
