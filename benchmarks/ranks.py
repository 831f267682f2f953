"""Simulation-based calibration (Talts and others, 2018) on hierarchical models.

Parameters are drawn from the prior, and data from them. Their ranks among the posterior's draws are then uniform.
"""

import argparse
import warnings
from functools import partial

import numpy as np
from scipy import stats

import ulam

NOISE, DRAWS, BINS = np.array([0.5, 0.7, 1.0, 1.5]), 99, 10


def groups(mu, tau, z, y):
    """Four groups, whose effects have an unknown mean and spread."""
    return -(mu**2) / 2 - tau**2 / 2 - z @ z / 2 - np.sum(((y - mu - tau * z) / NOISE) ** 2) / 2


def outliers(mu, tau, z, is_out, y):
    """The same, but one group in five is shifted by 2."""
    return groups(mu, tau, z, y - 2 * is_out) + np.log(0.25) * np.sum(is_out)


def ranks(method, seed, slip=1.0):
    """Of `mu`, `tau`, the first effect and the density. With a `slip`, the data are noisier than the model says."""
    rng, is_mixed = np.random.default_rng(seed), method == ulam.Gibbs()
    truth = {"mu": rng.normal(), "tau": abs(rng.normal()), "z": rng.normal(size=4)}
    space = {"mu": ulam.real(), "tau": ulam.positive(), "z": ulam.real(4)}
    if is_mixed:
        truth["is_out"], space["is_out"] = 1 * (rng.random(4) < 0.2), ulam.integers(2, 4)
    y = rng.normal(truth["mu"] + truth["tau"] * truth["z"] + 2 * truth.get("is_out", 0), slip * NOISE)
    model = outliers if is_mixed else groups
    draws = ulam.sample(model, space, kwargs={"y": y}, method=method, ess=400, rng=rng)
    rows = np.linspace(0, draws["mu"].size - 1, DRAWS).astype(int)
    points = [{name: x.reshape(-1, *x.shape[2:])[row] for name, x in draws.items()} for row in rows]
    own, *others = ([p["mu"], p["tau"], p["tau"] * p["z"][0], model(**p, y=y)] for p in (truth, *points))
    return np.sum(np.less(others, own), axis=0), bool(draws.problems)


def p_values(run, seeds):
    """For each quantity, by χ²; and the number of runs with a problem. Those count like any other."""
    with warnings.catch_warnings(action="ignore", category=ulam.ReliabilityWarning):
        found, flags = zip(*map(run, seeds))
    counts = [np.bincount(column * BINS // (DRAWS + 1), minlength=BINS) for column in np.transpose(found)]
    return stats.chisquare(counts, axis=1).pvalue, sum(flags)


METHODS = ulam.NUTS(), ulam.Ensemble(), ulam.SMC(), ulam.Gibbs()

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=500)
    seeds = range(parser.parse_args().seeds)
    for method in METHODS:
        chances, flagged = p_values(partial(ranks, method), seeds)
        print(f"{method}: p = {chances.round(3)}; {flagged} of {len(seeds)} runs had a problem", flush=True)
