"""Variable elimination: the constant, the marginals and the most probable state of a field that is narrow enough."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ulam.core.estimate import Estimate
from ulam.fields.factors import Factors, no_state
from ulam.fields.orders import Bucket, cheapest_buckets

MOST_ENTRIES = 1 << 25  # of all tables together: 270 MB, and about a second
_ROUNDING = 1e-14
_MOST_FACTORS = 1 << 15  # To look for an order takes some 50 µs for each.


class Elimination:
    """Values that are ruled out take no room, so neither do observed variables."""

    def __init__(self, factors: Factors, buckets: list[Bucket]) -> None:
        self._factors, self._buckets = factors, buckets
        self._values = [np.flatnonzero(row) for row in factors.allowed]
        self._tables, self._constant = list[tuple[list[int], np.ndarray]](), factors.constant
        for scope, table in factors.each():
            for axis, variable in enumerate(scope):
                if len(values := self._values[variable]) < table.shape[axis]:
                    table = table.take(values, axis)
            self._tables.append((free := [v for v in scope if len(self._values[v]) > 1], table.squeeze()))
            self._constant += 0.0 if free else table.item()
        is_fixed = factors.counts == 1
        self._constant += float(factors.unary[is_fixed][factors.allowed[is_fixed]].sum())
        self.evaluations = 0

    @staticmethod
    def of(factors: Factors) -> Elimination | None:
        def plan() -> Any:
            if max(len(factors.sizes), sum(len(group.scopes) for group in factors.groups)) > _MOST_FACTORS:
                return None
            scopes = [scope for group in factors.groups for scope in group.scopes.tolist()]
            free = np.flatnonzero(factors.counts > 1).tolist()
            return cheapest_buckets(free, scopes, factors.counts.tolist(), MOST_ENTRIES)

        buckets = factors.lowered("buckets", plan)
        return None if buckets is None else Elimination(factors, buckets)

    def _forward(self, eliminate: Callable[[np.ndarray], tuple[np.ndarray, Any]]) -> tuple[float, list[Any]]:
        """`eliminate` takes away the first axis of a bucket's table, and gives what the way back will need."""
        total, messages, notes = self._constant, dict[int, Any](), []
        for k, (variable, factors, children, separator) in enumerate(self._buckets):
            axes = [variable, *separator]
            table = _aligned([variable], self._factors.unary[variable, self._values[variable]], axes)
            parts = [self._tables[number] for number in factors] + [messages.pop(child) for child in children]
            for scope, part in sorted(parts, key=lambda pair: pair[1].size):
                table = table + _aligned(scope, part, axes)
            self.evaluations += table.size
            message, note = eliminate(table)
            notes.append(note)
            # Messages stay near zero, so that a long chain loses no digits.
            if (highest := message.max()) == -np.inf:
                raise no_state(f"no value of variable {variable} fits the others")
            total += float(highest)
            messages[k] = separator, message - highest
        if total == -np.inf:
            raise no_state("a table forbids the only values that its variables may have")
        return total, notes

    def log_z(self) -> Estimate:
        value, _ = self._forward(lambda table: (_summed(table)[0], None))
        return Estimate(value, _ROUNDING * (len(self._values) + abs(value)), self.evaluations)

    def marginals(self) -> Estimate:
        _, joints = self._forward(_summed)
        shares = self._factors.allowed.astype(float)
        for k in reversed(range(len(joints))):
            variable, _, children, separator = self._buckets[k]
            joint, joints[k] = joints[k], None
            shares[variable, self._values[variable]] = joint.reshape(len(joint), -1).sum(axis=1)
            for child in children:
                kept = self._buckets[child].separator
                joints[child] *= joint.sum(axis=tuple(a for a, v in enumerate([variable, *separator]) if v not in kept))
        shares /= shares.sum(axis=1, keepdims=True)
        is_open = self._factors.allowed & (self._factors.counts > 1)[:, None]
        return Estimate(shares, 100 * _ROUNDING * is_open, self.evaluations)

    def most_probable(self) -> np.ndarray:
        _, choices = self._forward(lambda table: (table.max(axis=0), table.argmax(axis=0)))
        picks = np.zeros(len(self._values), int)
        for bucket, choice in zip(self._buckets[::-1], choices[::-1]):
            picks[bucket.variable] = choice[tuple(picks[bucket.separator])]
        return np.array([values[pick] for values, pick in zip(self._values, picks)])


def _aligned(scope: list[int], table: np.ndarray, axes: list[int]) -> np.ndarray:
    places = [axes.index(variable) for variable in scope]
    lengths = dict(zip(places, table.shape))
    return table.transpose(np.argsort(places)).reshape([lengths.get(axis, 1) for axis in range(len(axes))])


def _summed(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The log of the sum over the first axis, and the conditional law of that axis."""
    highest = np.maximum(table.max(axis=0), -1e300)
    weights = np.exp(table - highest)
    total = weights.sum(axis=0)
    weights /= np.maximum(total, 1.0)
    with np.errstate(divide="ignore"):
        return np.log(total) + highest, weights
