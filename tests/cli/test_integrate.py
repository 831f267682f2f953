import math
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    ("expression", "ranges", "truth"),
    [
        ("-x^2", ["x=0:3"], -9),
        ("exp(-x**2) * cos(y)", ["x=-inf:inf", "y=0:pi/2"], math.sqrt(math.pi)),
        ("4 * (x^2 + y^2 < 1)", ["x=0:1", "y=0:1"], math.pi),
        ("(0.2 < t <= 0.5) + (t > 0.1) - max(t, 0.5, -t)", ["t=0:1"], 0.575),
        ("erf(e) + 2^-1", ["e = -1 : 1"], 1),
        ("2", ["x=0:2*π"], 4 * math.pi),
    ],
)
def test_known_integrals(ulam_, expression, ranges, truth):
    facts = ulam_("integrate", expression, *(f"--over={each}" for each in ranges), "--seed", 1, "--json").json
    assert abs(facts["value"] - truth) <= 4.5 * facts["error"] + 1e-12 <= 5e-3 * abs(truth)


@pytest.mark.parametrize(
    "expression",
    [
        *("open('ran', 'w')", "__import__('pathlib').Path('ran').touch()", "x.real", "(lambda: 1)()", "[x][0]", "'a'"),
        *("(y := 1)", "sin", "sin(x, x)", "sin(x=1)", "sin(*x)", "2x", "", "x # y", "y", "1j", "9^9^9^9", "x; x"),
        *("(" * 3000 + "x" + ")" * 3000, "x" + "+x" * 3000, "-" * 9000 + "x", "1" * 5000),
    ],
    ids=lambda text: text[:20],
)
def test_anything_but_arithmetic_is_refused(ulam_, expression):
    assert ulam_("integrate", "--over", "x=0:1", "--", expression).is_refusal()
    assert not Path("ran").exists()


@pytest.mark.parametrize("ranges", [["x"], ["x=1:0"], ["x=0:1:2"], ["x=0:y"], ["1=0:1"], ["x=0:1", "x=0:2"]])
def test_a_bad_range(ulam_, ranges):
    assert ulam_("integrate", "x", *(f"--over={each}" for each in ranges)).is_refusal()
