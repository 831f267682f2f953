"""Uniform numbers, put through the inverse of a distribution function, are draws of that law."""

import numpy as np
from matplotlib import pyplot

import ulam

# The speeds of a gas's molecules, in units of √(kT / m), with no constant.
speed = ulam.Distribution(lambda v: 2 * np.log(v) - v**2 / 2, ulam.positive())

by_hand = speed.icdf(np.random.default_rng(1).random(100_000))
print(f"Mean of icdf(uniform): {by_hand.mean():.3f}")
print(f"Mean of sample():      {speed.sample(100_000, rng=1).mean():.3f}")
print(f"The law's own mean:    {speed.mean():.9f}, and √(8 / π) = {np.sqrt(8 / np.pi):.9f}")

speed.plot()
pyplot.show()
