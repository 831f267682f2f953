"""Transcendental functions of float64, written over plain vector arithmetic so that they run in all lanes at once.

Like XLA, they treat subnormal numbers as zero. The tests hold each to a bound in units in the last place.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from ulam.engine.lanes import coefficients as c
from ulam.engine.lanes.code import FLOAT, INT, Operand, Value

_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to an integer, and leaves that integer in the low bits.
_TINY = float(np.finfo(float).tiny)
_ONE_BITS, _ROOT_HALF_BITS, _ROUNDER_BITS = np.array([1.0, math.sqrt(0.5), _ROUNDER]).view(np.int64).tolist()
_ASYMPTOTIC = 8  # Stirling's series reach full precision from here.


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme, lowest power first. Its short chains of dependence keep the pipelines full."""
    terms: list[Operand] = list(coefficients)
    while True:
        terms = [x.fused(terms[k + 1], terms[k]) if k + 1 < len(terms) else terms[k] for k in range(0, len(terms), 2)]
        if len(terms) == 1:
            return x.code.match(terms[0])[0]
        x = x * x


def _split_exp(x: Value) -> tuple[Value, Value]:
    """`(m, s)` with exp(x) = 2 (1 + m) s, where s is a power of two. Halving s keeps it finite up to overflow."""
    x = (x < -708.3).choose(-708.3, x)
    x = (x > 710.0).choose(710.0, x)
    rounded = x.fused(1 / math.log(2), _ROUNDER + 1022)
    k = rounded - (_ROUNDER + 1022)
    r = k.fused(-c.LN2[1], k.fused(-c.LN2[0], x))
    return (r * r).fused(_polynomial(r, c.EXP), r), (rounded.bits_as(INT) << 52).bits_as(FLOAT)


def exp(x: Value) -> Value:
    m, scale = _split_exp(x)
    return m.fused(2.0, 2.0) * scale


def expm1(x: Value) -> Value:
    m, scale = _split_exp(x)
    return x.equals(0).choose(x, m.fused(scale, scale - 0.5) * 2.0)


def _split_log(x: Value) -> tuple[Value, Value]:
    """The k for which x / 2ᵏ lies in [√½, √2): as a float, and in the place of a float's exponent."""
    biased = (x.bits_as(INT) + (_ONE_BITS - _ROOT_HALF_BITS)) >> 52
    return (biased | _ROUNDER_BITS).bits_as(FLOAT) - (_ROUNDER + 1023), (biased << 52) - _ONE_BITS


def _log_of(x: Value, k: Value, f: Value) -> Value:
    """log x for x = 2ᵏ (1 + f), from log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    s = f / (f + 2.0)
    z = s * s
    near = s.fused(z.fused(_polynomial(z, c.LOG), -f), f)
    result = k.fused(c.LN2[0], k.fused(c.LN2[1], near))
    ordinary = (x >= _TINY) & (x < np.inf)
    return x.code.patched(~ordinary, result, lambda: (abs(x) < _TINY).choose(-np.inf, (x < 0).choose(np.nan, x)))


def log(x: Value) -> Value:
    k, exponent = _split_log(x)
    return _log_of(x, k, (x.bits_as(INT) - exponent).bits_as(FLOAT) - 1.0)


def log1p(x: Value) -> Value:
    total = x + 1.0
    k, exponent = _split_log(total)
    # f comes from x itself, which has the digits that 1 + x lost. Four times 2⁻ᵏ is always a normal number.
    scale = ((_ONE_BITS + (2 << 52)) - exponent).bits_as(FLOAT)
    return _log_of(total, k, (x * scale).fused(0.25, scale.fused(0.25, -1.0)))


def logistic(x: Value) -> Value:
    small = exp(-abs(x))
    return (x > 0).choose(1.0, small) / (small + 1.0)


def tanh(x: Value) -> Value:
    m = expm1(abs(x) * -2.0)
    return x.code.intrinsic("copysign", m / (m + 2.0), x)


def power(x: Value, y: Value) -> Value:
    """exp(y log x), whose relative error grows with |y log x| to at most 2e-13."""
    exponent = y * log(x)
    rare = ~(abs(exponent) < 700.0)
    return x.code.patched(rare, exp(exponent), lambda: x.code.library("pow", x, y))


def _wave(name: str, quarter_turns: int, x: Value) -> Value:
    rounded = x.fused(2 / math.pi, _ROUNDER)
    k, r = rounded - _ROUNDER, x
    for part in c.HALF_PI:
        r = k.fused(-part, r)
    z = r * r
    sine = (r * z).fused(_polynomial(z, c.SIN), r)
    cosine = z.fused(_polynomial(z, c.COS), 1.0)
    quadrant = rounded.bits_as(INT) + quarter_turns
    result = (quadrant & 1).equals(0).choose(sine, cosine)
    result = (result.bits_as(INT) ^ ((quadrant & 2) << 62)).bits_as(FLOAT)
    return x.code.patched(~(abs(x) < 1e6), result, lambda: x.code.library(name, x))


def _within_a_turn(x: Value) -> Value:
    """x less the nearest even number, which is exact."""
    return x - x.code.intrinsic("roundeven", x * 0.5) * 2.0


def sinpi(x: Value) -> Value:
    r = _within_a_turn(x)
    return _wave("sin", 0, (abs(r) > 0.5).choose(x.code.intrinsic("copysign", 1.0, r) - r, r) * math.pi)


def cospi(x: Value) -> Value:
    return _wave("sin", 0, (0.5 - abs(_within_a_turn(x))) * math.pi)


def _rising(x: Value) -> tuple[Value, Value, Value]:
    """Move a small x up to where Stirling's series holds: the new x, the product of the steps, and its derivative."""
    product, slope = x.code.match(x, 1.0)
    for k in range(1, _ASYMPTOTIC):
        product, slope = product * (x + k), slope.fused(x + k, product)
    small = x < _ASYMPTOTIC
    return small.choose(x + _ASYMPTOTIC, x), small.choose(product, 1.0), small.choose(slope, 0.0)


def lgamma(x: Value) -> Value:
    """Accurate to 1e-14 in absolute terms near its zeros at 1 and 2."""
    y, product, _ = _rising(x)
    inverse = 1.0 / y
    series = inverse.fused(_polynomial(inverse * inverse, c.LGAMMA), math.log(2 * math.pi) / 2 - 0.5)
    result = (y - 0.5).fused(log(y) - 1.0, series) - log(product)
    result = (x.equals(1) | x.equals(2)).choose(0.0, result)
    return x.code.patched(~((x >= _TINY) & (x < np.inf)), result, lambda: x.code.library("lgamma", x))


def digamma(x: Value) -> Value:
    y, product, slope = _rising((x > 0).choose(x, 1.0 - x))
    inverse = 1.0 / y
    result = log(y) - inverse * inverse.fused(_polynomial(inverse * inverse, c.DIGAMMA), 0.5) - slope / product

    def reflected() -> Value:
        fraction = x - x.code.intrinsic("roundeven", x)
        value = fraction.equals(0).choose(np.nan, result - math.pi / x.code.library("tan", fraction * math.pi))
        return x.equals(0).choose(-1.0 / x, value)

    return x.code.patched(x <= 0, result, reflected)


FUNCTIONS: dict[str, Callable[..., Value]] = {
    **{function.__name__: function for function in (exp, expm1, log, log1p, logistic, tanh, lgamma, digamma)},
    **{function.__name__: function for function in (sinpi, cospi)},
    "log2": lambda x: log(x) / math.log(2),
    "pow": power,
    "sin": lambda x: _wave("sin", 0, x),
    "cos": lambda x: _wave("cos", 1, x),
}
