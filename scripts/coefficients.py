"""Write the constants of the lane engine's special functions.

    python scripts/coefficients.py > src/ulam/engine/lanes/coefficients.py

Each polynomial interpolates its function at Chebyshev points, which is within a small factor of the best possible.
"""

import mpmath as mp

mp.mp.dps = 120


def fit(function, low, high, terms):
    return [float(value) for value in reversed(mp.chebyfit(function, [low, high], terms))]


def pieces(value, count):
    """Floats that sum to `value`. All but the last have 32 bits, so that a product with a small integer is exact."""
    parts = []
    for _ in range(count - 1):
        with mp.workprec(32):
            parts.append(+value)
        value -= parts[-1]
    return [float(part) for part in (*parts, value)]


def of_square(function):
    return lambda z: function(mp.sqrt(z))


def stirling(x):
    return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


def tables():
    half_ln2, quarter_turn, s = mp.log(2) / 2, (mp.pi / 4) ** 2, (3 - 2 * mp.sqrt(2)) ** 2
    yield "LN2", "log 2, in pieces", pieces(mp.log(2), 2)
    yield "HALF_PI", "π / 2, in pieces", pieces(mp.pi / 2, 3)
    yield "EXP", "(exp r − 1 − r) / r²", fit(lambda r: mp.hyp1f1(1, 3, r) / 2, -half_ln2, half_ln2, 10)
    yield "LOG", "(2 atanh s − 2 s) / s³, in s²", fit(of_square(lambda s: 2 * (mp.atanh(s) - s) / s**3), 0, s, 7)
    yield "SIN", "(sin r − r) / r³, in r²", fit(of_square(lambda r: (mp.sin(r) - r) / r**3), 0, quarter_turn, 6)
    yield "COS", "(cos r − 1) / r², in r²", fit(of_square(lambda r: (mp.cos(r) - 1) / r**2), 0, quarter_turn, 7)
    yield (
        "LGAMMA",
        "x (log Γ(x) − Stirling's formula), in 1 / x²",
        fit(of_square(lambda t: stirling(1 / t) / t), 0, 1 / 64, 6),
    )
    remainder = of_square(lambda t: (-mp.log(t) - t / 2 - mp.digamma(1 / t)) / t**2)
    yield "DIGAMMA", "x² (log x − 1 / 2x − ψ(x)), in 1 / x²", fit(remainder, 0, 1 / 64, 6)


if __name__ == "__main__":
    print('"""Written by scripts/coefficients.py. Polynomials have their lowest power first."""')
    for name, meaning, values in tables():
        print(f"\n# {meaning}\n{name} = (", *(f"    {value!r}," for value in values), ")", sep="\n")
