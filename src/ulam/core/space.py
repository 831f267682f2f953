"""A space: named domains, laid end to end as one vector of free coordinates."""

import copy
import math
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from ulam.core.domains import MOST_NUMBERS, Domain, Integers, Interval, Plain, interval, real
from ulam.core.errors import InputError
from ulam.core.inputs import check_size, real_array

Point = dict[str, Any]

_REMOTE = 1e3


class Space:
    """Built from what users pass: a domain, a starting value, or a dict of either."""

    def __init__(self, description: Any) -> None:
        self.by_keyword = isinstance(description, Mapping)
        items = dict(description) if self.by_keyword else {"x": description}
        if not items or not all(isinstance(name, str) for name in items):
            raise InputError(f"A space needs parameters with strings for names, but has {list(items)}.")
        self.start = {name: _start(name, item) for name, item in items.items() if not isinstance(item, Domain)}
        self._lay_out({name: real(*self.start[name].shape) if name in self.start else items[name] for name in items})

    def _lay_out(self, domains: dict[str, Domain]) -> Space:
        self.domains = domains
        self.size = sum(domain.size for domain in self.domains.values())
        self.slices = _end_to_end({name: domain.size for name, domain in self.domains.items()})  # of free coordinates
        self.rows = _end_to_end({name: math.prod(domain.shape) for name, domain in self.domains.items()})  # of labels
        ends = np.hstack([d.ends for d in domains.values()])
        self.is_bounded = np.isfinite(ends).all(axis=0)  # for each free coordinate
        self.box = ends if self.is_bounded.all() else None  # the lower and the upper bounds
        return self

    def plain(self) -> Space:
        """The same space, with the values themselves for coordinates."""
        return copy.copy(self)._lay_out(
            {name: d if isinstance(d, Integers) else Plain(d) for name, d in self.domains.items()}
        )

    def with_plain_angles(self) -> Space:
        """The same space, in which an angle is its own coordinate."""
        return copy.copy(self)._lay_out({name: Plain(d) if d.is_angle else d for name, d in self.domains.items()})

    @property
    def is_mapped(self) -> np.ndarray:
        return np.concatenate([domain.is_mapped for domain in self.domains.values()])

    @property
    def is_fixed(self) -> np.ndarray:
        """For each label."""
        return np.concatenate([np.broadcast_to(d.is_fixed, d.shape).ravel() for d in self.domains.values()])

    def unrolled(self) -> Space:
        """The same space, with each circle cut open into an interval."""
        opened = {name: interval(-math.pi, math.pi, *d.shape) if d.is_angle else d for name, d in self.domains.items()}
        return Space(opened if self.by_keyword else opened["x"])

    def narrowed(self, low: np.ndarray, high: np.ndarray, given: np.ndarray) -> Space:
        """With further bounds on the numbers of a point, but for any that would exclude the starts `given`."""
        domains, (starts, _) = dict(self.domains), self.constrain(given)
        for name, domain in self.domains.items():
            if not isinstance(domain, Interval):
                continue
            lows, highs = (ends[self.rows[name]].reshape(domain.shape) for ends in (low, high))
            # Bounds such as ±1e10 stand for none. To start anywhere between them would be to start far away.
            is_near_zero = (lows < 2) & (highs > -2)
            lows = np.where((starts[name] <= lows).any(axis=0) | is_near_zero & (lows < -_REMOTE), -np.inf, lows)
            highs = np.where((starts[name] >= highs).any(axis=0) | is_near_zero & (highs > _REMOTE), np.inf, highs)
            lows, highs = np.maximum(lows, domain.low), np.minimum(highs, domain.high)
            if (lows < highs).all() and ((lows > domain.low) | (highs < domain.high)).any():
                domains[name] = Interval(np.asarray(lows), np.asarray(highs), "the bounds that the density sets")
        return copy.copy(self)._lay_out(domains)

    @property
    def key(self) -> Hashable:
        return tuple(domain.key for domain in self.domains.values())

    @property
    def labels(self) -> Labels:
        return Labels(self)

    @property
    def whole(self) -> list[str]:
        """The parameters that are whole numbers."""
        return [name for name, domain in self.domains.items() if isinstance(domain, Integers)]

    @property
    def is_compact(self) -> bool:
        """Whether it is a field's, whose draws are stored as small integers."""
        return any(domain.stored != domain.dtype for domain in self.domains.values())

    @property
    def counts(self) -> np.ndarray:
        """For each free coordinate, its number of values if it is a whole number, and else 0."""
        domains = self.domains.values()
        return np.repeat([d.count if isinstance(d, Integers) else 0 for d in domains], [d.size for d in domains])

    def interleaved(self, whole: Any, free: Any) -> list[Any]:
        """Each domain's coordinates, from all those that are whole numbers and all the others."""
        parts, rests = [], [free, whole]
        for domain in self.domains.values():
            rest = rests[kind := isinstance(domain, Integers)]
            parts.append(rest[: domain.size])
            rests[kind] = rest[domain.size :]
        return parts

    def point(self, rows: Any) -> Point:
        """From all its numbers `(..., label)`, laid end to end."""
        return {name: rows[..., self.rows[name]].reshape(rows.shape[:-1] + d.shape) for name, d in self.domains.items()}

    def free_label(self, coordinate: int) -> str:
        """The parameter that a free coordinate belongs to."""
        name, part = next((name, part) for name, part in self.slices.items() if coordinate < part.stop)
        shape = self.domains[name].shape
        return label(name, np.unravel_index((coordinate - part.start) % math.prod(shape), shape))

    def constrain(self, free: Any) -> tuple[Point, Any]:
        """The point at free coordinates `(..., size)`, and the log Jacobian."""
        with np.errstate(all="ignore"):
            mapped = {name: domain.constrain(free[..., self.slices[name]]) for name, domain in self.domains.items()}
        return {name: values for name, (values, _) in mapped.items()}, sum(term for _, term in mapped.values())

    def unconstrain(self, points: Point) -> np.ndarray:
        """Free coordinates `(count, size)` for points whose arrays have a leading axis."""
        return np.hstack([domain.unconstrain(points[name]) for name, domain in self.domains.items()])

    def lifted(self, points: Point, rng: np.random.Generator) -> np.ndarray:
        """The same, so that draws of the points become draws of the coordinates."""
        return np.hstack([domain.lifted(points[name], rng) for name, domain in self.domains.items()])

    def holds(self, point: Point) -> Any:
        """Whether each point that `constrain` gave is strictly inside."""
        return reduce(operator.and_, (domain.holds(point[name]) for name, domain in self.domains.items()))

    def scatter(self, given: np.ndarray, rng: np.random.Generator, radius: float) -> np.ndarray:
        """The rows `given`, with random values where they have NaN."""
        random = np.hstack([domain.scatter(rng, len(given), radius) for domain in self.domains.values()])
        return np.where(np.isnan(given), random, given)

    def given_starts(self, init: Any) -> np.ndarray:
        """Free coordinates `(1 or chains, size)` from `init` and the space's own starts; NaN where neither says."""
        given = self.start | ({} if init is None else self._as_point(init))
        parts = {name: self._free(name, value) for name, value in given.items()}
        counts = {len(part) for part in parts.values()} - {1}
        if len(counts) > 1:
            raise InputError(f"init must give every parameter the same number of starts, but gives {sorted(counts)}.")
        free = np.full((max(counts, default=1), self.size), np.nan)
        for name, part in parts.items():
            free[:, self.slices[name]] = part
        return free

    def _as_point(self, init: Any) -> Point:
        if isinstance(init, list | tuple) and init and all(isinstance(item, Mapping) for item in init):
            if any(item.keys() != init[0].keys() for item in init):
                raise InputError("Every chain's start in init must name the same parameters.")
            init = {name: [item[name] for item in init] for name in init[0]}
        if not isinstance(init, Mapping):
            if self.by_keyword:
                raise InputError(f"init must be a dict with names from {list(self.domains)}, or a list of such dicts.")
            return {"x": init}
        if unknown := [name for name in init if name not in self.domains]:
            raise InputError(f"init names {unknown}, but the space has only {list(self.domains)}.")
        return dict(init)

    def _free(self, name: str, value: Any) -> np.ndarray:
        domain, values = self.domains[name], real_array(f"The start of {name}", value)
        if values.shape == domain.shape or not values.shape:
            values = np.broadcast_to(values, (1, *domain.shape))
        if values.shape[1:] != domain.shape or not len(values):
            raise InputError(
                f"The start of {name} must have shape {domain.shape}, or that with a leading axis for several, "
                f"but has shape {values.shape}."
            )
        free = domain.unconstrain(values)
        if not (inside := np.isfinite(free).all(axis=1)).all():
            how = "at whole numbers in" if isinstance(domain, Integers) else "strictly inside"
            raise InputError(f"{name} must start {how} {domain}, but starts at {values[np.argmin(inside)]}.")
        return free

    def describe(self, free: np.ndarray, digits: int = 6) -> str:
        return describe(self.constrain(free)[0], digits)


class Labels(Sequence[str]):
    """A name for each number in a point, such as `tau` or `z[3]`. A field may have millions, so none is stored."""

    def __init__(self, space: Space) -> None:
        self._rows, self._domains = space.rows, space.domains

    def __len__(self) -> int:
        return next(reversed(self._rows.values())).stop

    def __getitem__(self, k: Any) -> Any:
        k = range(len(self))[k]
        name, rows = next((name, rows) for name, rows in self._rows.items() if k < rows.stop)
        return label(name, np.unravel_index(k - rows.start, self._domains[name].shape))

    def __iter__(self) -> Iterator[str]:
        return (label(name, index) for name, domain in self._domains.items() for index in np.ndindex(domain.shape))


def _end_to_end(lengths: dict[str, int]) -> dict[str, slice]:
    return {name: slice(end - lengths[name], end) for name, end in zip(lengths, accumulate(lengths.values()))}


def label(name: str, index: tuple[Any, ...]) -> str:
    return f"{name}[{', '.join(map(str, index))}]" if index else name


def as_rows(points: Point) -> np.ndarray:
    """The inverse of `Space.point`, for points whose arrays have a leading axis."""
    return np.hstack([values.reshape(len(values), -1) for values in points.values()])


def describe(point: Point, digits: int = 6) -> str:
    """A point as short text, for messages."""

    def text(value: Any) -> str:
        return np.array2string(
            np.asarray(value), 10**6, separator=", ", threshold=12, formatter={"all": lambda x: f"{x:.{digits}g}"}
        )

    return ", ".join(f"{name}={text(value)}" for name, value in point.items())


def _start(name: str, item: Any) -> np.ndarray:
    check_size(name, item.size if isinstance(item, np.ndarray) else 1, MOST_NUMBERS)
    try:
        return real_array(name, item)
    except InputError:
        raise InputError(
            f"The space must give {name} a domain, such as ulam.real(3) or ulam.positive(), or a starting value, "
            f"but gives {item!r}."
        ) from None
