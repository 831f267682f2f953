"""The sets that parameters live in, each with a smooth map from free coordinates that fill all of Rⁿ.

The maps take NumPy or JAX arrays, with any number of leading batch axes.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ulam.core.errors import InputError
from ulam.core.inputs import check_size, real_array, whole_number

MOST_NUMBERS = 1 << 24  # of a domain that a user makes


class Domain(ABC):
    """Made by `real`, `positive`, `interval`, `simplex`, `ordered`, `correlation`, `circle` and `integers`."""

    is_angle = False
    is_tied = False  # whether an equation binds its numbers, so that they are more than its coordinates
    is_fixed: Any = False  # for each number, whether it has one value only
    dtype: np.dtype = np.dtype(float)
    stored: np.dtype = dtype

    def __init__(self, shape: tuple[int, ...], size: int, text: str) -> None:
        self.shape = shape
        self.size = size  # the number of free coordinates
        self._text = text

    def __repr__(self) -> str:
        return self._text

    @property
    def key(self) -> Hashable:
        """Equal for equal domains."""
        return type(self).__name__, self.shape

    @property
    def ends(self) -> np.ndarray:
        """`(2, size)`: the bounds of the number that each free coordinate stands for by itself."""
        return np.broadcast_to([[-np.inf], [np.inf]], (2, self.size))

    @property
    def is_mapped(self) -> np.ndarray:
        """Whether each free coordinate is a log or a logit, which has no units."""
        return np.isfinite(self.ends).any(axis=0)

    @property
    def limits(self) -> tuple[float, float]:
        """The ends of a domain of one number."""
        return (-math.pi, math.pi) if self.is_angle else (-math.inf, math.inf)

    @abstractmethod
    def constrain(self, free: Any) -> tuple[Any, Any]:
        """The values at free coordinates `(..., size)`, and the log of the map's Jacobian there."""

    @abstractmethod
    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        """Free coordinates for values `(..., *shape)`. They are not finite for values outside the domain."""

    def lifted(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The same, with a fair draw of whatever the values leave open."""
        return self.unconstrain(values)

    def holds(self, values: Any) -> Any:
        """Whether each result of `constrain` is strictly inside: far out, rounding can put it on the edge."""
        return True

    def contains(self, values: Any) -> Any:
        """The same for any values at all."""
        return self.holds(values)

    def touches_edge(self, lowest: np.ndarray, highest: np.ndarray) -> bool:
        """Whether draws with these extremes, one pair for each element, come as near an edge as floats can."""
        return False

    def scatter(self, rng: np.random.Generator, count: int, radius: float) -> np.ndarray:
        """Random free coordinates `(count, size)`."""
        return rng.uniform(-radius, radius, (count, self.size))

    def _all(self, flags: Any) -> Any:
        return flags.all(axis=tuple(range(-len(self.shape), 0)))

    def _shaped(self, flat: Any) -> Any:
        return flat.reshape(flat.shape[:-1] + self.shape)

    def _flat(self, values: np.ndarray) -> np.ndarray:
        return values.reshape(*values.shape[: values.ndim - len(self.shape)], -1)


class Interval(Domain):
    def __init__(self, low: np.ndarray, high: np.ndarray, text: str) -> None:
        super().__init__(low.shape, low.size, text)
        self.low, self.high = low, high
        self._low, self._high = low.ravel(), high.ravel()
        self._bounds = np.isfinite(self._low).astype(int) + np.isfinite(self._high)
        self._is_unbounded = not self._bounds.any()
        # With one bound, a value is `edge + side * exp(free)`.
        self._side = np.where(np.isfinite(self._low), 1.0, -1.0)
        self._edge = np.where(self._bounds == 1, np.where(self._side > 0, self._low, self._high), 0.0)

    @property
    def key(self) -> Hashable:
        return super().key, self._low.tobytes(), self._high.tobytes()

    @property
    def ends(self) -> np.ndarray:
        return np.array([self._low, self._high])

    @property
    def limits(self) -> tuple[float, float]:
        return float(self._low[0]), float(self._high[0])

    def constrain(self, free: Any) -> tuple[Any, Any]:
        if self._is_unbounded:
            return self._shaped(free), 0.0
        xp, values, log_slopes = free.__array_namespace__(), free, 0.0
        for bounds, transform in ((1, self._half_line), (2, self._segment)):
            here = self._bounds == bounds
            if here.all():
                values, log_slopes = transform(xp, free)
            elif here.any():
                # The other elements go in as 0, so that they cannot put an overflow into the gradient.
                mapped, log_slope = transform(xp, xp.where(here, free, 0.0))
                values, log_slopes = xp.where(here, mapped, values), xp.where(here, log_slope, log_slopes)
        return self._shaped(values), xp.sum(log_slopes, axis=-1)

    def _half_line(self, xp: Any, free: Any) -> tuple[Any, Any]:
        return _compact(self._edge) + _compact(self._side) * xp.exp(free), free

    def _segment(self, xp: Any, free: Any) -> tuple[Any, Any]:
        low, high = (_compact(np.where(self._bounds == 2, *pair)) for pair in ((self._low, 0.0), (self._high, 1.0)))
        half = high / 2 - low / 2
        distance = xp.where(free > 0, free, -free)
        small = xp.exp(-distance)
        gap = half * (2 * small / (1 + small))
        # Measuring from the nearest of the middle and the ends keeps every digit that floats have there.
        near_end = xp.where(free > 0, high - gap, low + gap)
        values = xp.where(distance < 1, low / 2 + high / 2 + half * xp.tanh(free / 2), near_end)
        return values, np.log(half) + math.log(2) - distance - 2 * xp.log1p(small)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        x = self._flat(values)
        with np.errstate(all="ignore"):
            share = (x - (self._low / 2 + self._high / 2)) / (self._high / 2 - self._low / 2)
            segment = np.where(abs(share) < 0.5, 2 * np.arctanh(share), np.log(x - self._low) - np.log(self._high - x))
            return np.choose(self._bounds, [x, np.log(self._side * (x - self._edge)), segment])

    def holds(self, values: Any) -> Any:
        return self._is_unbounded or self._all((values > _compact(self.low)) & (values < _compact(self.high)))

    def touches_edge(self, lowest: np.ndarray, highest: np.ndarray) -> bool:
        return _within_rounding(lowest, self._low) or _within_rounding(highest, self._high)


def _within_rounding(values: np.ndarray, edge: Any) -> bool:
    return bool((abs(values - edge) <= 4 * abs(np.spacing(np.nan_to_num(edge, posinf=0, neginf=0))) + 1e-300).any())


def _compact(array: np.ndarray) -> Any:
    """One number in place of an array of equal ones, which compiles to less."""
    return float(array.flat[0]) if (array == array.flat[0]).all() else array


class Simplex(Domain):
    """A softmax. The last logit is chosen so that the free coordinates are an orthonormal basis of the log-ratios."""

    is_tied = True

    @property
    def is_mapped(self) -> np.ndarray:
        return np.ones(self.size, bool)

    def constrain(self, free: Any) -> tuple[Any, Any]:
        xp, (k,) = free.__array_namespace__(), self.shape
        logits = xp.concat([free, xp.sum(free, axis=-1, keepdims=True) / (math.sqrt(k) - 1)], axis=-1)
        logits = logits - xp.max(logits, axis=-1, keepdims=True)
        weights = xp.exp(logits)
        total = xp.sum(weights, axis=-1)
        return weights / total[..., None], xp.sum(logits, axis=-1) - k * xp.log(total) + math.log(k) / 2

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        root = math.sqrt(self.shape[0])
        with np.errstate(all="ignore"):
            ratios = np.log(values[..., :-1]) - np.log(values[..., -1:])
            free = ratios - ratios.sum(axis=-1, keepdims=True) / (root * (root - 1))
        return np.where(abs(values.sum(axis=-1, keepdims=True) - 1) < 1e-3, free, np.nan)

    def holds(self, values: Any) -> Any:
        return self._all(values > 0)

    def contains(self, values: Any) -> Any:
        return self.holds(values) & (abs(values.sum(axis=-1) - 1) < 1e-9)

    def touches_edge(self, lowest: np.ndarray, highest: np.ndarray) -> bool:
        return _within_rounding(lowest, 0.0)


class Ordered(Domain):
    @property
    def is_mapped(self) -> np.ndarray:
        return np.arange(self.size) > 0

    def constrain(self, free: Any) -> tuple[Any, Any]:
        xp = free.__array_namespace__()
        steps = xp.concat([free[..., :1], xp.exp(free[..., 1:])], axis=-1)
        return xp.cumsum(steps, axis=-1), xp.sum(free[..., 1:], axis=-1)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.concatenate([values[..., :1], np.log(np.diff(values))], axis=-1)

    def holds(self, values: Any) -> Any:
        return self._all(values[..., 1:] > values[..., :-1]) & (values[..., -1] < np.inf)


class Circle(Domain):
    """The direction of a point in the plane, whose radius gets a normalised law of its own.

    There is no seam, so samplers need to know nothing of angles, and the density's constant is unchanged.
    """

    is_angle = True
    _LOG_RADIUS_SD = 0.25

    def constrain(self, free: Any) -> tuple[Any, Any]:
        xp, sd = free.__array_namespace__(), self._LOG_RADIUS_SD
        x, y = free[..., : self.size // 2], free[..., self.size // 2 :]
        angles, log_radius = xp.atan2(y, x), xp.log(x * x + y * y) / 2
        log_weight = -((log_radius / sd) ** 2) / 2 - 2 * log_radius - math.log(sd * math.sqrt(2 * math.pi))
        return self._shaped(xp.where(angles < math.pi, angles, angles - 2 * math.pi)), xp.sum(log_weight, axis=-1)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return np.concatenate([np.cos(self._flat(values)), np.sin(self._flat(values))], axis=-1)

    def lifted(self, values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return self.unconstrain(values) * np.tile(rng.lognormal(0, self._LOG_RADIUS_SD, self._flat(values).shape), 2)


class Integers(Domain):
    """A value is its own coordinate. A field's draws are `stored` in a smaller type."""

    dtype = np.dtype(np.int64)

    def __init__(self, count: int, shape: tuple[int, ...], text: str, stored: Any = np.int64) -> None:
        super().__init__(shape, math.prod(shape), text)
        self.count, self.stored = count, np.dtype(stored)

    @property
    def key(self) -> Hashable:
        return super().key, self.count

    @property
    def limits(self) -> tuple[float, float]:
        return 0, self.count - 1

    def constrain(self, free: Any) -> tuple[Any, Any]:
        return self._shaped(free.astype(self.dtype)), 0.0

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        x = self._flat(values)
        return np.where((x >= 0) & (x < self.count) & (x == np.floor(x)), x, np.nan)

    def holds(self, values: Any) -> Any:
        return self._all((values >= 0) & (values < self.count))

    def scatter(self, rng: np.random.Generator, count: int, radius: float) -> np.ndarray:
        return rng.integers(self.count, size=(count, self.size)).astype(float)


class Several(Domain):
    """An array of values of a domain that has no shape to choose, such as a simplex."""

    def __init__(self, domain: Domain, leading: tuple[int, ...]) -> None:
        super().__init__(leading + domain.shape, math.prod(leading) * domain.size, f"{leading} of {domain}")
        self._domain, self._leading, self._axes = domain, leading, tuple(range(-len(leading), 0))
        self.is_tied, self.is_fixed = domain.is_tied, domain.is_fixed

    @property
    def key(self) -> Hashable:
        return super().key, self._domain.key

    @property
    def is_mapped(self) -> np.ndarray:
        return np.resize(self._domain.is_mapped, self.size)

    def constrain(self, free: Any) -> tuple[Any, Any]:
        values, log_jacobians = self._domain.constrain(
            free.reshape(*free.shape[:-1], *self._leading, self._domain.size)
        )
        return values, log_jacobians.sum(axis=self._axes)

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        return self._domain.unconstrain(values).reshape(*values.shape[: -len(self.shape)], self.size)

    def holds(self, values: Any) -> Any:
        return self._domain.holds(values).all(axis=self._axes)

    def contains(self, values: Any) -> Any:
        return self._domain.contains(values).all(axis=self._axes)

    def touches_edge(self, lowest: np.ndarray, highest: np.ndarray) -> bool:
        return self._domain.touches_edge(lowest, highest)


class Plain(Domain):
    """Another domain with no map: its values are its coordinates, as a proposal of the user's needs."""

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain.shape, math.prod(domain.shape), repr(domain))
        self._domain, self.is_angle, self.is_fixed = domain, domain.is_angle, domain.is_fixed

    @property
    def key(self) -> Hashable:
        return super().key, self._domain.key

    @property
    def limits(self) -> tuple[float, float]:
        return self._domain.limits

    def constrain(self, free: Any) -> tuple[Any, Any]:
        if self.is_angle:
            free = free - 2 * math.pi * free.__array_namespace__().floor(free / (2 * math.pi) + 0.5)
        return self._shaped(free), 0.0

    def unconstrain(self, values: np.ndarray) -> np.ndarray:
        if self._domain.is_tied:  # Shares as people type them sum to 1 only roughly.
            values = self._domain.constrain(self._domain.unconstrain(values))[0]
        return np.where(np.reshape(self.holds(values), (-1, 1)), self._flat(values), np.nan)

    def holds(self, values: Any) -> Any:
        return self._domain.contains(values)

    def scatter(self, rng: np.random.Generator, count: int, radius: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._flat(self._domain.constrain(self._domain.scatter(rng, count, radius))[0])


def real(*shape: int) -> Domain:
    """Real numbers: one, or an array of the given shape."""
    return _interval(-np.inf, np.inf, shape, spelled("real", *shape))


def positive(*shape: int) -> Domain:
    """Numbers above zero."""
    return _interval(0, np.inf, shape, spelled("positive", *shape))


def interval(low: ArrayLike, high: ArrayLike, *shape: int) -> Domain:
    """Numbers strictly between `low` and `high`, which may be arrays, and may be infinite.

    >>> interval(0, [1, 10, np.inf]).shape
    (3,)
    """
    return _interval(low, high, shape, spelled("interval", low, high, *shape))


def simplex(k: int) -> Domain:
    """`k` positive shares that sum to 1. The density is with respect to the first `k - 1`."""
    k = whole_number("The number of shares of a simplex", k, least=2)
    return Simplex(_shape((k,)), k - 1, spelled("simplex", k))


def ordered(k: int) -> Domain:
    """`k` real numbers in increasing order."""
    k = whole_number("The length of an ordered vector", k)
    return Ordered(_shape((k,)), k, spelled("ordered", k))


def circle(*shape: int) -> Domain:
    """Angles in [−π, π), where the two ends meet."""
    return Circle(_shape(shape), 2 * math.prod(_shape(shape)), spelled("circle", *shape))


def integers(k: int, *shape: int) -> Domain:
    """The whole numbers from 0 to `k - 1`."""
    if (k := whole_number("The number of values of integers", k)) > 2**52:
        raise InputError(f"integers may have at most 2**52 values, but has {k:,}. Use a real number instead.")
    return Integers(k, _shape(shape), spelled("integers", k, *shape))


def _interval(low: ArrayLike, high: ArrayLike, lengths: tuple[Any, ...], text: str) -> Domain:
    bounds, shape = [real_array("A bound", bound, MOST_NUMBERS) for bound in (low, high)], _shape(lengths)
    try:
        shape = shape or np.broadcast_shapes(*(bound.shape for bound in bounds))
        lows, highs = (np.broadcast_to(bound, shape) for bound in bounds)
    except ValueError:
        shapes = " and ".join(str(bound.shape) for bound in bounds)
        raise InputError(f"The bounds of {text} must broadcast to its shape, but have shapes {shapes}.") from None
    check_size("A domain", lows.size, MOST_NUMBERS)
    if not lows.size or not (lows < highs).all():
        raise InputError(f"An interval needs low < high, but {text} is empty. Check the order of the bounds.")
    return Interval(lows, highs, text)


def _shape(lengths: tuple[Any, ...]) -> tuple[int, ...]:
    if len(lengths) == 1 and isinstance(lengths[0], tuple):
        (lengths,) = lengths
    shape = tuple(whole_number("Each length in a domain's shape", length) for length in lengths)
    check_size("A domain", math.prod(shape), MOST_NUMBERS)
    return shape


def spelled(name: str, *arguments: Any) -> str:
    return f"{name}({', '.join(map(str, arguments))})"
