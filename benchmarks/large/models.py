"""Large posteriors: in dimensions, in rows, and for a GPU, in both. Their data is simulated."""

import numpy as np


def gaussian():
    mean, sd = np.linspace(-5, 5, 2000), np.geomspace(0.1, 10, 2000)
    return lambda x: -np.sum(((x - mean) / sd) ** 2) / 2, {"x": ("real", 2000)}


def logistic(rows=200_000, columns=10):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, columns))
    y = rng.random(len(x)) < 1 / (1 + np.exp(-x @ np.linspace(-1, 1, columns) * np.sqrt(10 / columns)))
    sign = 1.0 - 2.0 * y
    return lambda b: -b @ b / 50 - np.sum(np.logaddexp(0, sign * (x @ b))), {"b": ("real", columns)}


MODELS = {"gaussian": gaussian, "logistic": logistic, "vast": lambda: logistic(1_000_000, 100)}


def load(name):
    return MODELS[name]()
