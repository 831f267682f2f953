"""Discrete problems with known answers, for the tests and the benchmarks."""

import itertools

import numpy as np
from scipy import special

import ulam

CRITICAL = np.log(1 + np.sqrt(2)) / 2


def torus_edges(*lengths):
    sites = np.arange(np.prod(lengths)).reshape(lengths)
    return np.vstack([np.column_stack([sites.ravel(), np.roll(sites, 1, axis).ravel()]) for axis in range(sites.ndim)])


def random_edges(count, degree, rng):
    pairs = np.unique(np.sort(rng.integers(count, size=(count * degree // 2, 2)), axis=1), axis=0)
    return pairs[pairs[:, 0] != pairs[:, 1]]


def ferromagnet(length, coupling):
    return ulam.MarkovField.ising(np.zeros(length**2), torus_edges(length, length), coupling)


def kaufman_log_z(length, coupling):
    """Of the Ising model on a square torus (Kaufman, 1949, in the form of Ferdinand and Fisher, 1969)."""
    cosh = np.cosh(2 * coupling) / np.tanh(2 * coupling) - np.cos(np.pi * np.arange(2 * length) / length)
    gammas = np.arccosh(np.maximum(cosh, 1))
    gammas[0] = 2 * coupling + np.log(np.tanh(coupling))
    factors = np.array([2 * f(length * gammas[k::2] / 2) for k in (0, 1) for f in (np.cosh, np.sinh)])
    with np.errstate(divide="ignore"):
        logs = np.log(abs(factors)).sum(axis=1)
    products = logs.max() + np.log(np.sign(factors).prod(axis=1) @ np.exp(logs - logs.max()))
    return products + length**2 / 2 * np.log(2 * np.sinh(2 * coupling)) - np.log(2)


def kaufman_energy(length, coupling, step=1e-6):
    """The mean of −Σ sᵢsⱼ for each site."""
    return (kaufman_log_z(length, coupling - step) - kaufman_log_z(length, coupling + step)) / (2 * step) / length**2


def energy_of(length):
    def energy(x):
        s = 2 * x.reshape(length, length) - 1
        return -np.sum(s * (np.roll(s, 1, 0) + np.roll(s, 1, 1))) / length**2

    return energy


def enumerated(log_density, sizes):
    """All states, their probabilities, the marginals and log Z."""
    states = np.array(list(itertools.product(*map(range, sizes))))
    logs = np.array([log_density(state) for state in states])
    log_z = special.logsumexp(logs)
    shares = np.exp(logs - log_z)
    return states, shares, np.array([np.bincount(column, shares, max(sizes)) for column in states.T]), log_z


def founding(a):
    """100 variables with 50 values each."""
    return -0.1 * np.sum(np.abs(np.diff(a))) - 0.02 * np.sum(a)


def founding_answer():
    """Its marginals and log Z, by the transfer matrix."""
    values = np.arange(50)
    own, pair = np.exp(-0.02 * values), np.exp(-0.1 * abs(values[:, None] - values))
    messages = [np.ones(50)]
    for _ in range(99):
        messages.append((messages[-1] * own) @ pair)
    weights = np.array(messages) * own * messages[::-1]
    return weights / weights.sum(axis=1, keepdims=True), np.log(weights[0].sum())
