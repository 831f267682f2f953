"""Find JAX's version of a NumPy, SciPy or `math` function, and hand it arguments in the form that it needs."""

import importlib
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.targets.tracing import replacements
from ulam.targets.tracing.record import escape

_COUNTERPARTS = {
    "numpy": "jax.numpy",
    "numpy.linalg": "jax.numpy.linalg",
    "numpy.fft": "jax.numpy.fft",
    "math": "jax.numpy",
    "scipy.special": "jax.scipy.special",
    "scipy.linalg": "jax.scipy.linalg",
    "scipy.integrate": "jax.scipy.integrate",
    "numpy.polynomial.polynomial": None,
}
_OF_REALS = {"softmax", "log_softmax", "logsumexp"}
_TAKE_SEQUENCES = {"concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "multi_dot"}


def library_of(function: Any) -> str | None:
    """The module that exports a function, if some of that module's functions can be traced."""
    name = getattr(function, "__name__", "")
    return next((module for module in _COUNTERPARTS if getattr(sys.modules.get(module), name, None) is function), None)


@cache
def _namesake(library: str, name: str) -> Any:
    module = _COUNTERPARTS[library]
    return replacements.TABLE.get((library, name)) or (module and getattr(importlib.import_module(module), name, None))


def counterpart(function: Any, method: str = "__call__") -> Callable[..., Any]:
    """JAX's version of a library function, or of a method of a ufunc."""
    library, name = library_of(function), function.__name__
    found = library and _namesake(library, name)
    if method != "__call__":
        found, name = replacements.ufunc_method(found, name, method), f"{name}.{method}"
    if not found:
        escape(f"calls {library or getattr(function, '__module__', 'the ufunc')}.{name} on a parameter")

    def call(*args: Any, **kwargs: Any) -> Any:
        if isinstance(function, np.ufunc) and library == "scipy.special":
            return found(*(jnp.asarray(x, float) for x in args), **kwargs)  # JAX's gradients fail on integer counts.
        if library == "scipy.special" and name in _OF_REALS:
            args = jnp.asarray(as_array(args[0]), float), *args[1:]
        if name in _TAKE_SEQUENCES and isinstance(args[0], list | tuple):
            return found([as_array(piece) for piece in args[0]], *args[1:], **kwargs)
        try:
            return found(*args, **kwargs)
        except TypeError, AttributeError:
            # NumPy takes lists for arrays, and JAX does not. The first try left them, as one may be a shape.
            options = {key: as_array(x) if isinstance(x, list) else x for key, x in kwargs.items()}
            return found(*map(as_array, args), **options)

    return call


def as_array(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return (jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)) else np).asarray(value)


def in_full_width(name: str, function: Callable[..., Any], operands: Any, options: dict[str, Any]) -> Any:
    """Of booleans and short integers, JAX makes float32 or lets sums overflow, where NumPy takes 64 bits."""
    result = function(*operands, **options)
    kinds = [x.dtype.kind if isinstance(x, jax.Array | np.ndarray) else "" for x in operands]
    if not isinstance(result, jax.Array) or result.dtype.itemsize >= 8 or not {"b", "i", "u"} & set(kinds):
        return result
    if result.dtype.kind != "f" and name not in ("cumsum", "cumprod"):
        return result
    wider = {"f": float, "i": int, "u": int, "b": bool if "f" in kinds else int}
    return function(*(x.astype(wider[kind]) if kind in wider else x for x, kind in zip(operands, kinds)), **options)
