"""A particle filter follows a boat's position and speed from noisy sightings, and through a bank of fog."""

import numpy as np
from matplotlib import pyplot

import ulam


def initial(rng):
    return rng.normal(size=2)


def transition(rng, state, t):
    position, speed = state
    return np.array([position + speed + 0.3 * rng.normal(), 0.9 * speed + 0.3 * rng.normal()])


def log_likelihood(sighting, state, t):
    return -(((sighting - state[0]) / 2) ** 2) / 2


rng = np.random.default_rng(1)
truth = [initial(rng)]
for t in range(1, 100):
    truth.append(transition(rng, truth[-1], t))
positions = np.array(truth)[:, 0]
sightings = positions + 2 * rng.normal(size=100)
sightings[60:70] = np.nan  # the fog

result = ulam.particle_filter(ulam.StateSpace(initial, transition, log_likelihood), sightings, rng=1)
miss = np.median(abs(result.mean.value[:, 0] - positions))
print(result)
print(f"The filter typically misses by {miss:.2f}, and a sighting by {np.nanmedian(abs(sightings - positions)):.2f}")

result.plot().axes[0].plot(sightings, "k.", markersize=3)
pyplot.show()
