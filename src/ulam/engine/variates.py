"""Random numbers that take a varying number of tries. Each function uses up its key, and keeps its arguments' shape."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import random

_SMALL_MEAN = 10  # Below this, counts come by inversion.


def _until_accepted(attempt: Callable[[Array], tuple[Array, Array]], wanted: Array) -> Array:
    """Each element's first accepted value from `attempt(1)`, `attempt(2)`, ..., or NaN where none is `wanted`."""

    def again(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        number, values, waiting = state
        value, accepted = attempt(number)
        return number + 1, jnp.where(waiting & accepted, value, values), waiting & ~accepted

    return lax.while_loop(lambda state: state[2].any(), again, (jnp.int64(1), jnp.full(wanted.shape, np.nan), wanted))[
        1
    ]


def _uniform(key: Array, number: Array | int, like: Array, which: int = 0) -> Array:
    return random.uniform(key, number, 2 * lax.iota(jnp.uint32, like.size) + which).reshape(like.shape)


def log_gamma(key: Array, shape: Array, may_be_small: bool = True) -> Array:
    """The log of a gamma variate (Marsaglia and Tsang, 2000), which for a tiny shape would itself underflow."""
    d = jnp.where(shape < 1, shape + 1, shape) - 1 / 3

    def attempt(number: Array) -> tuple[Array, Array]:
        z = random.normal(key, number, shape.size).reshape(shape.shape)
        root = 1 + z / jnp.sqrt(9 * d)
        log_cube = 3 * jnp.log(root)
        return log_cube, (root > 0) & (jnp.log(_uniform(key, number, d)) < z * z / 2 + d * (1 - root**3 + log_cube))

    value = jnp.log(d) + _until_accepted(attempt, (shape > 0) & (shape < np.inf))
    return value + jnp.where(shape < 1, jnp.log(_uniform(key, 0, d)) / shape, 0.0) if may_be_small else value


def _by_inversion(uniform: Array, first: Array, ratio: Callable[[Array], Array], wanted: Array) -> Array:
    """Walk up from 0, whose chance is `first`. `ratio(k)` is the chance of k + 1 over that of k."""

    def goes_on(state: tuple[Array, Array, Array]) -> Array:
        _, chance, left = state
        return wanted & (left > chance) & (chance * ratio(state[0]) > 0)

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        k, chance, left = state
        moved = k + 1, chance * ratio(k), left - chance
        return tuple(jnp.where(goes_on(state), new, old) for new, old in zip(moved, state))  # type: ignore[return-value]

    return lax.while_loop(lambda state: goes_on(state).any(), step, (jnp.zeros_like(first), first, uniform))[0]


def _by_transformed_rejection(
    key: Array, a: Array, b: Array, centre: Array, log_height: Callable[[Array], Array], wanted: Array
) -> Array:
    """Hörmann's method (1993) for a count whose chances, over the hat's constant, have the log `log_height`."""

    def attempt(number: Array) -> tuple[Array, Array]:
        u = _uniform(key, number, a) - 0.5
        gap = 0.5 - abs(u)
        k = jnp.floor((2 * a / gap + b) * u + centre)
        return k, (k >= 0) & (jnp.log(_uniform(key, number, a, 1) / (a / gap**2 + b)) <= log_height(k))

    return _until_accepted(attempt, wanted)


def poisson(key: Array, mean: Array) -> Array:
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    constant = -mean - jnp.log(1.1239 + 1.1328 / (b - 3.4))

    def log_height(k: Array) -> Array:
        return constant + k * jnp.log(mean) - lax.lgamma(k + 1)

    is_small, is_large = (mean >= 0) & (mean < _SMALL_MEAN), (mean >= _SMALL_MEAN) & (mean < 1e14)
    small = _by_inversion(_uniform(key, 0, mean), jnp.exp(-mean), lambda k: mean / (k + 1), is_small)
    large = _by_transformed_rejection(key, -0.059 + 0.02483 * b, b, mean + 0.43, log_height, is_large)
    return jnp.where(is_small, small, large)


def binomial(key: Array, n: Array, chance: Array) -> Array:
    p = jnp.minimum(chance, 1 - chance)
    odds, spread, mode = p / (1 - p), jnp.sqrt(n * p * (1 - p)), jnp.floor((n + 1) * p)
    b = 1.15 + 2.53 * spread
    constant = lax.lgamma(mode + 1) + lax.lgamma(n - mode + 1) - jnp.log((2.83 + 5.1 / b) * spread)

    def log_height(k: Array) -> Array:
        height = constant - lax.lgamma(k + 1) - lax.lgamma(n - k + 1) + (k - mode) * jnp.log(odds)
        return jnp.where(k <= n, height, -np.inf)

    is_valid = (p >= 0) & (n >= 0) & (n < 1e14)
    is_small, is_large = is_valid & (n * p < _SMALL_MEAN), is_valid & (n * p >= _SMALL_MEAN)
    small = _by_inversion(_uniform(key, 0, p), jnp.exp(n * jnp.log1p(-p)), lambda k: odds * (n - k) / (k + 1), is_small)
    large = _by_transformed_rejection(key, -0.0873 + 0.0248 * b + 0.01 * p, b, n * p + 0.5, log_height, is_large)
    rarer = jnp.where(is_small, small, large)
    return jnp.where(chance > 0.5, n - rarer, rarer)
