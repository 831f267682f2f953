"""100 variables with 50 values each: 50¹⁰⁰ states, too many to sum. Gibbs sampling needs only the energy."""

import numpy as np

import ulam


def log_density(a):
    return -0.1 * np.sum(np.abs(a[1:] - a[:-1])) - 0.02 * np.sum(a)


draws = ulam.sample(log_density, ulam.integers(50, 100), rng=1)
print(draws)
constant = draws.log_z()

# Only neighbours interact here, so a product of matrices checks the answer.
values = np.arange(50)
weights = np.exp(-0.02 * values)
transfer = np.exp(-0.1 * abs(values[:, None] - values)) * weights
exact = np.log(np.sum(weights @ np.linalg.matrix_power(transfer, 99)))
print(f"log Z = {constant}, and exactly {exact:.3f}")
