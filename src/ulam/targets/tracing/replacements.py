"""Library functions whose namesake in JAX is missing, slower, or does something else."""

from collections.abc import Callable
from functools import partial, reduce
from itertools import product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from ulam.targets.tracing import linear_algebra

_MORE_OF_TRIANGLES = ("numpy.linalg", "eigvalsh"), ("scipy.linalg", "cho_factor")


@jax.custom_jvp
def _logaddexp(x: Array, y: Array) -> Array:
    return _logaddexp_and_weights(x, y)[0]


def _logaddexp_and_weights(x: Array, y: Array) -> tuple[Array, Array, Array]:
    gap = x - y
    above = gap > 0
    ratio = jnp.exp(lax.select(x == y, jnp.zeros_like(gap), -abs(gap)))  # Equal infinities have no gap.
    share = 1 / (1 + ratio)
    rest = ratio * share
    return lax.select(above, x, y) + jnp.log1p(ratio), lax.select(above, share, rest), lax.select(above, rest, share)


@_logaddexp.defjvp
def _logaddexp_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    value, x_weight, y_weight = _logaddexp_and_weights(*primals)
    return value, x_weight * tangents[0] + y_weight * tangents[1]


@jax.jit
def logaddexp(x: Any, y: Any) -> Array:
    """The value and the gradient share one exponential; JAX's takes three."""
    return _logaddexp(*jnp.broadcast_arrays(jnp.asarray(x, float), jnp.asarray(y, float)))


def _special(name: str) -> Callable[..., Array]:
    def call(*args: Any) -> Array:
        from jax.scipy import special

        return getattr(special, name)(*args)

    return call


def _log(x: Any, base: Any = None) -> Array:
    return jnp.log(x) if base is None else jnp.log(x) / jnp.log(base)


def _interp(x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Array:
    """With the search written out, since JAX's own has no rule on lanes; and done at once if it needs only data."""
    if period is not None:
        return jnp.interp(x, xp, fp, left, right, period)
    xnp = jnp if any(isinstance(leaf, Array) for leaf in jax.tree.leaves((x, xp))) else np
    x, xp, fp, last = xnp.asarray(x, float), xnp.asarray(xp, float), jnp.asarray(fp, float), len(xp) - 1
    below = xnp.zeros(x.shape, int)
    for bit in reversed(range(last.bit_length())):
        further = xnp.minimum(below + (1 << bit), last - 1)
        below = xnp.where(xp[further] <= x, further, below)
    width = xp[below + 1] - xp[below]
    share = (x - xp[below]) / xnp.where(width > 0, width, 1.0)
    value = jnp.where(x < xp[0], fp[0] if left is None else left, fp[below] + share * (fp[below + 1] - fp[below]))
    return jnp.where(x > xp[last], fp[last] if right is None else right, value)


def _searchsorted(a: Any, v: Any, side: Any = "left", sorter: Any = None) -> Array:
    """JAX's own gives its integers a derivative, on which later gradients fail."""
    a, v = (lax.stop_gradient(jnp.asarray(x)) for x in (a, v))
    return jnp.searchsorted(a, v, side, sorter, method="compare_all" if len(a) <= 64 else "scan").astype(int)


def _convolve(a: Any, v: Any, mode: str = "full") -> Array:
    """JAX's own makes floats of booleans and integers."""
    a, v = jnp.asarray(a), jnp.asarray(v)
    return jnp.convolve(a.astype(float), v.astype(float), mode).astype(np.result_type(a.dtype, v.dtype))


def _horner(x: Any, lowest_first: Any) -> Array:
    x = jnp.asarray(x)
    return reduce(lambda total, term: total * x + term, list(lowest_first)[::-1], jnp.zeros(x.shape))


TABLE: dict[tuple[str | None, str], Callable[..., Any]] = {
    ("numpy", "logaddexp"): logaddexp,
    **{("numpy", name): lambda x, dtype=None, **_: jnp.asarray(x, dtype) for name in ("asarray", "asanyarray")},
    ("numpy", "interp"): _interp,
    ("numpy", "convolve"): _convolve,
    ("numpy", "searchsorted"): _searchsorted,
    ("numpy.polynomial.polynomial", "polyval"): _horner,
    **{("numpy.linalg", name): getattr(linear_algebra, name) for name in ("inv", "solve", "det", "slogdet")},
    **{
        key: linear_algebra.of_triangle(*key)
        for key in [*product(["numpy.linalg", "scipy.linalg"], ["cholesky", "eigh"]), *_MORE_OF_TRIANGLES]
    },
    ("math", "log"): _log,
    ("math", "lgamma"): _special("gammaln"),
    **{("math", name): _special(name) for name in ("gamma", "erf", "erfc")},
    ("math", "fsum"): lambda terms: sum(terms),
    ("scipy.special", "psi"): _special("digamma"),
    ("scipy.special", "log_expit"): lambda x: -logaddexp(0.0, -x),
    ("scipy.special", "softplus"): partial(logaddexp, 0.0),
    ("scipy.special", "log1p"): jnp.log1p,
    ("scipy.special", "expm1"): jnp.expm1,
}


def ufunc_method(function: Any, name: str, method: str) -> Callable[..., Any] | None:
    """`reduce`, `accumulate` or `outer` of the ufunc that JAX has as `function`."""
    if function is not None and method == "outer":
        return lambda x, y: function(jnp.reshape(x, jnp.shape(x) + (1,) * jnp.ndim(y)), y)
    if name == "logaddexp" and method == "reduce":
        return lambda x, axis=0, keepdims=False: jax.nn.logsumexp(x, axis, keepdims=keepdims)
    return getattr(getattr(jnp, name, None), method, None) if method in ("reduce", "accumulate") else None
