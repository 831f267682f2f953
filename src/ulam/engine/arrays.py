"""Indexing and branching, as kernels need them."""

from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

_BATCH_AXIS = "batch"
_is_vectorised = ContextVar("is_vectorised", default=False)  # while a kernel is traced under `vmap`


def vectorised(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """`function(shared, own)` over a leading axis of `own`."""

    def batch(shared: Any, own: Any) -> Any:
        token = _is_vectorised.set(True)
        try:
            return jax.vmap(function, (None, 0), axis_name=_BATCH_AXIS)(shared, own)
        finally:
            _is_vectorised.reset(token)

    return batch


def at(array: Array, index: Any) -> Array:
    return lax.dynamic_index_in_dim(array, index, 0, keepdims=False, allow_negative_indices=False)


def put(array: Array, index: Any, value: Any) -> Array:
    return lax.dynamic_update_index_in_dim(array, value.astype(array.dtype), index, 0, allow_negative_indices=False)


def only_if[Item](condition: Any, change: Callable[[], Item], otherwise: Item, is_rare: bool = False) -> Item:
    """Under `vmap`, JAX's `cond` would copy shared data for each chain. There only what `is_rare` is worth a branch."""
    if isinstance(condition, bool):
        return change() if condition else otherwise
    if not _is_vectorised.get():
        return lax.cond(condition, change, lambda: otherwise)

    def chosen() -> Item:
        return jax.tree.map(partial(jnp.where, condition), change(), otherwise)

    return lax.cond(lax.pmax(jnp.int32(condition), _BATCH_AXIS) > 0, chosen, lambda: otherwise) if is_rare else chosen()
