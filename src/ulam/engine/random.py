"""Counter-based random numbers for compiled code.

A value depends on its key and its two counters alone, so threads, chunks and restarts cannot change it.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.random import threefry2x32_p


def keys(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def words(key: Array, major: Any, minor: Any) -> tuple[Array, Array]:
    """Two random uint32 for each pair of counters."""
    parts = key[0], key[1], jnp.asarray(major).astype(jnp.uint32), jnp.asarray(minor).astype(jnp.uint32)
    # This broadcasts them, also along the axes of a `vmap`. Without those, JAX's own rule fails on a CPU.
    zero = (parts[0] ^ parts[1] ^ parts[2] ^ parts[3]) & 0
    return threefry2x32_p.bind(*(part | zero for part in parts))


def coarse_uniform(word: Array) -> Array:
    """In (0, 1), from a word's upper 31 bits: enough to accept or reject with."""
    return ((word >> 1).astype(jnp.int32) + 0.5) * 2.0**-31


def uniform(key: Array, major: Any, minor: Any) -> Array:
    """In (0, 1), with 52 random bits."""
    high, low = (word.astype(jnp.uint64) for word in words(key, major, minor))
    return from_bits((high << 20) | (low >> 12))


def from_bits(bits: Any) -> Any:
    """The middle of the cell of (0, 1) that 52 bits name. They may be NumPy's or JAX's."""
    return (bits | np.uint64(1023 << 52)).view(np.float64) - (1 - 2.0**-53)


def cell(u: Any, bits: int) -> tuple[Any, Any]:
    """In which of two to the `bits` equal cells each uniform lies, and where in it. Vectors have no fast `int(x)`."""
    floor = u.__array_namespace__().floor(u * 2.0**bits)
    return (floor + 2.0**52).view(np.int64) & (2**bits - 1), u * 2.0**bits - floor


def next_bits(state: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
    """A step of xoshiro256+ (Blackman and Vigna, 2021), for streams in which Threefry would take most of the time."""
    a, b, c, d = state
    bits, c, d = a + d, c ^ a, d ^ b
    return (a ^ d, b ^ c, c ^ (b << 17), (d << 45) | (d >> 19)), bits


def next_uniform(state: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
    state, bits = next_bits(state)
    return state, from_bits(bits >> 12)


def next_key(state: tuple[Array, ...]) -> tuple[tuple[Array, ...], Array]:
    """A key from the same stream."""
    state, bits = next_bits(state)
    return state, jnp.stack([bits >> 32, bits]).astype(jnp.uint32)


def normal(key: Array, major: Any, size: int, first: int = 2**31) -> Array:
    """Standard normals. They use up `size + 1` minor counters from `first`."""
    pairs = np.uint32(first) + 2 * lax.iota(jnp.uint32, (size + 1) // 2)
    return box_muller(uniform(key, major, pairs), uniform(key, major, pairs + 1))[:size]


def coarse_normal(key: Array, major: Any, size: int, first: int) -> Array:
    """The same in half the time, from `size` counters. A pair has 40 bits for its radius, so none is beyond 7.5."""
    pairs = np.uint32(first) + lax.iota(jnp.uint32, (size + 1) // 2)
    high, low = (word.astype(jnp.uint64) for word in words(key, major, pairs))
    radii, angles = (
        from_bits((high << 20) | ((low >> 24) << 12) | 2047),
        from_bits(((low & 0xFFFFFF) << 28) | (1 << 27)),
    )
    return box_muller(radii, angles)[:size]


def box_muller(first: Any, second: Any) -> Any:
    """Two standard normals for each pair of uniforms, along the last axis. They may be NumPy's or JAX's."""
    xp = first.__array_namespace__()
    radius, angle = xp.sqrt(-2 * xp.log(first)), 2 * np.pi * second
    return xp.concatenate([radius * xp.cos(angle), radius * xp.sin(angle)], axis=-1)


def subkey(key: Array, major: Any, minor: Any) -> Array:
    """A key with counters of its own, for work that cannot tell how many it will use."""
    return jnp.stack(words(key, major, minor))
