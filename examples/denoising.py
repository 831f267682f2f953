"""Neighbouring pixels tend to agree, which undoes most of the noise. For an image file, there is `ulam denoise`."""

import numpy as np
from matplotlib import pyplot

import ulam

y, x = np.mgrid[-80:80, -120:120]
clean = (abs(np.hypot(x + 45, y) - 45) < 12) | (abs(x - 60) + abs(y) < 45)
noisy = clean ^ (np.random.default_rng(1).random(clean.shape) < 0.15)

result = ulam.denoise(noisy, rng=1)
wrong = np.mean(result.image != clean)
print(result)
print(f"Truly wrong: {np.mean(noisy != clean):.2%} before, {wrong:.2%} after")

result.plot()
pyplot.show()
