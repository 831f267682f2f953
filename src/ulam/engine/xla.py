"""The XLA back end, for whatever the lane engine cannot run or would run more slowly."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ulam.core.devices import check_xla
from ulam.core.threads import in_parallel, shares

# Batches are padded to whole blocks, so that one compiled program serves every batch size and thread count.
_BLOCK = 256


class Runner:
    """Runs a function over a batch, one element after another on each thread.

    On a CPU `vmap` gains next to nothing, and it would make every branch and loop copy all that it carries.
    """

    def __init__(self, one: Callable[[list[Any], list[Any]], list[Any]]) -> None:
        self._one = jax.jit(one)
        self._block = jax.jit(lambda shared, own: jax.lax.map(lambda row: one(shared, row), own))

    def __call__(
        self, shared: list[Any], own: list[Any], is_brief: bool = False, rows: int | None = None
    ) -> list[np.ndarray]:
        check_xla()
        count = len(own[0])
        size = _BLOCK if count >= 4 * _BLOCK else 1
        with jax.enable_x64(True):
            shared = jax.device_put(shared, processor := jax.local_devices(backend="cpu")[0])

        def piece(start: int) -> list[np.ndarray]:
            if size == 1:
                return [np.asarray(leaf)[None] for leaf in self._one(shared, [leaf[start] for leaf in own])]
            places = np.minimum(np.arange(start, start + size), count - 1)
            return [np.asarray(leaf) for leaf in self._block(shared, [leaf[places] for leaf in own])]

        def work(share: range) -> list[list[np.ndarray]]:
            with jax.enable_x64(True), jax.default_device(processor):  # The switches are per thread.
                return [piece(k * size) for k in share]

        pieces = [piece for share in in_parallel(work, shares(-(-count // size))) for piece in share]
        results = (np.concatenate(leaves)[:count] for leaves in zip(*pieces))
        return [result[:, :rows] if result.ndim == 3 else result for result in results]
