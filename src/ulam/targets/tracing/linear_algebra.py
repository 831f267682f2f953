"""General solves and determinants from plain loops, which run on lanes where LAPACK's cannot; and triangles."""

import inspect
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

_LARGEST = 64  # Beyond this order, LAPACK is faster than elimination written as array operations.


class _Slogdet(NamedTuple):
    sign: Array
    logabsdet: Array


@jax.custom_jvp
def _invert(matrix: Array) -> tuple[Array, Array, Array]:
    """Gaussian elimination with partial pivoting: the inverse, and the determinant's sign and log magnitude."""
    size = len(matrix)
    rows = jnp.arange(size)

    def step(k: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        table, sign = state
        best = jnp.argmax(jnp.where(rows >= k, abs(table[:, k]), -1.0))
        pivot = table[best]
        table = jnp.where((rows == best)[:, None], table[k], table)
        factors = jnp.where((rows > k) & (pivot[k] != 0), table[:, k] / pivot[k], 0.0)
        return (table - factors[:, None] * pivot).at[k].set(pivot), jnp.where(best == k, sign, -sign)

    table, sign = lax.fori_loop(0, size, step, (jnp.hstack([matrix, jnp.eye(size)]), jnp.float64(1)))
    upper, diagonal = table[:, :size], table[rows, rows]
    inverse = lax.linalg.triangular_solve(upper, table[:, size:], left_side=True, lower=False)
    return inverse, sign * jnp.prod(jnp.sign(diagonal)), jnp.log(abs(diagonal)).sum()


@_invert.defjvp
def _invert_jvp(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (change,), (inverse, sign, _) = tangents, (results := _invert(*primals))
    return results, (-inverse @ change @ inverse, jnp.zeros_like(sign), jnp.sum(inverse.T * change))


_inverted = jax.jit(_invert)


def _small(original: Callable[..., Any]) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Use the decorated function for one small real matrix, and JAX's `original` for anything else."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(matrix: Any, *rest: Any, **options: Any) -> Any:
            matrix, rest = jnp.asarray(matrix), tuple(map(jnp.asarray, rest))
            if matrix.ndim != 2 or len(matrix) > _LARGEST or matrix.dtype.kind == "c" or options:
                return original(matrix, *rest, **options)
            return function(matrix.astype(float), *rest)

        return call

    return decorate


@_small(jnp.linalg.inv)
def inv(matrix: Array) -> Array:
    return _inverted(matrix)[0]


@_small(jnp.linalg.solve)
def solve(matrix: Array, right: Array) -> Array:
    inverse = _inverted(matrix)[0]
    first = inverse @ right
    # One step of refinement makes a product with the inverse as accurate as a solve.
    return first + lax.stop_gradient(inverse @ (right - matrix @ first))


@_small(jnp.linalg.slogdet)
def slogdet(matrix: Array) -> Any:
    return _Slogdet(*_inverted(matrix)[1:])


@_small(jnp.linalg.det)
def det(matrix: Array) -> Array:
    _, sign, log_magnitude = _inverted(matrix)
    return sign * jnp.exp(log_magnitude)


def of_triangle(library: str, name: str) -> Callable[..., Any]:
    """LAPACK reads one triangle of a symmetric matrix, so users may leave the other empty. JAX would average them."""

    def call(a: Any, *rest: Any, **options: Any) -> Any:
        given = inspect.signature(getattr(sys.modules[library], name)).bind(a, *rest, **options)
        given.apply_defaults()
        says = given.arguments.get
        is_lower = says("lower", not says("upper", says("UPLO") in ("U", "u")))
        below = np.tri(jnp.shape(matrix := jnp.asarray(a))[-1], dtype=bool)
        whole = jnp.where(below if is_lower else below.T, matrix, matrix.mT.conj())
        if name == "cholesky" and library == "numpy.linalg":
            return jnp.linalg.cholesky(whole, symmetrize_input=False, **options)
        return getattr(jnp.linalg if library == "numpy.linalg" else jax.scipy.linalg, name)(whole, *rest, **options)

    return call
