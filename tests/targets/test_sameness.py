import os
from functools import partial

import numpy as np
import pytest
from scipy import sparse, stats

import ulam
from ulam.targets.tracing.sameness import fingerprint

SETTINGS = {"bound": [5.0]}
FROZEN = stats.norm()


def helper(x, scale=1.0):
    return np.where(x < SETTINGS["bound"][0], stats.norm.logpdf(x, 0, scale), -np.inf)


class Model:
    shift = 0.0

    def __init__(self):
        self.data = np.zeros(3)

    def __call__(self, x):
        return helper(x - self.shift - self.data[2])


def test_every_change_that_a_function_can_see_changes_its_fingerprint(monkeypatch):
    model = Model()
    function = partial(lambda x, inner: inner(x), inner=model)
    seen = [fingerprint(function)]
    assert seen[0] is not None and fingerprint(function) == seen[0]
    for change in (
        lambda: model.data.put(2, 1e-300),
        lambda: monkeypatch.setattr(Model, "shift", -0.0),
        lambda: monkeypatch.setitem(SETTINGS, "bound", [6.0]),
        lambda: monkeypatch.setattr(helper, "__defaults__", (2.0,)),
        lambda: monkeypatch.setitem(globals(), "helper", lambda x: -x * x),
    ):
        change()
        seen.append(fingerprint(function))
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.loadtxt("a"),
        lambda x: os.environ,
        lambda x: FROZEN.pdf(x),
        lambda x: np.random.rand(),
        lambda x: sparse.load_npz("a"),
        lambda x: type(x)(),
    ],
)
def test_a_function_that_may_read_anything_else_has_none(function):
    assert fingerprint(function) is None


def test_an_integer_too_long_to_print_has_one():
    assert fingerprint(10**5000) != fingerprint(10**5000 + 1)


def test_a_bound_far_from_all_checks_is_read_afresh(monkeypatch, assert_right):
    for bound in (5.0, 4.0):
        monkeypatch.setitem(SETTINGS, "bound", [bound])
        tail = ulam.expect(lambda x: x > 3.9, helper, ulam.real(), rng=1)
        assert_right(tail, (stats.norm.sf(3.9) - stats.norm.sf(bound)) / stats.norm.cdf(bound), 1e-6)
