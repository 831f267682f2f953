"""Draws from a source, kept by rejection or given weights. Statistics that begin with an underscore are notes."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError
from ulam.exact.search import usable
from ulam.independent.sources import Source
from ulam.stats import weights
from ulam.targets.density import Density


class Proposer(NamedTuple):
    density: Density
    values: Callable[[np.ndarray], np.ndarray]  # its log, at the source's points
    source: Source
    largest_batch: int

    def check_bound(self, log_bound: float, ratio: float, where: np.ndarray) -> None:
        if passes(ratio, log_bound):
            raise InputError(
                f"log_bound must be at least {self.density.user.name} less the proposal's log density everywhere, but "
                f"is {log_bound:.6g}, and that is {ratio:.6g} at {self.density.space.describe(where)}. Raise it, or "
                "leave it out to have it found."
            )

    def _proposed(self, count: int, rng: np.random.Generator) -> tuple[np.ndarray, ...]:
        """Points, their log densities, those over the source's, and a point among the mass that had none, or NaNs."""
        logs = self.values(rows := self.source.draw(count, rng))
        ratios, undefined = usable(usable(logs) - self.source.log_density(rows)), np.full(rows.shape[1], np.nan)
        if len(bad := rows[~(logs < np.inf)]) and ratios.max() > -np.inf:
            mean, deviation, _ = weights.mean_error(
                weights.normalised(ratios[ratios > -np.inf]), rows[ratios > -np.inf].T
            )
            distances = abs((bad - mean) / deviation).max(axis=1)
            undefined = bad[distances.argmin()] if distances.min() < 6 else undefined
        return rows, logs, ratios, undefined

    def weighted(self, spare: np.ndarray, count: int, rng: np.random.Generator) -> tuple[np.ndarray, dict[str, Any]]:
        rows, logs, ratios, undefined = self._proposed(count, rng)
        # A point of no weight may lie outside the domain. Another takes its place, still with no weight.
        if (is_void := ratios == -np.inf).any():
            rows[is_void] = spare if is_void.all() else rows[is_void.argmin()]
            logs[is_void] = self.values(rows[is_void][:1])
        return rows, {"lp": logs, "log_weight": ratios, "_undefined": np.broadcast_to(undefined, rows.shape)}

    def accepted(
        self, log_bound: float, is_given: bool, count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, dict[str, Any]]:
        parts: list[tuple[np.ndarray, ...]] = []
        tried, taken, first, highest, excess, undefined = 0, 0, np.empty(0), -np.inf, 0.0, np.full(1, np.nan)
        while taken < count:
            batch = min(self.largest_batch, math.ceil(1.02 * (count - taken) * (tried + 1) / (taken + 1)) + 8)
            rows, logs, ratios, nearest = self._proposed(batch, rng)
            if is_given:
                self.check_bound(log_bound, ratios.max(), rows[ratios.argmax()])
            chances = np.exp(ratios - log_bound)
            kept = np.flatnonzero(rng.random(batch) < chances)
            parts.append((rows[kept], logs[kept], tried + kept))
            first = np.append(first, chances[: count - len(first)])
            tried, taken, undefined = tried + batch, taken + len(kept), nearest if np.isnan(undefined[0]) else undefined
            highest, excess = max(highest, ratios.max()), excess + np.maximum(chances - 1, 0).sum()
        rows, logs, places = (np.concatenate(column)[:count] for column in zip(*parts))
        stats = {"lp": logs, "acceptance_rate": np.minimum(first, 1), "proposals": np.diff(places, prepend=-1)}
        notes: dict[str, Any] = {"_undefined": undefined, "_highest": highest, "_excess": excess / count}
        return rows, stats | {name: np.broadcast_to(note, (count, *np.shape(note))) for name, note in notes.items()}


def passes(ratio: float, log_bound: float) -> bool:
    """By more than rounding."""
    return ratio > log_bound + 1e-9 + 1e-14 * abs(log_bound)
