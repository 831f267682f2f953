import numpy as np
import pytest

import ulam


@pytest.mark.parametrize(
    ("value", "error", "text"),
    [
        (3.14159, 0.0002, "3.1416 ± 0.0002"),
        (3.14159, 0.0123, "3.142 ± 0.012"),
        (-0.0001, 0.03, "0.00 ± 0.03"),
        (12345.6, 30, "12346 ± 30"),
        (2.0123e-8, 3e-11, "2.012e-08 ± 3e-11"),
        (5.004e10, 2e7, "5.004e+10 ± 2e+07"),
        (2.5, 0.0, "2.5 ± 0"),
        (np.array([1.0, 20.0]), np.array([0.05, 3.0]), "[1.00 ± 0.05, 20 ± 3]"),
    ],
)
def test_prints_the_digits_that_mean_something(value, error, text):
    assert str(ulam.Estimate(value, error, 1)) == text


def test_interval_float_and_format():
    estimate = ulam.Estimate(1.0, 0.1, 1)
    assert estimate.interval() == pytest.approx((1 - 0.1959964, 1 + 0.1959964))
    assert (float(estimate), f"{estimate:.2f}") == (1.0, "1.00 ± 0.10")
    with pytest.raises(ulam.InputError, match="level"):
        estimate.interval(95)
