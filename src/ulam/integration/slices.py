"""Fit a product of splines to the integrand along the axes through one point. For a product, that is all there is."""

import numpy as np

from ulam.integration.integrand import Integrand
from ulam.integration.product import Product
from ulam.integration.samples import Sample
from ulam.targets.pointwise import row

_POINTS = 128  # along each axis


def centre(integrand: Integrand, sample: Sample) -> np.ndarray:
    """The centre of the mass in free coordinates, or if that lies in a hollow, the heaviest point."""
    shares = _shares(sample.weights) + 1e-300
    shares /= shares.sum()
    middle = {name: (shares @ x.reshape(len(x), -1)).reshape(1, *x.shape[1:]) for name, x in sample.point.items()}
    usual = shares @ np.maximum(sample.levels.max(axis=1), -1e290)
    is_hollow = integrand.space.box is None or not integrand.levels(middle).max() > usual - 3
    free = integrand.space.unconstrain(row(sample.point, [shares.argmax()]) if is_hollow else middle)[0]
    return np.where(np.isfinite(free) & sample.weights.any(), free, 0.0)


def fit(integrand: Integrand, plain: Product, through: np.ndarray) -> Product:
    """Where the mass lies between a few of the points, the next round has its points closer there."""
    space, size, chart = integrand.space, integrand.space.size, plain
    count = max(8, min(_POINTS, integrand.means.effort // 64, (1 << 23) // size**2))
    steps = np.tile(np.linspace(0, 1 - 1e-16, count + 1), (size, 1))
    u = np.tile(plain.cube(space, through)[:, None, None], (1, size, count))
    for _ in range(4):
        edges = chart.bent(steps.T)[0].T
        u[range(size), range(size)] = (edges[:, 1:] + edges[:, :-1]) / 2
        profiles = _shares(Sample.at(integrand, plain, u.reshape(size, -1).T).weights).reshape(size, count)
        # The last piece of a spline cannot follow a tail that plunges. A wider spline leaves it nothing to follow.
        plunges = ((profiles > 0) & (profiles < 1e-8 * profiles.max(axis=1, keepdims=True))).any(axis=1, keepdims=True)
        profiles **= np.where(plunges, (1 + 0.7 / np.sqrt(size)) ** -2, 1)
        chart, masses = plain.following(edges, profiles), profiles * np.diff(edges)
        if (masses.max(axis=1) <= 8 / count * masses.sum(axis=1)).all():
            break
    return chart


def _shares(weights: np.ndarray) -> np.ndarray:
    """Each column counts alike, whatever its units."""
    sizes = abs(weights)
    return sizes @ (1 / np.maximum(sizes.sum(axis=0), 1e-300))
