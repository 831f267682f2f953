"""Library functions whose namesake in JAX is missing, slower, or does something else."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax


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


TABLE: dict[tuple[str | None, str], Callable[..., Any]] = {
    ("numpy", "logaddexp"): logaddexp,
    **{("numpy", name): lambda x, dtype=None, **_: jnp.asarray(x, dtype) for name in ("asarray", "asanyarray")},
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
