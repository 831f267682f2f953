"""Whatever cannot be sampled rightly gets one clear error, or a problem that names the place."""

import numpy as np
import pytest

import ulam

missing = np.array([1.0, 2.0, np.nan])


@pytest.mark.parametrize(
    ("log_density", "message"),
    [
        (lambda x: -(x**2), r"one number, but returned shape \(2,\)"),
        (lambda x: None, "returned None"),
        (lambda x: ("high", x[1]), "one real number"),
        (lambda x: x[0] > 0, "bool"),
        (lambda x: 1j * x[0], "complex"),
        (lambda x: -np.inf, "is -inf at every start"),
        (lambda x: np.log(-1 - x @ x), "is nan at every start"),
        (lambda x: -np.sum((missing - x[0]) ** 2), r"NaN at row \[2\]"),
        (lambda x: np.where(x[0] > 2.2, np.inf, -x @ x / 2), r"\+inf at x="),
        ("density", "must be a function"),
    ],
)
def test_a_bad_density_gets_one_error(log_density, message):
    with pytest.raises(ulam.InputError, match=message) as caught:
        ulam.sample(log_density, ulam.real(2), rng=1)
    assert caught.value.__cause__ is None


def test_a_gradient_that_is_not_finite(assert_right):
    def log_density(x):
        return np.sqrt(x[0] - x[0]) - x @ x

    with pytest.raises(ulam.InputError, match=r"finite gradient, but has none in x\[0\]"):
        ulam.sample(log_density, ulam.real(2), method=ulam.NUTS(), rng=1)
    assert_right(ulam.sample(log_density, ulam.real(2), rng=1).expect(lambda x: x**2), 0.5, 0.03)


@pytest.mark.parametrize(
    "space", [{"mu": ulam.real(), "sd": ulam.positive()}, {"mu": ulam.real()}, ulam.real(2)], ids=str
)
def test_names_that_do_not_match(space):
    with pytest.raises(ulam.InputError, match=r"takes \(mu, sigma\), but the space passes it"):
        ulam.sample(lambda mu, sigma: -mu * sigma, space)


@pytest.mark.parametrize(
    ("log_density", "kind"),
    [
        (lambda x: {}["key"], KeyError),
        (lambda x: x[np.array([0, 2])].sum(), IndexError),
        (lambda x: x @ np.ones(3), ValueError),
    ],
)
def test_an_exception_keeps_its_type_and_gains_the_point(log_density, kind):
    with pytest.raises(kind) as caught:
        ulam.sample(log_density, ulam.real(2), init=[1, 2])
    assert caught.type is kind
    assert caught.value.__notes__ == ["ulam called log_density at x=[1, 2]"]
    assert caught.value.__context__ is None
    assert caught.traceback[-1].name == "<lambda>"


@pytest.mark.parametrize(
    ("log_density", "space"),
    [
        (lambda x: 0.0, ulam.real(2)),
        (lambda x: x[0], ulam.real(2)),
        (lambda x: -(x[0] ** 2), ulam.real(2)),
        (lambda x: x @ x, ulam.real(2)),
        (lambda x: -np.logaddexp(0, -x), ulam.real()),
        (lambda x: 0.0, ulam.positive()),
        (lambda x: -np.log(x), ulam.positive()),
    ],
)
@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_not_normalisable(log_density, space, method):
    with pytest.raises(ulam.InputError, match="not normalisable"):
        ulam.sample(log_density, space, method=method, rng=1)


def problems_of(*arguments, **options):
    with pytest.warns(ulam.ReliabilityWarning) as caught:
        draws = ulam.sample(*arguments, rng=1, **options)
    assert [str(warning.message) for warning in caught] == [problem.message for problem in draws.problems]
    assert {warning.filename for warning in caught} == {__file__}
    return draws, dict(draws.problems)


def test_chains_that_must_stay_in_separate_modes_are_reported():
    space = {"calm": ulam.real(), "split": ulam.real()}
    _, problems = problems_of(lambda calm, split: -(calm**2) - (abs(split) - 10) ** 2, space, method=ulam.NUTS())
    assert "split" in problems["not_mixed"]
    assert "calm" not in problems["not_mixed"]


def test_a_low_wide_mode_keeps_its_chains():
    def log_density(x):
        return np.logaddexp(-np.sum((x - 3) ** 2) / 2, -np.sum((x + 3) ** 2) / 2e-4 + 20 * np.log(100))

    _, problems = problems_of(
        log_density, ulam.real(20), init=np.repeat([[3.0], [-3.0]], 8, axis=0) * np.ones(20), draws=300
    )
    assert "not_mixed" in problems


@pytest.mark.parametrize("method", [None, ulam.NUTS()], ids=str)
def test_nan_counts_as_zero_density_and_is_reported(method, assert_right):
    draws, problems = problems_of(lambda x: -(x**2) / 2 + 0 * np.log(x + 1), ulam.real(), method=method)
    assert "log_density is NaN at x=-1" in problems["nan"]
    assert_right(draws.expect(lambda x: x), 0.28759997, 0.03)


def test_a_funnel_too_deep_to_follow_names_its_parameter():
    space = {"x": ulam.real(3), "v": ulam.real()}
    _, problems = problems_of(lambda x, v: -(v**2) / 200 - 1.5 * v - x @ x * np.exp(-v) / 2, space, draws=3000)
    assert "Look at v first" in problems["divergences"]


def test_mass_beyond_the_floats_is_reported():
    _, problems = problems_of(lambda x: -0.9 * np.log1p(-x), ulam.interval(0, 1), draws=2000, method=ulam.NUTS())
    assert "edge" in problems


def test_a_parameter_narrower_than_the_floats_never_moves():
    _, problems = problems_of(lambda x: -(((x - 1) * 1e20) ** 2), 1.0, draws=100, method=ulam.NUTS())
    assert "x never moved" in problems["never_moved"]


def test_short_trajectories_are_reported():
    _, problems = problems_of(lambda x: -x @ x / 2, ulam.real(100), draws=50, method=ulam.NUTS(max_depth=1))
    assert {"low_ess", "tree_depth"} <= problems.keys()
