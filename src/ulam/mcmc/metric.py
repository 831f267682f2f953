"""The metric, as a linear change from whitened to free coordinates, and its estimate from draws and gradients.

The estimate minimises the Fisher divergence from a standard normal. For a Gaussian it is exact from any cloud of
points, however little of the distribution they cover, which is why warm-up can be short.
"""

from typing import Any, NamedTuple

import numpy as np
from jax import Array, lax

_BLOCK = 4  # directions that one pass over a vector handles
_LARGEST_DENSE = 512
_LARGEST_LOW_RANK = 64


class Metric(NamedTuple):
    """free = scale · (I + Σ gain · direction directionᵀ) whitened, for orthonormal directions.

    No direction makes it diagonal, a few low-rank, and all dense. One compiled kernel serves all three.
    """

    scale: Any  # (size,)
    directions: Any  # (blocks, _BLOCK, size), padded with zeros
    gains: Any  # (blocks, _BLOCK)
    rank: Any

    @staticmethod
    def of(scale: np.ndarray, directions: np.ndarray | None = None, stretches: np.ndarray | None = None) -> Metric:
        size = len(scale)
        room = -(-_largest_rank(size) // _BLOCK) * _BLOCK
        padded, gains, rank = np.zeros((room, size)), np.zeros(room), 0
        if directions is not None and stretches is not None:
            rank = len(directions)
            padded[:rank], gains[:rank] = directions, stretches - 1
        return Metric(scale, padded.reshape(-1, _BLOCK, size), gains.reshape(-1, _BLOCK), np.int64(rank))

    def velocity(self, momentum: Array) -> Array:
        return self.scale * self._stretch(momentum)

    def force(self, gradient: Array) -> Array:
        return self._stretch(self.scale * gradient)

    def _stretch(self, vector: Array) -> Array:
        def block(k: Array, vector: Array) -> Array:
            directions, gains = (lax.dynamic_index_in_dim(x, k, keepdims=False) for x in (self.directions, self.gains))
            return vector + (gains * (directions @ vector)) @ directions

        return lax.fori_loop(0, lax.div(self.rank + (_BLOCK - 1), _BLOCK), block, vector)

    def spread(self, whitened: np.ndarray) -> np.ndarray:
        """Rows of whitened coordinates, in free ones."""
        return self.scale * self._stretch_rows(whitened)

    def _stretch_rows(self, rows: np.ndarray) -> np.ndarray:
        directions = self.directions.reshape(-1, len(self.scale))[: self.rank]
        return rows + (rows @ directions.T * self.gains.ravel()[: self.rank]) @ directions

    def is_near(self, other: Metric) -> bool:
        """Whether the scales, and the longest stretch, are within a factor of 3 of the other's."""
        longest = (1 + self.gains.max()) / (1 + other.gains.max())
        return bool((abs(np.log(np.append(self.scale / other.scale, longest))) < np.log(3)).all())

    def stiffness(self, gradients: np.ndarray) -> np.ndarray:
        """How much each chain's force varies over gradients `(chain, draw, size)`. Steps go inversely with it."""
        with np.errstate(all="ignore"):
            forces = self._stretch_rows((gradients - gradients.mean(axis=1, keepdims=True)) * self.scale)
            return np.sqrt(np.einsum("ijk,ijk->i", forces, forces))

    def __str__(self) -> str:
        if not self.rank:
            return "diagonal metric"
        return "dense metric" if 2 * self.rank > len(self.scale) else f"low-rank metric (rank {self.rank})"


def _largest_rank(size: int) -> int:
    return size if size <= _LARGEST_DENSE else _LARGEST_LOW_RANK


def draws_for_dense(size: int) -> float:
    """The distinct draws that it takes to estimate every direction."""
    return 3 * size if size <= _LARGEST_DENSE else np.inf


def estimate(positions: np.ndarray, gradients: np.ndarray, old: Metric) -> Metric:
    """A new metric from arrays `(chain, draw, size)`. Only movement within chains counts, not the gaps between them."""
    # How far a scale may exceed the spread seen so far, which in a short window is much less than the whole.
    headroom = 1.5 + 50 / positions.shape[1]
    with np.errstate(all="ignore"):
        x, g = _deviations(positions / old.scale), _deviations(gradients * old.scale)
        x_sd, g_sd = (np.sqrt(np.einsum("ij,ij->j", a, a) / len(a)) for a in (x, g))
        # A smooth density has x_sd · g_sd ≥ 1. Where it is flat or linear the gradient says nothing, and the scale
        # follows the spread of the draws instead.
        factor = np.fmin(np.sqrt(x_sd / g_sd), headroom * x_sd)
        factor = np.where((factor > 0) & (factor < np.inf), factor, 1.0)
        scale = old.scale * factor
        x, g = x / factor, g * factor
    if len(scale) == 1 or not (x_sd.all() and np.isfinite(x_sd + g_sd).all()):
        return Metric.of(scale)
    independent = int((positions[:, 1:] != positions[:, :-1]).any(axis=2).sum())
    if independent >= draws_for_dense(len(scale)):
        stretches, directions = _stretches(x, g, headroom)
        bulk = stretches[len(stretches) // 2]
        # The nearer the density is to a Gaussian, the smaller the stretches that stand out from chance.
        misfit = np.mean((x @ directions / stretches + g @ directions * stretches) ** 2)
        chance = 3 * np.sqrt(misfit * len(scale) / independent) if len(scale) <= _LARGEST_LOW_RANK else np.inf
    else:
        # One half of the draws nominates directions and the other measures them, so that noise cannot pass for shape.
        half = len(x) // 2
        basis = _candidates(x[:half], g[:half], old, min(_LARGEST_LOW_RANK, independent // 24))
        if not 0 < basis.shape[1] < len(scale) or not x[half:].any():
            return Metric.of(scale)
        x, g, chance = x[half:], g[half:], np.inf
        stretches, directions = _stretches(x @ basis, g @ basis, headroom)
        directions = basis @ directions
        x_rest, g_rest = (np.linalg.norm(a - a @ basis @ basis.T) for a in (x, g))
        bulk = min(np.sqrt(x_rest / g_rest), 1.0) if x_rest and g_rest else 1.0
    # The stretch that most directions share goes into the scale, so that only the exceptions need a direction.
    scale, stretches = scale * bulk, stretches / bulk
    # A direction costs a pass over the vector, which in few dimensions is nothing.
    least = np.clip(chance, 0.03, np.log(1.1 if len(scale) <= 8 else 2**0.5))
    strength = abs(np.log(stretches))
    kept = np.argsort(-strength)[: min(_largest_rank(len(scale)), np.count_nonzero(strength > least))]
    return Metric.of(scale, directions.T[kept], stretches[kept])


def from_draws(positions: np.ndarray, old: Metric) -> Metric:
    """The same without gradients: the covariance, but for directions that chance alone could have stretched so."""
    x = _deviations(positions / old.scale)
    sd = np.sqrt(np.einsum("ij,ij->j", x, x) / len(x))
    scale, chance = old.scale * np.where(sd > 0, sd, 0.01), np.sqrt(3 * len(sd) / len(x))
    if chance > 0.7 or not sd.all():
        return Metric.of(scale)
    _, lengths, directions = np.linalg.svd(x / sd / np.sqrt(len(x)), full_matrices=False)
    kept = np.flatnonzero(abs(lengths - 1) > chance)[: _largest_rank(len(sd))]
    return Metric.of(scale, directions[kept], np.maximum(lengths[kept], 1e-7))


def _deviations(values: np.ndarray) -> np.ndarray:
    """Rows about their chain's mean. A chain that is far wilder than the others is scaled down to their level."""
    deviations = values - values[:, :1]  # Exactly zero for a constant, which subtracting a rounded mean is not.
    deviations -= deviations.mean(axis=1, keepdims=True)
    sizes = np.sqrt(np.einsum("ijk,ijk->i", deviations, deviations))
    if (moved := np.sort(sizes[sizes > 0])).size:
        deviations *= np.fmin(1.0, 2 * moved[len(moved) // 2] / sizes)[:, None, None]
    return deviations.reshape(-1, values.shape[-1])


def _stretches(x: np.ndarray, g: np.ndarray, headroom: float) -> tuple[np.ndarray, np.ndarray]:
    """The square roots of the eigenvalues, and the eigenvectors, of the S that solves S Cov(g) S = Cov(x)."""
    values, vectors = np.linalg.eigh(x.T @ x / len(x))
    root = vectors * np.sqrt(np.maximum(values, 1e-14 * values[-1]))
    whitened = g @ root
    values, vectors = np.linalg.eigh(whitened.T @ whitened / len(g))
    directions, stretches, _ = np.linalg.svd(root @ (vectors * np.maximum(values, headroom**-4) ** -0.25))
    return stretches, directions


def _candidates(x: np.ndarray, g: np.ndarray, old: Metric, count: int) -> np.ndarray:
    """An orthonormal basis for the directions in use, and those in which draws or gradients vary most."""
    columns = [old.directions.reshape(-1, len(old.scale))[: min(old.rank, count)].T]
    spacing = -(-len(x) // 512)  # More rows would add little but the cost of the eigenvectors.
    for rows in (x[::spacing], g[::spacing]) if count else ():
        columns.append(rows.T @ np.linalg.eigh(rows @ rows.T)[1][:, -count:])
    return np.linalg.qr(np.hstack(columns))[0]
