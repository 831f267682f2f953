"""A law with heavy tails on free coordinates. It is a chart, and a proposal."""

import math
from typing import Any, NamedTuple

import numpy as np

from ulam.core.space import Space
from ulam.engine.random import box_muller
from ulam.integration.climbing import inverse
from ulam.integration.product import Placed, Product
from ulam.stats.weights import log_sums

_LEAST_BASE, _LEAST_SKIRT, _LEAST_PART = 0.03, 0.08, 0.01
_STRETCH = 0.35


class Mixture(NamedTuple):
    """Each part is a Gaussian core and a Cauchy skirt of one shape. The base covers whatever they miss."""

    base: Product
    centres: Any
    factors: Any
    inverses: Any
    log_volumes: Any
    shares: Any  # of the first core, the first skirt, and so on, and last of the base

    @staticmethod
    def of(base: Product, centres: np.ndarray, factors: np.ndarray, masses: np.ndarray, rest: float) -> Mixture:
        """`masses` has a row for each part, with its core's and its skirt's. `rest` is the base's."""
        parts = np.maximum(masses.sum(axis=1) / (masses.sum() + rest), _LEAST_PART / max(1, len(masses) / 8))
        skirts = np.maximum(masses[:, 1] / (masses.sum(axis=1) + 1e-300), _LEAST_SKIRT)
        shares = np.append(np.column_stack([1 - skirts, skirts]) * parts[:, None], rest / (masses.sum() + rest))
        shares[-1] = max(shares[-1], _LEAST_BASE)
        # Shares that are whole numbers of Sobol's cells cut none of them.
        cells = 256 if len(parts) <= 4 else 4096
        counts = 1 + np.diff(np.round(np.cumsum(shares) / shares.sum() * (cells - len(shares))), prepend=0)
        return Mixture(base, centres, factors, inverse(factors), np.linalg.slogdet(factors)[1], counts / cells)

    @property
    def size(self) -> int:
        """Of the cube. Its first axis picks a term, and the rest make normals, with one to spare for a skirt."""
        return 3 + self.base.size // 2 * 2

    def widened(self) -> Mixture:
        """Weights that die away in the tails are safer than even ones, and suit quasi-random points better."""
        stretch = 1 + _STRETCH / math.sqrt(size := self.base.size)
        return self._replace(
            factors=self.factors * stretch,
            inverses=self.inverses / stretch,
            log_volumes=self.log_volumes + size * math.log(stretch),
        )

    def _picks(self, u: Any) -> Any:
        """For each term, whether it is the one that places the point."""
        ends = u.__array_namespace__().cumsum(self.shares)
        return (u[..., :1] >= ends - self.shares) & (u[..., :1] < ends)

    def free(self, space: Space, u: Any) -> Any:
        xp, size, picks = u.__array_namespace__(), self.base.size, self._picks(u)
        normals = box_muller(u[..., 1 : 2 + size // 2], u[..., 2 + size // 2 :])
        is_skirt = picks[..., 1::2].any(axis=-1, keepdims=True)
        z = normals[..., :size] * xp.where(is_skirt, 1 / abs(normals[..., size : size + 1]), 1.0)
        each = self.centres + xp.tensordot(z, self.factors, (-1, 2))
        own = xp.where((picks[..., :-1:2] | picks[..., 1::2])[..., None], each, 0.0).sum(axis=-2)
        return xp.where(picks[..., -1:], self.base.free(space, u[..., 1 : 1 + size]), own)

    def radii(self, free: Any) -> Any:
        """The squared distance from each part, in its own frame."""
        z = free.__array_namespace__().einsum(
            "...kj,kij->...ki", free[..., None, :] - self.centres, self.inverses, optimize=True
        )
        return (z * z).sum(axis=-1)

    def logs(self, space: Space, free: Any, radii: Any) -> Any:
        """The terms of the density, along a last axis in the order of `shares`."""
        xp, size = free.__array_namespace__(), self.base.size
        core = -radii / 2 - size / 2 * math.log(2 * math.pi)
        skirt = math.lgamma((size + 1) / 2) - (size + 1) / 2 * (math.log(math.pi) + xp.log1p(radii))
        parts = (xp.stack([core, skirt], axis=-1) - self.log_volumes[:, None]).reshape(*free.shape[:-1], -1)
        return xp.concatenate([parts, self.base.log_base(space, free)[..., None]], axis=-1) + xp.log(self.shares)

    def log_density(self, space: Space, free: Any) -> Any:
        return log_sums(self.logs(space, free, self.radii(free)))

    def place(self, space: Space, u: Any) -> Placed:
        """The terms share the integrand by their squares (Veach and Guibas, 1995).

        That leaves the skirts next to nothing of what a core covers well.
        """
        point, log_jacobian = space.constrain(free := self.free(space, u))
        logs = self.logs(space, free, self.radii(free))
        own = u.__array_namespace__().where(self._picks(u), logs, 0.0).sum(axis=-1)
        return Placed(point, 1.0, log_jacobian + own - log_sums(2 * logs))
