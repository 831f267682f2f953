"""The table that summarises a run."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from html import escape

import numpy as np

from ulam.core.errors import Problem
from ulam.core.estimate import rounded

_MOST_ROWS = 40


@dataclass(frozen=True, eq=False, repr=False)
class Summary:
    """A row for each number in a point, as text or as HTML."""

    labels: Sequence[str]
    columns: Mapping[str, np.ndarray]
    heading: str
    problems: tuple[Problem, ...]

    def _shown(self) -> list[int]:
        """All rows, or if there are too many: the first few of each parameter, and those that mixed worst."""
        if len(self.labels) <= _MOST_ROWS:
            return list(range(len(self.labels)))
        groups: dict[str, list[int]] = {}
        for k, label in enumerate(self.labels):
            groups.setdefault(label.partition("[")[0], []).append(k)
        each = max(1, min(8, _MOST_ROWS // len(groups)))
        worst = {int(np.argmin(self.columns["ess_bulk"])), int(np.argmax(self.columns["r_hat"]))}
        return sorted(worst.union(*(rows[:each] for rows in groups.values())))

    def _rows(self) -> Iterator[list[str]]:
        yield ["", *self.columns]
        previous = -1
        for k in [*self._shown(), len(self.labels)]:
            if k > previous + 1:
                yield [f"({k - previous - 1} more)", *[""] * len(self.columns)]
            if k < len(self.labels):
                yield [self.labels[k], *(self._cell(name, k) for name in self.columns)]
            previous = k

    def _cell(self, column: str, k: int) -> str:
        value = self.columns[column][k]
        if column.startswith("ess"):
            return f"{value:.0f}"
        return f"{value:.3f}" if column == "r_hat" else rounded(value, self.columns["error"][k])

    def _verdict(self) -> list[str]:
        return [f"Problem ({problem.kind}): {problem}" for problem in self.problems] or ["No problems found."]

    def __repr__(self) -> str:
        rows = list(self._rows())
        first, *widths = (max(map(len, column)) for column in zip(*rows))
        table = ["  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip() for label, *cells in rows]
        verdict = [textwrap.fill(line, 100, subsequent_indent="  ") for line in self._verdict()]
        return "\n".join([self.heading, "", *table, "", *verdict])

    def _repr_html_(self) -> str:
        head, *body = self._rows()
        rows = ["".join(f"<th>{escape(cell)}</th>" for cell in head)]
        rows += ["".join(f"<td>{escape(cell)}</td>" for cell in row) for row in body]
        above, below = (
            "".join(f"<p>{escape(x)}</p>" for x in xs) for xs in (self.heading.splitlines(), self._verdict())
        )
        return f"{above}<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>{below}"
