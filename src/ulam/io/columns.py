"""One column of numbers, from a table of text."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ulam.core.errors import InputError
from ulam.io.tables import Row, number_in, plain_lines, read_rows, rows_under

_MISSING = {"", "na", "n/a", "nan", "null", "none", "missing", "-", "–", "—", ".", "?", "#n/a"}
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|avg|median)\b", re.IGNORECASE)
_STATISTIC = re.compile(r"(s\.?d|st\w*\.? ?dev\w*|std|variance|min(imum)?|max(imum)?|count|n)\b", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([,.'’ \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")


class Column(NamedTuple):
    name: str
    values: np.ndarray
    lines: list[int]
    skipped: int  # for being missing
    passed_over: list[int]  # the lines of totals and notes


def read_column(path: Path, name: str | None, decimal: str | None = None, skip_missing: bool = False) -> Column:
    """`name` is a heading. Without one, the table must have one column of numbers."""
    rows = rows_under(path, name) if name is not None else None
    if rows is None:
        rows = _only_column(path, name)
    (_, head), *body = rows
    name = head[0] if name is None and len(head) == 1 else name or next(iter(_numeric(rows)), "")
    places = [k for k, cell in enumerate(head) if cell == name] or [
        k for k, cell in enumerate(head) if cell.casefold() == name.strip().casefold()
    ]
    if not places:
        raise InputError(f"{path} must have one column of numbers under a row of names. Name it with --column.")
    if len(places) > 1:
        raise InputError(f"{path} must have one column called {name!r}, but has {len(places)}. Rename the others.")
    end = len(body)
    while end and _is_note(body[end - 1], body[end - 2].line if end > 1 else 0, len(head)):
        end -= 1
    cells = {row.line: _cell(path, row, places[0], len(head)) for row in body[:end]}
    present = {line: cell for line, cell in cells.items() if cell.casefold() not in _MISSING}
    if len(present) < len(cells) and not skip_missing:
        line = min(cells.keys() - present.keys())
        raise InputError(f"{path}, line {line}: {name} is missing. Fill it in, or pass --skip-missing.")
    if not present:
        raise InputError(f"{path} must have numbers under {name!r}, but has none.")
    has_commas = any(re.fullmatch(r"-?\d+,\d+", cell) for row in body[:50] for cell in row.cells)
    values, lines = (
        _numbers(path, present, decimal or _decimal_sign(path, present, has_commas)),
        np.array(list(present)),
    )
    is_data = ~_are_totals(
        [row.cells[0] if places[0] else " ".join(row.cells[1:2]) or "x" for row in body if row.line in present], values
    )
    passed_over = [*lines[~is_data].tolist(), *(row.line for row in body[end:])]
    return Column(name, values[is_data], lines[is_data].tolist(), len(cells) - len(present), passed_over)


def _numeric(rows: list[Row]) -> list[str]:
    def is_numeric(k: int) -> bool:
        return any(number_in(cell) is not None for _, cells in rows[1:50] for cell in cells[k : k + 1])

    return [name for k, name in enumerate(rows[0].cells) if is_numeric(k)]


def _only_column(path: Path, name: str | None) -> list[Row]:
    """The table, under a row of names, if no name was given and none is needed."""
    rows = read_rows(path)
    if name is None and all(len(row.cells) == 1 for row in rows):  # `read_rows` takes any words above for a title.
        rows = plain_lines(path)
        return rows if number_in(rows[0].cells[0]) is None else [Row(0, ["x"]), *rows]
    has_names = all(number_in(cell) is None for cell in rows[0].cells)
    if name is None and has_names and len(found := _numeric(rows)) == 1:
        return rows_under(path, found[0]) or rows
    has = (
        f"has the columns {rows[0].cells!r:.200}" if has_names else f"has none that heads the row {rows[0].cells!r:.80}"
    )
    if name is None:
        raise InputError(f"{path} must have one column of numbers, but {has}. Name one with --column.")
    raise InputError(f"{path} must have a column called {name!r}, but {has}.")


def _are_totals(labels: list[str], values: np.ndarray) -> np.ndarray:
    """A row that is called Total or Mean counts as one only if it is the total or the mean of rows above it."""
    found, start = np.zeros(len(values), bool), 0
    for k, label in enumerate(labels):
        is_summary = _SUMMARY.match(label)
        if k and found[k - 1] and (is_summary or _STATISTIC.match(label)):
            found[k] = True
        elif k > 1 and (is_summary or (k == len(labels) - 1 and not label and all(labels[:k]))):
            groups = values[start:k], values[:k][~found[:k]]
            figures = [f(group) for group in groups for f in ((np.sum, np.mean, np.median) if label else (np.sum,))]
            found[k] = np.isclose(figures, values[k], rtol=0.01, atol=0).any()
        start = k + 1 if found[k] else start
    return found


def _is_note(row: Row, line_before: int, width: int) -> bool:
    """Words that stand alone below the table: after an empty line, or in a row too short to be one of its own."""
    first, *others = row.cells
    if any(others) or first.casefold() in _MISSING or re.match(r"[-+−<>~.,\s]*\d", first):
        return False
    return row.line > line_before + 1 or (len(row.cells) < width and (" " in first or not first[0].isalnum()))


def _cell(path: Path, row: Row, place: int, width: int) -> str:
    if len(row.cells) < width or any(row.cells[width:]):
        cause = (
            "The file may be cut short" if len(row.cells) < width else "Put quotes around cells that hold the separator"
        )
        raise InputError(
            f"{path}, line {row.line}: a row must have {width} cells, but this has {len(row.cells)}. {cause}."
        )
    return row.cells[place]


def _decimal_sign(path: Path, cells: dict[int, str], has_commas: bool) -> str:
    """1,234 may be a thousand or one, and so may 1.234 in a table that `has_commas`. The column's others must tell."""
    signs, doubtful = dict[str, int](), 0
    for line, cell in cells.items():
        if "," not in cell and "." in signs:
            continue
        if not (grouped := _GROUPED.fullmatch(cell)):
            signs.update({sign: line for sign in ".," if sign in cell})
        elif grouped[2] or (grouped[1] in ".," and cell.count(grouped[1]) > 1):
            signs[grouped[2] or ".,"[grouped[1] == "."]] = line
        elif grouped[1] in ",." if has_commas else grouped[1] == ",":
            doubtful = doubtful or line
    if len(signs) > 1 or (doubtful and not signs):
        line = signs.get(",", doubtful)
        raise InputError(
            f"{path}, line {line}: {cells[line]!r} may have a decimal sign or one that parts thousands. Pass "
            "--decimal , or --decimal . to say which sign is the decimal one."
        )
    return next(iter(signs), ".")


def _numbers(path: Path, cells: dict[int, str], decimal: str) -> np.ndarray:
    other, values = "," if decimal == "." else ".", []
    for line, cell in cells.items():
        grouped = _GROUPED.fullmatch(cell)
        plain = cell.replace(grouped[1], "") if grouped and grouped[1] != decimal else cell
        if other in plain or (value := number_in(plain)) is None or not abs(value) < np.inf:
            raise InputError(f"{path}, line {line}: a value must be a number such as 1{decimal}5, but is {cell!r:.40}.")
        values.append(value)
    return np.array(values)
