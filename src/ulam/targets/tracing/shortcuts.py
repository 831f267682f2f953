"""The commonest operations on floats, straight from JAX's primitives. `jax.numpy` takes four times as long to trace."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax import lax

_BINARY = {"add": lax.add, "subtract": lax.sub, "multiply": lax.mul, "divide": lax.div}
_BINARY |= {"less": lax.lt, "less_equal": lax.le, "greater": lax.gt, "greater_equal": lax.ge}
_UNARY = {"negative": lax.neg, "absolute": lax.abs, "isfinite": lax.is_finite}
_UNARY |= {name: getattr(lax, name) for name in ("exp", "log", "log1p", "sqrt", "sin", "cos")}


def _as_float(x: Any) -> Any:
    if type(x) in (int, float):
        return np.float64(x)
    return x if isinstance(x, jax.core.Tracer | np.ndarray | np.generic) and x.dtype == np.float64 else None


def shortcut(name: str, operands: Sequence[Any]) -> Any:
    """The result of the NumPy operation `name`, or None if there is no short way to it."""
    if name == "where" and len(operands) == 3:
        condition, (yes, no) = operands[0], map(_as_float, operands[1:])
        if yes is None or no is None or int in map(type, operands) or getattr(condition, "dtype", None) != np.bool:
            return None
        return lax.select(condition, yes, no) if condition.shape == yes.shape == no.shape else None
    floats = [_as_float(x) for x in operands]
    if any(x is None for x in floats):
        return None
    if name in _UNARY and len(floats) == 1:
        return _UNARY[name](*floats)
    if name in _BINARY and len(floats) == 2 and len({x.shape for x in floats} - {()}) < 2:
        return _BINARY[name](*floats)
    if name == "power" and type(operands[1]) is int:
        return lax.integer_pow(floats[0], operands[1])
    return None
