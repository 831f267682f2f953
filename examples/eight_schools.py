"""The effect of coaching on test scores in eight schools (Rubin, 1981).

ulam sample examples/eight_schools.py
"""

import numpy as np

import ulam

y = np.array([28, 8, -3, 7, -1, 1, 18, 12])  # each school's measured effect
s = np.array([15, 10, 16, 11, 9, 11, 10, 18])  # and its standard error

# School k's true effect is mu + tau * z[k].
space = {"mu": ulam.real(), "tau": ulam.positive(), "z": ulam.real(8)}


def log_density(mu, tau, z):
    prior = -(mu**2) / 50 - np.log1p(tau**2 / 25) - z @ z / 2
    return prior - np.sum(((y - mu - tau * z) / s) ** 2) / 2


if __name__ == "__main__":
    print(ulam.sample(log_density, space, rng=1))
