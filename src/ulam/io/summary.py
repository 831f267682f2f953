"""The table that summarises a run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ulam.core.estimate import rounded
from ulam.core.sheets import MOST_ROWS, abridged


class Summary(NamedTuple):
    """A row for each number in a point."""

    labels: Sequence[str]
    columns: Mapping[str, np.ndarray]
    parameters: Sequence[slice]  # the rows of each

    def rows(self, most: int = MOST_ROWS) -> list[Sequence[str]]:
        """All of them, or if there are too many: the first few of each parameter, and those that mixed worst."""
        count = len(self.labels)
        shown: Iterable[int] = range(count)
        if count > most:
            each = max(1, min(most // 5, most // len(self.parameters)))
            worst = {int(np.argmin(self.columns["ess_bulk"])), int(np.argmax(self.columns["r_hat"]))}
            shown = sorted(worst.union(*(range(count)[rows][:each] for rows in self.parameters[:most])))
        return abridged(["", *self.columns], count, self._row, shown)

    def _row(self, k: int) -> list[str]:
        def cell(column: str, value: float) -> str:
            if column.startswith("ess"):
                return f"{value:.0f}"
            return f"{value:.3f}" if column == "r_hat" else rounded(value, self.columns["error"][k])

        return [self.labels[k], *(cell(name, values[k]) for name, values in self.columns.items())]
