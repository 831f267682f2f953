"""Tables of text, as people and spreadsheets save them."""

import csv
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ulam.core.errors import InputError

_LARGEST_FILE = 1 << 29  # bytes
_DIGITS = r"[-+]?(?:\d++[.,]?\d*+|[.,]\d++)(?:[eE][-+]?\d++)?"
_NUMBER = re.compile(rf"({_DIGITS})\s*(?:/\s*({_DIGITS})|(%))?")
_RULE = re.compile(r":?--+:?|")
_SEPARATORS = "\t;|, "


class Row(NamedTuple):
    line: int
    cells: list[str]


def text_of(path: Path, largest: int) -> str:
    try:
        if (size := path.stat().st_size) > largest:
            raise InputError(f"The file may have at most {largest >> 20} MB, but {path} has {size >> 20}.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} must be plain text in UTF-8, but is not. Unpack it, or save it as UTF-8.") from None


def number_in(cell: str) -> float | None:
    """With a decimal point or comma, as a percentage or as a fraction. None if it is no number."""
    if not (match := _NUMBER.fullmatch(cell.replace("−", "-"))):
        return None
    if match.lastindex == 1:
        return float(match[1].replace(",", "."))
    top, bottom = (float(part.replace(",", ".")) if part else 1.0 for part in match.groups()[:2])
    return top / bottom / (100 if match[3] else 1) if bottom else None


def _split(lines: list[str], separator: str) -> list[Row]:
    reader = csv.reader(
        (line.strip() if separator == " " else line for line in lines), delimiter=separator, skipinitialspace=True
    )
    rows = (Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    return [row for row in rows if any(row.cells) and not (row.cells[0].startswith("#") and _is_comment(row))]


def _is_comment(row: Row) -> bool:
    """A spreadsheet's #N/A and #DIV/0! are cells."""
    return _is_text(row) and not re.fullmatch(r"#(N/A|[A-Z/0]+[!?]|#{3,})", row.cells[0])


def _is_text(row: Row) -> bool:
    """Whether it is a title or a note: words, perhaps with a separator among them, and not a row of figures."""
    return (
        not any(number_in(cell) is not None for cell in row.cells)
        or row.cells[0].startswith("# ")
        or row.cells[0] == "#"
    )


def _is_rule(row: Row) -> bool:
    return all(map(_RULE.fullmatch, row.cells))


def _fit(rows: list[Row]) -> float:
    """How well a separator explains a file: by the rows that it cuts alike, and the cells that it makes numbers."""
    width, alike = Counter(len(row.cells) for row in rows).most_common(1)[0] if rows else (0, 0)
    cells = [cell for row in rows if len(row.cells) == width for cell in row.cells if cell]
    numbers = sum(number_in(cell) is not None for cell in cells)
    return (
        (width > 1) * (alike / len(rows) + (numbers > 0)) - any(set(cell) & set("\t;|") for cell in cells)
        if rows
        else 0
    )


def _body(rows: list[Row]) -> list[Row]:
    """Without rules of dashes, and without the words above and below the figures, but for a row of names."""
    rows = [row for row in rows if not _is_rule(row)] or rows
    widths = {k: len(row.cells) for k, row in enumerate(rows) if not _is_text(row)}
    if not widths:
        return rows
    width = Counter(widths.values()).most_common(1)[0][0]
    full = [k for k in widths if widths[k] == width]

    def belongs(k: int, beside: int) -> bool:
        """A row of the table's width that has a fault in it is no note, and must be seen to be wrong."""
        is_next = 0 <= k < len(rows) and abs(rows[k].line - rows[beside].line) == 1
        return is_next and len(rows[k].cells) == width and sum(map(bool, rows[k].cells)) > 1

    above = rows[full[0] - 1].cells if full[0] else []
    first = full[0] - (len(above) >= width - 1 and sum(map(bool, above)) > 1)
    last = max(widths)
    while belongs(first - 1, first):
        first -= 1
    while belongs(last + 1, last):
        last += 1
    return rows[first : last + 1]


def _lines(path: Path) -> list[str]:
    return unicodedata.normalize("NFC", text_of(path, _LARGEST_FILE)).split("\n")


@contextmanager
def _as_a_table(path: Path) -> Iterator[None]:
    try:
        yield
    except csv.Error as error:
        raise InputError(f"{path} must be a table of text, but cannot be read as one: {error}.") from None


def plain_lines(path: Path) -> list[Row]:
    """Of a table with one column."""
    with _as_a_table(path):
        return _split(_lines(path), "\t")


def rows_under(path: Path, heading: str) -> list[Row] | None:
    """The row that has a cell with this heading, in any case, and all the rows below. None if there is none."""
    lines, wanted, found = _lines(path), unicodedata.normalize("NFC", heading).strip().casefold(), []
    with _as_a_table(path):
        for separator in _SEPARATORS:
            rows = _split(lines[:200], separator)
            for k, (line, cells) in enumerate(rows):
                if wanted in (names := [cell.casefold() for cell in cells]):
                    place, below = names.index(wanted), [row.cells for row in rows[k + 1 : k + 21]]
                    fits = sum(len(each) == len(cells) and number_in(each[place]) is not None for each in below)
                    found.append((fits / max(1, len(below)), separator, line))
        if not found:
            return None
        _, separator, first = max(found, key=lambda each: each[0])
        return [row for row in _split(lines, separator) if row.line >= first and not _is_rule(row)]


def read_rows(path: Path) -> list[Row]:
    """The table in a file, without titles, notes, empty rows and empty columns. Rows are as long as they were typed."""
    lines = _lines(path)
    with _as_a_table(path):
        # In "0,5 0,5" the commas are decimal, and in "0.5, 0.5" they are not.
        has_decimal_commas = any(
            re.fullmatch(r"([^\s,]++ ++|\d++,\d++%? ++)+\d++,\d++%? *", line) for line in lines[:200]
        )
        candidates = _SEPARATORS.replace(",", "") if has_decimal_commas else _SEPARATORS
        rows = _split(lines, max(candidates, key=lambda each: _fit(_split(lines[:200], each))))
    if not rows:
        raise InputError(f"{path} must hold a table, but is empty.")
    rows = _body(rows)
    used = sorted({k for row in rows for k, cell in enumerate(row.cells) if cell})
    # Only under a row of names is an empty inner column sure to be nothing.
    kept = used if _is_text(rows[0]) else range(used[0], used[-1] + 1)
    if len(kept) == max(len(row.cells) for row in rows):
        return rows
    return [Row(line, [cells[k] for k in kept if k < len(cells)] or [""]) for line, cells in rows]
