"""For laws of one variable: ulam's own, and SciPy's, old or new."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.measures.sums import divergence_terms

_TAILS = np.array([1e-13, 1e-8, 1e-4, 0.01, 0.1, 0.25])
_MOST_VALUES = 1 << 26
_SPLITS = 80
_FLOOR = -700  # the log of the least density that counts

Terms = Callable[[np.ndarray, np.ndarray], np.ndarray]


class Law(NamedTuple):
    log: Callable[[Any], Any]
    cuts: np.ndarray  # quantiles, with the ends of the support
    is_discrete: bool
    points: np.ndarray | None  # its values, if it lists them
    is_periodic: bool  # as SciPy's circular laws are; the cuts then span one turn


def is_law(given: Any) -> bool:
    return hasattr(given, "support") and (hasattr(given, "icdf") or hasattr(given, "ppf"))


def law_of(name: str, given: Any) -> Law:
    below, above = (given.icdf, given.iccdf) if hasattr(given, "icdf") else (given.ppf, given.isf)
    try:
        with np.errstate(all="ignore"):
            low, high = given.support()
            # SciPy would look for a far quantile of a heavy tail by summing all the values before it.
            if hasattr(given, "logpmf") and high == np.inf and given.logpmf(max(low, 0) + _MOST_VALUES) > -48:
                raise _too_many()
            cuts = np.array([low, *below(np.r_[_TAILS, 0.5]), *above(_TAILS[::-1]), high], float)
    except InputError:
        raise
    except TypeError, ValueError:
        low = np.nan
    if np.ndim(low) or np.isnan(low):
        raise InputError(
            f"{name} must be one law with valid parameters, as scipy.stats.gamma(2) is, but is {given!r:.60}."
        )
    is_discrete = getattr(given, "is_discrete", False) or (
        hasattr(given, "logpmf") and bool(given.logpmf(cuts[len(cuts) // 2]) > -np.inf)
    )
    log = given.logpmf if is_discrete and hasattr(given, "logpmf") else given.logpdf
    listed = getattr(getattr(given, "dist", given), "xk", None)
    cuts, points = cuts[~np.isnan(cuts)], None if listed is None else listed + (low - listed[0])
    if is_discrete:
        return Law(log, cuts, True, points, False)
    middle = cuts[len(cuts) // 2]
    with np.errstate(all="ignore"):
        is_periodic = bool(
            high == np.inf and abs(log(middle + 2e3 * np.pi) - log(middle)) < 1e-9 and np.ptp(cuts[1:-1]) < 7
        )
        return Law(_extended(log, cuts), cuts[1:-1] if is_periodic else cuts, False, None, is_periodic)


def _too_many() -> InputError:
    return InputError(f"A discrete law may have at most {_MOST_VALUES:,} values that count, but this has more.")


def _extended(log: Callable[[Any], Any], cuts: np.ndarray) -> Callable[[Any], Any]:
    """Some of SciPy's laws take the log of a density that has underflowed. There the log goes on in a straight line."""
    middle, lines = cuts[len(cuts) // 2], []
    for end, edge in ((cuts[0], cuts[1]), (cuts[-1], cuts[-2])):
        places = middle + (edge - middle) * 1.2 ** np.arange(40)
        logs = np.asarray(log(places), float)
        if (
            np.isinf(end)
            and logs[-1] == -np.inf
            and (last := np.sum(logs > _FLOOR) - 1) > 0
            and logs[last] < _FLOOR / 3
        ):
            lines.append((places[last], logs[last], np.diff(logs)[last - 1] / np.diff(places)[last - 1]))

    def whole(x: Any) -> Any:
        logs = np.asarray(log(x), float)
        for place, height, slope in lines:
            logs = np.where((logs < _FLOOR) & ((x - place) * slope < 0), height + slope * (x - place), logs)
        return logs

    return whole


def _lost_mass(p: Law) -> float:
    """What the integrals miss of it, where a pole lies nearer to an end than floats can get."""
    return 0.0 if p.is_discrete else abs(_total(lambda own, _: np.exp(own), p, p, []) - 1)


def entropy(given: Any, problems: list[Problem]) -> float:
    if _lost_mass(p := law_of("p", given)) > 1e-11 and np.isfinite(own := float(given.entropy())):
        return own
    return _total(lambda own, _: np.where(own > -np.inf, -np.exp(own) * own, 0), p, p, problems)


def kl(p: Law, q: Law, problems: list[Problem]) -> float:
    q = q._replace(cuts=p.cuts) if p.is_periodic and q.is_periodic else q
    if (lost := max(map(_lost_mass, (p, q)))) > 1e-6:
        message = f"{lost:.1g} of a law's mass lies too near a pole for floats, so the result may be off by far more."
        problems.append(Problem("imprecise", message))
    if p.is_discrete != q.is_discrete or p.cuts[0] < q.cuts[0] or p.cuts[-1] > q.cuts[-1]:
        if p.is_discrete != q.is_discrete:
            raise InputError("p and q must both be discrete or both continuous, but there is one of each.")
        # A law's own support may be wider than its mass.
        if p.cuts[1] < q.cuts[0] or p.cuts[-2] > q.cuts[-1] or np.isfinite(_beyond(p, q)):
            return math.inf

    def terms(own: np.ndarray, other: np.ndarray) -> np.ndarray:
        return np.where(own > _FLOOR, divergence_terms(own, other), np.exp(other))

    return _total(terms, p, q, problems)


def _beyond(p: Law, q: Law) -> float:
    """The log density of p just outside the support of q."""
    ends = q.cuts[[0, -1]]
    outside = ends + np.array([-1, 1]) * (1 if p.is_discrete else 1e-9 * (abs(ends) + np.ptp(p.cuts[1:-1])))
    return float(np.max(p.log(outside[np.isfinite(outside)]), initial=-np.inf))


def _total(terms: Terms, p: Law, q: Law, problems: list[Problem]) -> float:
    def at(x: np.ndarray) -> np.ndarray:
        own = np.asarray(p.log(x), float)
        values = terms(own, own if q is p else np.asarray(q.log(x), float))
        return np.where(np.isnan(values) | (own == np.inf), 0.0, values)  # at a pole itself

    with np.errstate(all="ignore"):
        if p.is_discrete:
            return float(at(_values(p, q)).sum())
        cuts = np.unique(np.r_[p.cuts, q.cuts])
        return _integral(at, cuts, problems)


def _values(p: Law, q: Law) -> np.ndarray:
    found = []
    for law in (p, q):
        reach = np.ptp(law.cuts[1:-1]) // 2 + 10
        low, high = max(law.cuts[0], law.cuts[1] - reach), min(law.cuts[-1], law.cuts[-2] + reach)
        if law.points is None and not high - low < _MOST_VALUES:
            raise _too_many()
        found.append(np.arange(low, high + 1) if law.points is None else law.points)
    return np.union1d(*found)


def _integral(at: Callable[[np.ndarray], np.ndarray], cuts: np.ndarray, problems: list[Problem]) -> float:
    """By Gauss's rule between the cuts, with pieces halved about any kink or pole."""
    inner = cuts[np.isfinite(cuts)]
    centre, total, doubt = np.median(inner), 0.0, 0.0
    for end, edge in ((cuts[0], inner[0]), (cuts[-1], inner[-1])):
        if np.isinf(
            end
        ):  # In the log of the distance, even a power law falls quickly; or if it does not, it never will.
            places = centre + (edge - centre) * np.array([1e24, 1e32])
            far, furthest = at(places) * abs(places - centre)
            if not furthest < np.inf or furthest > 0.5 * far > 1e-9:
                return math.inf
            doubt += 20 * furthest
            inner = np.union1d(inner, centre + (edge - centre) * np.geomspace(1, 1e32, 33))
    nodes, weights = np.polynomial.legendre.leggauss(15)

    def rule(lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
        return at(lows[:, None] + np.outer(highs - lows, (nodes + 1) / 2)) @ weights * (highs - lows) / 2

    lows, highs = inner[:-1], inner[1:]
    wholes = rule(lows, highs)
    for split in range(_SPLITS + 1):
        middles = lows / 2 + highs / 2
        lows, highs = np.array([lows, middles]), np.array([middles, highs])
        if np.isinf(halves := rule(lows.ravel(), highs.ravel()).reshape(2, -1)).any():
            return math.inf
        errors = abs(halves.sum(axis=0) - wholes)
        is_open = (errors > 1e-12 * (abs(total) + abs(halves).sum())) & (split < _SPLITS and len(errors) < 1000)
        total, doubt = total + halves[:, ~is_open].sum(), doubt + errors[~is_open].sum()
        if not is_open.any():
            break
        lows, highs, wholes = (each[:, is_open].ravel() for each in (lows, highs, halves))
    if doubt > 1e-5 * abs(total) + 1e-12:
        problems.append(
            Problem("imprecise", f"The integral is uncertain by about {doubt:.1g}. Look for a pole or many kinks.")
        )
    return float(total)
