"""A transition matrix or a list of moves, from the rows of a table."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.io.tables import Row, number_in, read_rows

_TOTALS = {"total", "totals", "sum"}
_NOTHING = {"", "-", "–", "—"}


def read_transitions(path: Path) -> tuple[Any, list[Any] | None]:
    """The matrix, which is sparse for a list of moves; and the states, if they are named."""
    rows = read_rows(path)
    if rows[-1].cells[0].lower() in _TOTALS:
        rows.pop()
    if rows and rows[0].cells[-1].lower() in _TOTALS:
        width = max(len(row.cells) for row in rows) - 1
        rows = [Row(rows[0].line, rows[0].cells[:-1]), *(Row(line, cells[:width]) for line, cells in rows[1:])]
    if not rows:
        raise InputError(f"{path} must hold a table, but has only a total.")
    matrix, states = (_moves if _is_list(rows) else _matrix)(path, rows)
    return matrix / 100 if np.allclose(matrix.sum(axis=1), 100, atol=0.2) else matrix, states


def _is_list(rows: list[Row]) -> bool:
    """Three columns could also be a matrix of three states, or of two with their names."""
    if len(rows[-1].cells) != 3 or any((number_in(row.cells[0]) or 0) % 1 for row in rows[:4]):
        return False
    if len(rows) > 4 or any(number_in(row.cells[1]) is None and row.cells[1] not in _NOTHING for row in rows[1:]):
        return True
    head, *others = (row.cells for row in rows)
    if sorted(head[-2:]) == sorted(cells[0] for cells in others):
        return False
    figures = [[number_in(cell) for cell in row.cells] for row in rows if number_in(row.cells[-1]) is not None]
    are_states = all(x is not None and x == int(x) for cells in figures for x in cells[:2])
    return are_states and not (
        len(figures) == 3 and all(abs(sum(x or 0 for x in cells) - 1) < 0.02 for cells in figures)
    )


def _chance(path: Path, line: int, cell: str) -> float:
    if (value := 0.0 if cell in _NOTHING else number_in(cell)) is None:
        raise InputError(
            f"{path}, line {line}: a probability must be a number such as 0.25, 25% or 1/4, but is {cell!r:.40}."
        )
    return value


def _states(labels: list[str]) -> list[Any]:
    """Whole numbers stay numbers."""
    are_whole = all(label.removeprefix("-").isdecimal() and str(int(label)) == label for label in labels)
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
    has_both = (
        len(rows) > 2 and sorted(top[1 - len(rows) :]) == sorted(sides[1:]) and len(set(sides[1:])) == len(rows) - 1
    )
    has_both &= width == len(rows) and not (
        len(top) == width and abs(sum(number_in(x) or 0 for x in top) - 1) < 0.02 and number_in(top[0]) is not None
    )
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
        if sorted(columns) != sorted(sides):
            raise InputError(
                f"{path}: rows and columns must name the same states, but name {sides!r:.60} and {columns!r:.60}."
            )
        matrix, columns = matrix[:, [columns.index(side) for side in sides]], sides
    return matrix, _states(columns) if has_top or has_side else None
