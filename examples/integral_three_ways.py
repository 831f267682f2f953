"""The integral of x² e⁻ˣ from 0 to 10 by the three textbook methods, and then by the default."""

import numpy as np
from scipy import stats

import ulam


def f(x):
    return x**2 * np.exp(-x)


methods = {
    "hit or miss": ulam.HitOrMiss(height=0.55),
    "mean value": ulam.MeanValue(),
    "importance": ulam.Importance(stats.gamma(2.5, scale=1.25)),
    "the default": None,
}
for name, method in methods.items():
    estimate = ulam.integrate(f, ulam.interval(0, 10), method=method, rng=1)
    print(f"{name:12} {estimate!s:22} from {estimate.evaluations:9,} evaluations")
print(f"{'exactly':12} {2 - 122 * np.exp(-10):.6f}")
