"""Stand-ins for NumPy's `Generator`: one that traces, and one that hands the same numbers to the real function."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from ulam.engine import random, variates
from ulam.targets.tracing.forwarding import as_array
from ulam.targets.tracing.record import escape
from ulam.targets.tracing.traced import is_traced, unwrap, wrap

_MOST_WITHOUT_REPLACEMENT = 64
_METHODS: dict[str, Callable[..., Any]] = {}


class Generator:
    """Its numbers depend on `key` and `major` alone. `tape` holds each result, for `Replay`."""

    def __init__(self, key: Array, major: Array, wraps: bool) -> None:
        self._source, self._wraps = _Source(key, major), wraps
        self.tape: dict[str, Any] = {}

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in _METHODS:
            escape(f"uses rng.{name}")

        def call(*args: Any, **kwargs: Any) -> Any:
            result = _METHODS[name](self._source, *unwrap(args), **unwrap(kwargs))
            self.tape[_label(len(self.tape), name, result)] = wrap(result)
            return wrap(result) if self._wraps else result

        return call


class Replay:
    """Gives back one chain's tape."""

    def __init__(self, tape: Mapping[str, np.ndarray]) -> None:
        self._tape, self._calls, self._real = tape, 0, np.random.default_rng(0)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            label = _label(self._calls, name, getattr(self._real, name)(*args, **kwargs))
            self._calls += 1
            return np.array(self._tape[label])[()]

        return call


def _label(number: int, name: str, result: Any) -> str:
    return f"call {number}: {name} {np.shape(result)} {np.result_type(result).kind}"


# JAX remembers the traces of these, which would otherwise take most of the time of tracing a small function.
@partial(jax.jit, static_argnums=(2, 3))
def _uniforms(key: Array, major: Array, first: int, shape: tuple[int, ...]) -> Array:
    return random.uniform(key, major, first + jnp.arange(math.prod(shape))).reshape(shape)


@partial(jax.jit, static_argnums=(2, 3))
def _normals(key: Array, major: Array, first: int, shape: tuple[int, ...]) -> Array:
    return random.coarse_normal(key, major, math.prod(shape), first).reshape(shape)


class _Source:
    def __init__(self, key: Array, major: Array) -> None:
        self._key, self._major, self._used = key, major, 1 << 16  # The lower counters are the kernel's own.

    def _take(self, count: int) -> int:
        self._used += count
        return self._used - count

    def uniform(self, shape: tuple[int, ...]) -> Array:
        return _uniforms(self._key, self._major, self._take(math.prod(shape)), shape)

    def normal(self, shape: tuple[int, ...]) -> Array:
        return _normals(self._key, self._major, self._take(math.prod(shape)), shape)

    def key(self) -> Array:
        return random.subkey(self._key, self._major, self._take(1))

    def log_gamma(self, shape: Array) -> Array:
        return variates.log_gamma(self.key(), shape)


def _shape(size: Any) -> tuple[int, ...]:
    return () if size is None else tuple(map(int, np.atleast_1d(size)))


def _spread(size: Any, *parameters: Any) -> list[Array]:
    """The parameters as floats, in the shape of the result."""
    arrays = [jnp.asarray(as_array(parameter), float) for parameter in parameters]
    shape = np.broadcast_shapes(*(array.shape for array in arrays)) if size is None else _shape(size)
    return [jnp.broadcast_to(array, shape) for array in arrays]


def _method(function: Callable[..., Any]) -> Callable[..., Any]:
    _METHODS[function.__name__.lstrip("_")] = function
    return function


def _location_scale(name: str, standard: Callable[[_Source, tuple[int, ...]], Array]) -> None:
    def draw(source: _Source, loc: Any = 0.0, scale: Any = 1.0, size: Any = None) -> Array:
        loc, scale = as_array(loc), as_array(scale)
        shape = np.broadcast_shapes(np.shape(loc), np.shape(scale)) if size is None else _shape(size)
        scale = (jnp if is_traced(scale) else np).where(scale >= 0, scale, np.nan)[()]
        return standard(source, shape) * scale + loc

    _METHODS[name] = draw


def _laplace(source: _Source, shape: tuple[int, ...]) -> Array:
    u = source.uniform(shape)
    return jnp.sign(u - 0.5) * -jnp.log(2 * jnp.minimum(u, 1 - u))


_location_scale("normal", _Source.normal)
_location_scale("laplace", _laplace)
_METHODS["random"] = lambda source, size=None: source.uniform(_shape(size))
_METHODS["standard_normal"] = lambda source, size=None: source.normal(_shape(size))
_METHODS["standard_exponential"] = lambda source, size=None: -jnp.log(source.uniform(_shape(size)))
_METHODS["standard_cauchy"] = lambda source, size=None: jnp.tan(np.pi * (source.uniform(_shape(size)) - 0.5))
_METHODS["standard_gamma"] = lambda source, shape, size=None: _gamma(source, shape, 1.0, size)
_METHODS["chisquare"] = lambda source, df, size=None: _gamma(source, as_array(df) / 2, 2.0, size)
_METHODS["poisson"] = lambda source, lam=1.0, size=None: variates.poisson(source.key(), *_spread(size, lam)).astype(int)
_METHODS["binomial"] = lambda source, n, p, size=None: variates.binomial(source.key(), *_spread(size, n, p)).astype(int)


@_method
def _uniform(source: _Source, low: Any = 0.0, high: Any = 1.0, size: Any = None) -> Array:
    low, high = _spread(size, low, high)
    return low + (high - low) * source.uniform(low.shape)


@_method
def _lognormal(source: _Source, mean: Any = 0.0, sigma: Any = 1.0, size: Any = None) -> Array:
    return jnp.exp(_METHODS["normal"](source, mean, sigma, size))


@_method
def _exponential(source: _Source, scale: Any = 1.0, size: Any = None) -> Array:
    (scale,) = _spread(size, scale)
    return scale * -jnp.log(source.uniform(scale.shape))


@_method
def _gamma(source: _Source, shape: Any, scale: Any = 1.0, size: Any = None) -> Array:
    shape, scale = _spread(size, shape, scale)
    return scale * jnp.where(shape == 0, 0.0, jnp.exp(source.log_gamma(shape)))


@_method
def _beta(source: _Source, a: Any, b: Any, size: Any = None) -> Array:
    first, second = map(source.log_gamma, _spread(size, a, b))
    return 1 / (1 + jnp.exp(second - first))


@_method
def _dirichlet(source: _Source, alpha: Any, size: Any = None) -> Array:
    logs = source.log_gamma(*_spread((*_shape(size), len(alpha)), alpha))
    weights = jnp.exp(logs - logs.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


@_method
def _standard_t(source: _Source, df: Any, size: Any = None) -> Array:
    (df,) = _spread(size, df)
    return source.normal(df.shape) * jnp.sqrt(df / 2) * jnp.exp(-source.log_gamma(df / 2) / 2)


@_method
def _integers(
    source: _Source, low: Any, high: Any = None, size: Any = None, dtype: Any = int, endpoint: bool = False
) -> Array:
    low, high = (0, low) if high is None else (low, high)
    if not is_traced([low, high]) and np.max(np.abs([*np.ravel(low), *np.ravel(high)], dtype=float)) > 2**40:
        escape("draws integers too large for a float to give fairly")
    low, high = _spread(size, low, high)
    return (low + jnp.floor((high - low + endpoint) * source.uniform(low.shape))).astype(dtype)


@_method
def _choice(source: _Source, a: Any, size: Any = None, replace: bool = True, p: Any = None) -> Array:
    if np.ndim(a := as_array(a)) == 0 and is_traced(a):
        escape("gives rng.choice a count that depends on a parameter")
    count, shape = len(a) if np.ndim(a) else int(a), _shape(size)
    if not replace:
        picks = _distinct(source, jnp.ones(count) if p is None else jnp.asarray(p), math.prod(shape)).reshape(shape)
    elif p is None:
        picks = _integers(source, count, size=size)
    else:
        sums = jnp.cumsum(jnp.asarray(p, float))
        picks = (sums[:-1] < source.uniform(shape)[..., None] * sums[-1]).sum(axis=-1)
    return jnp.asarray(a)[picks] if np.ndim(a) else picks


def _distinct(source: _Source, weights: Array, count: int) -> Array:
    """The winners of a race between exponential clocks."""
    if count > _MOST_WITHOUT_REPLACEMENT:
        escape(f"chooses more than {_MOST_WITHOUT_REPLACEMENT} items without replacement")
    times, picks = -jnp.log(source.uniform(weights.shape)) / weights, []
    for _ in range(count):
        picks.append(times.argmin())
        times = times.at[picks[-1]].set(np.inf)
    return jnp.array(picks, int)


@_method
def _permutation(source: _Source, x: Any) -> Array:
    return _choice(source, x, len(x) if np.ndim(as_array(x)) else x, replace=False)


@_method
def _multivariate_normal(source: _Source, mean: Any, cov: Any, size: Any = None, **_: Any) -> Array:
    mean, cov = as_array(mean), as_array(cov)
    if is_traced(cov):
        factor = jnp.linalg.cholesky(cov)
    else:  # It may be singular, and its entries may differ by any factor.
        scale = np.sqrt(np.diag(cov))
        values, vectors = np.linalg.eigh(cov / np.outer(*[np.where(scale > 0, scale, 1)] * 2))
        factor = scale[:, None] * vectors * np.sqrt(np.maximum(values, 0))
    return mean + source.normal((*_shape(size), len(mean))) @ factor.T
