"""The draws that a run has kept, in the user's coordinates."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ulam.core.devices import CROWD, is_on_gpu
from ulam.core.errors import InputError
from ulam.core.space import Point, Space
from ulam.core.threads import in_parallel, shares
from ulam.mcmc import resident
from ulam.mcmc.sampler import Chunk
from ulam.stats import circular, weights
from ulam.stats.diagnostics import Diagnostics, diagnose
from ulam.stats.discrete import diagnose_by_moments
from ulam.targets.density import Witness

_CHECKED_ROWS = 4
_WORTH_THREADS = 1 << 19  # numbers
_MOST_RANKED = 512  # variables of a field. Sorting their draws takes longer than making them.


def _shares(chains: int, numbers: int) -> list[range]:
    return shares(chains) if numbers >= _WORTH_THREADS else [range(chains)]


def _joined(tables: Sequence[np.ndarray]) -> np.ndarray:
    """Along their draws. A field's table keeps its own order in memory."""
    (rows, chains, _), length = tables[0].shape, sum(table.shape[2] for table in tables)
    dtype = np.result_type(*{table.dtype for table in tables})
    whole = np.empty_like(
        tables[0], dtype, "C" if dtype.itemsize == 8 or rows == 1 else "K", shape=(rows, chains, length)
    )

    def fill(share: range) -> None:
        some = slice(share.start, share.stop)
        np.concatenate([table[:, some] for table in tables], axis=2, out=whole[:, some])

    in_parallel(fill, _shares(chains, whole.size))
    return whole


@dataclass(frozen=True)
class Kept:
    space: Space
    table: np.ndarray  # (label, chain, draw), with a row for each of `space.labels`
    stats: dict[str, np.ndarray]
    blobs: dict[str, np.ndarray]
    began_apart: bool = False  # whether there are superchains, each from a point of its own
    blocks: tuple[resident.Block, ...] = ()  # what the GPU holds of the table
    found: Diagnostics | None = None  # the diagnostics, if a GPU has worked them out

    @staticmethod
    def of(space: Space, chunk: Chunk, blobs: dict[str, np.ndarray]) -> Kept:
        if space.is_compact:
            return Kept(space, chunk.positions.transpose(2, 0, 1), chunk.stats, blobs)
        chains, length, _ = chunk.positions.shape
        table, lp = np.empty((len(space.labels), chains, length)), np.empty((chains, length))

        def fill(share: range) -> None:
            # With each coordinate contiguous, NumPy's inner loops are long.
            some = slice(share.start, share.stop)
            point, log_jacobian = space.constrain(np.moveaxis(np.moveaxis(chunk.positions[some], 2, 0).copy(), 0, 2))
            lp[some] = chunk.stats["lp"][some] - log_jacobian
            for name, rows in space.rows.items():
                table[rows, some] = np.moveaxis(point[name].reshape(len(share), length, rows.stop - rows.start), 2, 0)

        in_parallel(fill, _shares(chains, table.size))
        stats = {name: values for name, values in chunk.stats.items() if not name.startswith("_")}
        return Kept(space, table, stats | {"lp": lp}, blobs, blocks=(chunk.resident,) if chunk.resident else ())

    @staticmethod
    def join(parts: Sequence[Kept]) -> Kept:
        stats = {name: _joined([part.stats[name][None] for part in parts])[0] for name in parts[0].stats}
        if len({tuple((name, blob.shape[2:]) for name, blob in sorted(part.blobs.items())) for part in parts}) > 1:
            raise InputError("log_density must return the same blobs, in the same shapes, wherever it is finite.")
        blobs = {name: np.concatenate([part.blobs[name] for part in parts], axis=1) for name in parts[0].blobs}
        blocks = tuple(block for part in parts for block in part.blocks)
        return Kept(parts[0].space, _joined([part.table for part in parts]), stats, blobs, blocks=blocks)

    def for_keeps(self) -> Kept:
        """It lets go of the GPU's memory, and holds on to what was found there."""
        if not self._is_for_gpu:
            return self
        return replace(self, blocks=(), found=self._on_gpu)

    @property
    def length(self) -> int:
        return self.table.shape[2]

    def values(self, name: str) -> np.ndarray:
        """A view `(chain, draw, *shape)` of one parameter."""
        rows = np.moveaxis(self.table[self.space.rows[name]], 0, 2)
        return rows.reshape(*rows.shape[:2], *self.space.domains[name].shape).astype(
            self.space.domains[name].stored, copy=False
        )

    def point(self, chain: int, draw: int) -> dict[str, np.ndarray]:
        return {name: self.values(name)[chain, draw] for name in self.space.domains}

    def in_coordinates(self, space: Space, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The draws `(chain, draw, size)` in the free coordinates of `space`, and their log densities there."""
        shape = self.table.shape[1:]
        free = space.lifted(space.point(self.table.reshape(len(self.table), -1).T), rng).reshape(*shape, -1)
        return free, self.stats["lp"] + space.constrain(free)[1]

    @property
    def worth(self) -> float:
        """The effective draws of the slowest quantity."""
        return float(np.nan_to_num(self.diagnostics.ess_bulk, nan=1.0).min())

    def telling(self) -> list[Witness]:
        """A few draws. A wrong formula shows where it has drawn the chains, or in the tails."""
        lp = self.stats["lp"]
        rows = [lp, *self.table[:: -(-len(self.table) // _CHECKED_ROWS)]]
        places = sorted({divmod(int(k), self.length) for row in rows for k in (row.argmax(), row.argmin())})
        return [
            Witness(self.point(*at), lp[at], {name: blob[at] for name, blob in self.blobs.items()}) for at in places
        ]

    def some(self, count: int) -> Point:
        """That many draws, from all over the run."""
        chains, draws = np.divmod(np.linspace(0, self.table[0].size - 1, count).astype(int), self.length)
        return {name: self.values(name)[chains, draws] for name in self.space.domains}

    @property
    def is_angle(self) -> np.ndarray:
        return self._for_each_row([domain.is_angle for domain in self.space.domains.values()])

    @property
    def is_whole(self) -> np.ndarray:
        return self._for_each_row([name in self.space.whole for name in self.space.domains])

    def _for_each_row(self, flags: list[bool]) -> np.ndarray:
        return np.repeat(flags, [rows.stop - rows.start for rows in self.space.rows.values()])

    @cached_property
    def unrolled(self) -> np.ndarray:
        """The table, with the circle of each angle cut open opposite its mean."""
        if not (angles := self.is_angle).any():
            return self.table
        table = self.table.copy()
        mean, deviations = circular.about_mean(table[angles])
        table[angles] = mean[:, None, None] + deviations
        return table

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Weighted draws are independent, so all that counts is the worth of their weights."""
        if self.log_weights is None:
            return self.diagnose(slice(None))
        ess = np.full(len(self.table), max(1.0, weights.effective_size(self.log_weights)))
        return Diagnostics(ess, ess, np.ones(len(ess)))

    def diagnose(self, rows: Any) -> Diagnostics:
        """A whole number may rightly stay at one value. That is for `verdict.of_stillness` to judge."""
        is_vast = self.space.is_compact and len(self.table) > _MOST_RANKED
        if self.found or self._is_for_gpu:
            found = Diagnostics(*(each[rows] for each in self.found or self._on_gpu))
        else:
            found = (diagnose_by_moments if is_vast else diagnose)(self.unrolled[rows], self.began_apart)
        may_stay = (self.is_whole | self.space.is_fixed)[rows]
        return self._excused(found, may_stay) if may_stay.any() else found

    @property
    def _is_for_gpu(self) -> bool:
        is_plain = self.log_weights is None and not self.space.whole
        return is_on_gpu() and is_plain and self.table.shape[1] >= CROWD and self.length >= 4

    @cached_property
    def _on_gpu(self) -> Diagnostics:
        is_there = sum(block.length for block in self.blocks) == self.length and not self.is_angle.any()
        blocks = self.blocks if is_there else resident.blocks_of(self.unrolled)
        return resident.diagnose(self.unrolled, blocks, self.began_apart)

    def _excused(self, found: Diagnostics, may_stay: Any) -> Diagnostics:
        stays, total = may_stay & np.isnan(found.ess_bulk) & (self.length >= 4), self.table[0].size
        return Diagnostics(*(np.where(stays, best, each) for best, each in zip((total, total, 1.0), found)))

    @cached_property
    def watched(self) -> Diagnostics:
        """The same; and last, if there are only whole numbers, those of the log density, for their joint drift."""
        if len(self.table) == 1 or not self.is_whole.all():
            return self.diagnostics
        lp = self.stats["lp"][None]
        of_lp = self._excused(diagnose(lp if np.ptp(lp) > 1e-12 * abs(lp).max() else 0 * lp, self.began_apart), True)
        return Diagnostics(*map(np.concatenate, zip(self.diagnostics, of_lp)))

    @property
    def log_weights(self) -> np.ndarray | None:
        return self.stats["log_weight"].ravel() if "log_weight" in self.stats else None

    @cached_property
    def unweighted(self) -> Kept:
        """As many draws, resampled if they have weights. The same weights always give the same choice."""
        if self.log_weights is None or self.log_weights.max() == -np.inf:
            return self
        shape = self.table.shape[1:]
        chains, draws = np.divmod(
            weights.resampled(self.log_weights, np.random.default_rng(0)).reshape(shape), self.length
        )
        stats = {name: column[chains, draws] for name, column in self.stats.items() if name != "log_weight"}
        return Kept(
            self.space,
            self.table[:, chains, draws],
            stats,
            {name: blob[chains, draws] for name, blob in self.blobs.items()},
        )
