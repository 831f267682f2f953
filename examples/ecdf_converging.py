"""The empirical distribution function closes in on the true one as 1 / √n, and stays within its band."""

import numpy as np
from matplotlib import pyplot
from scipy import stats

import ulam

data = np.random.default_rng(1).normal(size=100_000)
grid = np.linspace(-4, 4, 2001)

print("      n  largest gap  95% band")
for n in (10, 100, 1000, 10_000, 100_000):
    ecdf = ulam.ECDF(data[:n])
    gap = abs(ecdf(grid) - stats.norm.cdf(grid)).max()
    print(f"{n:7}  {gap:11.4f}  {ecdf.band().half_width:8.4f}")

ulam.ECDF(data[:100]).plot().axes[0].plot(grid, stats.norm.cdf(grid), "k--")
pyplot.show()
