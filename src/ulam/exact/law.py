"""Probabilities, quantiles and moments of a law of one variable, on the line or on a finite set."""

from functools import cached_property

import numpy as np

from ulam.core.errors import Problem
from ulam.exact import inverse
from ulam.exact.ends import NOTHING, End
from ulam.exact.panels import NODES, WEIGHTS, Panels, at
from ulam.exact.search import Line
from ulam.stats.weights import log_sum

_TAIL = 1e-3  # Within this of 0 or 1, quantiles are solved for, as the table's error is absolute.
_WORTH_COMPILING = 1 << 16  # draws


class _Ascent:
    """The mass below a point, with its relative accuracy however small it is."""

    def __init__(self, panels: Panels, log_z: float) -> None:
        self._panels, self._integrals = panels, panels.integrals()
        self._units, self._shares = np.exp(panels.unit - log_z), np.exp(panels.log_masses() - log_z)
        self._before = np.append(0, np.cumsum(self._shares))

    def mass(self, x: np.ndarray) -> np.ndarray:
        panels = self._panels
        rows = np.maximum(np.searchsorted(panels.low, x, side="right") - 1, 0)
        rows -= (rows > 0) & (panels.high[rows - 1] == x) & (panels.half[rows] == 0)  # That mass lies beyond x.
        t = np.clip((x - panels.low[rows]) / panels.half[rows] - 1, -1, 1)
        within = np.clip(at(self._integrals[rows], t) * self._units[rows], 0, self._shares[rows])
        within = np.where(x >= panels.high[rows], self._shares[rows], np.where(x > panels.low[rows], within, 0))
        return np.where(np.isnan(x), np.nan, np.minimum(self._before[rows] + within, 1))

    def quantile(self, p: np.ndarray, steps: int = 54) -> np.ndarray:
        rows = np.clip(np.searchsorted(self._before, p) - 1, 0, len(self._shares) - 1)
        goal, integrals, t = (p - self._before[rows]) / self._units[rows], self._integrals[rows], np.zeros(len(p))
        for step in 0.5 ** np.arange(1, steps + 1):
            t += np.where(at(integrals, t) < goal, step, -step)
        return self._panels.low[rows] + self._panels.half[rows] * (1 + t)


class Law:
    """`error` bounds that of any probability. Between its `trusted` limits, the function's own values were used."""

    def __init__(self, panels: Panels, line: Line, ends: list[End], error: float) -> None:
        self.panels, self._limits, self._names = panels, line.inner, (line.name, line.variable)
        self._tails, self.log_z = [end for end in ends if end.is_tail], log_sum(panels.log_masses())
        self.error = error + sum(float(np.exp(end.log_error - self.log_z)) for end in ends)
        low, high = line.inner
        self.trusted = (
            max([low, *(end.span[1] for end in ends if end.covers(low))]),
            min([high, *(end.span[0] for end in ends if end.covers(high))]),
        )
        self.undefined_at: float | None = None  # a point beside the mass at which the density is NaN

    def problems(self, noticeable: float) -> list[Problem]:
        """Those that could change a probability by more than is `noticeable`."""
        problems, (name, variable) = [], self._names
        if self.error > noticeable:
            message = (
                f"{name} is too rough, too narrow, or too steep at a pole for floats to follow it exactly: a share of "
                f"{self.error:.0e} of its mass is in doubt. If that matters, smooth it, or change the variable."
            )
            problems.append(Problem("imprecise", message))
        if (beyond := sum(np.exp(end.log_beyond(end.last) - self.log_z) for end in self._tails)) > noticeable:
            message = (
                f"A share of about {beyond:.2g} of the mass of {name} lies beyond the largest float, and is put there. "
                f"Work with the logarithm of {variable} instead."
            )
            problems.append(Problem("edge", message))
        return problems

    @cached_property
    def _up(self) -> _Ascent:
        return _Ascent(self.panels, self.log_z)

    @cached_property
    def _down(self) -> _Ascent:
        return _Ascent(self.panels.mirrored(), self.log_z)

    @cached_property
    def table(self) -> inverse.Table:
        with np.errstate(all="ignore"):
            return inverse.fit(self.panels, self.log_z, self._limits)

    @cached_property
    def _cubics(self) -> np.ndarray:
        return self.table.cubics()

    def below(self, x: np.ndarray) -> np.ndarray:
        return np.where(x > self.panels.high[-1], 1.0, self._up.mass(x))

    def above(self, x: np.ndarray) -> np.ndarray:
        return np.where(x < self.panels.low[0], 1.0, self._down.mass(-x))

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> np.ndarray:
        """The points with these masses below and above them, which sum to 1. The smaller has the more digits."""
        x = self.table.quantiles(below)
        for ascent, side, p in ((self._up, 1, below), (self._down, -1, above)):
            if (is_far := p < _TAIL).any():
                x[is_far] = side * ascent.quantile(p[is_far])
        return np.clip(x, *self._limits)

    def rough_quantiles(self, p: np.ndarray) -> np.ndarray:
        return self._up.quantile(p, steps=8)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if count < _WORTH_COMPILING:
            return self.table.quantiles(rng.random(count))
        return self.table.sample(self._cubics, count, rng)

    def moment(self, order: int, centre: float) -> float:
        """Infinite or NaN if it does not exist."""
        panels = self.panels
        offsets = (panels.low - centre)[:, None] + panels.half[:, None] * (1 + NODES)
        sizes = np.exp((panels.unit - self.log_z)[:, None] + order * np.log(abs(offsets)))
        terms = (sizes * np.sign(offsets) ** order * panels.values) @ WEIGHTS
        negligible = np.exp(-NOTHING) * abs(terms).sum()
        for end in self._tails:
            last, decay = -(end.side > 0), end.decay - order
            if decay > end.margin:
                terms[last] *= end.decay / decay
            elif not abs(terms[last]) < negligible:
                terms[last] = end.side**order * np.inf
        return float(terms.sum())

    def entropy(self) -> float:
        panels = self.panels
        logs = (panels.level - self.log_z)[:, None] + np.log(np.where(panels.values > 0, panels.values, 1))
        return -float(np.exp(panels.unit - self.log_z) @ (panels.values * logs) @ WEIGHTS)


class FiniteLaw:
    """The same on 0 … k − 1."""

    error = 0.0

    def __init__(self, logs: np.ndarray) -> None:
        undefined = np.flatnonzero(np.isnan(logs))
        self.undefined_at = int(undefined[0]) if len(undefined) else None
        logs = np.where(np.isnan(logs), -np.inf, logs)
        self.log_z = log_sum(logs)
        self._shares = np.exp(logs - logs.max())
        self._shares /= self._shares.sum()
        self._before = np.append(0, np.cumsum(self._shares))
        self._from = np.append(np.cumsum(self._shares[::-1])[::-1], 0)
        self._limits = np.flatnonzero(self._shares)[[0, -1]]

    def problems(self, noticeable: float) -> list[Problem]:
        return []

    def _counted(self, masses: np.ndarray, x: np.ndarray) -> np.ndarray:
        counts = np.clip(np.floor(np.nan_to_num(x)) + 1, 0, len(self._shares)).astype(int)
        return np.where(np.isnan(x), np.nan, masses[counts] / masses.max())

    def below(self, x: np.ndarray) -> np.ndarray:
        return self._counted(self._before, x)

    def above(self, x: np.ndarray) -> np.ndarray:
        return self._counted(self._from, x)

    def quantiles(self, below: np.ndarray, above: np.ndarray) -> np.ndarray:
        # The margin lets the quantile of a value's own probability be that value, whatever the rounding.
        upward = np.searchsorted(self._before, below * (1 - 1e-13))
        downward = np.searchsorted(-self._from, -above * (1 + 1e-13) - 1e-15 * (1 - below == above))
        return np.clip(np.where(above < _TAIL, downward, upward) - 1, *self._limits)

    def rough_quantiles(self, p: np.ndarray) -> np.ndarray:
        return self.quantiles(p, 1 - p)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self._shares), count, p=self._shares)

    def moment(self, order: int, centre: float) -> float:
        return float(self._shares @ (np.arange(len(self._shares)) - float(centre)) ** order)

    def entropy(self) -> float:
        shares = self._shares[self._shares > 0]
        return 0.0 - float(shares @ np.log(shares))
