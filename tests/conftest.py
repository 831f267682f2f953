import sys

import numpy as np
import pytest


@pytest.fixture
def assert_right():
    """An estimate must lie within 4.5 of its errors of the truth, with an error small enough to mean something."""

    def check(estimate, truth, precision):
        assert np.all(abs(estimate.value - np.asarray(truth)) <= 4.5 * estimate.error), estimate
        assert np.all(estimate.error <= precision), estimate

    return check


@pytest.fixture(autouse=True)
def _no_windows(monkeypatch):
    monkeypatch.setenv("MPLBACKEND", "agg")
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")
