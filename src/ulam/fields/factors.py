"""A field's log density, as a sum of tables over a few variables each."""

import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError

MOST_ENTRIES = 1 << 28  # of all tables together, and of the variables times the most values that one has
_PRUNINGS = 200
_SLAB = 1 << 22


class Group(NamedTuple):
    """Factors of one shape. A factor's log potential is its scale times its table."""

    scopes: np.ndarray  # (factor, order)
    tables: np.ndarray  # (factor or 1, *shape)
    scales: np.ndarray = np.ones(1)  # (factor or 1,); a table with −inf has a scale of 1

    def scaled(self) -> np.ndarray:
        """The log potentials `(factor or 1, *shape)`."""
        return self.tables * self.scales.reshape(-1, *[1] * self.scopes.shape[1])

    def along(self, position: int, rows: np.ndarray) -> np.ndarray:
        """From `rows` `(variable, value)`, those of each factor's variable at `position`, to broadcast with tables."""
        shape = [length if axis == position else 1 for axis, length in enumerate(self.tables.shape[1:])]
        return rows[self.scopes[:, position], : shape[position]].reshape(-1, *shape)


@dataclass(frozen=True, eq=False)
class Factors:
    sizes: np.ndarray
    unary: np.ndarray  # (variable, largest size), with −inf beyond a variable's own size
    groups: tuple[Group, ...]  # over two variables or more
    constant: float = 0.0
    _lowered: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)  # what samplers have made of it

    @property
    def dtype(self) -> np.dtype:
        """The smallest signed type for a value."""
        return np.min_scalar_type(-self.unary.shape[1])

    def each(self) -> Iterator[tuple[list[int], np.ndarray]]:
        """The scope and the log potential of each factor in the groups."""
        for group in self.groups:
            tables = group.scaled()
            yield from zip(group.scopes.tolist(), np.broadcast_to(tables, (len(group.scopes), *tables.shape[1:])))

    def log_density(self, states: Any, xp: Any = np) -> Any:
        """Of states `(..., variable)`, as NumPy's arrays or JAX's. A value beyond a variable's size has none."""
        total = self.constant + xp.asarray(self.unary)[np.arange(len(self.sizes)), states].sum(axis=-1)
        for scopes, tables, scales in self.groups:
            values = (xp.minimum(states[..., column], size - 1) for column, size in zip(scopes.T, tables.shape[1:]))
            total = total + (scales * xp.asarray(tables)[np.arange(len(tables)), *values]).sum(axis=-1)
        return total

    def observe(self, evidence: Mapping[int, int]) -> Factors:
        unary = self.unary.copy()
        for variable, value in evidence.items():
            unary[variable, :value] = unary[variable, value + 1 :] = -np.inf
        return replace(self, unary=unary)

    @cached_property
    def allowed(self) -> np.ndarray:
        """`(variable, value)`: false where a zero, or a chain of them, plainly rules the value out."""
        allowed = self.unary > -np.inf
        strict = [group for group in self.groups if group.tables.min() == -np.inf]
        for _ in range(_PRUNINGS if strict else 0):
            before = np.count_nonzero(allowed)
            for group in _in_slabs(strict):
                possible = _in_play(group, allowed) & (group.tables > -np.inf)
                for position, variables in enumerate(group.scopes.T):
                    others = tuple(axis for axis in range(1, possible.ndim) if axis != position + 1)
                    factors, values = np.nonzero(~possible.any(axis=others))
                    allowed[variables[factors], values] = False
            if np.count_nonzero(allowed) == before:
                break
        if not allowed.all() and not (has_value := allowed.any(axis=1)).all():
            raise no_state(f"no value is left for variable {has_value.argmin()}")
        return allowed

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each variable's allowed values."""
        return self.sizes if self.allowed.all() else np.count_nonzero(self.allowed, axis=1)

    @cached_property
    def has_zeros(self) -> bool:
        """Whether allowed values of several variables can forbid each other."""
        strict = (group for group in self.groups if group.tables.min() == -np.inf)
        return any((_in_play(group, self.allowed) & (group.tables == -np.inf)).any() for group in _in_slabs(strict))

    def lowered[Item](self, key: Hashable, make: Callable[[], Item]) -> Item:
        """Make a form of these factors once."""
        if key not in self._lowered:
            self._lowered[key] = make()
        return self._lowered[key]

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lowered": {}}

    @cached_property
    def checksum(self) -> int:
        checksum = 0
        for array in (np.array(self.constant), self.unary, *(array for group in self.groups for array in group)):
            checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
        return checksum


def no_state(evidence: str) -> InputError:
    return InputError(
        f"A field must allow some state, but {evidence}. Check the evidence, and the tables' zeros (-inf in logs)."
    )


def _in_play(group: Group, allowed: np.ndarray) -> np.ndarray:
    """The entries of each factor's table whose values are all allowed."""
    entries = group.along(0, allowed)
    for position in range(1, group.scopes.shape[1]):
        entries = entries & group.along(position, allowed)
    return entries


def _in_slabs(groups: Any) -> Iterator[Group]:
    """The same factors, so few at a time that a shared table can be spelt out for each."""
    for scopes, tables, _ in groups:
        step = max(1, _SLAB // tables[0].size)
        for start in range(0, len(scopes), step):
            yield Group(scopes[start : start + step], tables if len(tables) == 1 else tables[start : start + step])
