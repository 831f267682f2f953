"""One column of numbers, from a table of text."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ulam.core.errors import InputError
from ulam.io.tables import Row, number_in, read_rows, rows_under

_MISSING = {"", "na", "n/a", "nan", "null", "none", "missing", "-", "–", "—", ".", "?", "#n/a"}
_SUMMARY = re.compile(r"((grand|sub) ?)?(totals?|sum|mean|average|avg|median)\s*:?", re.IGNORECASE)
_GROUPED = re.compile(r"[-+−]?[1-9]\d{0,2}([,.'’ \u00a0\u202f])\d{3}(?:\1\d{3})*(?:(?!\1)([.,])\d+)?")


class Column(NamedTuple):
    name: str
    values: np.ndarray
    lines: list[int]
    skipped: int  # for being missing


def read_column(path: Path, name: str | None, decimal: str | None = None, skip_missing: bool = False) -> Column:
    """`name` is a heading. Without one, the table must have one column of numbers."""
    rows = rows_under(path, name) if name is not None else None
    if rows is None:
        rows = _only_column(path, name)
    (_, head), *body = rows
    name = head[0] if name is None and len(head) == 1 else name or _numeric(rows)[0]
    places = [k for k, cell in enumerate(head) if cell == name] or [
        k for k, cell in enumerate(head) if cell.casefold() == name.strip().casefold()
    ]
    if len(places) > 1:
        raise InputError(f"{path} must have one column called {name!r}, but has {len(places)}. Rename the others.")
    body = _without_ending(body, len(head))
    cells = {line: _cell(path, Row(line, row), places[0], len(head)) for line, row in body}
    present = {line: cell for line, cell in cells.items() if cell.casefold() not in _MISSING}
    if len(present) < len(cells) and not skip_missing:
        line = min(cells.keys() - present.keys())
        raise InputError(f"{path}, line {line}: {name} is missing. Fill it in, or pass --skip-missing.")
    if not present:
        raise InputError(f"{path} must have numbers under {name!r}, but has none.")
    return Column(
        name, _numbers(path, present, decimal or _decimal_sign(path, present)), list(present), len(cells) - len(present)
    )


def _numeric(rows: list[Row]) -> list[str]:
    def is_numeric(k: int) -> bool:
        return any(number_in(cell) is not None for _, cells in rows[1:50] for cell in cells[k : k + 1])

    return [name for k, name in enumerate(rows[0].cells) if is_numeric(k)]


def _only_column(path: Path, name: str | None) -> list[Row]:
    """The table, under a row of names, if no name was given and none is needed."""
    rows = read_rows(path)
    has_names = all(number_in(cell) is None for cell in rows[0].cells)
    if name is None and not has_names and all(len(row.cells) == 1 for row in rows):
        return [Row(0, ["x"]), *rows]
    if name is None and has_names and len(found := _numeric(rows)) == 1:
        return rows_under(path, found[0]) or rows
    has = (
        f"has the columns {rows[0].cells!r:.200}"
        if has_names
        else f"begins with {rows[0].cells!r:.80}, with no row of names above"
    )
    if name is None:
        raise InputError(f"{path} must have one column of numbers, but {has}. Name one with --column.")
    raise InputError(f"{path} must have a column called {name!r}, but {has}.")


def _without_ending(body: list[Row], width: int) -> list[Row]:
    """Without rows of totals, and without notes: words that stand alone in their row, below the table."""
    end = len(body)
    while end and (
        _is_summary(body[end - 1].cells) or _is_note(body[end - 1], body[end - 2].line if end > 1 else 0, width)
    ):
        end -= 1
    # Rows may be called Total all through, as a category.
    return body if any(_is_summary(row.cells) for row in body[:end]) else body[:end]


def _is_summary(cells: list[str]) -> bool:
    return bool(_SUMMARY.fullmatch(next(filter(None, cells))))


def _is_note(row: Row, line_before: int, width: int) -> bool:
    first, *others = row.cells
    is_words = first.casefold() not in _MISSING and not re.match(r"[-+−<>~.,\s]*\d", first)
    is_apart, is_alone = row.line > line_before + 1, not any(others)
    return is_words and (is_apart or (is_alone and " " in first)) and sum(map(bool, row.cells)) < max(2, width)


def _cell(path: Path, row: Row, place: int, width: int) -> str:
    if len(row.cells) < width or any(row.cells[width:]):
        cause = (
            "The file may be cut short" if len(row.cells) < width else "Put quotes around cells that hold the separator"
        )
        raise InputError(
            f"{path}, line {row.line}: a row must have {width} cells, but this has {len(row.cells)}. {cause}."
        )
    return row.cells[place]


def _decimal_sign(path: Path, cells: dict[int, str]) -> str:
    """1,234 may be a thousand or one. The other numbers of the column must tell."""
    signs, doubtful = {}, None
    for line, cell in cells.items():
        if "," not in cell and "." in signs:
            continue
        grouped = _GROUPED.fullmatch(cell)
        if grouped and not grouped[2] and cell.count(",") == 1:
            doubtful = doubtful or line
        elif grouped and (grouped[2] or cell.count(grouped[1]) > 1):
            signs[grouped[2] or {",": ".", ".": ","}.get(grouped[1], "")] = line
        elif not (grouped and cell.count(".") == 1 and "," in signs):
            signs.update({sign: line for sign in ".," if sign in cell and not (grouped and sign == ".")})
    signs.pop("", None)
    if len(signs) > 1 or (doubtful and not signs):
        line = signs.get(",", doubtful or 0)
        raise InputError(
            f"{path}, line {line}: the comma in {cells[line]!r} may be a decimal sign or may part thousands. Pass "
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
