"""π is four times the share of the unit square that lies within the unit circle."""

from matplotlib import pyplot

import ulam


def is_inside(point):
    return 4 * (point @ point < 1)


square = ulam.interval(0, 1, 2)
thrown = ulam.integrate(is_inside, square, method=ulam.MeanValue(), rng=1)
print(f"{thrown} from {thrown.evaluations:,} random points")

spread = ulam.integrate(is_inside, square, rtol=1e-5, rng=1)
print(f"{spread} from {spread.evaluations:,} evenly spread points")

thrown.plot()
pyplot.show()
