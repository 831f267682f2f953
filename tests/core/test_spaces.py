import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ulam
from ulam.core.space import Space

INF = np.inf
DOMAINS = [
    ulam.real(),
    ulam.positive(2, 3),
    ulam.interval(-1, 4),
    ulam.interval(-INF, 2, 2),
    ulam.interval([0, -INF, 1, -INF], [1, INF, INF, -3]),
    ulam.simplex(2),
    ulam.simplex(5),
    ulam.ordered(1),
    ulam.ordered(4),
]


@pytest.mark.parametrize("domain", DOMAINS, ids=str)
def test_the_map_inverts_and_has_the_stated_jacobian(domain):
    free = np.random.default_rng(0).normal(size=(6, domain.size)) * 2
    values, log_jacobian = domain.constrain(free)
    assert values.shape == (6, *domain.shape)
    assert all(domain.holds(value) for value in values)
    np.testing.assert_allclose(domain.unconstrain(values), free, atol=1e-10)
    with jax.enable_x64(True):
        jacobians = jax.vmap(jax.jacobian(lambda u: domain.constrain(u)[0].ravel()[: domain.size]))(jnp.asarray(free))
    np.testing.assert_allclose(log_jacobian, np.linalg.slogdet(np.asarray(jacobians))[1], atol=1e-10)


def test_the_circle_keeps_its_measure():
    grid = np.linspace(-6, 6, 800)
    angles, log_weight = ulam.circle().constrain(np.stack(np.meshgrid(grid, grid), axis=-1))
    assert np.exp(log_weight).sum() * (grid[1] - grid[0]) ** 2 == pytest.approx(2 * np.pi, rel=1e-6)
    assert ulam.circle().constrain(np.array([-1.0, 0.0]))[0] == -np.pi
    assert abs(angles).max() <= np.pi


@pytest.mark.parametrize(
    ("low", "high", "value"), [(-1e10, 1e10, 1e-8), (0, 1e10, 1e-30), (-1e308, 1e308, 3.0), (-5, 0, -1e-200)]
)
def test_a_wide_interval_keeps_small_values(low, high, value):
    domain = ulam.interval(low, high)
    assert domain.constrain(domain.unconstrain(np.array(value)))[0] == pytest.approx(value, rel=1e-12, abs=0)


@pytest.mark.parametrize(
    "make",
    [
        lambda: ulam.real(0),
        lambda: ulam.real(2.5),
        lambda: ulam.interval(1, 0),
        lambda: ulam.interval(0, np.nan),
        lambda: ulam.interval("a", 1),
        lambda: ulam.interval([0, 0], 1, 3),
        lambda: ulam.simplex(1),
        lambda: Space({}),
        lambda: Space({"a": ulam.real}),
        lambda: Space("real"),
    ],
)
def test_a_bad_space_is_refused(make):
    with pytest.raises(ulam.InputError):
        make()


def test_starts_come_from_the_space_and_from_init():
    space = Space({"a": [1, 2], "b": ulam.positive(), "c": ulam.real()})
    assert list(space.labels) == ["a[0]", "a[1]", "b", "c"]
    np.testing.assert_array_equal(space.given_starts(None), [[1, 2, np.nan, np.nan]])
    for init in ({"b": [1, np.e]}, [{"b": 1}, {"b": np.e}]):
        np.testing.assert_allclose(space.given_starts(init), [[1, 2, 0, np.nan], [1, 2, 1, np.nan]])


@pytest.mark.parametrize(
    ("init", "message"),
    [
        ({"b": 0}, "strictly inside"),
        ({"z": 1}, "'z'"),
        ({"a": [1, 2, 3]}, "shape"),
        ([1, 2], "dict"),
        ({"a": [1, np.nan]}, "inside"),
    ],
)
def test_a_bad_start_is_named(init, message):
    with pytest.raises(ulam.InputError, match=message):
        Space({"a": ulam.real(2), "b": ulam.positive()}).given_starts(init)
