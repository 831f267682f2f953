"""Find JAX's version of a NumPy, SciPy or `math` function, and hand it arguments in the form that it needs."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NoReturn

import jax
import jax.numpy as jnp
import numpy as np

from ulam.targets import replacements

_COUNTERPARTS = {
    "numpy": "jax.numpy",
    "numpy.linalg": "jax.numpy.linalg",
    "numpy.fft": "jax.numpy.fft",
    "math": "jax.numpy",
    "scipy.special": "jax.scipy.special",
    "scipy.linalg": "jax.scipy.linalg",
}
_TAKE_SEQUENCES = {"concatenate", "stack", "hstack", "vstack", "dstack", "column_stack", "multi_dot"}


class Untraceable(Exception):
    """The message completes "The function cannot be traced, because it ..."."""


@dataclass
class Attempt:
    """What one attempt to trace a function notes on the side."""

    escapes: list[Untraceable] = field(default_factory=list)  # The user's own `except` could swallow them.
    snapshots: dict[int, np.ndarray] = field(default_factory=dict)


attempt: ContextVar[Attempt] = ContextVar("attempt")


def escape(what: str) -> NoReturn:
    failure = Untraceable(what)
    attempt.get(Attempt()).escapes.append(failure)
    raise failure


def snapshot(data: Any) -> np.ndarray:
    """An array's present content, for JAX to keep: the function may go on to reuse the array as a buffer."""
    if isinstance(data, np.ma.MaskedArray):
        escape("combines a parameter with a masked array")
    array, known = np.asarray(data), attempt.get(Attempt()).snapshots
    dtype = array.dtype.newbyteorder("=")  # FITS tables are big-endian.
    if (kept := known.get(id(data))) is None or kept.dtype != dtype or not np.array_equal(kept, array):
        known[id(data)] = kept = array.astype(dtype)
    return kept


def library_of(function: Any) -> str | None:
    """The module that exports a function, if JAX has a counterpart of that module."""
    name = getattr(function, "__name__", "")
    return next((module for module in _COUNTERPARTS if getattr(sys.modules.get(module), name, None) is function), None)


@cache
def _namesake(library: str, name: str) -> Any:
    return replacements.TABLE.get((library, name)) or getattr(
        importlib.import_module(_COUNTERPARTS[library]), name, None
    )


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
        if name in _TAKE_SEQUENCES and isinstance(args[0], list | tuple):
            return found([as_array(piece) for piece in args[0]], *args[1:], **kwargs)
        try:
            return found(*args, **kwargs)
        except (TypeError, AttributeError):
            # NumPy takes lists for arrays, and JAX does not. The first try left them, as one may be a shape.
            options = {key: as_array(x) if isinstance(x, list) else x for key, x in kwargs.items()}
            return found(*map(as_array, args), **options)

    return call


def as_array(value: Any) -> Any:
    if not isinstance(value, list | tuple):
        return value
    return (jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)) else np).asarray(value)
