"""Denoise an image of a few labels. Neighbours tend to agree, and a wrong pixel shows any other label alike."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from ulam.core.errors import Problem
from ulam.core.estimate import Estimate
from ulam.fields.factors import Factors, Group
from ulam.gibbs import estimates
from ulam.integration.goal import Goal

_TINY = 256  # pixels, up to which the sampler tunes itself as for any field
_WORK = 2e9  # updates times labels, for an image of any size
_LEAST_SWEEPS, _MOST_SWEEPS = 60, 30_000
_TILE, _HALO = 1 << 21, 24  # pixels times labels at a time; and the pixels that a tile looks beyond its edges
_PIECE, _PIECES = 64, 16  # the side and the number of the pieces from which the strength is estimated
_STRENGTHS = np.geomspace(0.1, 2.4, 23)
_LEAST_NOISE = 1e-4
_REACH, _FLATTEST = 7, 0.25  # the side of a pixel's surroundings, and the share of the pixels that tell the noise
_UNSURE = 0.1


def field_of(labels: np.ndarray, count: int, noise: float, strength: float) -> Factors:
    """For images `(piece, height, width)` of label numbers."""
    pixels = np.arange(labels.size, dtype=np.int32).reshape(labels.shape)
    pairs = (pixels[..., :-1], pixels[..., 1:]), (pixels[:, :-1], pixels[:, 1:])
    edges = np.vstack([np.stack(pair, axis=-1).reshape(-1, 2) for pair in pairs])
    with np.errstate(divide="ignore"):
        unary = np.log(_channel(count, noise))[labels.ravel()]
    prior = Group(edges, strength * (2 * np.eye(count)[None] - 1))
    return Factors(np.full(labels.size, count), unary, (prior,) if len(edges) else ())


def _channel(count: int, noise: float) -> np.ndarray:
    return np.where(np.eye(count, dtype=bool), 1 - noise, noise / (count - 1))


def noise_of(labels: np.ndarray, count: int) -> float:
    """How often a pixel differs from its surroundings, where those are flattest. Its own noise has no say in that.

    The prior has specks of its own, and real pictures have next to none, so a fit of the model would put it too low.
    """
    from scipy.ndimage import uniform_filter

    most, is_alone = np.zeros(labels.shape, np.float32), np.zeros(labels.shape, bool)
    for label in range(count):
        shows = labels == label
        votes = np.rint(_REACH**2 * uniform_filter(shows.astype(np.float32), _REACH, mode="constant")) - shows
        np.copyto(is_alone, ~shows, where=votes > most)
        np.maximum(most, votes, out=most)
    # A margin or a mask has no noise. Where there is noise, surroundings with a speck in them serve as well.
    around = np.rint(_REACH**2 * uniform_filter(np.ones(labels.shape, np.float32), _REACH, mode="constant")) - 1
    if not (is_telling := most < around).any():
        return float(is_alone.mean()) if labels.size > 1 else 0.0
    flattest = is_alone[is_telling & (most >= np.quantile(most[is_telling], 1 - _FLATTEST))]
    return min(float(flattest.mean()), 0.9 * (1 - 1 / count))


def strength_of(labels: np.ndarray, count: int, noise: float, rng: np.random.Generator) -> float:
    """The one under which the rest of the image best predicts each noisy pixel.

    Real pictures do not follow the prior, and this suits them better than the likelihood does.
    """
    pieces, seed, noise = _pieces(labels, count, rng), rng.integers(2**63), max(noise, _LEAST_NOISE)

    def score(strength: float) -> float:
        field = field_of(pieces, count, noise, strength)
        shares = estimates.rough_marginals(field, 8, 16, np.random.default_rng(seed)).value
        shown = np.take_along_axis(shares, pieces.reshape(-1, 1), axis=1)
        # Without its own evidence, a pixel's odds are its posterior's over its likelihood's.
        return -np.log(shown / (1 - noise) + (1 - shown) * (count - 1) / noise).mean()

    scores, best = dict[int, float](), len(_STRENGTHS) // 2 + 2
    for step in (2, 1):
        while untried := [k for k in (best, best + step, best - step) if 0 <= k < len(_STRENGTHS) and k not in scores]:
            scores[untried[0]] = score(_STRENGTHS[untried[0]])
            best = max(scores, key=scores.__getitem__)
    return float(_STRENGTHS[best])


def _pieces(labels: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    most = max(2, 4 * _PIECES // max(4, count))
    if labels.size <= most * _PIECE**2:
        return labels[None]
    shape = np.minimum(labels.shape, _PIECE)
    corners = rng.integers(labels.shape - shape + 1, size=(4 * most, 2))
    pieces = np.array([labels[top : top + shape[0], left : left + shape[1]] for top, left in corners])
    # From blank to busy, so that a few pieces stand for the whole.
    return pieces[np.argsort((pieces[:, 1:] != pieces[:, :-1]).sum(axis=(1, 2)), kind="stable")[3::4]]


def posterior(
    labels: np.ndarray, count: int, noise: float, strength: float, goal: Goal, rng: np.random.Generator
) -> Estimate:
    """The chances `(height, width, label)`. A large image gets a set amount of work, and no more unless it needs it."""
    value, error = np.empty((2, *labels.shape, count))
    sweeps, evaluations, problems = (
        int(np.clip(_WORK / (16 * value.size), _LEAST_SWEEPS, _MOST_SWEEPS)),
        0,
        list[Problem](),
    )
    tiles = list(itertools.product(*_cuts(labels.shape, count)))
    for done, ((rows, kept_rows), (columns, kept_columns)) in enumerate(tiles):
        tile = labels[rows, columns]
        field = field_of(tile[None], count, noise, strength)
        if labels.size <= _TINY:
            part = estimates.marginals(field, goal, rng)
            problems += part.problems
        else:
            part = estimates.rough_marginals(field, 16, 2 * sweeps // 3, rng, goal.atol or 0)
        for whole, each in ((value, part.value), (error, part.error)):
            whole[rows, columns][kept_rows, kept_columns] = each.reshape(*tile.shape, count)[kept_rows, kept_columns]
        evaluations += part.evaluations
        goal.report("Denoising", done + 1, len(tiles))
    if (
        labels.size > _TINY
        and (unsure := np.mean(error[..., 0] > _UNSURE if count == 2 else error.max(axis=2) > _UNSURE)) > 0.01
    ):
        message = (
            f"The chains froze apart in {unsure:.0%} of the pixels, whose probabilities have errors above {_UNSURE}. "
            "Lower strength, or leave it out."
        )
        problems.append(Problem("not_mixed", message))
    return Estimate(value, error, evaluations, tuple(problems), freedom=part.freedom)


def _cuts(shape: tuple[int, ...], count: int) -> Iterator[list[tuple[slice, slice]]]:
    """Along each axis, where the tiles lie, and what to keep of each. All have one size, and so share their code."""
    side = max(4 * _HALO, math.isqrt(_TILE // count))
    for length in shape:
        tiles = 1 if length <= side or math.prod(shape) * count <= _TILE else -(-length // (side - 2 * _HALO))
        size = min(length, -(-length // tiles) + 2 * _HALO)
        starts = np.linspace(0, length - size, tiles).astype(int).tolist()
        yield [(slice(start, start + size), slice(_HALO * (start > 0), None)) for start in starts]
