"""How a result is shown: a heading, a table and a verdict, as text or as HTML."""

import textwrap
from collections.abc import Callable, Iterable, Sequence
from html import escape
from typing import NamedTuple

from ulam.core.errors import Problem

MOST_ROWS = 40


class Sheet(NamedTuple):
    heading: str
    rows: Sequence[Sequence[str]] = ()  # The first names the columns.
    problems: Sequence[Problem] | None = None  # None for a result that cannot be in doubt

    @property
    def verdict(self) -> list[str]:
        if self.problems is None:
            return []
        return [f"Problem ({problem.kind}): {problem}" for problem in self.problems] or ["No problems found."]

    def __str__(self) -> str:
        return self.text(str.rjust)

    def text(self, align: Callable[[str, int], str]) -> str:
        widths = [max(map(len, column)) for column in zip(*self.rows)]
        table = [
            "  ".join([label.ljust(widths[0]), *map(align, cells, widths[1:])]).rstrip() for label, *cells in self.rows
        ]
        verdict = [textwrap.fill(line, 100, subsequent_indent="  ") for line in self.verdict]
        return "\n\n".join("\n".join(part) for part in (self.heading.splitlines(), table, verdict) if part)

    def html(self) -> str:
        """The classes keep a notebook from reading dollar signs as mathematics."""
        parts = paragraphs(self.heading.splitlines()), html_table(self.rows), paragraphs(self.verdict)
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


class Shown:
    """A result that a notebook shows as a table."""

    def _sheet(self) -> Sheet:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return self._sheet().html()


def abridged(
    head: Sequence[str], count: int, row: Callable[[int], Sequence[str]], shown: Iterable[int] | None = None
) -> list[Sequence[str]]:
    """The head and the rows `shown`, by default the first few, with a count in the place of those left out."""
    rows, previous = [head], -1
    for k in [*(range(min(count, MOST_ROWS)) if shown is None else shown), count]:
        if k > previous + 1:
            rows.append([f"({k - previous - 1:,} more)", *[""] * (len(head) - 1)])
        if k < count:
            rows.append(row(k))
        previous = k
    return rows


def paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{escape(line)}</p>" for line in lines)


def html_table(rows: Sequence[Sequence[str]]) -> str:
    def section(rows: Sequence[Sequence[str]], tag: str) -> str:
        return "".join(f"<tr>{''.join(f'<{tag}>{escape(cell)}</{tag}>' for cell in row)}</tr>" for row in rows)

    return f"<table><thead>{section(rows[:1], 'th')}</thead><tbody>{section(rows[1:], 'td')}</tbody></table>" * bool(
        rows
    )
