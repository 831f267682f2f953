"""Hit-or-miss, mean value and importance sampling: independent points, and an error of σ / √n."""

from collections.abc import Callable

import numpy as np

from ulam.core import interrupts
from ulam.core.errors import InputError, Problem
from ulam.core.estimate import Estimate, History
from ulam.core.space import Point, describe
from ulam.integration.faults import blame
from ulam.integration.goal import FEWEST_HITS, Goal, heavy_tail, rare_event
from ulam.integration.integrand import Integrand
from ulam.stats import weights
from ulam.targets.pointwise import row

# Makes so many terms `(count, column)`, whose mean is the answer.
Terms = Callable[[int], np.ndarray]

_LARGEST_KEPT = 512


def _values(integrand: Integrand, point: Point, is_first: bool) -> np.ndarray:
    values, _ = integrand(point)
    if is_first:
        integrand.check(point, values, None, values)
    if not (is_finite := np.isfinite(values).all(axis=1)).all():
        blame(integrand, row(point, is_finite.argmin()))
    return values


def _uniform(
    integrand: Integrand, method: str, rng: np.random.Generator
) -> tuple[float, Callable[[int], tuple[Point, np.ndarray]]]:
    """The volume of the space, and a way to get points all over it with the integrand's values."""
    space = integrand.space
    if space.box is None:
        raise InputError(
            f"{method} needs finite bounds, but the space has {', '.join(map(str, space.domains.values()))}. "
            "Leave method out, or pass ulam.Importance(proposal)."
        )
    low, high = space.box

    def draw(count: int) -> tuple[Point, np.ndarray]:
        point = space.point(low + (high - low) * rng.random((space.size, count)).T)
        return point, _values(integrand, point, not integrand.evaluations)

    return float(np.prod(high - low)), draw


def mean_value(integrand: Integrand, rng: np.random.Generator) -> Terms:
    volume, draw = _uniform(integrand, "MeanValue", rng)
    return lambda count: volume * draw(count)[1]


def hit_or_miss(integrand: Integrand, height: float, rng: np.random.Generator) -> Terms:
    volume, draw = _uniform(integrand, "HitOrMiss", rng)

    def terms(count: int) -> np.ndarray:
        point, values = draw(count)
        if (excess := np.maximum(values - height * (1 + 1e-12), -values)).max() > 0:
            k, column = np.unravel_index(excess.argmax(), excess.shape)
            raise InputError(
                f"HitOrMiss needs {integrand.name} to lie between 0 and the height {height:g}, but it is "
                f"{values[k, column]:.6g} at {describe(row(point, k))}. Raise the height, or leave method out."
            )
        return volume * height * (height * rng.random((count, 1)) < values)

    return terms


def importance(integrand: Integrand, draw: Callable[[int], tuple[Point, np.ndarray]]) -> Terms:
    """`draw` gives points with their log densities."""

    def terms(count: int) -> np.ndarray:
        point, logs = draw(count)
        values = _values(integrand, point, not integrand.evaluations)
        return np.where(values == 0, 0, values * np.exp(-logs)[:, None])

    return terms


class _Moments:
    """Running sums about the first mean and in its unit, so that they neither cancel nor overflow."""

    def __init__(self, first: np.ndarray) -> None:
        self._origin, self._usual = first.mean(axis=0), np.median(first, axis=0)
        self._unit = np.where(first.any(axis=0), abs(first).max(axis=0), 1.0)
        self._sums = np.zeros((4, first.shape[1]))
        self.count, self.largest = 0, first[:0]

    def add(self, terms: np.ndarray) -> None:
        scaled, sizes = (terms - self._origin) / self._unit, abs(terms)
        self._sums += [part.sum(axis=0) for part in (scaled, scaled * scaled, sizes, terms != self._usual)]
        self.count += len(terms)
        if len(self.largest) == _LARGEST_KEPT:
            sizes = sizes[(sizes > self.largest[0]).any(axis=1)]
        self.largest = np.sort(np.vstack([self.largest, sizes]), axis=0)[-_LARGEST_KEPT:]

    @property
    def events(self) -> np.ndarray:
        """How often a term was other than usual. A constant other than zero needs no such event."""
        return np.where((self._sums[3] == 0) & (self._usual != 0), np.inf, self._sums[3])

    def read(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        mean, square, size, _ = self._sums / self.count
        error = self._unit * np.sqrt(np.maximum(square - mean * mean, 0) / max(1, self.count - 1))
        # Terms that are all alike may yet differ on a share of the space too small to have been met.
        return self._origin + self._unit * mean, np.where(self._sums[3] == 0, size / self.count, error), size


def average(integrand: Integrand, terms: Terms, goal: Goal) -> Estimate:
    effort, was_interrupted = integrand.means.effort, False
    most, chunk = goal.most or integrand.means.budget, max(64, min(effort // 2, (1 << 18) // integrand.space.size))
    first = terms(min(64, most))
    moments, needed = _Moments(first), float(min(most, max(1024, effort // 16)))
    moments.add(first)
    history = [(moments.count, *moments.read())]
    try:
        with interrupts.noted():
            while moments.count < needed and not goal.is_late:
                moments.add(terms(int(min(chunk, moments.count, np.ceil(needed - moments.count)))))
                if moments.count >= min(needed, 1.1 * history[-1][0]):
                    history.append((moments.count, *moments.read()))
                if moments.count >= needed:
                    factor = goal.shortfalls(*history[-1][1:]).max() ** 2
                    is_sparse = (
                        (moments.events < FEWEST_HITS) & ((moments.events > 0) | (moments.count < 64 * effort))
                    ).any()
                    growth = 4 if is_sparse else 1 if factor <= 1 else min(4, 1.02 * factor + 0.02)
                    is_hopeless = not goal.most and moments.count > 64 * effort and factor * moments.count > 16 * most
                    needed = moments.count if is_hopeless else min(most, moments.count * growth)
                goal.report(
                    "Integrating",
                    moments.count,
                    max(needed, min(most, history[-1][0] * goal.shortfalls(*history[-1][1:]).max() ** 2)),
                )
    except KeyboardInterrupt:
        was_interrupted = True
    if history[-1][0] < moments.count:
        history.append((moments.count, *moments.read()))
    problems = _doubts(integrand, moments, goal, was_interrupted)
    assert integrand.function
    return Estimate.ending(
        History(*map(np.array, list(zip(*history))[:3])), integrand.function.shape, moments.count, problems
    )


def _doubts(integrand: Integrand, moments: _Moments, goal: Goal, was_interrupted: bool) -> list[Problem]:
    (_, error, size), problems = (reading := moments.read()), list(integrand.problems.values())
    if (fewest := moments.events.min()) < FEWEST_HITS / 5:
        problems.append(rare_event(integrand.label(int(moments.events.argmin())), fewest, moments.count))
    for column, largest in enumerate(() if "heavy_tail" in integrand.problems else moments.largest.T):
        if shape := weights.heavy_tail(largest, moments.count, size[column]):
            problems.append(heavy_tail(integrand.label(column), shape))
            break
    worst = int((shortfalls := goal.shortfalls(*reading)).argmax())
    return problems + goal.missed(
        integrand.label(worst), error[worst], shortfalls[worst], moments.count, was_interrupted
    )
