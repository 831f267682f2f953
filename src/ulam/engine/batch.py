"""One front for both back ends."""

import os
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ulam.core.devices import is_on_gpu
from ulam.core.errors import InputError
from ulam.core.threads import for_each
from ulam.engine import gpu, graph, lanes, xla

_LARGE = 1 << 18  # numbers, which take longer to copy than a thread takes to wake


def requested_engine() -> str:
    """The back end to try first: lanes, unless `ULAM_ENGINE` says otherwise. On a GPU it is `"gpu"`."""
    name = os.environ.get("ULAM_ENGINE") or "lanes"
    if name not in ("lanes", "xla"):
        raise InputError(f"ULAM_ENGINE must be 'lanes' or 'xla', but is {name!r}. Correct or unset it.")
    return "gpu" if is_on_gpu() else name


def why_slower(engine: str, reason: str) -> list[str]:
    """A line for a summary, if there is a reason."""
    return [f"{'XLA' if engine == 'xla' else 'Python'} ran it because {reason}."] * bool(reason)


class Batched:
    """`function(shared, own)` compiled for batches: like `jit(vmap(function, (None, 0)))`, from and to NumPy.

    `shared` and `own` are trees of arrays; the examples give their shapes and types, `own` with a leading batch axis
    of any length. The function runs on lanes if it can, and else on XLA, with the cause in `reason`. A batch
    of at most `alone` runs on the calling thread, since waking another takes about 50 µs.

    >>> scale = Batched(lambda factor, x: factor * x.sum(), 2.0, np.ones((1, 3)))
    >>> scale(10.0, np.arange(6.0).reshape(2, 3)), scale.engine
    (array([ 30., 120.]), 'lanes')
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        shared: Any,
        own: Any,
        *,
        engine: str | None = None,
        width: int = lanes.WIDTH,
        alone: float = 0,
    ) -> None:
        self.engine = engine or requested_engine()
        self.reason = "" if self.engine == "lanes" else "it was asked for"
        self._run: Callable[..., list[np.ndarray]]
        one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), own)
        traced, self._result = graph.trace(function, shared, one)
        structure, count = jax.tree.structure((shared, own)), len(jax.tree.leaves(shared))

        def on_leaves(shared: list[Any], own: list[Any]) -> list[Any]:
            return jax.tree.leaves(function(*jax.tree.unflatten(structure, [*shared, *own])))

        if self.engine == "gpu":
            self._run, self.engine, self.reason = gpu.Runner(on_leaves, traced.widest), "xla", ""
            return
        if self.engine == "lanes":
            try:
                self._run = lanes.Runner(traced, count, width, alone)
            except lanes.Unsupported as cause:
                self.engine, self.reason = "xla", str(cause)
        if self.engine == "xla":
            self._run = xla.Runner(on_leaves)

    def __call__(self, shared: Any, own: Any, is_brief: bool = False, rows: int | None = None) -> Any:
        """A call that `is_brief` stays on the calling thread. Of each matrix, only the first `rows` are returned."""
        return self._result.unflatten(self._run(jax.tree.leaves(shared), jax.tree.leaves(own), is_brief, rows))

    def on_device(self, shared: Any, own: Any) -> Any:
        """The same, but on a GPU the results stay there."""
        if isinstance(self._run, gpu.Runner):
            return self._result.unflatten(self._run.on_device(jax.tree.leaves(shared), jax.tree.leaves(own)))
        return self(shared, own)

    def jumbled(self, shared: Any, own: Any) -> np.ndarray:
        """All numbers of the one result, in whatever fixed order needs no copy. The batch must fill its lanes."""
        run = self._run.in_groups if isinstance(self._run, lanes.Runner) else self._run
        (result,) = run(jax.tree.leaves(shared), jax.tree.leaves(own))
        return result.ravel()

    def bound(self, shared: Any, own: Any, results: Any) -> Callable[[], None]:
        """A call with next to no overhead, for a loop. It reads and writes these very arrays, as they are each time.

        `own` and `results` come from `grouped`, and hold no booleans.
        """
        shared, own, results = map(jax.tree.leaves, (shared, own, results))
        if isinstance(self._run, lanes.Runner):
            return self._run.bound(shared, own, results)

        def call() -> None:
            for target, rows in zip(results, self._run(shared, list(map(ungrouped, own)))):
                regroup(rows, target)

        return call


def grouped(count: int, shape: tuple[int, ...], dtype: Any = float, width: int = lanes.WIDTH) -> np.ndarray:
    """Room for a batch as lanes hold it: `(group, *shape, lane)`, filled out to whole groups."""
    return lanes.aligned((-(-count // width), *shape, width), np.dtype(dtype))


def ungrouped(array: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
    """A row for each lane, or for as many as the given `rows` have room for."""
    lanes_first, width = np.moveaxis(array, -1, 1), array.shape[-1]
    if rows is None:
        return lanes_first.reshape(len(array) * width, *array.shape[1:-1])

    def copy(group: int) -> None:
        rows[group * width : (group + 1) * width] = lanes_first[group, : len(rows) - group * width]

    _for_groups(copy, array)
    return rows


def regroup(rows: np.ndarray, target: np.ndarray) -> None:
    """Spare lanes repeat the last row."""
    lanes_first, width = np.moveaxis(target, -1, 1), target.shape[-1]
    if len(rows) == len(target) * width and target.size < _LARGE:
        lanes_first[...] = rows.reshape(lanes_first.shape)
        return

    def copy(group: int) -> None:
        for lane in range(width):
            lanes_first[group, lane] = rows[min(group * width + lane, len(rows) - 1)]

    _for_groups(copy, target)


def _for_groups(work: Callable[[int], None], array: np.ndarray) -> None:
    if array.size >= _LARGE:
        for_each(work, range(len(array)))
    else:
        list(map(work, range(len(array))))


def subroutine(function: Callable[..., Any]) -> Callable[..., Any]:
    """Mark `function(shared, *own)` to be compiled once and called, instead of being inlined wherever it is used.

    `shared` must be the same for the whole batch.
    """
    jitted: dict[int, Any] = {}

    def call(shared: Any, *own: Any) -> Any:
        count = len(jax.tree.leaves(shared))
        if count not in jitted:

            def named(*arguments: Any) -> Any:
                return function(*arguments)

            named.__name__ = f"{graph.SUBROUTINE}{count}"
            jitted[count] = jax.jit(named)
        return jitted[count](shared, *own)

    return call
