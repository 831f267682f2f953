import itertools
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import ulam
from ulam.plots import canvas, draws

ODD = "<b>$\\frac{$"
DATA = np.random.default_rng(1).normal(3, 2, 50)
WALK = ulam.StateSpace(
    lambda rng: rng.normal(size=9), lambda rng, x, t: x + rng.normal(size=9), lambda y, x, t: -((y - x[0]) ** 2)
)
RESULTS = {
    "draws": lambda: ulam.sample(lambda **x: -(x[ODD] ** 2), {ODD: ulam.real()}, rng=1),
    "whole numbers": lambda: ulam.sample(lambda x: -0.3 * x.sum(), ulam.integers(4, 3), rng=1),
    "integral": lambda: ulam.integrate(lambda x: x**2, ulam.interval(0, 1, 500), rng=1),
    "exact": lambda: ulam.area(np.zeros((3, 3), bool)),
    "marginals": lambda: ulam.MarkovField.ising([0.1, 0.2], [[0, 1]], 0.5).marginals(),
    "distribution": lambda: ulam.Distribution(lambda x: -np.log1p(x * x)),
    "counts": lambda: ulam.Distribution(lambda x: -x / 3, ulam.integers(9)),
    "chain": lambda: ulam.MarkovChain([[0.5, 0.5, 0], [0, 0, 1], [0, 1, 0]], [ODD, "", 3]),
    "large chain": lambda: ulam.MarkovChain(np.eye(500)),
    "ecdf": lambda: ulam.ECDF([*DATA, np.inf]),
    "table": lambda: ulam.Table([0.3, 0.7], {ODD: [ODD, 1]}),
    "fit": lambda: ulam.fit(lambda **x: -((x[ODD] - DATA) ** 2), {ODD: 0.0}),
    "fit of shares": lambda: ulam.fit(lambda x: np.log(x) @ [1.0, 2, 7], ulam.simplex(3)),
    "filter": lambda: ulam.particle_filter(WALK, [0.1, np.nan, 0.5], rng=1),
    "denoised": lambda: ulam.denoise(np.random.default_rng(1).normal(size=(30, 40, 4)), rng=1),
}


def assert_readable(figure):
    """It can be drawn, is no larger than a page, and no two labels of an axis overlap."""
    assert isinstance(figure, Figure) and max(figure.get_size_inches()) < 13
    figure.draw_without_rendering()
    for panel in filter(lambda each: each.axison, figure.axes):
        for labels, (low, high), k in (
            (panel.get_xticklabels(), panel.get_xlim(), 0),
            (panel.get_yticklabels(), panel.get_ylim(), 1),
        ):
            shown = [x for x in labels if x.get_text() and min(low, high) <= x.get_position()[k] <= max(low, high)]
            assert not any(a.get_window_extent().overlaps(b.get_window_extent()) for a, b in itertools.pairwise(shown))


@pytest.mark.parametrize("name", RESULTS)
def test_every_result_has_a_plot_and_a_table(name):
    result = RESULTS[name]()
    assert_readable(result.plot())
    page = ElementTree.fromstring(result._repr_html_())
    assert page.findall(".//tbody/tr") and not page.findall(".//b")


@pytest.mark.parametrize(
    "space",
    [{"a": ulam.real(499), "b": ulam.real()}, {f"p{k}": ulam.real() for k in range(60)}],
    ids=["arrays", "scalars"],
)
def test_many_parameters_stay_readable(space):
    many = ulam.sample(lambda **x: -sum(np.sum(v * v) for v in x.values()), space, rng=1)
    for kind in ("rank", "corner", "intervals", "trace"):
        assert_readable(figure := many.plot(kind))
    assert many.summary()["ess_bulk"].idxmin() in [panel.get_ylabel() for panel in figure.axes]
    last = list(space)[-1]
    assert [panel.get_ylabel() for panel in many.plot(parameters=last).axes] == [last, ""]
    with pytest.raises(ulam.InputError, match="parameters must be among"):
        many.plot(parameters=["absent"])


def test_divergences_are_marked_where_they_happened():
    table, diverging = np.random.default_rng(1).normal(size=(2, 4, 100)), np.zeros((4, 100), bool)
    diverging[2, 30] = True
    for plot, places in ((draws.corner, [table[:, 2, 30]]), (draws.traces, [(30, x) for x in table[:, 2, 30]])):
        marks = plot(table, "ab", diverging, "").findobj(lambda each: each.get_gid() == "divergences")
        np.testing.assert_array_equal([each.get_xydata()[0] for each in marks], places)


def test_accepted_points_lie_under_the_density_and_the_others_under_the_envelope():
    rejected = ulam.sample(
        lambda x: np.log(x * (1 - x)), ulam.interval(0, 1), method=ulam.Rejection(stats.uniform(), -1.0), rng=1
    )
    (x, y), (far_x, far_y), *_ = (line.get_xydata().T for line in rejected.plot().axes[0].lines)
    assert (y < 6.2 * x * (1 - x)).all() and (far_y > 5.8 * far_x * (1 - far_x)).all() and far_y.max() < 6.2 / np.e
    assert len(x) / (len(x) + len(far_x)) == pytest.approx(np.e / 6, abs=0.04)


@pytest.mark.parametrize("region", ["euclidean", "kl"])
def test_each_step_lies_within_the_region_drawn_for_it(region):
    best = ulam.fit(lambda x: stats.norm.logpdf(DATA, x[0], np.exp(x[1])), [-9.0, 0.0], region=region)
    outlines = best.plot().findobj(lambda each: each.get_gid() == "region")
    path = best.path.values["x"]
    assert len(outlines) == len(path) - 1 > 3
    for outline, here, there in zip(outlines, path, path[1:]):
        assert outline.get_path().contains_point(here + 0.85 * (there - here))


def test_a_mean_over_draws_converges_to_its_value():
    estimate = RESULTS["whole numbers"]().expect(lambda x: x)
    np.testing.assert_allclose(estimate.history.value[-1], estimate.value)
    assert canvas.rendered(estimate.plot(), "svg").startswith(b"<?xml")
