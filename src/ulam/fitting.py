"""`fit`: maximum likelihood by trust region."""

from collections.abc import Callable, Mapping, Sequence
from itertools import product
from statistics import NormalDist
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ulam.core.domains import Interval, Plain
from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import rounded
from ulam.core.inputs import number_between
from ulam.core.progress import Progress
from ulam.core.sheets import Sheet, Shown, abridged
from ulam.core.space import Point, Space, as_rows
from ulam.likelihood import profile, verdict
from ulam.likelihood.climb import Region
from ulam.likelihood.outlines import outlines
from ulam.likelihood.surface import Surface
from ulam.targets.pointwise import Pointwise

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LARGEST = 500  # coordinates
_RADII, _TRIES, _CLIMBS = (1, 3, 0.3, 10, 100, 1e4), 12, 2


class Path(NamedTuple):
    """Each array has a row for each point that the climb stood at."""

    values: dict[str, np.ndarray]
    log_likelihood: np.ndarray
    radius: np.ndarray


class Fit(Shown):
    """`values` and `errors` are dicts by name. `covariance` has a row for each of `labels`, the numbers of a point.

    An error is infinite where the data leave a number open, and NaN where the maximum is not a smooth one.
    """

    def __init__(self, surface: Surface, found: verdict.Summit) -> None:
        self._surface, self._top, space = surface, found.top, surface.space
        free, where = found.top.free, space.describe(found.top.free)
        self.labels, self.log_likelihood, self.evaluations = list(space.labels), found.top.value, surface.evaluations
        self.aic = 2 * space.size - 2 * self.log_likelihood
        self._spread, flat = verdict.covariance(found, surface.is_exact)
        slopes = profile.slopes_of(lambda z: self._row(z, around=free), free, space.is_mapped)
        self.covariance, faults = slopes @ self._spread @ slopes.T, dict(found.faults)
        is_faulty = np.zeros(len(self.labels), bool)
        problems = []
        for kind, coordinates in faults.items():
            is_hit = self._labels_of(coordinates)
            problems.append(verdict.problem(kind, [self.labels[k] for k in np.flatnonzero(is_hit)], where))
            is_faulty |= is_hit | (kind in ("unbounded", "not_smooth"))
        is_open = (abs(slopes @ flat) > 1e-6 * (abs(slopes) @ abs(flat))).any(axis=1) & ~is_faulty
        if is_open.any():
            problems.append(verdict.problem("not_identified", [self.labels[k] for k in np.flatnonzero(is_open)], where))
        self.covariance[is_faulty | is_open] = self.covariance[:, is_faulty | is_open] = np.nan
        self.covariance[is_open, is_open] = np.inf
        self.problems: tuple[Problem, ...] = tuple(problems)
        self.values, self.errors = map(self._by_name, (self._row(free), np.sqrt(self.covariance.diagonal())))
        points, values, radii = map(np.array, zip(*(stop[:3] for stop in found.top.path)))
        self.path = Path(space.constrain(points)[0], values, radii)

    def _row(self, free: np.ndarray, around: np.ndarray | None = None) -> np.ndarray:
        """All the numbers of a point. Angles are not wrapped between `around` and here."""
        space = self._surface.space
        point = space.constrain(free[None])[0]
        angles = {
            name: free[None, part]
            for name, part in space.slices.items()
            if space.domains[name].is_angle and around is not None
        }
        return as_rows(point | angles)[0]

    def _labels_of(self, coordinates: np.ndarray) -> np.ndarray:
        space = self._surface.space
        parts = (coordinates[space.slices[name]] for name in space.domains)
        return np.concatenate(
            [
                own if isinstance(d, Interval | Plain) else np.full(d.shape, own.any()).ravel()
                for own, d in zip(parts, space.domains.values())
            ]
        )

    def _by_name(self, row: np.ndarray) -> Point:
        return {name: x if x.ndim else float(x) for name, x in self._surface.space.point(row).items()}

    def __repr__(self) -> str:
        return str(self._sheet())

    def _sheet(self) -> Sheet:
        values, errors = self._row(self._top.free), np.sqrt(self.covariance.diagonal())

        def row(k: int) -> list[str]:
            return [self.labels[k], *(rounded(each[k], errors[k] / 10) for each in (values, errors))]

        heading = (
            f"log-likelihood {self.log_likelihood:.10g}, AIC {self.aic:.10g}, after {len(self.path.radius) - 1} steps"
        )
        return Sheet(heading, abridged(["", "value", "error"], len(values), row), self.problems)

    def plot(self, *names: str) -> Figure:
        """The climb with its trust regions, in one or two of the `labels`: by default the first two.

        The contours are those of the log-likelihood through the top, and take up to a thousand calls of it.
        """
        from ulam.plots import climbs

        space = self._surface.space
        names = names or tuple(self.labels[k] for k in np.flatnonzero(~space.is_fixed)[: min(2, space.size)])
        if not all(name in self.labels for name in names) or not len(set(names)) == len(names) <= min(2, space.size):
            raise InputError(f"A plot needs one or two of {self.labels!r:.80}, but came {list(names)!r:.60}.")
        with np.errstate(all="ignore"):
            rows = list(map(self.labels.index, names))
            return climbs.climb(names, *outlines(self._surface, self._top.path, rows, self._spread))

    def interval(self, name: str, level: float = 0.95) -> tuple[Any, Any]:
        """The ends of the profile-likelihood interval of a parameter, or of one number of it, such as `"beta[2]"`."""
        space, drop = self._surface.space, NormalDist().inv_cdf((1 + number_between("level", level, 0, 1)) / 2) ** 2 / 2
        if name not in [*space.domains, *self.labels]:
            raise InputError(f"name must be one of {list(space.domains)}, or one number of them, but is {name!r}.")
        if "unbounded" in dict(self.problems):
            raise InputError("An interval needs a maximum, but the likelihood is unbounded.")
        rows = range(len(self.labels))[space.rows[name]] if name in space.domains else [self.labels.index(name)]
        with np.errstate(all="ignore"):
            ends = np.array([[self._end(row, side, drop) for row in rows] for side in (-1, 1)])
        shape = space.domains[name].shape if name in space.domains else ()
        low, high = (each.reshape(shape) if shape else each.item() for each in ends)
        return low, high

    def _end(self, row: int, side: int, drop: float) -> float:
        surface, free = self._surface, self._top.free
        name, rows = next((name, rows) for name, rows in surface.space.rows.items() if row < rows.stop)
        domain, place = surface.space.domains[name], row - rows.start
        ends = domain.ends[:, place] if isinstance(domain, Interval) else np.array([-np.inf, np.inf])
        coordinate, has_edge = surface.space.slices[name].start + place, np.isfinite(ends).any()

        def quantity(z: np.ndarray) -> float:
            """A number that rises with this one, and has no bounds if that can be had."""
            if not has_edge:
                return float(self._row(z, around=free)[row])
            return float(z[coordinate] if np.isfinite(ends[0]) else -z[coordinate])

        slopes = profile.slopes_of(lambda z: np.array(quantity(z)), free, surface.is_mapped)
        rough = 1.0 if abs(slopes) @ surface.is_mapped else 0.01 * abs(quantity(free)) or 1.0
        unit = float(np.sqrt(slopes @ self._spread @ slopes)) or rough
        is_open = self.covariance[row, row] == np.inf
        end = None if is_open else profile.end_of(surface, self._top, quantity, side * unit, drop)
        # The profile may have stayed high until floats could get no nearer to the edge.
        if end is None or (has_edge and abs(quantity(end)) > 30 and surface.value(end) > self._top.value - drop / 2):
            return float(ends[int(side > 0)])
        return float(self._row(end, around=free)[row])


def fit(
    log_likelihood: Callable[..., Any],
    space: Any,
    *,
    init: Any = None,
    region: str = "euclidean",
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    progress: bool | None = None,
) -> Fit:
    """The point of a continuous space at which the likelihood is greatest, with its errors.

    Args:
        log_likelihood: A function of one point, as for `sample`. It returns the total, or an array with a term for
            each observation.
        space: As for `sample`. There is no Jacobian, so the answer does not depend on how a domain is mapped.
        init: A starting point, or several. Without it, the climb starts from the best few of many fixed points.
        region: `"euclidean"` measures steps in coordinates scaled by their curvature. `"kl"` measures them by how much
            they change the model's law, and needs a term for each observation.

    >>> import ulam
    >>> heads = fit(lambda p: 7 * np.log(p) + 3 * np.log1p(-p), {"p": ulam.interval(0, 1)})
    >>> print(f"{heads.values['p']:.3f} ± {heads.errors['p']:.3f}", np.round(heads.interval("p"), 3))
    0.700 ± 0.145 [0.393 0.915]
    """
    own = Space(space)
    if region not in ("euclidean", "kl"):
        raise InputError(f"region must be 'euclidean' or 'kl', but is {region!r:.60}.")
    if own.whole or own.size > _LARGEST:
        came = f"{own.whole[0]} is a whole number" if own.whole else f"this has {own.size:,}"
        raise InputError(f"fit needs a continuous space of at most {_LARGEST} dimensions, but {came}.")
    function = Pointwise.of("log_likelihood", log_likelihood, own, args, kwargs, is_density=False)
    surface = Surface(function, own.with_plain_angles())
    with Progress(progress) as report, np.errstate(all="ignore"):
        starts = _starts(surface, surface.space.given_starts(init))
        if region == "kl" and len(surface.terms(starts[0])) < 2:
            raise InputError(
                "region='kl' needs a log-likelihood for each observation, but came one number. Leave out the sum."
            )
        regions = [Region(surface.fisher if region == "kl" else None, is_wary) for is_wary in (False, True)]
        found: list[verdict.Summit] = []
        for start, kind in product(starts, regions):
            report("Climbing", len(found), len(starts) * len(regions))
            found.append(verdict.summit(surface, start, kind, found))
        highest = max(each.top.value for each in found)
        best = min(
            (each for each in found if each.top.value >= highest - 1e-7 * abs(min(highest, 1e300))),
            key=lambda each: len(each.faults),
        )
        result = Fit(surface, verdict.without_gradients(surface, best, regions[0]))
    announce(result.problems)
    return result


def _starts(surface: Surface, given: np.ndarray) -> np.ndarray:
    space, rng = surface.space, np.random.default_rng(0)
    if is_searched := np.isnan(given).any():
        rows = np.resize(given, (_TRIES * len(given), space.size))
        given = np.vstack([np.nan_to_num(given), *(space.scatter(rows, rng, radius) for radius in _RADII)])
    values = np.array([surface.value(row) for row in given])
    if not (values > -np.inf).any():
        terms = surface.function.own(space.constrain(given[0])[0])  # If it raises there, that says most.
        where = "every start tried, such as " * bool(is_searched) + space.describe(given[0])
        which = f" in term {np.isfinite(terms).argmin()}" * (len(terms) > 1)
        raise InputError(
            f"log_likelihood must be finite somewhere, but is {terms.sum()}{which} at {where}. "
            "Pass init=, put any bounds in the space, and look for NaN in the data."
        )
    order = np.argsort(-values, kind="stable")[: np.count_nonzero(values > -np.inf)]
    return np.vstack([given[order[:_CLIMBS]], _like_the_data(surface, rows, rng)]) if is_searched else given[order]


def _like_the_data(surface: Surface, given: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The best few starts whose reals are numbers of the data, and whose positive ones are about its spread."""
    closure, space = surface.function.closure, surface.space
    arrays = [x[np.isfinite(x)] for x in closure.data[1:] if x.dtype.kind == "f"] if closure else []
    if not (data := max(arrays, key=len, default=np.empty(0))).size or not data.std() > 0:
        return given[:0]
    given = np.tile(given, (4, 1))
    mapped = np.where(space.is_bounded, 0, np.log(data.std() * rng.uniform(0.2, 1, (len(given), 1))))
    points = np.where(np.isnan(given), np.where(surface.is_mapped, mapped, rng.choice(data, given.shape)), given)
    values = np.array([surface.value(row) for row in points])
    return points[np.argsort(-values)[: min(_CLIMBS, np.count_nonzero(values > -np.inf))]]
