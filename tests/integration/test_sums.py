import numpy as np
import pytest

import ulam
from ulam.core.space import Space
from ulam.integration import fitting, slices
from ulam.integration.integrand import Integrand
from ulam.integration.product import Product
from ulam.integration.samples import Rule, Sample
from ulam.integration.sobol import Scrambles
from ulam.integration.sums import Sums
from ulam.targets.pointwise import Pointwise


@pytest.mark.parametrize(
    "domain", [ulam.interval(-3, 4, 3), ulam.interval([0, -np.inf, -2], [np.inf, np.inf, 2])], ids=str
)
@pytest.mark.parametrize("kind", ["plain", "spline", "mixture"])
def test_the_native_loop_adds_up_what_numpy_does(domain, kind):
    space, rng = Space(domain), np.random.default_rng(0)
    function = Pointwise.of("f", lambda x: np.exp(-x @ x) * np.array([1, x[0]]), space, is_density=False)
    integrand, chart = Integrand(space, function), Product.plain(space)
    with np.errstate(all="ignore"):
        if kind == "spline":
            chart = slices.fit(integrand, chart, np.zeros(3))
        elif kind == "mixture":
            chart = fitting.proposal(integrand.terrain, rng)
        scrambles = Scrambles(chart.size, rng)
        expected = Sample.at(integrand, chart, scrambles.points(1024, 512)).tally(128)
    found = Sums(integrand, Rule(chart, shift=0.0), scrambles, lambda bad: None).segments(1024, 128, 4)
    for name in ("total", "size", "highest", "lowest"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-9, atol=1e-12)


def test_a_splines_density_is_one_over_its_weight():
    space, rng = Space(ulam.interval([0, -np.inf], [2, np.inf])), np.random.default_rng(0)
    chart = Product.plain(space).following(np.tile(np.linspace(0, 1, 9), (2, 1)), rng.random((2, 8)) ** 4)
    placed = chart.place(space, rng.random((500, 2)))
    free = space.unconstrain(placed.point)
    volumes = space.constrain(free)[1] - chart.log_density(space, free)
    np.testing.assert_allclose(volumes, placed.log + np.log(placed.factor), atol=1e-7)
