"""Rejection sampling: throw points under an envelope, and keep those that fall under the density too."""

import numpy as np
from matplotlib import pyplot
from scipy import stats

import ulam


def log_density(x):
    return -(x**2) / 2 + np.log(1.2 + np.sin(3 * x))


draws = ulam.sample(log_density, ulam.real(), method=ulam.Rejection(stats.norm(0, 1.2)), rng=1)
print(draws)

constant = draws.log_z()  # from the acceptance rate
print(f"log Z = {constant}, and exactly {np.log(1.2 * np.sqrt(2 * np.pi)):.4f}")

draws.plot()
pyplot.show()
