"""NUTS on hundreds or thousands of short chains.

Sixteen chains warm up as usual. Each then becomes a superchain of many, which start where it ended, and go on until
they have forgotten that. Nested R-hat compares the superchains (Margossian and others, 2024).
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.devices import check_xla, gpu_device, is_on_gpu
from ulam.core.space import Space
from ulam.mcmc import nuts
from ulam.mcmc.hamiltonian import Hamiltonian, statistics
from ulam.mcmc.methods import NUTS
from ulam.mcmc.resident import Block
from ulam.mcmc.sampler import Chunk
from ulam.mcmc.trajectories import Trajectories
from ulam.mcmc.warmup import Chains
from ulam.stats.superchains import SUPERCHAINS, superchain_of
from ulam.targets.density import Density

_CAPACITY, _LONGEST_STRIDE = 32, 16
_LOOKS = 8, 16, *range(32, 257, 32)  # at whether the chains have spread, in transitions since the warm-up


class Crowd(Hamiltonian):
    """If it `may_stride`, it keeps about one draw for each effective one. More would only have to be stored."""

    def __init__(self, density: Density, method: NUTS, may_give_up: bool, may_stride: bool) -> None:
        check_xla()
        super().__init__(density, method, may_give_up)
        self._all, self._may_stride = Trajectories(density, _CAPACITY), may_stride
        self._kept = density.kernel("kept", lambda: jax.jit(partial(_kept, density.space), static_argnums=0))

    def advance(self, chains: Chains, count: int) -> tuple[Chains, Chunk]:
        if len(chains.position) < len(chains.keys):
            if chains.plan.stage:
                few, chunk = super().advance(chains._replace(keys=chains.keys[: len(chains.position)]), count)
                return few._replace(keys=chains.keys), chunk
            groups, plan = superchain_of(len(chains.keys)), chains.plan._replace(end=chains.transitions)
            chains = chains._replace(position=chains.position[groups], step=chains.step[groups], plan=plan, stride=0)
        if not chains.stride:
            return self._spread(chains, count)
        return self._together(chains, count, 1 if chains.plan.stage else chains.stride)

    def _together(self, chains: Chains, count: int, stride: int) -> tuple[Chains, Chunk]:
        count, chain = min(count, _CAPACITY // stride), nuts.Chain(chains.keys, chains.position, chains.step)
        results = self._all.on_device(
            chain, chains.metric, chains.transitions, count * stride, chains.tuning, chains.stint
        )
        with jax.enable_x64(True), jax.default_device(gpu_device() if is_on_gpu() else jax.devices("cpu")[0]):
            table, *others = self._kept(stride, count - 1, *results)
            free, stats, position, step, undefined_at = jax.device_get(others)
        chunk = Chunk(np.moveaxis(free, 0, 2), stats).take(slice(count))
        self.density.evaluations += int(chunk.stats["n_steps"].sum())
        moved = chains._replace(position=position, step=step, transitions=chains.transitions + count * stride)
        block = Block(table, count) if is_on_gpu() and not chains.plan.stage else None
        return moved._replace(trouble=chains.trouble.after(chunk, undefined_at)), chunk._replace(resident=block)

    def _spread(self, chains: Chains, count: int) -> tuple[Chains, Chunk]:
        """Go on towards the next look at whether the chains have spread. If they have, choose the stride."""
        done = chains.transitions - chains.plan.end
        look = next(look for look in _LOOKS if look > done)
        moved, chunk = self._together(chains, min(count, look - done), 1)
        if done + chunk.transitions == look and (look == _LOOKS[-1] or _have_spread(moved.position)):
            before, (moved, _) = moved.position[::8], self._together(moved, 2, 1)
            moved = moved._replace(stride=_stride(before, moved.position[::8]) if self._may_stride else 1)
        return moved._replace(trouble=chains.trouble), chunk.take(slice(0))

    def remedy(self, chains: Chains, needed: float) -> Chains | None:
        """A superchain's first chain stands for it while they are tuned again."""
        firsts = np.searchsorted(superchain_of(len(chains.keys)), np.arange(SUPERCHAINS))
        few = chains._replace(position=chains.position[firsts], step=chains.step[firsts])
        return super().remedy(few, needed * chains.stride)

    def describe(self, chains: Chains) -> str:
        return super().describe(chains) + f" ({chains.stride} transitions a draw)" * (chains.stride > 1)


def _have_spread(position: np.ndarray) -> bool:
    """256 chains of each superchain are enough to show a memory that would matter."""
    ends = position[: len(position) // SUPERCHAINS * SUPERCHAINS].reshape(SUPERCHAINS, -1, position.shape[1])[:, :256]
    return bool((ends.mean(axis=1).var(axis=0) * ends.shape[1] <= 4 * ends.var(axis=1).mean(axis=0)).all())


def _stride(before: np.ndarray, after: np.ndarray) -> int:
    """A power of two near the longest correlation time, from positions two transitions apart."""
    with np.errstate(all="ignore"):
        correlation = np.sqrt(
            np.nan_to_num(1 - (after - before).var(axis=0) / (2 * after.var(axis=0))).max().clip(0, 0.99)
        )
    return 1 << int(np.log2(np.clip((1 + correlation) / (1 - correlation), 1, _LONGEST_STRIDE)))


def _kept(space: Space, stride: int, last: int, positions: Any, records: Any, step: Any, undefined_at: Any) -> Any:
    """Every `stride`-th draw, in the user's coordinates and in free ones; its statistics; and what goes on."""
    every = statistics(nuts.Record(*jnp.moveaxis(records, 2, 0)))
    runs = {name: column.reshape(len(column), -1, stride) for name, column in every.items()}
    stats = {name: run[..., -1] for name, run in runs.items()}
    stats |= {"diverging": runs["diverging"].any(axis=2), "n_steps": runs["n_steps"].sum(axis=2)}
    kept = positions[:, stride - 1 :: stride]
    values = [x.reshape(*kept.shape[:2], -1) for x in space.constrain(kept)[0].values()]
    return (
        jnp.moveaxis(jnp.concatenate(values, axis=2), 2, 0),
        jnp.moveaxis(kept, 2, 0),
        stats,
        kept[:, last],
        step,
        undefined_at[jnp.isnan(undefined_at[:, 0]).argmin(), None],
    )
