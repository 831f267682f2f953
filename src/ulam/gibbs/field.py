"""A field as a density, and as a model for the Gibbs sampler."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np

from ulam.core.devices import is_on_gpu
from ulam.core.domains import Integers
from ulam.core.errors import InputError, Problem
from ulam.core.recent import Recent
from ulam.core.space import Point, Space
from ulam.engine.batch import requested_engine
from ulam.fields.factors import Factors
from ulam.gibbs import blocks, clusters, potts, tables
from ulam.gibbs.colouring import colours_of
from ulam.gibbs.model import Moves
from ulam.targets.density import Density, Witness
from ulam.targets.function import UserFunction
from ulam.targets.starts import Starts, level_starts

_kernels: Recent[Any] = Recent(64)
FEWEST_COLOURED = 4096  # variables, from which a GPU draws all those of one colour at once
_FIRM = 1e6  # how many times the widest table's range a broken zero costs at the coldest level
_MOST_WEIGHTS = 1 << 21  # of all levels; more would be slower to read than to compute
_MOST_PRECISE = 1 << 22  # tallies of all chains, beyond which they are kept in single precision


def space_of(factors: Factors, is_compact: bool = True) -> Space:
    count, largest = factors.unary.shape
    return Space(
        Integers(largest, (count,), f"the field's values, 0 to {largest - 1}", factors.dtype if is_compact else int)
    )


def as_function(factors: Factors) -> Callable[[Any], Any]:
    """For methods that know nothing of fields."""
    return lambda x: factors.log_density(x, np if isinstance(x, np.ndarray) else jnp)


class FieldDensity(Density):
    """Its points are rows of the smallest integers."""

    is_compiled, has_gradient, may_jump = True, False, True

    def __init__(self, factors: Factors) -> None:
        space = space_of(factors)
        super().__init__(UserFunction("the field", factors.log_density, space), space)
        self.factors = factors

    @property
    def engine(self) -> str:
        return "xla" if is_on_gpu() else requested_engine()

    @property
    def means(self) -> NoReturn:
        raise NotImplementedError("A field has no continuous coordinates to search.")

    def evaluate(self, free: np.ndarray) -> NoReturn:
        raise NotImplementedError("A field has no gradient.")

    def values(self, free: np.ndarray) -> np.ndarray:
        return np.array([self.factors.log_density(row) for row in free])

    def kernel[Item](self, key: Hashable, make: Callable[[], Item]) -> Item:
        return _kernels.get(key, make)

    def blobs(self, free: np.ndarray) -> dict[str, np.ndarray]:
        return {}

    def answer(self, point: Point) -> Witness:
        return Witness(point, float(self.factors.log_density(point["x"])))

    def disagreement(self, witnesses: list[Witness]) -> None:
        return None

    def fingerprint(self) -> np.ndarray:
        return np.array([self.factors.checksum])

    def matches(self, fingerprint: np.ndarray) -> bool:
        return np.array_equal(fingerprint, self.fingerprint())

    def starts(self, given: np.ndarray | None, chains: int, rng: np.random.Generator, has_level: bool = True) -> Starts:
        """Those `given`, or else random and level ones by turns. These may yet break a zero."""
        factors, position = self.factors, np.empty((chains, len(self.factors.sizes)), self.factors.dtype)
        starts = Starts(position, np.zeros(chains), position[:, :0], np.ones(chains, bool))
        if given is not None and not np.isnan(given[0, 0]):
            position[:] = given[np.arange(chains) % len(given)] if len(given) > 1 else given
            if (is_ruled_out := self.values(position[: len(given)]) == -np.inf).any():
                raise InputError(
                    f"init must be a state that the field allows, but start {is_ruled_out.argmax()} is not."
                )
            return starts
        largest = factors.unary.shape[1]
        for row in position:
            row[:] = rng.integers(largest, size=len(row), dtype=factors.dtype)
        if has_level:
            position[1::2] = level_starts(chains // 2, np.array([largest]))
        if not factors.allowed.all():
            choices = np.argsort(~factors.allowed, axis=1, kind="stable").astype(factors.dtype)
            for row in position:
                wrong = np.flatnonzero(~factors.allowed[np.arange(len(row)), row])
                row[wrong] = choices[wrong, rng.integers(factors.counts[wrong])]
        return starts


class Field:
    """The terms of a state are the sum of its finite log potentials, and minus the number of zeros that it breaks."""

    blank_tuning = None

    def __init__(self, density: FieldDensity) -> None:
        self.density, self._factors = density, density.factors
        factors = self._factors
        self.is_free = factors.counts > 1
        self.first_aid = "blocks" * (factors.has_zeros and "blocks" in self.aids)

    @property
    def _potts(self) -> tuple[clusters.Bonds, float] | None:
        return self._factors.lowered("bonds", lambda: potts.bonds_of(self._factors))

    @cached_property
    def _colours(self) -> np.ndarray | None:
        if not (is_on_gpu() and len(self.is_free) >= FEWEST_COLOURED and (found := self._potts)):
            return None
        return self._factors.lowered("colours", lambda: colours_of(potts.matrix_of(found[0])))

    @property
    def _plain(self) -> tuple[tables.Script, float]:
        return self._factors.lowered("script", lambda: tables.plain_script(self._factors))

    @cached_property
    def aids(self) -> tuple[str, ...]:
        factors = len(self.is_free) + sum(len(group.scopes) for group in self._factors.groups)
        has_clusters = bool(self._potts and self._colours is None and clusters.clusters_pay(self._potts[0]))
        return ("clusters",) * has_clusters + ("blocks",) * bool(factors <= blocks.MOST_FACTORS and self.is_free.any())

    def _is_potts(self, aid: str) -> bool:
        return aid != "blocks" and self._potts is not None

    def moves(self, aid: str, tuning: Any, rungs: int, tallies: bool) -> Moves:
        count, k = self._factors.unary.shape
        if self._potts and self._is_potts(aid):
            bonds, _ = self._potts
            fits = rungs == 1 or 0 < rungs * (count * k + 2 * len(bonds.edges)) <= _MOST_WEIGHTS
            multiplies = fits and self._factors.lowered("multiplies", lambda: potts.can_multiply(bonds))
            is_coloured, are_weights = self._colours is not None, multiplies and rungs == 1

            def make_rows() -> tuple[potts.Rows, ...]:
                logs = potts.rows_of(bonds, self.is_free, self._colours)
                return potts.weighed(logs, np.ones(1)) if are_weights else logs

            rows = self._factors.lowered(("rows", are_weights, is_coloured), make_rows)
            each = (len(bonds.edges) / 2 + count * (0.5 if multiplies else 2)) * (1 if k == 2 else k / 2)
            cost = (each + len(bonds.edges) / 2 * (rungs > 1)) / (20 if is_coloured else 1)
            form, data = potts.Potts(k, multiplies, bool(aid), tallies, is_coloured), potts.Network(rows, bonds)
            return Moves(form, data, cost + 15 * (len(bonds.edges) + count) * bool(aid))
        script, room, is_exact = self._factors.lowered("blocks", self._blocks) if aid else (self._plain[0], 0, False)
        form_of_tables = tables.Tables(len(self._plain[0].layout.offsets), k, room, tallies)
        return Moves(form_of_tables, script, tables.cost_of(script), is_exact=is_exact)

    def _blocks(self) -> tuple[tables.Script, int, bool]:
        plain, _ = self._plain
        chosen = blocks.choose_blocks(
            np.flatnonzero(self.is_free).tolist(), tables.scopes_of(plain), plain.sizes.tolist()
        )
        return *tables.block_script(plain, chosen), len(chosen) == 1

    @cached_property
    def ranges(self) -> np.ndarray:
        """Of the finite entries of each table that is not flat."""
        found = []
        for each in (self._factors.unary, *(group.scaled() for group in self._factors.groups)):
            flat = each.reshape(len(each), -1)
            found.append(flat.max(axis=1) - flat.min(axis=1, where=flat > -np.inf, initial=np.inf))
        ranges = np.concatenate(found)
        return ranges[ranges > 0] if (ranges > 0).any() else np.ones(1)

    def weights(self, warmth: np.ndarray) -> np.ndarray:
        """Even the reference has a little of the first term, so that a value that is ruled out stays so."""
        widest = max(1.0, self.ranges.max()) if self._factors.has_zeros else 0.0
        return np.column_stack([np.maximum(warmth, 1e-300), widest * warmth / (1 - warmth + 1 / _FIRM)])

    def _constant(self, aid: str) -> float:
        return self._potts[1] if self._potts and self._is_potts(aid) else self._plain[1]

    def log_reference(self, aid: str) -> float:
        return self._constant(aid) + float(np.log(self._factors.counts).sum())

    def log_density(self, aid: str, terms: np.ndarray) -> np.ndarray:
        return np.where(terms[..., 1] < 0, -np.inf, terms[..., 0] + self._constant(aid))

    def states(self, position: np.ndarray, lp: np.ndarray) -> np.ndarray:
        return position

    def blank_notes(self, aid: str, chains: int, tallies: bool) -> np.ndarray:
        count, k = self._factors.unary.shape
        shape = (count * k,) if not self._is_potts(aid) else (count,) if k == 2 else (count, k)
        return np.zeros(
            (chains, *(shape if tallies else (0,))), float if chains * count * k <= _MOST_PRECISE else np.float32
        )

    def shares(self, tallies: np.ndarray, sweeps: int) -> np.ndarray:
        """One chain's marginals `(variable, value)`, from its notes."""
        sums = tallies.reshape(len(self.is_free), -1).astype(float)
        if sums.shape[1] < self._factors.unary.shape[1]:
            sums = np.hstack([sweeps - sums, sums]).clip(0)
        sums[~self.is_free] = self._factors.allowed[~self.is_free]
        return sums / (sums @ np.ones(sums.shape[1]))[:, None]

    def retune(self, tuning: Any, notes: Any, window: np.ndarray) -> tuple[Any, bool]:
        return tuning, True

    def set_learning(self, tuning: Any, is_on: bool, may_hold: bool) -> Any:
        return tuning

    def other_modes(self, tuning: Any, state: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        return state[None][:0]

    def has_walls(self, notes: Any) -> bool:
        return self._factors.has_zeros

    def account(self, before: Any, after: Any, sweeps: int) -> None:
        self.density.evaluations += sweeps * int(np.count_nonzero(self.is_free))

    def problems(self, notes: Any) -> list[Problem]:
        return []

    def describe(self, aid: str) -> list[str]:
        return [f"{aid.removesuffix('s')} moves"] * bool(aid)
