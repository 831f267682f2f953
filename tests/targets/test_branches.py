"""Python's own control flow, traced: the values, the gradients, the bounds that it implies, and when it gives up."""

import math
import re
import sys
from collections import defaultdict, deque

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats
from scipy.integrate import quad

import ulam
from ulam.core.space import Space
from ulam.targets.compiled import Compiled, trace_density
from ulam.targets.function import UserFunction
from ulam.targets.tracing import bounds

INF = np.inf
POINTS = np.random.default_rng(0).uniform(-3, 3, (200, 3))
t = np.linspace(-2, 2, 9)


def traced(function):
    user = UserFunction("f", function, Space(ulam.real(3)))
    return user, trace_density(user)


def chain(v):
    a, b, c = v
    if a > 1 and b < 0:
        return a * b
    elif a < -1 or not c > 0:
        return math.sin(c) + (b if b > a else a * a)
    return 2


def root_before_the_branch(v):
    root = np.sqrt(v[0])
    return root * v[1] if v[0] > 0 else v[2] ** 2


def roots_in_where(v):
    return np.sum(np.where(t > v[0], v[1] * np.sqrt(t - v[0]), v[2] * np.log(v[0] - t)))


def kink(x, at):
    if x < at:
        return -x
    return np.sqrt(x - at)


def writes_on_one_path(v):
    scale = np.ones(3)
    if v[0] > 0:
        scale[1] = v[2]
        v *= 2
    scale[t[:3] > v[1]] = 3
    return scale @ v


def masks(v):
    model, late = t.copy(), t > v[0]
    model[late] += v[1] * np.log(t[late] - v[0])
    model[~late] = v[2]
    return model @ t + np.sum((model * v[1])[late] ** 2)


class Stateful:
    def __init__(self):
        self.history, self.offset = [], 0.0

    def shift(self, by):
        self.offset = math.exp(by)

    def __call__(self, v):
        self.history.append(v)
        self.shift(v[0] if v[1] > 0 else v[2])
        return self.offset + np.array([v[0], v[1]]).sum()


class Child(Stateful):
    def shift(self, by):
        super().shift(by)
        self.offset += 8


class Grandchild(Child):
    def shift(self, by):
        super(Grandchild, self).shift(2 * by)  # noqa: UP008
        self.offset *= isinstance(self, Stateful)


def add_to(total, amount):
    total += amount * t


def adds_in_a_helper(v):
    total = np.zeros(9)
    add_to(total, v[0])
    return np.sum((t - total) ** 2)


def raises_and_catches(v):
    try:
        if v[0] < 0:
            raise ValueError("negative")
        return v[0] * v[1]
    except ValueError:
        return v[2]


def looks_at_types(v):
    assert isinstance(v, np.ndarray) and isinstance(v[0], float) and not np.isscalar(v)
    return float(v[0]) * np.float64(v[1]) + np.zeros(2, dtype=float).sum() + v.astype(float)[2].item() + sum(v.tolist())


def general_matrices(v):
    matrix = np.array([[0, v[0], 1], [v[1], 2, v[2]], [1, v[2], v[0] * v[1]]]) + np.diag([0, 9, 20])
    sign, log = np.linalg.slogdet(matrix)
    return np.linalg.solve(matrix, t[:3]) @ v + sign * log + np.linalg.det(matrix) + np.linalg.inv(matrix)[0, 1]


FUNCTIONS = {
    **{f.__name__: f for f in (chain, root_before_the_branch, roots_in_where, writes_on_one_path, masks)},
    **{f.__name__: f for f in (raises_and_catches, looks_at_types, general_matrices)},
    "a helper with a branch, many times": lambda v: sum(kink(v[k % 3], at) for k, at in enumerate(np.tile(t, 3))),
    "min and max": lambda v: max(v[0], v[1], 0) + min(v) + max(x * x for x in v) + min([], default=1),
    "any and all": lambda v: v[0] if any(x > 2 for x in v) else v[1] if all(v > -1) else v[2],
    "an object with state": Stateful(),
    "super": Grandchild(),
    "adds in a helper": adds_in_a_helper,
    "a fixed seed": lambda v: np.random.default_rng(1).normal(size=3) @ v,
    "helpers in a dict": lambda v, forms={"k": kink, "e": math.exp}: forms["k"](v[0], 1) + forms["e"](v[1]),
    "jax with a branch": lambda v: jnp.sum(jnp.exp(v)) if v[0] > 0 else jnp.tanh(v[1]),
    "interp": lambda v: np.interp(v, t, t**3).sum() + np.interp(t, t + v[0], t**2 * v[1], left=v[2], right=0).sum(),
    "interp of parameters": lambda v: np.interp(t, [-1, 0, 1.5], v) @ t,
    "polynomials": lambda v: np.polynomial.polynomial.polyval(t, v) @ np.polyval(v, t),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_value_and_gradient_on_every_path(name):
    user, trace = traced(FUNCTIONS[name])
    assert trace.obstacle == ""
    density = Compiled(user, user.space, trace)
    assert density.batched("value_and_gradient").reason == ""

    def own(points):
        return np.array([density.call_user({"x": point}) for point in points])

    values, gradients = density.evaluate(POINTS)
    np.testing.assert_allclose(values, own(POINTS), rtol=1e-10, atol=1e-12)
    differences = np.transpose([own(POINTS + h) - own(POINTS - h) for h in 1e-7 * np.eye(3)]) / 2e-7
    np.testing.assert_allclose(gradients, differences, rtol=1e-4, atol=1e-5)


def test_tracing_leaves_nothing_in_the_users_objects():
    model, tracer = Stateful(), sys.gettrace()
    assert traced(model)[1].closure and traced(raises_and_catches)[1].closure
    assert (model.history, model.offset, sys.gettrace()) == ([], 0.0, tracer)


def test_tracing_leaves_nothing_in_other_containers():
    best, recent = defaultdict(lambda: -INF), deque()

    def keeps_notes(v):
        best["lp"] = max(best["lp"], v[0])
        recent.append(v)
        return v[0]

    assert traced(keeps_notes)[1].closure
    assert not best and not recent


def loops_over_bounds(v):
    for k in range(3):
        if v[k] < -k or v[k] > k + 1:
            return -INF
    return 0.0


def overwrites(v):
    v[0] = v[1] + v[2]
    return 0.0 if v[0] > 0 else -INF


def overwrites_through_a_view(v):
    head, same = v[:2], np.asarray(v)
    same -= 1
    return 0.0 if all(x > 0 for x in head) else -INF


NONE = [-INF] * 3, [INF] * 3
BOXES = [
    (lambda v: 0.0 if 0 < v[0] < 1 and 2 >= v[-1] else -INF, [0, -INF, -INF], [1, INF, 2]),  # noqa: SIM300
    (loops_over_bounds, [0, -1, -2], [1, 2, 3]),
    (lambda v: -1e30 if np.any((v < [0, 1, 2]) | (v > 5)) else v[0], [0, 1, 2], [5, 5, 5]),
    (lambda v: 0.0 if (abs(v[1:]) < 2).all() else -INF, [-INF, -2, -2], [INF, 2, 2]),
    (lambda v: 2 * np.where(v > 0, -v, -INF).sum() - v[0], [0, 0, 0], [INF] * 3),
    (lambda v: stats.uniform.logpdf(v[0], 1, 2) + stats.expon(3).logpdf(v[1]), [1, 3, -INF], [3, INF, INF]),
    (lambda v: 0.0 if 0 < v[0] < 1 or 2 < v[0] < 3 else -INF, [0, -INF, -INF], [3, INF, INF]),
    # None of these confines any one parameter.
    (lambda v: 0.0 if v[0] > 0 or v[1] > 0 else -INF, *NONE),
    (lambda v: 0.0 if np.any(v > 0) else -INF, *NONE),
    (lambda v: -INF if np.all(v < 0) else 0.0, *NONE),
    (lambda v: 0.0 if abs(v[0]) > 1 else -INF, *NONE),
    (lambda v: 0.0 if v[0] < v[1] else -INF, *NONE),
    (lambda v: np.logaddexp(np.where(v[0] > 0, 0.0, -INF), v[1]), *NONE),
    (lambda v: np.where(v > 0, 0.0, -INF)[0] * 0 + np.exp(np.where(v[1] > 0, 0.0, -INF)), *NONE),
    (lambda v: 0.0 if v[0] > 0 else -50.0, *NONE),
    (lambda v: 0.0 if v.astype(int)[0] >= 0 else -INF, *NONE),
    (lambda v: 0.0 if np.all(v > 0, where=[True, False, False]) or v[0] < 1 else -INF, *NONE),
    (overwrites, *NONE),
    (overwrites_through_a_view, *NONE),
]


@pytest.mark.parametrize(("function", "low", "high"), BOXES)
def test_the_box_outside_which_the_density_is_zero(function, low, high):
    np.testing.assert_array_equal(bounds.limits(traced(function)[1].support, 3), [low, high])


def swallows_on_one_path(v):
    if v[0] < 2:
        return -v @ v
    try:
        return memoryview(v)[0]
    except:  # noqa: E722
        return -INF


def swallows_in_jax(v):
    try:
        return -jnp.sum(v**2) - quad(lambda s: s, 0, v[0])[0]
    except Exception:
        return -jnp.sum(v**2)


def iterates(v):
    while abs(v[0]) > 1e-3:
        v = v / 2
    return v[1]


def branches_on_each_row(v):
    total = 0.0
    for row in np.linspace(0, 1, 40):
        total += v[1] if row * v[2] < v[0] else v[2]
    return total


@pytest.mark.parametrize(
    ("function", "obstacle"),
    [
        (swallows_on_one_path, r"raises TypeError.*`return memoryview\(v\)\[0\]`"),
        (swallows_in_jax, r"line \d+: `return -jnp.sum\(v\*\*2\) - quad"),
        (iterates, r"loops for as long as a parameter says.*`while abs"),
        (branches_on_each_row, r"too many paths.*`total \+= "),
        (lambda v: len(f"{v[0]:.3f}"), "prints, stores or looks up"),
        (lambda v: {0.0: 1}.get(v[0], 0), "prints, stores or looks up"),
        (lambda v: len(t[t > v[0]]), "length depends on a parameter"),
        (lambda v: stats.rice.logpdf(v[0], 1), "scipy.stats.rice"),
        (lambda v: t[int(v[0])], "into a Python number"),
    ],
)
def test_what_cannot_be_traced_is_named(function, obstacle):
    assert re.search(obstacle, traced(function)[1].obstacle)
