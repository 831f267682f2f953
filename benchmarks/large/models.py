"""Two large posteriors: one in dimensions, one in rows. Their data is simulated."""

import numpy as np


def gaussian():
    mean, sd = np.linspace(-5, 5, 2000), np.geomspace(0.1, 10, 2000)
    return lambda x: -np.sum(((x - mean) / sd) ** 2) / 2, {"x": ("real", 2000)}


def logistic():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200_000, 10))
    y = rng.random(len(x)) < 1 / (1 + np.exp(-x @ np.linspace(-1, 1, 10)))
    sign = 1.0 - 2.0 * y
    return lambda b: -b @ b / 50 - np.sum(np.logaddexp(0, sign * (x @ b))), {"b": ("real", 10)}


MODELS = {"gaussian": gaussian, "logistic": logistic}


def load(name):
    return MODELS[name]()
