"""Common kinds of posterior, as users write them. Each returns its simulated data, its density and its space."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy import linalg, special, stats


def normal(x, mean, sd):
    return np.sum(-0.5 * ((x - mean) / sd) ** 2 - np.log(sd))


def autoregression(rng):
    y = np.zeros(205)
    for t in range(5, 205):
        y[t] = 0.1 + y[t - 5 : t] @ [-0.3, -0.05, 0.1, 0.45, 0.7] + 0.15 * rng.normal()

    def log_density(a, b, sigma):
        mean = a + sum(b[k] * y[4 - k : -1 - k] for k in range(5))
        return normal(a, 0, 10) + normal(b, 0, 10) - np.log1p((sigma / 2.5) ** 2) + normal(y[5:], mean, sigma)

    return {"y": y}, log_density, {"a": ("real",), "b": ("real", 5), "sigma": ("positive",)}


def arma_loop(rng):
    noise, y = 0.2 * rng.normal(size=200), np.zeros(200)
    for t in range(1, 200):
        y[t] = 0.1 + 0.8 * y[t - 1] + 0.3 * noise[t - 1] + noise[t]

    def log_density(mu, phi, theta, sigma):
        error, squares = 0.0, 0.0
        for t in range(1, len(y)):
            error = y[t] - (mu + phi * y[t - 1] + theta * error)
            squares += error**2
        return normal(mu, 0, 10) - sigma - squares / (2 * sigma**2) - (len(y) - 1) * np.log(sigma)

    unit = "interval", -1, 1
    return {"y": y}, log_density, {"mu": ("real",), "phi": unit, "theta": unit, "sigma": ("positive",)}


def _regimes(rng, means, length):
    states = np.cumsum((rng.random(length) < 0.15) * rng.integers(1, len(means), length)) % len(means)
    return np.array(means)[states] + rng.normal(size=length)


def hmm_loop(rng):
    y = _regimes(rng, [3.0, 9.0], 100)

    def log_density(stay, mu):
        moves = np.log(np.array([[stay[0], 1 - stay[0]], [1 - stay[1], stay[1]]]))
        forward = -0.5 * (y[0] - mu) ** 2
        for t in range(1, len(y)):
            forward = np.logaddexp(forward[0] + moves[0], forward[1] + moves[1]) - 0.5 * (y[t] - mu) ** 2
        return normal(mu, np.array([3.0, 10.0]), 1) + np.logaddexp(forward[0], forward[1])

    return {"y": y}, log_density, {"stay": ("interval", 0, 1, 2), "mu": ("ordered", 2)}


def hmm_scan(rng):
    y = _regimes(rng, [-4.0, 0.0, 4.0], 300)

    def log_density(p, q, r, mu, sigma):
        moves, emissions = jnp.log(jnp.stack([p, q, r])), -0.5 * ((y[:, None] - mu) / sigma) ** 2 - jnp.log(sigma)

        def advance(forward, emission):
            return jax.nn.logsumexp(forward[:, None] + moves, axis=0) + emission, None

        forward, _ = jax.lax.scan(advance, emissions[0], emissions[1:])
        return jax.nn.logsumexp(forward) - jnp.sum((mu - np.array([-4, 0, 4])) ** 2) / 2 - sigma

    return {"y": y}, log_density, dict.fromkeys("pqr", ("simplex", 3)) | {"mu": ("ordered", 3), "sigma": ("positive",)}


def _gaussian_process(rng, count):
    x = np.sort(rng.uniform(0, 10, count))
    y, gaps = np.sin(x) + 0.3 * rng.normal(size=count), (x[:, None] - x) ** 2

    def log_density(rho, alpha, sigma):
        factor = np.linalg.cholesky(alpha**2 * np.exp(-0.5 * gaps / rho**2) + sigma**2 * np.eye(count))
        white = linalg.solve_triangular(factor, y, lower=True)
        prior = 4 * np.log(rho) - 3 * rho + normal(alpha, 0, 2) + normal(sigma, 0, 1)
        return prior - white @ white / 2 - np.sum(np.log(np.diag(factor)))

    return {"x": x, "y": y}, log_density, dict.fromkeys(["rho", "alpha", "sigma"], ("positive",))


def gp_25(rng):
    return _gaussian_process(rng, 25)


def gp_70(rng):
    return _gaussian_process(rng, 70)


def item_response(rng):
    chances = special.expit(rng.lognormal(0, 0.3, 15) * (rng.normal(size=(80, 1)) - rng.normal(size=15)))
    y = (rng.random(chances.shape) < chances).astype(int)

    def log_density(ability, difficulty, slope):
        odds = slope * (ability[:, None] - difficulty)
        prior = normal(ability, 0, 1) + normal(difficulty, 0, 2) + normal(np.log(slope), 0, 0.4) - np.sum(np.log(slope))
        return prior + np.sum(y * odds - np.logaddexp(0, odds))

    return {"y": y}, log_density, {"ability": ("real", 80), "difficulty": ("real", 15), "slope": ("positive", 15)}


def linear_growth(rng):
    rat, day = np.repeat(np.arange(30), 5), np.tile([-14.0, -7, 0, 7, 14], 30)
    y = rng.normal(240, 14, 30)[rat] + rng.normal(6, 0.5, 30)[rat] * day + rng.normal(0, 6, 150)

    def log_density(a, b, mean, sd):
        prior = normal(mean, 0, 1000) + normal(sd, 0, 100) + normal(a, mean[0], sd[0]) + normal(b, mean[1], sd[1])
        return prior + normal(y, a[rat] + b[rat] * day, sd[2])

    space = {"a": ("real", 30), "b": ("real", 30), "mean": ("real", 2), "sd": ("positive", 3)}
    return {"rat": rat + 1, "day": day, "y": y}, log_density, space


def logistic_growth(rng):
    age = np.linspace(100, 1600, 8)
    y = rng.normal(190, 30, (12, 1)) * special.expit((age - 700) / 350) + rng.normal(0, 8, (12, 8))

    def log_density(top, middle, width, mean, tau, sigma):
        curves = top[:, None] / (1 + np.exp(-(age - middle) / width))
        prior = normal(mean, 200, 100) + normal(middle, 700, 300) + normal(width, 0, 500) - tau / 30 - sigma / 10
        return prior + normal(top, mean, tau) + normal(y, curves, sigma)

    space = {"top": ("real", 12), "middle": ("real",), "width": ("positive",), "mean": ("real",)}
    return {"age": age, "y": y}, log_density, space | {"tau": ("positive",), "sigma": ("positive",)}


def badly_scaled(rng):
    year, income = rng.uniform(1990, 2020, 1000), rng.lognormal(10.5, 0.5, 1000)
    x = np.column_stack([np.ones(1000), year, year**2, income, rng.normal(0, 1e-3, 1000)])
    y = x @ [100, 2, -1e-3, 1e-3, 5e3] + 20 * rng.standard_t(5, 1000)

    def log_density(b, sigma):
        return -3 * np.sum(np.log1p(((y - x @ b) / sigma) ** 2 / 5)) - (len(y) + 1) * np.log(sigma)

    return {"x": x, "y": y}, log_density, {"b": ("real", 5), "sigma": ("positive",)}


def negative_binomial(rng):
    x = np.column_stack([np.ones(500), rng.normal(size=(500, 4))])
    y = rng.negative_binomial(3, 3 / (3 + np.exp(x @ [1.5, 0.5, -0.3, 0.2, 0])))

    def log_density(b, shape):
        return normal(b, 0, 3) - shape / 5 + np.sum(stats.nbinom.logpmf(y, shape, shape / (shape + np.exp(x @ b))))

    return {"x": x, "y": y}, log_density, {"b": ("real", 5), "shape": ("positive",)}


def crossed_poisson(rng):
    site, year = rng.integers(40, size=600), rng.integers(15, size=600)
    y = rng.poisson(np.exp(1 + rng.normal(0, 0.6, 40)[site] + rng.normal(0, 0.3, 15)[year]))

    def log_density(mu, u, v, tau):
        rate = mu + tau[0] * u[site] + tau[1] * v[year]
        return (
            normal(mu, 0, 5) + normal(u, 0, 1) + normal(v, 0, 1) + normal(tau, 0, 1) + np.sum(y * rate - np.exp(rate))
        )

    space = {"mu": ("real",), "u": ("real", 40), "v": ("real", 15), "tau": ("positive", 2)}
    return {"site": site + 1, "year": year + 1, "y": y}, log_density, space


def wide_logistic(rng):
    x = rng.normal(size=(2000, 30)) + rng.normal(size=(2000, 1))
    y = (rng.random(2000) < special.expit(x @ rng.normal(0, 0.3, 30))).astype(int)

    def log_density(b):
        p = special.expit(x @ b)
        return normal(b, 0, 2) + np.sum(y * np.log(p) + (1 - y) * np.log1p(-p))

    return {"x": x, "y": y}, log_density, {"b": ("real", 30)}


def epidemic_loop(rng):
    def infected(spread, recovery):
        well, ill, days = 0.998, 0.002, []
        for _ in range(40):
            new = spread * well * ill
            well, ill = well - new, ill + new - recovery * ill
            days.append(ill)
        return 1000 * np.array(days)

    y = rng.poisson(infected(0.6, 0.2))

    def log_density(spread, recovery):
        expected = infected(spread, recovery)
        return np.sum(y * np.log(expected) - expected)

    return {"y": y}, log_density, dict.fromkeys(["spread", "recovery"], ("interval", 0, 1))


MODELS = {
    f.__name__: f
    for f in (
        *(autoregression, arma_loop, hmm_loop, hmm_scan, gp_25, gp_70, item_response, linear_growth, logistic_growth),
        *(badly_scaled, negative_binomial, crossed_poisson, wide_logistic, epidemic_loop),
    )
}


def load(name):
    return MODELS[name](np.random.default_rng(0))[1:]


def data(name):
    return MODELS[name](np.random.default_rng(0))[0]
