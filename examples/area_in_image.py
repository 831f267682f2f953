"""The area of a lake on a map, from points thrown at it. For an image file, there is `ulam area`."""

import numpy as np

import ulam

y, x = np.mgrid[-1000:1000, -1000:1000]
angle = np.arctan2(y, x)
lake = np.hypot(x, y) < 600 + 150 * np.sin(3 * angle) + 80 * np.cos(7 * angle)

pixels = ulam.area(lake, rng=1)
print(f"{pixels} pixels, from a look at {pixels.evaluations:,} of the {lake.size:,}")
print(f"Counting them all gives {lake.sum()}")
