"""Compiled densities must equal the functions that users wrote, in value and in gradient."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import scipy.linalg
from numpy import log1p
from scipy import special
from scipy.special import logsumexp

import ulam
from ulam.core.space import Space
from ulam.targets.compiled import Compiled, trace_density
from ulam.targets.function import UserFunction

rng = np.random.default_rng(0)
X, y, groups = rng.normal(size=(400, 4)), rng.normal(size=400), rng.integers(4, size=400)
frame = pd.DataFrame({"y": y, "n": groups})


def helper(r, scale=2.0):
    return -log1p((r / scale) ** 2).sum()


class Model:
    def __init__(self):
        self.y = y

    def predict(self, v):
        return np.exp(v[0]) * np.sin(self.y * v[1])

    def __call__(self, v):
        return np.sum(self.predict(np.array([v[0], v[2]])))


def in_place(v):
    mean = np.zeros(400)
    mean += X @ v
    alias = mean
    mean *= 2
    v[0] = 1.0
    total = kept = v[1]
    total += 1
    return np.sum((y - alias) ** 2) + v.sum() + total * kept


def writes_through_views(v):
    matrix, ordered = np.outer(v, v), v.copy()
    row, transposed, element, picked = matrix[1], matrix.T, matrix[1, 2], matrix[[1]]
    matrix[0][1] = 5
    row *= 2
    transposed[3, :2] += v[:2]
    matrix.ravel()[::5] -= 1
    picked += 1
    ordered[ordered < 0] = 0.25
    for line in matrix[2:]:
        line /= 3
    return np.sum(matrix * X[:4]) + row @ ordered + transposed[1, 0] * element + picked.sum()


def reuses_a_buffer(v):
    mean, column = 0.0, np.ones(400)
    for coefficient in v:
        mean = mean + coefficient * column
        column *= y
    return np.sum((y - mean) ** 2) + np.sum(np.sin(mean / 9))


def imports_inside(v):
    import numpy

    return numpy.array([v[0], 2.0]) @ v[:2]


def unpacks(v):
    a, b, *rest = v
    return math.exp(a) + math.log(b * b, 10) + sum(x * k for k, x in enumerate(rest)) + math.lgamma(a * a)


def mixes_jax_and_numpy(v):
    def advance(state, observed):
        return jnp.tanh(v[0] * state + observed), state

    return helper(jax.lax.scan(advance, 0.0, y[:20])[1]) + np.exp(jnp.sum(v))


def gaussian_process(v):
    factor = np.linalg.cholesky(np.exp(-(np.subtract.outer(y[:6], y[:6]) ** 2) * np.exp(v[0])) + np.eye(6))
    return np.sum(scipy.linalg.solve_triangular(factor, y[:6], lower=True) ** 2) + np.log(np.diag(factor)).sum()


FUNCTIONS = {
    "helper": lambda v: helper(y - X @ v),
    "partial": functools.partial(helper, scale=3),
    "callable object": Model(),
    "bound method": lambda v, model=Model(): model.predict(v).mean(),  # noqa: B008
    "in place": in_place,
    "writes through views": writes_through_views,
    "reuses a buffer": reuses_a_buffer,
    "dot methods": lambda v: np.sin(X.dot(v)).dot(y) + X[:4].T.dot(v).dot([1, 2, 3, 4]),
    "lists as arrays": lambda v: np.concatenate([[0], v]) @ np.hstack([v, [2]]) + np.polyval([v[0], 1], y).sum(),
    "lists as options": lambda v: np.average(v, weights=[1, 2, 3, 4]) + logsumexp(np.reshape(v, [2, 2]), b=[0.3, 0.7]),
    "imports inside": imports_inside,
    "unpacks": unpacks,
    "gaussian process": gaussian_process,
    "special": lambda v: (
        special.gammaln(groups + np.exp(v[0])).sum() + logsumexp([v[1], v[2]]) + special.log_ndtr(v[3])
    ),
    "more special": lambda v: (
        special.log_expit(v).sum() + special.xlogy(groups, special.expit(v[0])).sum() + special.betaln(v[1] ** 2, 3)
    ),
    "logaddexp": lambda v: (
        np.logaddexp(v[0], [0.0, -np.inf, 50.0]).sum() + np.logaddexp.reduce(v) + np.logaddexp(v[1], v[1])
    ),
    "pandas": lambda v: np.sum(np.abs(frame.y - v[0] * frame["n"])) + v[frame.n].sum(),
    "lists": lambda v: np.dot([1, 2, 3, 4], v) + np.sum([v[0], v[1] ** 2]) + (v * [1, 0, 2, 0])[[0, 2]].sum(),
    "odd data": lambda v: np.sum(v[0] * y.astype(np.float32) + v[1] * (y > 0) + v[2] * y.astype(">f8")),
    "masks": lambda v: np.where(y > v[0] - 50, v[1] * y, 0).sum() + np.maximum(X @ v, 0)[y > 0].sum(),
    "shapes": lambda v: np.einsum("ij,ji", v.reshape(2, 2), np.outer(v[:2], np.diff(v)[1:]).T) + np.linalg.norm(v),
    "one element": lambda v: -(v[:1] ** 2),
    "jax": lambda v: jnp.logaddexp(0, X @ v).sum() + jnp.zeros(4).at[groups].add(v[0]) @ v,
    "jitted": jax.jit(lambda v: jnp.sum(v**4)),
    "mixes jax and numpy": mixes_jax_and_numpy,
}

COLLAPSING = {
    "matrix": lambda v: np.sum(-0.5 * ((y - X @ v) / np.exp(v[0])) ** 2 - v[0]),
    "columns": lambda v: -(np.square(v[0] + v[1] * X[:, 0] - X[:, 1] * v[2] - y) / (2 + groups)).sum(),
    "inner product": lambda v: (r := y - v @ X.T) @ r + np.dot(r, r) + np.mean(r * r),
    "groups": lambda v: np.sum((y - np.exp(v)[groups]) ** 2.0 * v[0] + (y - v[1]) ** 2 / -3),
    "dependent columns": lambda v: np.sum((1e6 + y - v[0] * y - v[1] * y - 1e6) ** 2),
}

NOT_COLLAPSING = {
    "weights of both signs": lambda v: np.sum((y - X @ v) ** 2 * y),
    "a scale for each row": lambda v: np.sum((y - X @ v) ** 2 / np.exp(v[0] * y)),
    "fourth power": lambda v: np.sum(((y - X @ v) ** 2) ** 2),
    "two vectors": lambda v: (y - X @ v) @ (y - v[0]),
    "part of the rows": lambda v: np.sum((y - X @ v) ** 2, where=y > 0),
    "reciprocal": lambda v: np.sum((y / (9 + v[0] * y / 9)) ** 2),
}


def compiled(function):
    user = UserFunction("f", function, Space(ulam.real(4)))
    trace = trace_density(user)
    assert trace.closure, trace.obstacle
    return Compiled(user, user.space, trace)


@pytest.mark.parametrize("name", FUNCTIONS | COLLAPSING | NOT_COLLAPSING)
def test_value_and_gradient(name):
    density, point = compiled((FUNCTIONS | COLLAPSING | NOT_COLLAPSING)[name]), np.array([0.3, -0.7, 1.1, 0.5])
    assert density.batched("value_and_gradient").reason == ""
    (value,), (gradient,) = density.evaluate(point[None])
    assert value == pytest.approx(density.call_user({"x": point}), rel=1e-9)
    rises = [density.call_user({"x": point + h}) - density.call_user({"x": point - h}) for h in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(gradient, np.array(rises) / 2e-5, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", COLLAPSING | NOT_COLLAPSING)
def test_sums_of_squares_collapse(name):
    factors = [a for a in compiled((COLLAPSING | NOT_COLLAPSING)[name]).data if a.ndim == 2 and len(a) == a.shape[1]]
    assert bool(factors) == (name in COLLAPSING)


def test_sorting_in_place():
    def function(v):
        v.sort()
        return v @ np.arange(4)

    assert compiled(function).evaluate(np.array([[3.0, 2, 1, 0]]))[0] == 14


def test_a_namesake_from_another_module_is_not_mistaken():
    density = compiled(lambda v: np.polynomial.polynomial.polyval(2.0, v) + 100 * np.polyval(v, 2.0))
    assert density.values(np.array([[1.0, 0, 0, 0]])) == 801


def test_data_at_the_limit_of_precision_is_not_collapsed():
    far = 1e9 + 1e-3 * y
    (value,), _ = compiled(lambda v: np.sum(((far - v[0]) / 1e-3) ** 2)).evaluate(np.full((1, 4), 1e9))
    assert value == pytest.approx(np.sum(((far - 1e9) / 1e-3) ** 2), rel=1e-9)


def test_tracing_leaves_the_libraries_and_the_data_alone():
    before = np.log, np.array, jax.config.jax_enable_x64, np.geterr(), y.copy()
    compiled(in_place)
    compiled(mixes_jax_and_numpy)
    assert (np.log, np.array, jax.config.jax_enable_x64, np.geterr()) == before[:4]
    np.testing.assert_array_equal(y, before[4])


TABLE = np.array([3, 1, 4])


def write_astray(v):
    v[(v[0] > 0) * 7] = 1.0
    return v.sum()


def read_astray(a, is_doubled=False):
    return TABLE[(a > 0) * 7] * (2 if is_doubled else 1)


@pytest.mark.parametrize(
    "function", [lambda v: v[1] * TABLE[(v[0] > 0) * 7], lambda v: v[1] * read_astray(v[0]), write_astray]
)
def test_a_computed_index_out_of_range_gives_nan(function):
    values = compiled(function).values(np.array([[-1.0, 2, 0, 0], [1, 2, 0, 0]]))
    np.testing.assert_equal(values, [function(np.array([-1.0, 2, 0, 0])), np.nan])


@pytest.mark.parametrize(
    "function",
    [
        lambda v: np.mean(v[:3] > 0) + np.exp((v[0] > 0).astype(np.int32)),
        lambda v: np.cumsum((v > 0).astype(np.uint8) * np.uint8(200)) @ v,
        lambda v: np.linalg.cholesky(np.tril(np.outer(v, v)) + np.eye(4)).sum(),
        lambda v: scipy.linalg.cholesky(np.triu(np.outer(v, v)) + np.eye(4)).sum(),
        lambda v: np.linalg.eigvalsh(np.tril(np.outer(v, v)))[-1],
        lambda v: np.convolve(v > 0, v > 0)[:4] @ v,
        lambda v: abs(np.searchsorted([0, 1], v)) @ v,
    ],
)
def test_where_jax_s_namesake_differs(function):
    point = np.array([0.3, -0.7, 1.1, 0.5])
    (value,), (gradient,) = compiled(function).evaluate(point[None])
    assert value == pytest.approx(function(point), rel=1e-13)
    rises = [function(point + h) - function(point - h) for h in 1e-5 * np.eye(4)]
    np.testing.assert_allclose(gradient, np.array(rises) / 2e-5, rtol=1e-4, atol=1e-5)


def test_a_vast_loop_is_left_to_python(monkeypatch):
    monkeypatch.setattr("ulam.targets.tracing.record._LONGEST", 500)
    user = UserFunction("f", lambda v: sum(np.cos(v[0] - each) for each in y), Space(ulam.real(4)))
    assert "more than 500 operations" in trace_density(user).obstacle
