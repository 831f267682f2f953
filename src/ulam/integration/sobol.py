"""Independent scrambles of Sobol's sequence: a random linear scramble and a digital shift (Matoušek, 1998)."""

from functools import cache
from importlib.resources import files

import numpy as np

from ulam.engine.random import from_bits

REPLICATES = 16
LARGEST = 21201  # dimensions
DEPTH = 40  # A scramble has two to this power of points.
_BITS = 52


@cache
def _initial_numbers() -> tuple[np.ndarray, np.ndarray]:
    """Joe and Kuo's (2008). SciPy holds them, but `qmc.Sobol` does not give them out, and takes a second to import."""
    with (files("scipy") / "stats" / "_sobol_direction_numbers.npz").open("rb") as file, np.load(file) as arrays:
        return arrays["poly"], arrays["vinit"]


@cache
def _axis(axis: int) -> list[int]:
    polynomials, firsts = _initial_numbers()
    polynomial = int(polynomials[axis])
    degree = polynomial.bit_length() - 1
    odd = firsts[axis, :degree].tolist() if axis else [1] * DEPTH
    while len(odd) < DEPTH:
        new = odd[-degree]
        for lag in range(1, degree + 1):
            new ^= (polynomial >> (degree - lag) & 1) * odd[-lag] << lag
        odd.append(new)
    return [number << (_BITS - 1 - k) for k, number in enumerate(odd)]


def directions(size: int, depth: int) -> np.ndarray:
    """`(depth, size)`: point n is the exclusive or of the rows that n's binary digits pick."""
    return np.array([_axis(axis)[:depth] for axis in range(size)], np.uint64).T


@cache
def _digits(size: int, depth: int) -> np.ndarray:
    """`(digit, depth, size)`: all ones where a direction has that digit."""
    places = np.arange(_BITS - 1, _BITS - 1 - depth, -1, dtype=np.uint64)[:, None, None]
    return -(directions(size, depth) >> places & 1)


class Scrambles:
    def __init__(self, size: int, rng: np.random.Generator) -> None:
        self.size = size
        random = rng.integers(1 << _BITS, size=(DEPTH + 1, REPLICATES, size), dtype=np.uint64)
        self._shift = random[0]
        # A digit flips itself, and a random set of those below it.
        self._flips = (random[1:] | 1 << (_BITS - 1)) >> np.arange(DEPTH, dtype=np.uint64)[:, None, None]
        self._directions = random[:0]

    def directions(self, depth: int) -> np.ndarray:
        """`(depth, replicate, size)`."""
        if depth > len(self._directions):
            more = min(DEPTH, 8 * -(-depth // 8))
            self._directions = np.bitwise_xor.reduce(_digits(self.size, more)[:, :, None] & self._flips[:more, None])
        return self._directions[:depth]

    def bits(self, numbers: np.ndarray) -> np.ndarray:
        """`(number, replicate, size)`: the points with these numbers."""
        depth = int(numbers.max()).bit_length()
        picks = -(numbers.astype(np.uint64) >> np.arange(depth, dtype=np.uint64)[:, None] & 1)
        return self._shift ^ np.bitwise_xor.reduce(picks[:, :, None, None] & self.directions(depth)[:, None])

    def points(self, start: int, count: int) -> np.ndarray:
        """Rows with a point of each replicate in turn. `count` is a power of two that divides `start`."""
        bits = np.empty((self.size, count, REPLICATES), np.uint64)  # With each axis contiguous, NumPy's loops are long.
        bits[:, 0] = self.bits(np.array([start]))[0].T
        for k, direction in enumerate(self.directions(count.bit_length() - 1)):
            np.bitwise_xor(bits[:, : 1 << k], direction.T[:, None], out=bits[:, 1 << k : 2 << k])
        return from_bits(bits.reshape(self.size, -1)).T
