"""The proposals of `Ensemble`, for one chain. They all lean on a guide: a frozen approximation of the density.

| Move | Proposal |
|---|---|
| fresh | a new draw from the guide, mostly on the far side of its centre |
| pull | a Crank–Nicolson step that leaves one Student t of the guide invariant |
| walk | a Gaussian step in the shape of the guide |
| axis | a Gaussian step in one coordinate |

The guide is a mixture of Student t laws in straightened coordinates: walls are opened out, each coordinate is warped,
and then curved ridges are sheared flat.
Its last part is a wide one in the original coordinates, in case that went wrong far out.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.engine import random, variates


class Kind(IntEnum):
    FRESH = 0
    PULL = 1
    WALK = 2
    AXIS = 3


# Walks and axis steps are relative to the best for a Gaussian.
_MOVES = [
    (Kind.FRESH, 1.0),
    *((Kind.PULL, size) for size in (0.8, 0.5, 0.3, 0.15)),
    *((Kind.WALK, size) for size in (1.0, 0.5, 0.2, 0.05)),
    *((Kind.AXIS, size) for size in (1.0, 0.2)),
]
KINDS, SIZES = (np.array(column) for column in zip(*_MOVES))
_TURNS = 0.9


class Edges(NamedTuple):
    """Walls, each opened out by the log of the distance from it. Its functions take NumPy's or JAX's arrays."""

    low: Any  # infinite where there is none
    high: Any
    centre: Any
    scale: Any

    def opened(self, x: Any) -> tuple[Any, Any]:
        """The images of points `(..., size)`, and the log of the Jacobian. Both are NaN beyond a wall."""
        xp, has_low, has_high = x.__array_namespace__(), self.low > -np.inf, self.high < np.inf
        above, below = xp.log(xp.where(has_low, x - self.low, 1)), xp.log(xp.where(has_high, self.high - x, 1))
        y = xp.where(has_low | has_high, above - below, x)
        constant = xp.log(self.scale * xp.where(has_low & has_high, self.high - self.low, 1))
        return self.scale * (y - self.centre), (constant - above - below).sum(axis=-1)

    def closed(self, y: Array) -> Array:
        has_low, has_high, y = self.low > -np.inf, self.high < np.inf, y / self.scale + self.centre
        from_low = has_low & (~has_high | (y < 0))
        gap = jnp.exp(jnp.where(from_low, y, -y))
        gap = jnp.where(has_low & has_high, (self.high - self.low) * gap / (1 + gap), gap)
        return jnp.where(from_low, self.low + gap, jnp.where(has_high, self.high - gap, y))


class Warp(NamedTuple):
    """An increasing, piecewise linear map of each coordinate. Its functions take NumPy's or JAX's arrays."""

    knots: Any  # (size, knot)
    images: Any
    slopes: Any  # (size, knot + 1)
    log_slopes: Any

    def __call__(self, x: Any) -> tuple[Any, Any]:
        """The images of points `(..., size)`, and the log of the Jacobian."""
        xp, beyond = x.__array_namespace__(), x[..., None] - self.knots
        kinks, log_kinks = (table[:, 1:] - table[:, :-1] for table in (self.slopes, self.log_slopes))
        y = (
            self.images[:, 0]
            + self.slopes[:, 0] * beyond[..., 0]
            + xp.where(beyond > 0, kinks * beyond, 0).sum(axis=-1)
        )
        return y, (self.log_slopes[:, 0] + xp.where(beyond > 0, log_kinks, 0).sum(axis=-1)).sum(axis=-1)

    def inverse(self) -> Warp:
        return Warp(self.images, self.knots, 1 / self.slopes, -self.log_slopes)


class Bends(NamedTuple):
    """Shears, each of which subtracts `shift * (across @ x - level) ** 2` and keeps volumes."""

    across: Any  # (bend, size)
    level: Any
    shift: Any
    count: Any  # The rows beyond are padding.


class Parts(NamedTuple):
    weight: Any
    mean: Any
    factor: Any  # (part, size, size): the scale matrix is factor @ factor.T
    inverse: Any
    freedom: Any
    log_constant: Any  # of the part's density, times its weight
    count: Any


class Guide(NamedTuple):
    origin: Any
    has_edges: Any
    edges: Edges
    is_warped: Any
    warp: Warp
    bends: Bends
    parts: Parts  # The first gives walks their shape.
    axis_scale: Any


class Settings(NamedTuple):
    guide: Guide
    shares: Any  # of the moves


def log_t(squared_radius: Any, freedom: Any, size: int) -> Any:
    """But for its constant. It takes NumPy's or JAX's arrays."""
    return -(freedom + size) / 2 * squared_radius.__array_namespace__().log1p(squared_radius / freedom)


def _row(table: Any, k: Array) -> Any:
    return jax.tree.map(lambda rows: lax.dynamic_index_in_dim(rows, k, keepdims=False), table)


def _sheared(bends: Bends, x: Array, sign: int) -> Array:
    def shear(k: Array, x: Array) -> Array:
        across, level, shift = _row(bends[:3], k if sign < 0 else bends.count - 1 - k)
        return x + sign * (across @ x - level) ** 2 * shift

    return lax.fori_loop(0, bends.count, shear, x)


def _straightened(guide: Guide, x: Array) -> tuple[Array, Array]:
    x, first = lax.cond(guide.has_edges, lambda x: guide.edges.opened(x), lambda x: (x, jnp.float64(0)), x)
    x, second = lax.cond(guide.is_warped, lambda x: guide.warp(x), lambda x: (x, jnp.float64(0)), x)
    return _sheared(guide.bends, x, -1), first + second


def _unstraightened(guide: Guide, y: Array) -> Array:
    y = lax.cond(guide.is_warped, lambda y: guide.warp.inverse()(y)[0], lambda y: y, _sheared(guide.bends, y, 1))
    return lax.cond(guide.has_edges, lambda y: guide.edges.closed(y), lambda y: y, y)


class _Place(NamedTuple):
    straight: Array
    log_jacobian: Array
    log_density: Array  # of the guide
    heights: Array  # in proportion to each part's density
    radii: Array  # squared, in each part


def _place(guide: Guide, x: Array) -> _Place:
    parts, (straight, log_jacobian), last = guide.parts, _straightened(guide, x), guide.parts.count - 1

    def radius(k: Array, radii: Array) -> Array:
        mean, inverse = _row((parts.mean, parts.inverse), k)
        z = inverse @ (jnp.where(k == last, x, straight) - mean)
        return lax.dynamic_update_index_in_dim(radii, z @ z, k, 0)

    radii = lax.fori_loop(0, parts.count, radius, jnp.zeros(len(parts.weight)))
    logs = parts.log_constant + log_t(radii, parts.freedom, len(x))
    logs += jnp.where(jnp.arange(len(logs)) == last, 0.0, log_jacobian)
    logs = jnp.where(logs < np.inf, logs, -np.inf)  # Beyond a wall, only the last part has any density.
    heights = jnp.exp(logs - logs.max())
    return _Place(straight, log_jacobian, logs.max() + jnp.log(heights.sum()), heights, radii)


def log_guide(guide: Guide, position: Array) -> Array:
    return _place(guide, position - guide.origin).log_density


def _pick(weights: Array, word: Array) -> Array:
    sums = jnp.cumsum(weights)
    return (sums[:-1] < random.coarse_uniform(word) * sums[-1]).sum()


def propose(settings: Settings, key: Array, number: Array, position: Array) -> tuple[Array, Array, Array]:
    guide, parts, size = settings.guide, settings.guide.parts, position.size
    for_move, for_part = random.words(key, number, 1)
    move = _pick(settings.shares, for_move)
    kind, step = _row((KINDS, SIZES), move)
    here, noise = _place(guide, position - guide.origin), random.normal(key, number, size)

    # A part is chosen by its share of the density here, or for a fresh draw by its weight. Either way the step is
    # reversible under the whole mixture, so the Hastings ratio is that of the mixture's densities.
    is_guided, is_fresh = kind <= Kind.PULL, kind == Kind.FRESH
    part = jnp.where(is_guided, _pick(jnp.where(is_fresh, parts.weight, here.heights), for_part), 0)
    is_straight = (part != parts.count - 1) & (kind != Kind.AXIS)
    x = jnp.where(is_straight, here.straight, position - guide.origin)
    mean, freedom, radius = _row((parts.mean, parts.freedom, here.radii), part)
    shape, rate = (freedom + jnp.where(is_fresh, 0, size)) / 2, (freedom + jnp.where(is_fresh, 0, radius)) / 2
    spread = jnp.sqrt(rate * jnp.exp(-variates.log_gamma(random.subkey(key, number, 2), shape, may_be_small=False)))

    # Turning a fresh draw to the far side of its part makes means more precise, and leaves even functions independent.
    # Done in proportion to the part's share of the density here, it is still reversible.
    may_turn = is_fresh & (random.uniform(key, number, 3) * here.heights.sum() < _TURNS * _row(here.heights, part))

    def shaped(k: Array) -> Array:
        factor, inverse = _row((parts.factor, parts.inverse), k)
        return factor @ jnp.where(may_turn & (noise @ (inverse @ (x - mean)) > 0), -noise, noise)

    jump = step * lax.fori_loop(0, parts.count, lambda k, other: lax.cond(k == part, shaped, lambda _: other, k), noise)
    on_axis = jnp.arange(size) == (random.coarse_uniform(for_part) * size).astype(int)
    local = jnp.where(kind == Kind.WALK, jump / np.sqrt(size), on_axis * step * guide.axis_scale * noise[0])
    y = jnp.where(is_guided, mean + jnp.sqrt(1 - step**2) * (x - mean) + spread * jump, x + 2.38 * local)
    y = jnp.where(is_straight, _unstraightened(guide, y), y)
    there = _place(guide, y)
    if_local = jnp.where(is_straight, here.log_jacobian - there.log_jacobian, 0.0)
    log_ratio = jnp.where(is_guided, here.log_density - there.log_density, if_local)
    # Far out, rounding puts a point on a wall, from which there is no way back.
    return guide.origin + y, jnp.where(is_straight & ~(there.log_jacobian < np.inf), -np.inf, log_ratio), move
