"""Maximum likelihood by trust region, from a poor start. For a Gaussian it must find the data's mean and deviation."""

import numpy as np
from matplotlib import pyplot
from scipy import stats

import ulam

heights = np.random.default_rng(1).normal(170, 8, size=200)


def log_likelihood(mean, sd):
    return stats.norm.logpdf(heights, mean, sd)


best = ulam.fit(log_likelihood, {"mean": ulam.real(), "sd": ulam.positive()}, init={"mean": 140, "sd": 5})
print(best)
print(f"The data have mean {heights.mean():.3f} and deviation {heights.std():.3f}")
print("95% interval of sd: {:.2f} to {:.2f}".format(*best.interval("sd")))

best.plot()
pyplot.show()
