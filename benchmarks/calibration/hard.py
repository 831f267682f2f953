"""Problems on which samplers are known to go wrong."""

import evidences
import integrands
import lattices
import numpy as np
import state_spaces
from scipy import special, stats

import ulam
from calibration.easy import LOG_TAU, normal
from calibration.questions import Constant, Expected, Integral, Other, Sampled, mean_under, squares


def in_python(log_density):
    return ulam.opaque(log_density, vectorized=True)


def student(freedom, size):
    def log_density(x):
        return -(freedom + size) / 2 * np.log1p(squares(x) / freedom)

    return log_density, ulam.real(size)


def heavy_tails():
    log_z = 3 * np.log(2 * np.pi) - special.gammaln(4)
    log_density, space = student(2, 3)
    return [
        Sampled("Cauchy, 3-d", 0.25, lambda x: x[0] > 1, lambda x: -np.sum(np.log1p(x * x)), ulam.real(3)),
        Sampled("Student's t₃, 10-d", 2 * stats.t(3).sf(3), lambda x: abs(x[0]) > 3, *student(3, 10)),
        Sampled("Student's t₂, opaque", 2 * stats.t(2).sf(4), lambda x: abs(x[0]) > 4, in_python(log_density), space),
        Constant("Student's t₂, log Z", log_z, *student(2, 6)),
        Sampled(
            "log-normal, σ = 2",
            np.exp(2),
            lambda x: x[0],
            lambda x: -np.sum(np.log(x) + np.log(x) ** 2 / 8),
            ulam.positive(2),
        ),
        Expected("mean of a Pareto law", 3, lambda x: x, lambda x: -2.5 * np.log(x), ulam.interval(1, np.inf)),
        Integral("power tails", 1 / 0.3**2, lambda x: np.prod(x**-1.3), ulam.interval(1, np.inf, 2)),
        Other(
            "entropy of Cauchy data",
            2 * np.log(4 * np.pi),
            lambda rng: ulam.estimate_entropy(rng.standard_cauchy((3000, 2))),
        ),
    ]


def funnel(x):
    v = x[..., 0]
    return -(v**2) / 18 - squares(x[..., 1:]) * np.exp(-v) / 2 - (x.shape[-1] - 1) * v / 2


def funnels():
    y, s = np.array([28, 8, -3, 7, -1, 1, 18, 12]), np.array([15, 10, 16, 11, 9, 11, 10, 18])

    def schools(mu, tau, theta):
        prior = -(mu**2) / 50 - np.log1p(tau**2 / 25) - squares((theta - mu) / tau) / 2 - 8 * np.log(tau)
        return prior - squares((y - theta) / s) / 2

    def of_log_tau(u):
        """With the means integrated out."""
        precisions = 1 / (s**2 + np.exp(2 * u)[:, None])
        total, pull = precisions.sum(axis=1) + 1 / 25, precisions @ y
        fit = np.log(precisions).sum(axis=1) - np.log(total) - precisions @ y**2 + pull**2 / total
        return u - np.log1p(np.exp(2 * u) / 25) + fit / 2

    def banana(x):
        return -(x[..., 0] ** 2) / 2 - 50 * (x[..., 1] - x[..., 0] ** 2) ** 2

    space, rosenbrock = {"mu": ulam.real(), "tau": ulam.positive(), "theta": ulam.real(8)}, evidences.rosenbrock(3)
    return [
        Sampled("Neal's funnel, 5-d", 9, lambda x: x[0] ** 2, funnel, ulam.real(5)),
        Sampled("Neal's funnel, 2-d, opaque", 0, lambda x: x[0], in_python(funnel), ulam.real(2)),
        Constant("Neal's funnel, log Z", 3 * LOG_TAU + np.log(3), funnel, ulam.real(6)),
        Sampled(
            "eight schools, centred",
            mean_under(of_log_tau, lambda u: u, -20, 8),
            lambda tau: np.log(tau),
            schools,
            space,
            options={"ess": 500},
        ),
        Sampled("banana", 1, lambda x: x[1], banana, ulam.real(2)),
        Constant("Rosenbrock, 3-d, opaque", rosenbrock.log_z, in_python(rosenbrock.log_density), rosenbrock.space),
    ]


def modes():
    def spike(x):
        return np.logaddexp(normal(x), normal(x / 0.03) - 4 * np.log(0.03))

    def wells(x):
        return -8 * (x * x - 1) ** 2 + 0.4 * x

    unequal, shells = evidences.mixture(10), evidences.shells(5)
    opaque = evidences.mixture(3)
    return [
        Sampled("two modes, 10-d", 0.25, lambda x: np.sum(x) > 0, unequal.log_density, unequal.space),
        Sampled("two modes, opaque", 0.25, lambda x: np.sum(x) > 0, in_python(opaque.log_density), opaque.space),
        Sampled(
            "16 modes", mean_under(wells, lambda x: x, -3, 3), lambda x: x[0], lambda x: np.sum(wells(x)), ulam.real(4)
        ),
        Sampled("spike in a slab", (1 + 0.03**2) / 2, lambda x: x[0] ** 2, spike, ulam.real(4)),
        Constant("two shells, 5-d", shells.log_z, shells.log_density, shells.space),
        Integral(
            "three peaks, 4-d",
            *reversed(integrands.peaks(3, 4, 0.02, np.random.default_rng(0))),
            ulam.interval(0, 1, 4),
        ),
    ]


def walls():
    def beyond(x):
        return np.where(np.sum(x) > 2 * np.sqrt(8), normal(x), -np.inf)

    return [
        Sampled(
            "a wall askew, 8-d", stats.truncnorm(2, np.inf).mean() / np.sqrt(8), lambda x: x[0], beyond, np.ones(8)
        ),
        Sampled("inside a ball, 6-d", 0.75, squares, lambda x: np.where(squares(x) < 1, 0.0, -np.inf), np.zeros(6)),
        Sampled("Dirichlet, α = 0.1", 0.2, lambda x: x[0], lambda x: -0.9 * np.sum(np.log(x)), ulam.simplex(5)),
        Integral("poles on the walls", 1 / 0.3**3, lambda x: np.prod(x**-0.7), ulam.interval(0, 1, 3)),
    ]


def rare_events():
    tail, rough = stats.norm.sf, {"rtol": 0.05}
    return [
        Expected("6 σ, 5-d", tail(6), lambda x: np.sum(x) > 6 * np.sqrt(5), normal, ulam.real(5)),
        Expected("4 σ, 15-d", tail(4), lambda x: np.sum(x) > 4 * np.sqrt(15), normal, ulam.real(15), options=rough),
        Sampled("2.8 σ, from draws", tail(2.8), lambda x: x[0] > 2.8, normal, ulam.real(3)),
        Integral(
            "a small ball, 6-d",
            np.pi**3 / 6 * 0.1**6,
            lambda x: squares(x - 0.4) < 0.01,
            ulam.interval(0, 1, 6),
            options={"rtol": 0.01},
        ),
    ]


def extreme_scales():
    centre, sd = np.array([2e-8, 5e10, 1, -1e4]), np.array([1e-9, 1e9, 1e-6, 1])
    correlated = evidences.gaussian(4)

    def scaled(x):
        return correlated.log_density((x - centre) / sd)

    start = centre * [0.5, 0.8, 1.1, 0.9]
    return [
        Sampled("scales of 10⁻⁹ to 10⁹", 0.9, lambda x: np.prod(((x - centre) / sd)[:2]), scaled, start),
        Constant("the same, log Z", correlated.log_z + np.log(sd).sum(), scaled, start),
        Integral(
            "far and faint",
            2e-200 * np.pi * 1e-2,
            lambda x: 1e-200 / (1 + squares((x - 30) / 0.1) / 2) ** 2,
            ulam.real(2),
        ),
    ]


def frozen_fields():
    rng, gibbs = np.random.default_rng(0), {"method": ulam.Gibbs()}
    edges = lattices.torus_edges(6, 6)
    cold = ulam.MarkovField.ising(np.full(36, 0.01), edges, 2.0)
    glass = ulam.MarkovField.ising(rng.normal(0, 0.2, 36), edges, rng.normal(0, 2.5, len(edges)))
    potts = ulam.MarkovField.pairwise(np.zeros((9, 8)), lattices.torus_edges(3, 3), 1.6 * np.eye(8))
    even = np.where(np.indices((2, 2, 2)).sum(axis=0) % 2, -np.inf, 0)
    checks = [((k, k + 1, k + 3), even) for k in range(0, 16, 2)]
    parity = ulam.MarkovField([2] * 18, checks + [((k,), rng.normal(size=2)) for k in range(18)])

    def first(name, field):
        return Other(name, field.marginals().value[0, 1], lambda rng: field.marginals(rng=rng, **gibbs), (0, 1))

    return [
        Sampled("cold ferromagnet", cold.marginals().value[0, 1], lambda x: x[0], cold),
        first("spin glass", glass),
        Constant("spin glass, log Z", ulam.log_z(glass).value, glass, options=gibbs),
        Constant("Potts, log Z", ulam.log_z(potts).value, potts, options=gibbs),
        first("parity checks", parity),
    ]


def filters():
    def of(name, linear, y):
        model = linear.model()
        return Other(name, linear.kalman(y)[0], lambda rng: ulam.particle_filter(model, y, rng=rng).log_likelihood)

    quick, slow, rng = state_spaces.autoregression(), state_spaces.autoregression(1, 0.1, 1), np.random.default_rng(0)
    times = np.arange(60)[:, None]
    return [
        of("filter, an outlier", quick, quick.simulate(60, rng) + 4.5 * (times == 30)),
        of("filter, a change point", slow, slow.simulate(60, rng) + 3 * (times >= 30)),
        of("filter, 4-d tracking", state_spaces.TRACKING, state_spaces.TRACKING.simulate(100, rng)),
    ]


def questions():
    kinds = heavy_tails, funnels, modes, walls, rare_events, extreme_scales, frozen_fields, filters
    return [question for kind in kinds for question in kind()]
