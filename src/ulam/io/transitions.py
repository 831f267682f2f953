"""A transition matrix or a list of moves, from the rows of a table."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.io.tables import Row, number_in, read_rows

_TOTALS = {"total", "totals", "sum"}
_COLUMNS = {"from", "source"}, {"to", "target"}, {"p", "prob", "probability", "weight"}
_NOTHING = {"", "-", "–", "—"}


def read_transitions(path: Path) -> tuple[Any, list[Any] | None]:
    """The matrix, which is sparse for a list of moves; and the states, if they are named."""
    rows = _without_totals(read_rows(path))
    if len(rows) == 1 and number_in(rows[0].cells[-1]) is None:
        raise InputError(f"{path} must hold a table of numbers, but has only {rows[0].cells!r:.60}.")
    heads = [cell.lower() for cell in rows[0].cells]
    columns = [next((k for k, head in enumerate(heads) if head in names), -1) for names in _COLUMNS]
    if is_named := min(columns) >= 0:
        rows = [Row(line, [cells[k] for k in columns if k < len(cells)] or [""]) for line, cells in rows]
    matrix, states = (_moves if is_named or _is_list(rows) else _matrix)(path, rows)
    return matrix / 100 if np.allclose(matrix.sum(axis=1), 100, atol=0.2) else matrix, states


def _without_totals(rows: list[Row]) -> list[Row]:
    """A state may be called Total too."""
    has_row = len(rows) > 2 and rows[-1].cells[0].lower() in _TOTALS
    sums = [number_in(row.cells[-1]) or 0 for row in rows[1 : len(rows) - has_row]]
    if rows[0].cells[-1].lower() in _TOTALS and sums and any(np.allclose(sums, x, rtol=0.02) for x in (1, 100)):
        rows = [Row(line, cells[:-1] or cells) for line, cells in rows]
    is_state = any(rows[-1].cells[0] in cells for cells in (rows[0].cells, *(row.cells[1:2] for row in rows)))
    return rows[:-1] if has_row and not is_state else rows


def _is_list(rows: list[Row]) -> bool:
    """Three columns could also be a matrix of three states, or of two with their names."""
    if len(rows[-1].cells) != 3 or any((number_in(row.cells[0]) or 0) % 1 for row in rows[:4]):
        return False
    if len(rows) > 4 or any(
        number_in(cell) is None and cell not in _NOTHING for row in rows[1:] for cell in row.cells[1:2]
    ):
        return True
    head, *others = (row.cells for row in rows)
    if len(set(head[-2:]) - _NOTHING) == 2 and sorted(head[-2:]) == sorted(cells[0] for cells in others):
        return False
    figures = [[number_in(cell) for cell in row.cells] for row in rows if number_in(row.cells[-1]) is not None]
    are_states = all(x is not None and x.is_integer() for cells in figures for x in cells[:2])
    sums = [sum(x or 0 for x in cells) for cells in figures]
    return are_states and not (len(figures) == 3 and any(np.allclose(sums, x, rtol=0.02) for x in (1, 100)))


def _chance(path: Path, line: int, cell: str) -> float:
    if (value := 0.0 if cell in _NOTHING else number_in(cell)) is None:
        raise InputError(
            f"{path}, line {line}: a probability must be a number such as 0.25, 25% or 1/4, but is {cell!r:.40}."
        )
    return value


def _states(labels: list[str]) -> list[Any]:
    """Whole numbers stay numbers."""
    are_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", label) for label in labels)
    return list(map(int, labels)) if are_whole else labels


def _moves(path: Path, rows: list[Row]) -> tuple[Any, list[Any]]:
    from scipy import sparse

    rows, lines = rows[number_in(rows[0].cells[-1]) is None :], dict[tuple[str, str], int]()
    for line, cells in rows:
        if len(cells) != 3 or not all(cells):
            raise InputError(f"{path}, line {line}: a move must be from, to and a probability, but is {cells!r:.60}.")
        if (first := lines.setdefault((cells[0], cells[1]), line)) != line:
            raise InputError(f"{path}, line {line}: the move from {cells[0]} to {cells[1]} is on line {first} too.")
    labels = list(dict.fromkeys(label for pair in lines for label in pair))
    if (states := _states(labels)) is not labels:
        states.sort()
    numbers = {str(state): k for k, state in enumerate(states)}
    ends = np.array([[numbers[label] for label in pair] for pair in lines], int).reshape(-1, 2).T
    chances = [_chance(path, line, cells[2]) for line, cells in rows]
    return sparse.csr_array((chances, tuple(ends)), shape=(len(states),) * 2), states


def _matrix(path: Path, rows: list[Row]) -> tuple[np.ndarray, list[Any] | None]:
    def are_names(cells: list[str]) -> bool:
        return all(number_in(cell) is None for cell in cells) and any(cell not in _NOTHING for cell in cells)

    def are_numbered(cells: list[str]) -> bool:
        return len(cells) > 1 and len(set(cells)) == len(cells) and all(cell.isdecimal() for cell in cells)

    top, width, sides = rows[0].cells, len(rows[-1].cells), [row.cells[0] for row in rows]
    top = top if top[-1] else top[:-1]  # Names may begin in the corner.
    names, total = sides[1:], sum(number_in(cell) or 0 for cell in top)
    is_a_law = len(top) == width and number_in(top[0]) is not None and np.isclose(total, [1, 100], rtol=0.02).any()
    are_matched = sorted(top[1 - len(rows) :]) == sorted(names) and len(set(names) - _NOTHING) == len(names)
    has_both = width == len(rows) > 2 and are_matched and not is_a_law
    has_top = has_both or are_names(top[1:] or top) or (len(rows) == width + 1 and are_numbered(top))
    body = rows[has_top:]
    sides = sides[has_top:]
    has_side = has_both or are_names(sides) or (width == len(body) + 1 and are_numbered(sides))
    for line, cells in body or rows:
        if len(cells) - has_side != len(body):
            hint = " If the commas are decimal, part the columns with semicolons." * (
                len(cells) - has_side > len(body) + 1
            )
            raise InputError(
                f"{path}, line {line}: a matrix of {len(body)} rows needs as many numbers in each, but this has "
                f"{len(cells) - has_side}.{hint} A list of moves has three columns: from, to and probability."
            )
    matrix = np.array([[_chance(path, line, cell) for cell in cells[has_side:]] for line, cells in body])
    columns = top[-len(body) :] if has_top else sides
    if has_top and has_side and columns != sides:
        spelt = {side.casefold(): side for side in sides}
        columns = [name if name in sides else spelt.get(name.casefold(), name) for name in columns]
        if sorted(columns) != sorted(sides):
            raise InputError(
                f"{path}: rows and columns must name the same states, but name {sides!r:.60} and {columns!r:.60}."
            )
        matrix, columns = matrix[:, [columns.index(side) for side in sides]], sides
    return matrix, _states(columns) if has_top or has_side else None
