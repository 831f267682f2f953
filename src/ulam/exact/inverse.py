"""The inverse of a distribution function, as polynomials of degree 5 behind a guide table.

The method is that of Derflinger, Hörmann and Leydold (2010), fitted to panels, so that it needs no more calls.
"""

from functools import cache, reduce
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from ulam.engine import Batched, random
from ulam.engine.batch import requested_engine
from ulam.exact.panels import Panels, at

_U_ERROR = 3e-11  # at the points tested, which leaves room for those between them and for the panels' own error
_NODES = (1 - np.cos(np.linspace(0, np.pi, 6))) / 2
_GUIDE_BITS, _CUBIC_BITS = 13, 13
_GUIDES, _CUBICS = 1 << _GUIDE_BITS, 1 << _CUBIC_BITS
_MOST_PIECES = 1 << 17
_STREAK = 256  # draws that a lane makes in a row


class Table(NamedTuple):
    """Eight numbers for each piece: its first u, one over its mass, and its coefficients. Spare ones start beyond 1."""

    pieces: Any
    guide: Any  # where in `pieces` to begin, for each of many equal steps of u
    limits: Any

    def quantiles(self, u: Any) -> Any:
        """Of a NumPy array, or within a kernel, of one number."""
        xp = u.__array_namespace__()
        if xp is np:
            start, scale, *terms = self.pieces.reshape(-1, 8)[np.searchsorted(self.pieces[::8], u, side="right") - 1].T
        else:
            step, _ = random.cell(u, _GUIDE_BITS)
            place = lax.while_loop(lambda k: _pick(self.pieces, k + 8) <= u, lambda k: k + 8, _pick(self.guide, step))
            start, scale, *terms = lax.dynamic_slice(self.pieces, (place,), (8,), allow_negative_indices=False)
        return xp.clip(_polynomial(terms, (u - start) * scale), self.limits[0], self.limits[1])

    def cubics(self) -> np.ndarray:
        """For each of many equal steps of u, a cubic that is as good, or else NaN. Those need no search."""
        tests = (1 - np.cos(np.linspace(0, np.pi, 7))) / 2
        x = self.quantiles(np.minimum((np.arange(_CUBICS)[:, None] + tests) / _CUBICS, 1).ravel()).reshape(_CUBICS, -1)
        with np.errstate(all="ignore"):
            rises = x - x[:, :1]
            terms = rises[:, ::2] @ np.linalg.inv(np.vander(tests[::2], increasing=True)).T
            misfits = abs(terms @ np.vander(tests, 4, increasing=True).T - rises).max(axis=1)
        misfits = np.maximum(misfits, np.spacing(abs(x[:, 0])))  # Coarse floats can fit by chance.
        terms[:, 0] = x[:, 0]
        fits = (misfits < _U_ERROR * _CUBICS * rises[:, -1]) & (x[:, 0] > self.limits[0]) & (x[:, -1] < self.limits[1])
        return np.where(fits[:, None], terms, np.nan).ravel()

    def sample(self, cubics: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
        """On lanes, each of which has a stream of its own."""
        seeds = rng.integers(2**64, size=(8 * -(-count // (8 * _STREAK)), 4), dtype=np.uint64)
        return _sampler(len(self.pieces), requested_engine()).jumbled((self, cubics), seeds)[:count]


def _polynomial(terms: Any, s: Any) -> Any:
    return reduce(lambda total, term: total * s + term, terms[::-1])


def _pick(array: Any, index: Any) -> Any:
    return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)


@cache
def _sampler(length: int, engine: str) -> Batched:
    def streak(shared: tuple[Table, Any], seed: Any) -> Any:
        table, cubics = shared

        def draw(state: Any, _: None) -> tuple[Any, Any]:
            state, u = random.next_uniform(state)
            step, s = random.cell(u, _CUBIC_BITS)
            x = _polynomial([_pick(cubics[k:], 4 * step) for k in range(4)], s)
            return state, lax.cond(jnp.isnan(x), table.quantiles, lambda _: x, u)

        return lax.scan(draw, jnp.unstack(seed), length=_STREAK)[1]

    example = Table(np.zeros(length), np.zeros(_GUIDES, np.int32), np.zeros(2))
    return Batched(streak, (example, np.zeros(4 * _CUBICS)), np.zeros((1, 4), np.uint64), engine=engine)


def fit(panels: Panels, log_z: float, limits: tuple[float, float]) -> Table:
    """Split each panel into pieces on which a polynomial in u meets the tolerance."""
    panels = panels.take(panels.log_masses() > log_z - 37)
    integrals = panels.integrals() * np.exp(panels.unit - log_z)[:, None]
    owner = np.arange(len(integrals))
    start, width, done = -np.ones(len(owner)), np.full(len(owner), 2.0), []
    while len(owner):
        series = integrals[owner]
        masses = at(series, start[:, None] + width[:, None] * _NODES)
        mass = masses[:, -1] - masses[:, 0]
        s = (masses - masses[:, :1]) / mass[:, None]
        terms, tests = _through(s), (s[:, 1:] + s[:, :-1]) / 2
        reached = np.polynomial.polynomial.polyval(tests.T, terms.T, tensor=False).T
        errors = at(series, start[:, None] + width[:, None] * reached) - masses[:, :1] - tests * mass[:, None]
        is_ordered = ((reached > _NODES[:-1]) & (reached < _NODES[1:])).all(axis=1)
        fits = is_ordered & (abs(errors).max(axis=1) < _U_ERROR)
        terms[~fits] = [0, 1, 0, 0, 0, 0]
        is_done = fits | ~(mass > _U_ERROR) | (width * panels.half[owner] < np.spacing(abs(panels.low[owner])) / 4)
        is_done |= len(owner) > _MOST_PIECES  # Only a function that is mostly noise needs so many.
        done.append([column[is_done & (mass > 0)] for column in (owner, start, width, mass, terms)])
        # The error falls with the sixth power of the width.
        counts = np.clip(np.nan_to_num(1.2 * (abs(errors).max(axis=1) / _U_ERROR) ** (1 / 6), nan=4) + 1, 2, 8)
        counts = counts.astype(int) * ~is_done
        owner, start, width = (np.repeat(column, counts) for column in (owner, start, width / counts))
        start = start + width * (np.arange(len(owner)) - np.repeat(np.cumsum(counts) - counts, counts))
    owner, start, width, mass, terms = map(np.concatenate, zip(*done))
    terms *= (width * panels.half[owner])[:, None]
    terms[:, 0] = panels.low[owner] + panels.half[owner] * (1 + start)
    order = np.lexsort((start, owner))
    return _laid_out(mass[order] / mass.sum(), terms[order], limits)


def _through(s: np.ndarray) -> np.ndarray:
    """For each row, the coefficients of the polynomial that takes its values to the nodes, by divided differences."""
    differences = np.tile(_NODES, (len(s), 1))
    for k in range(1, 6):
        differences[:, k:] = (differences[:, k:] - differences[:, k - 1 : -1]) / (s[:, k:] - s[:, :-k])
    for k in range(4, -1, -1):
        differences[:, k:-1] -= s[:, k, None] * differences[:, k + 1 :]
    return differences


def _laid_out(masses: np.ndarray, terms: np.ndarray, limits: tuple[float, float]) -> Table:
    # Few lengths of table mean few kernels to compile.
    rows = np.full((max(2048, 4 ** -(-len(masses).bit_length() // 2)), 8), 2.0)
    edges = np.append(0, np.cumsum(masses[:-1]))
    rows[: len(masses)] = np.column_stack([edges, 1 / np.maximum(masses, np.diff(edges, append=1)), terms])
    guide = np.searchsorted(edges, np.arange(_GUIDES) / _GUIDES, side="right") - 1
    return Table(rows.ravel(), 8 * guide.astype(np.int32), np.array(limits))
