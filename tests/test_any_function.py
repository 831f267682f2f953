"""Densities with walls and steps, black boxes, blobs, and the methods that need no gradient."""

import math
import random

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.integrate import quad

import ulam

METHODS = [None, ulam.NUTS(), ulam.Ensemble(), ulam.Metropolis()]


def gamma(x):
    assert x > 0
    return 2 * math.log(x) - x


def scaled(rng, x):
    return x * np.exp(0.8 * rng.normal())


def scaled_in_python(rng, x):
    return x * math.exp(0.8 * rng.vonmises(0, 1e6) * 1e3)


def log_q(to, origin):
    return -np.log(to) - np.log(to / origin) ** 2 / (2 * 0.64)


@pytest.mark.parametrize(
    ("function", "propose", "engine"),
    [(gamma, scaled, "lanes"), (ulam.opaque(gamma), scaled, "python"), (gamma, scaled_in_python, "python")],
)
@pytest.mark.parametrize(
    ("correction", "mean"),
    [(log_q, 3), (None, 2), (lambda to, origin: log_q(origin, to), 1)],
    ids=["right", "none", "reversed"],
)
def test_the_hastings_correction(function, propose, engine, correction, mean, assert_right):
    draws = ulam.sample(function, ulam.positive(), method=ulam.MetropolisHastings(propose, correction), rng=1)
    assert draws.engine == engine
    assert_right(draws.expect(lambda x: x), mean, 0.05)


def test_a_proposal_makes_the_same_draws_for_a_traced_and_an_opaque_density():
    method = ulam.MetropolisHastings(scaled, log_q)
    traced, opaque = (ulam.sample(f, ulam.positive(), method=method, rng=1) for f in (gamma, ulam.opaque(gamma)))
    np.testing.assert_allclose(traced["x"], opaque["x"], rtol=1e-12)


def test_a_proposal_in_every_domain(assert_right):
    def propose(rng, x):
        shares, k = x["shares"].copy(), rng.integers(2)
        shift = rng.uniform(-0.4, 0.4)
        shares[k] += shift
        shares[2] -= shift
        return {"shares": shares, "angle": x["angle"] + rng.normal(), "count": x["count"] + rng.choice([-1, 0, 1])}

    def log_density(shares, angle, count):
        return np.log(shares[0]) - 2 * np.cos(angle) + (-count * math.log(2) if count >= 0 else -np.inf)

    space = {"shares": ulam.simplex(3), "angle": ulam.circle(), "count": 0}
    draws = ulam.sample(log_density, space, method=ulam.MetropolisHastings(propose), rng=1)
    assert draws.engine == "lanes"
    assert abs(draws["angle"]).max() <= np.pi
    estimate = draws.expect(lambda shares, angle, count: np.array([shares[0], np.cos(angle), count == 0]))
    assert_right(estimate, [0.5, -0.697774658, 0.5], 0.02)


def test_a_proposal_with_a_generator_of_its_own_is_not_frozen(assert_right):
    own = np.random.default_rng(0)
    rarely = ulam.MetropolisHastings(lambda rng, x: 30 - x if own.random() < 0.02 else x + rng.normal())
    draws = ulam.sample(lambda x: np.logaddexp(-x * x / 2, -((x - 30) ** 2) / 2), 0.0, method=rarely, ess=500, rng=1)
    assert_right(draws.expect(lambda x: x), 15, 1)
    draws = ulam.sample(
        gamma, ulam.positive(), method=ulam.MetropolisHastings(lambda rng, x: x + 4 * own.normal()), rng=1
    )
    assert "propose draws random numbers of its own" in str(draws)
    assert_right(draws.expect(lambda x: x), 3, 0.05)


@pytest.mark.parametrize(
    ("propose", "correction", "message"),
    [
        (lambda rng, x: [x, x], None, r"has shape \(\), but returned"),
        (lambda rng, x: None, None, "returned None"),
        (lambda rng, x: x + np.sqrt(rng.normal()), None, "returned NaN"),
        (scaled, lambda to, origin: np.log(to > origin), "log_q.*must be finite"),
        (scaled, lambda to, origin: np.ones(2), "log_q must return one number"),
        (lambda x: x, None, r"function of \(rng, x\)"),
    ],
)
def test_a_bad_proposal(propose, correction, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.sample(gamma, ulam.positive(), method=ulam.MetropolisHastings(propose, correction), rng=1)


def test_metropolis_with_a_fixed_scale_accepts_as_theory_says():
    draws = ulam.sample(lambda x: -x * x / 2, 0.0, method=ulam.Metropolis(scale=2.4), draws=5000, warmup=50, rng=1)
    assert (np.diff(draws["x"]) != 0).mean() == pytest.approx(2 / np.pi * np.arctan(2 / 2.4), abs=0.01)


@pytest.mark.parametrize("wrap", [lambda f: f, ulam.opaque], ids=["traced", "opaque"])
@pytest.mark.parametrize(
    "method", [None, ulam.Metropolis(), ulam.MetropolisHastings(lambda rng, x: x + rng.normal(size=2))], ids=str
)
def test_a_density_that_writes_into_its_argument(wrap, method, assert_right):
    def doubles(x):
        x *= 2
        return -x @ x / 2

    start = np.array([0.1, 0.2])
    assert_right(ulam.sample(wrap(doubles), start, method=method, rng=1).expect(lambda x: x**2), 0.25, 0.015)
    assert start.tolist() == [0.1, 0.2]


def test_a_bare_except_around_something_untraceable(assert_right):
    def log_density(x):
        try:
            return -quad(lambda s: s, 0, x)[0]
        except:  # noqa: E722
            return -np.inf

    draws = ulam.sample(log_density, ulam.real(), rng=1)
    assert (draws.engine, str(draws.method)) == ("python", "Ensemble")
    assert "`return -quad(lambda s: s, 0, x)[0]`" in str(draws)
    assert_right(draws.expect(lambda x: x**2), 1, 0.05)


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_mass_against_the_wall_of_a_box(method, assert_right):
    def log_density(theta):
        a, b = theta
        if not 0 < a < 1 or not 4000 < b < 7000:
            return -np.inf
        return -50 * a

    draws = ulam.sample(log_density, ulam.real(2), method=method, rng=1)
    assert draws.engine == "lanes"
    assert_right(draws.expect(lambda x: [x[0], x[0] ** 2, x[1]]), [0.02, 0.0008, 5500], [0.001, 1e-4, 25])
    np.testing.assert_allclose(draws.stats["lp"], -50 * draws["x"][..., 0], atol=1e-9)


@pytest.mark.parametrize(
    ("log_density", "g", "truth"),
    [
        (lambda x: 0.0 if x @ x < 1 else -np.inf, lambda x: x @ x, 0.6),
        (lambda x: -x @ x / 2 if x[0] < x[1] < x[2] else -np.inf, lambda x: x[2], 1.5 / math.sqrt(math.pi)),
        (lambda x: -np.floor(abs(x)).sum(), lambda x: abs(x[0]), 0.5 + 1 / (math.e - 1)),
        (lambda x: -x @ x / 2 + (3 if x[0] > 1 else 0), lambda x: x[0] > 1, 0.791127),
    ],
    ids=["ball", "ordered", "stairs", "ledge"],
)
def test_walls_and_steps_that_a_gradient_cannot_see(log_density, g, truth, assert_right):
    draws = ulam.sample(log_density, ulam.real(3), rng=1)
    assert draws.engine == "lanes"
    assert draws.evaluations < 400_000
    assert_right(draws.expect(g), truth, 0.03)


def test_a_step_among_many_smooth_parameters(assert_right):
    draws = ulam.sample(lambda x: -np.floor(abs(x[0])) - x[1:] @ x[1:] / 2, ulam.real(70), ess=500, rng=1)
    assert "has steps among its mass" in str(draws)
    assert_right(draws.expect(lambda x: abs(x[0])), 0.5 + 1 / (math.e - 1), 0.06)


def test_a_start_on_a_closed_bound_and_walkers_outside_it(assert_right):
    def log_density(x):
        return -x.sum() if (x >= 0).all() else -np.inf

    for options in (
        {"space": np.zeros(2)},
        {"space": ulam.real(2), "init": np.random.default_rng(0).normal(size=(32, 2))},
    ):
        assert_right(ulam.sample(log_density, rng=1, **options).expect(lambda x: x), 1, 0.04)


def test_a_branch_that_raises_matters_only_if_it_is_reached():
    assert ulam.sample(gamma, ulam.positive(), rng=1).engine == "lanes"
    with pytest.raises(AssertionError) as caught:
        ulam.sample(lambda x: gamma(x) - 2 * math.log(x), 1.0, rng=1)
    assert caught.value.__notes__[0].startswith("ulam called log_density at x=-")


def catches(x):
    try:
        return -x * x / 2 + 0 * math.sqrt(x + 1)
    except ValueError:
        return -x * x / 2


def catches_behind_a_guard(x):
    lp = catches(x)
    return lp if np.isfinite(lp) else -np.inf


def skips_nan_behind_a_guard(x, series=pd.Series([1.0, 2.0])):  # noqa: B008
    lp = -x * x / 2 + 0 * np.sqrt(series - x).sum()
    return lp if np.isfinite(lp) else -np.inf


def writes_through_another_name(x, data=np.ones(1)):  # noqa: B008
    total = kept = 0 * data
    total += x * x / 2
    return -kept[0]


@pytest.mark.parametrize("start", [0.0, 0.5])
@pytest.mark.parametrize(
    "function", [catches, catches_behind_a_guard, skips_nan_behind_a_guard, writes_through_another_name]
)
def test_where_the_compiled_formula_is_not_the_function_python_takes_over(function, start, assert_right):
    draws = ulam.sample(function, start, rng=1)
    assert "but compiled it gave" in str(draws)
    assert_right(draws.expect(lambda x: [x, x * x]), [0, 1], 0.05)


def test_blobs_are_checked_against_the_function_too():
    series, noise = pd.Series([1.0, 2.0, 4.0]), np.random.default_rng(0)
    draws = ulam.sample(lambda x: (-x * x / 2, (series * x).std()), 0.0, rng=1)
    np.testing.assert_allclose(draws.blobs["blob_0"], series.std() * abs(draws["x"]))
    for draw in (noise.normal, np.random.randn, lambda: random.gauss(0, 1), lambda: np.random.default_rng().normal()):
        draws = ulam.sample(lambda x, draw=draw: (-x * x / 2, x + draw()), 0.0, rng=1)
        assert "draws random numbers of its own" in str(draws)
        assert (draws.blobs["blob_0"] - draws["x"]).std() > 0.8
    with pytest.raises(ulam.InputError, match="the same blobs"):
        ulam.sample(lambda x: (-x * x, x) if x > 0 else -x * x, 1.0, rng=1)


def test_a_density_that_gives_two_values_at_one_point_is_a_problem():
    noise = np.random.default_rng(0)
    with pytest.warns(ulam.ReliabilityWarning, match="follow no definite law"):
        draws = ulam.sample(lambda x: -x @ x + noise.normal() / 10, ulam.real(2), rng=1)
    assert (draws.engine, [problem.kind for problem in draws.problems]) == ("python", ["not_repeatable"])


@pytest.mark.parametrize(
    ("wrap", "method"),
    [
        (lambda f: f, None),
        (lambda f: f, ulam.Ensemble()),
        (ulam.opaque, None),
        (lambda f: ulam.opaque(f, gradient=lambda x: -x), None),
    ],
)
def test_blobs_belong_to_their_draws(wrap, method):
    def log_density(x):
        if x[0] > 3:
            return -np.inf, None, None
        return -x @ x / 2, x[0] > 0, np.outer(x, x)

    draws = ulam.sample(wrap(log_density), ulam.real(2), method=method, thin=2, draws=200, rng=1)
    np.testing.assert_array_equal(draws.blobs["blob_0"], draws["x"][..., 0] > 0)
    np.testing.assert_allclose(draws.blobs["blob_1"], draws["x"][..., None] * draws["x"][..., None, :])


def test_blobs_in_a_reused_buffer_cost_no_further_calls():
    buffer, calls = np.zeros(2), []

    def log_density(x):
        calls.append(x)
        buffer[:] = 2 * x
        return -x @ x / 2, {"twice": buffer}

    draws, bare = (ulam.sample(ulam.opaque(f), ulam.real(2), rng=1) for f in (log_density, lambda x: -x @ x / 2))
    np.testing.assert_array_equal(draws.blobs["twice"], 2 * draws["x"])
    assert len(calls) == draws.evaluations == bare.evaluations


def test_a_vectorized_function_gets_batches():
    sizes = []

    def log_density(a, b, mean):
        sizes.append(len(b))
        return -((a - mean) ** 2).sum(axis=-1) - b, 2 * b

    space = {"a": ulam.real(2), "b": ulam.positive()}
    draws = ulam.sample(ulam.opaque(log_density, vectorized=True), space, args=(3,), rng=1)
    single = ulam.sample(ulam.opaque(lambda a, b: -((a - 3) ** 2).sum() - b), space, rng=1)
    np.testing.assert_array_equal(draws["a"], single["a"])
    np.testing.assert_array_equal(draws.blobs["blob_0"], 2 * draws["b"])
    assert np.median(sizes) == 16
    with pytest.raises(ulam.InputError, match="vectorized, so for 16 points"):
        ulam.sample(ulam.opaque(lambda x: -np.sum(x**2), vectorized=True), ulam.real(2))


@pytest.mark.parametrize("form", ["apart", "together", "vectorized", "from JAX"])
def test_a_gradient_of_the_users_drives_nuts(form, assert_right):
    def value(shares, scale):
        assert np.all(shares > 0) and np.all(scale > 0)
        return np.log(shares) @ [1, 2, 3] + 2 * np.log(scale) - scale

    def gradient(shares, scale):
        return {"scale": 2 / scale - 1, "shares": np.array([1, 2, 3]) / shares}

    in_jax = jax.jit(
        jax.grad(lambda p: jax.numpy.log(p["shares"]) @ np.arange(1, 4) + 2 * jax.numpy.log(p["scale"]) - p["scale"])
    )
    function = {
        "apart": ulam.opaque(value, gradient=gradient),
        "together": ulam.opaque(lambda **point: (value(**point), gradient(**point)), gradient=True),
        "vectorized": ulam.opaque(value, vectorized=True, gradient=gradient),
        "from JAX": ulam.opaque(value, gradient=lambda **point: in_jax(point)),
    }[form]
    draws = ulam.sample(function, {"shares": ulam.simplex(3), "scale": ulam.positive()}, rng=1)
    assert (draws.engine, draws.method) == ("python", ulam.NUTS())
    assert draws.stats["n_steps"].mean() < 8
    assert_right(draws.expect(lambda shares, scale: np.append(shares, scale)), [2 / 9, 3 / 9, 4 / 9, 3], 0.05)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gradient": lambda x: x}, r"in x\[0\] it is far from"),
        ({"gradient": lambda x: -x[0]}, r"own shape, \(2,\), but has \(\)"),
        ({"gradient": True}, "the pair"),
        ({"gradient": 3}, "gradient must be"),
    ],
)
def test_a_bad_gradient(options, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.sample(ulam.opaque(lambda x: -x @ x / 2, **options), np.zeros(2), rng=1)


def test_nuts_without_a_gradient_names_the_obstacle():
    with pytest.raises(ulam.InputError, match=r"needs a gradient.*quad"):
        ulam.sample(lambda x: -quad(abs, 0, x)[0], 1.0, method=ulam.NUTS())


def test_too_many_dimensions_for_a_black_box():
    with pytest.raises(ulam.InputError, match="at most 500 dimensions"):
        ulam.sample(ulam.opaque(lambda x: -x @ x), ulam.real(501))


def test_annotations_that_cannot_be_evaluated_do_no_harm():
    def log_density(x: Absent) -> Absent:  # noqa: F821
        return -(x @ x) / 2

    assert ulam.sample(log_density, {"x": ulam.real(2)}, rng=1).engine == "lanes"
