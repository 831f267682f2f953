"""Fit a guide to a window of draws: try ways to straighten and to cover it, and keep the one that predicts it best.

Whatever is fitted to the draws is judged on chains that it has not seen. A quadratic fitted to the values of the log
density competes too, and near a Gaussian it wins long before the draws could.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ulam.mcmc.ensemble import bends, edges, parts, quadratic, warps
from ulam.mcmc.ensemble.bends import Bend
from ulam.mcmc.ensemble.moves import Bends, Edges, Guide, Parts, Warp
from ulam.mcmc.ensemble.parts import GAUSSIAN, Part

_MOST_POINTS = 4096
_EXACT = 0.1  # a misfit in the log density
_WIDE_FREEDOM, _WIDE_STRETCH = 3, 1.3
_LEAST_SAFETY, _SAFETY = 0.04, 0.15  # the weight of the wide parts, beside a perfect fit and any other


class Evidence(NamedTuple):
    draws: np.ndarray  # (chain, draw, size)
    points: np.ndarray  # more points, near the draws
    values: np.ndarray  # their log densities
    weights: np.ndarray  # how much each counts
    is_open: bool = False  # whether next to no proposal met a wall, which values cannot tell of


class _Shape(NamedTuple):
    """A guide about the origin, without its wide parts."""

    parts: list[Part]
    shears: list[Bend]
    warp: Warp | None = None
    safety: float = _SAFETY
    walls: Edges | None = None


class _Candidate(NamedTuple):
    scores: np.ndarray  # the mean log density of each chain that was held out
    shape: Callable[[], _Shape]  # fitted to all chains


def gaussian(centre: np.ndarray, factor: np.ndarray) -> Guide:
    part = Part(0 * centre, factor, GAUSSIAN)
    return _assembled(centre, _Shape([part], [], safety=_LEAST_SAFETY), part)


def of_parts(whole: Part, pieces: list[Part], shears: list[Bend], room: int) -> Guide:
    """With `room` for so many pieces, which lie in the coordinates that `shears` straighten."""
    origin = whole.mean
    raw, *centred = (part._replace(mean=part.mean - origin) for part in (whole, *pieces))
    shears = [bend._replace(level=bend.level - bend.across @ origin) for bend in shears]
    return _assembled(origin, _Shape(centred, shears), raw, room)


def evidence(draws: np.ndarray, lp: np.ndarray, points: np.ndarray, values: np.ndarray) -> Evidence:
    """Points count less the further they lie below the draws' `lp`."""
    chains, length, size = draws.shape
    draws = draws[:, :: -(-chains * length // _MOST_POINTS)]
    if chains < 4:  # Pieces of chains must do for holding out.
        draws = draws[:, draws.shape[1] % 4 :].reshape(4 * chains, -1, size)
    depths = np.maximum(np.quantile(lp, 0.1) - values, 0) / (2 + math.sqrt(size))
    return Evidence(draws, points[depths < 10], values[depths < 10], 1 / (1 + depths[depths < 10] ** 4))


def fit(seen: Evidence, old: Guide, rng: np.random.Generator, flexible: bool) -> Guide | None:
    """None if too few draws moved. Only a `flexible` guide is warped or bent, or has several parts."""
    size = seen.draws.shape[2]
    if (distinct := int((seen.draws[:, 1:] != seen.draws[:, :-1]).any(axis=2).sum())) < 8:
        return None
    flat = seen.draws.reshape(-1, size)
    low, high = edges.find(flat, old.origin + old.edges.low, old.origin + old.edges.high, seen.is_open)
    # Distances from a wall keep all their digits if it is the origin.
    nearer = np.where(abs(low) < abs(high), low, high)
    origin = np.where(np.isfinite(nearer), nearer, flat[0] + (flat - flat[0]).mean(axis=0))
    seen = seen._replace(draws=seen.draws - origin, points=seen.points - origin)
    held_out = (np.arange(len(seen.draws)) + rng.integers(3)) % 3 == 0
    fitting = _Fitting(held_out, distinct, old.parts.factor[0], rng, flexible and size <= quadratic.LARGEST)
    try:
        raw = fitting.moments(seen.draws.reshape(-1, size))
        if not np.isfinite(nearer).any():
            return _assembled(origin, fitting.shape(seen), raw)
        walls = edges.fit(flat - origin, low - origin, high - origin)
        with np.errstate(all="ignore"):
            (draws, _), (points, log_jacobians) = walls.opened(seen.draws), walls.opened(seen.points)
        inside = np.isfinite(log_jacobians)
        opened = Evidence(draws, points[inside], (seen.values - log_jacobians)[inside], seen.weights[inside])
        return _assembled(origin, fitting.shape(opened)._replace(walls=walls, safety=_SAFETY), raw)
    except np.linalg.LinAlgError:
        return None


def _beats(scores: np.ndarray, simpler: np.ndarray) -> bool:
    gains = scores - simpler
    return bool(gains.mean() > 0.01 + gains.std() / math.sqrt(len(gains)))


class _Fitting(NamedTuple):
    held_out: np.ndarray
    distinct: int
    old_factor: np.ndarray
    rng: np.random.Generator
    flexible: bool

    def moments(self, x: np.ndarray) -> Part:
        frame, mean = self._frame(x), x.mean(axis=0)
        return parts.moments(
            (x - mean) @ np.linalg.inv(frame).T, np.linalg.solve(frame, self.old_factor), 0.1
        ).seen_from(mean, frame)

    def shape(self, seen: Evidence) -> _Shape:
        """The best way to cover these draws, which lie about the origin."""
        best, size = self._unwarped(seen), seen.draws.shape[2]
        train, test = (seen.draws[rows].reshape(-1, size) for rows in (~self.held_out, self.held_out))
        if self.flexible and self.distinct > 100 and (chosen := warps.worth_warping(train, test)).any():
            # It is judged by a warp that has not seen those chains either.
            draws, log_jacobians = warps.fit(train, chosen)(seen.draws)
            seen = seen._replace(points=seen.points[:0])
            rival = self._unwarped(seen._replace(draws=draws))
            if _beats(rival.scores + log_jacobians[self.held_out].mean(axis=1), best.scores):
                warp = warps.fit(seen.draws.reshape(-1, size), chosen)
                return self._unwarped(seen._replace(draws=warp(seen.draws)[0])).shape()._replace(warp=warp)
        return best.shape()

    def _unwarped(self, seen: Evidence) -> _Candidate:
        size, held_out = seen.draws.shape[2], self.held_out
        frame = self._frame(seen.draws.reshape(-1, size))
        inverse = np.linalg.inv(frame)
        draws, points, old_shape = seen.draws @ inverse.T, seen.points @ inverse.T, inverse @ self.old_factor
        shears = bends.find(draws, held_out) if self.flexible and size > 1 and self.distinct > 6 * size else []
        exact, misfit = None, np.inf
        if len(points):
            shears = bends.refined(shears, points, seen.values, seen.weights)
        draws, points = bends.straightened(shears, draws), bends.straightened(shears, points)
        train, test, everything = (rows.reshape(-1, size) for rows in (draws[~held_out], draws[held_out], draws))
        if len(points):
            exact, misfit = _from_values(parts.moments(everything, np.eye(size), 0.01), points, seen)
        # A floor under each point, as the wide parts will give, keeps one outlier from deciding.
        floor = _widened(parts.moments(train, old_shape, 0.3), 0.02).log_density(test)
        log_volume = np.linalg.slogdet(frame)[1]

        def candidate(recipe: parts.Recipe, safety: float = _SAFETY) -> _Candidate:
            def shape() -> _Shape:
                found = [part.seen_from(np.zeros(size), frame) for part in recipe(everything)]
                return _Shape(found, [Bend(b.across @ inverse, b.level, frame @ b.shift) for b in shears], None, safety)

            logs = np.logaddexp.reduce([floor, *(part.log_density(test) for part in recipe(train))])
            return _Candidate(logs.reshape(held_out.sum(), -1).mean(axis=1) - log_volume, shape)

        best = exact and candidate(lambda _: [exact], min(_SAFETY, _LEAST_SAFETY + misfit))
        if best and misfit < _EXACT and seen.is_open:
            return best  # A rival could win only by luck.
        families = [parts.single_recipes(old_shape if exact is None else exact.factor)]
        if self.flexible:
            families.append(parts.mixture_recipes(draws[~held_out].mean(axis=1), self.distinct, self.rng))
        for family in families:
            rival = max(map(candidate, family), key=lambda each: each.scores.mean(), default=None)
            best = rival if rival and (not best or _beats(rival.scores, best.scores)) else best
        assert best
        return best

    def _frame(self, x: np.ndarray) -> np.ndarray:
        """A root of the covariance, which leans on the old guide's shape while the draws are few."""
        z = np.linalg.solve(self.old_factor, (x - x.mean(axis=0)).T)
        values, vectors = np.linalg.eigh(z @ z.T / len(x))
        least = max(np.median(values) * min(1.0, len(z) / self.distinct), 1e-14 * values[-1])
        return self.old_factor @ vectors * np.sqrt(np.maximum(values, least))


def _from_values(around: Part, points: np.ndarray, seen: Evidence) -> tuple[Part | None, float]:
    """The Gaussian of the quadratic, if it has a top, and the misfit."""
    found = quadratic.fit((points - around.mean) @ np.linalg.inv(around.factor).T, seen.values, seen.weights)
    if found is None or found.curvatures.min() <= 0:
        return None, np.inf
    # Tails as light as a Gaussian's are safe only if the density is one.
    freedom = min(GAUSSIAN, parts.most_freedom(len(around.mean)) * max(1.0, 0.2 / (found.misfit + 1e-9)))
    part = Part(found.slopes / found.curvatures, np.diag(found.curvatures**-0.5 * math.sqrt(1 - 1 / freedom)), freedom)
    return part.seen_from(around.mean, around.factor @ found.axes), found.misfit


def _widened(part: Part, weight: float) -> Part:
    return Part(part.mean, _WIDE_STRETCH * part.factor, _WIDE_FREEDOM, weight)


def _assembled(origin: np.ndarray, shape: _Shape, raw: Part, room: int = parts.MOST) -> Guide:
    size, is_straightened = len(origin), bool(shape.shears or shape.warp or shape.walls)
    found = [p._replace(weight=p.weight * (1 - shape.safety)) for p in sorted(shape.parts, key=lambda p: -p.weight)]
    wide = _widened(parts.merged(shape.parts), shape.safety * (2 / 3 if is_straightened else 1))
    if shape.walls:  # The draws are slow to show how far an opened wall reaches.
        is_opened = np.isfinite(shape.walls.low) | np.isfinite(shape.walls.high)
        wide = wide._replace(factor=wide.factor * np.where(is_opened, 2.5, 1)[:, None])
    found.append(wide)
    found += [_widened(raw, shape.safety / 3)] * is_straightened
    rows = [(p.weight, p.mean, p.factor, _inverse(p.factor), p.freedom, p.log_constant()) for p in found]
    rows += [(0.0, *rows[0][1:5], -np.inf)] * ((room + 2 if size <= quadratic.LARGEST else 3) - len(rows))
    shears = shape.shears + [Bend(0 * origin, 0.0, 0 * origin)] * (bends.MOST - len(shape.shears))
    return Guide(
        origin,
        np.bool(shape.walls is not None),
        shape.walls or edges.none(size),
        np.bool(shape.warp is not None),
        shape.warp or warps.identity(size),
        Bends._make([*map(np.array, zip(*shears)), np.int64(len(shape.shears))]),
        Parts._make([*(np.array(column, float) for column in zip(*rows)), np.int64(len(found))]),
        1 / np.hypot.reduce(rows[0][3], axis=0, initial=0),
    )


def _inverse(factor: np.ndarray) -> np.ndarray:
    """The rows may differ in scale by any factor."""
    scale = abs(factor).max(axis=1)
    return np.linalg.inv(factor / scale[:, None]) / scale
