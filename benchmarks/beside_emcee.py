"""Compare with emcee: effective draws a second on curve fits, and calls for each effective draw on opaque densities.

emcee gets every advantage: it starts from exact draws, so it needs no burn-in, and keeps the best of its moves.
"""

import statistics
import sys
import time

import emcee
import numpy as np
from arviz_stats.base import array_stats
from scipy.special import expit

import ulam

rng = np.random.default_rng(0)
MOVES = {
    "stretch": lambda size: (emcee.moves.StretchMove(), max(32, 2 * size + 4)),
    "DE": lambda size: (emcee.moves.DEMove(), max(32, 2 * size + 4)),
    "KDE": lambda size: (emcee.moves.KDEMove(), 128),
}

x = np.sort(rng.uniform(0, 10, 50))
sigma = rng.uniform(0.1, 0.6, 50)
line = 4 - x + np.hypot(sigma, 0.5 * (4 - x)) * rng.normal(size=50)
peak = 1 + 4 * np.exp(-0.5 * ((x - 5) / 0.8) ** 2) + sigma * rng.normal(size=50)


def line_prior(theta):
    slope, intercept, log_f = theta
    if -5 < slope < 1 and 0 < intercept < 10 and -10 < log_f < 1:
        return 0.0
    return -np.inf


def line_fit(theta):
    lp = line_prior(theta)
    if not np.isfinite(lp):
        return -np.inf
    slope, intercept, log_f = theta
    model = slope * x + intercept
    variance = sigma**2 + model**2 * np.exp(2 * log_f)
    return lp - 0.5 * np.sum((line - model) ** 2 / variance + np.log(variance))


def peak_fit(theta):
    height, centre, width, base = theta
    if not (0 < height < 20 and 3 < centre < 7 and 0.1 < width < 3 and -5 < base < 5):
        return -np.inf
    return -0.5 * np.sum(((peak - base - height * np.exp(-0.5 * ((x - centre) / width) ** 2)) / sigma) ** 2)


def rotation(size):
    return np.linalg.qr(rng.normal(size=(size, size)))[0]


def student(size, freedom):
    whiten, mean = rotation(size) * np.geomspace(0.2, 5, size)[:, None], 3 * rng.normal(size=size)
    return lambda x: -(freedom + size) / 2 * np.log1p(np.sum((whiten @ (x - mean)) ** 2) / freedom), ulam.real(size)


def banana(size, bend):
    def log_density(x):
        y = turn @ x
        return -0.5 * (y[0] ** 2 / 100 + (y[1] + bend * (y[0] ** 2 - 100)) ** 2 + y[2:] @ y[2:])

    turn = rotation(size)
    return log_density, ulam.real(size)


def logistic(size, rows):
    design = rng.normal(size=(rows, size)) + rng.normal(size=(rows, 1))
    y = rng.random(rows) < expit(design @ rng.normal(size=size) / 2)
    return lambda b: y @ design @ b - np.logaddexp(0, design @ b).sum() - b @ b / 50, ulam.real(size)


CURVES = {"line with scatter": (line_fit, [-1.0, 4, -1]), "peak": (peak_fit, [3.0, 5, 1, 1])}
OPAQUE = {
    "Gaussian, 4": student(4, 1e9),
    "peak fit, 4": CURVES["peak"],
    "banana, 4": banana(4, 0.1),
    "against walls, 4": (lambda x: -x.sum() if (x > 0).all() else -np.inf, np.ones(4)),
    "Gaussian, 10": student(10, 1e9),
    "logistic regression, 10": logistic(10, 100),
    "banana, 10": banana(10, 0.03),
    "Student t, 10": student(10, 5),
    "Gaussian, 30": student(30, 1e9),
    "logistic regression, 30": logistic(30, 400),
    "banana, 30": banana(30, 0.03),
}


def least_ess(draws):
    return float(np.min(array_stats.ess(draws, chain_axis=0, draw_axis=1)))


def run_emcee(log_density, exact, calls):
    """For each move: calls for an effective draw, and effective draws a second."""
    points, results = np.unique(exact["x"].reshape(-1, exact["x"].shape[2]), axis=0), {}
    for name, make in MOVES.items():
        move, walkers = make(points.shape[1])
        sampler = emcee.EnsembleSampler(walkers, points.shape[1], log_density, moves=move)
        began = time.perf_counter()
        sampler.run_mcmc(rng.choice(points, walkers, replace=False), calls // walkers, skip_initial_state_check=True)
        seconds, ess = time.perf_counter() - began, least_ess(sampler.get_chain().swapaxes(0, 1))
        results[name] = calls / ess, ess / seconds
    return results


def timed(log_density, space, **options):
    began = time.perf_counter()
    draws = ulam.sample(log_density, space, **options)
    return time.perf_counter() - began, draws


def curves():
    for name, (log_density, start) in CURVES.items():
        peers = run_emcee(log_density, ulam.sample(log_density, start, rng=0), 100_000)
        print(name, "| emcee ESS/s:", ", ".join(f"{move} {speed:,.0f}" for move, (_, speed) in peers.items()))
        for ess in (2000, 10_000, 100_000):
            runs = [timed(log_density, start, ess=ess, rng=seed) for seed in range(1, 22)]
            speed = statistics.median(least_ess(draws["x"]) / seconds for seconds, draws in runs)
            ratios = ", ".join(f"{speed / peer:.0f} × {move}" for move, (_, peer) in peers.items())
            print(f"  ess={ess}: {statistics.median(s for s, _ in runs) * 1e3:.0f} ms, {speed:,.0f} ESS/s: {ratios}")


def calls():
    for name, (log_density, space) in OPAQUE.items():
        runs = [ulam.sample(ulam.opaque(log_density), space, rng=seed) for seed in range(5)]
        ours = [draws.evaluations / least_ess(draws["x"]) for draws in runs]
        peers = run_emcee(log_density, runs[0], 10_000 * runs[0]["x"].shape[2] + 60_000)
        print(
            f"{name}: ulam {statistics.median(ours):.2f} (worst of 5: {max(ours):.2f});",
            ", ".join(f"{move} {cost:.1f}" for move, (cost, _) in peers.items()),
            f"| problems: {sum(bool(draws.problems) for draws in runs)}",
            flush=True,
        )


def overhead():
    """The time for each call that is not spent in the density, over a whole default run."""
    for name in ("Gaussian, 4", "Gaussian, 10", "Gaussian, 30", "banana, 10", "banana, 30"):
        log_density, space = OPAQUE[name]
        _, (seconds, draws) = (timed(ulam.opaque(log_density), space, rng=1) for _ in range(2))
        points = draws["x"].reshape(-1, space.size)
        began = time.perf_counter()
        for point in points:
            log_density(point)
        own = (time.perf_counter() - began) / len(points)
        print(f"{name}: {(seconds / draws.evaluations - own) * 1e6:.0f} µs a call")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("curves", "calls", "overhead"):
        {"curves": curves, "calls": calls, "overhead": overhead}[part]()
