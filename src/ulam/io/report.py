"""A run as one page of HTML, which needs no other file and no network."""

from base64 import b64encode
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from ulam.core.errors import Problem
from ulam.core.sheets import html_table, paragraphs

OPENING = '<!doctype html>\n<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="ulam">'

_HEAD = """
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<style>
body { font: 16px/1.5 system-ui, sans-serif; color: #222; background: #fff; max-width: 58rem; margin: 2rem auto;
  padding: 0 1rem; overflow-wrap: break-word }
h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.15rem; margin: 2rem 0 .4rem } p { margin: .4rem 0 }
header { padding: 1rem 1.25rem; border-left: .4rem solid } .note { color: #555; font-size: .9rem }
.sound { background: #eef7ee; border-color: #2e7d32 } .doubtful { background: #fdf0ee; border-color: #c62828 }
dt { font-weight: 600; margin-top: .6rem } dd { margin: 0 }
.table { max-height: 36rem; overflow: auto } img { max-width: 100%; height: auto }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; font-size: .9rem }
th, td { padding: .15rem .6rem; text-align: right; white-space: nowrap } tr > :first-child { text-align: left }
th { position: sticky; top: 0; background: #fff; box-shadow: 0 1px #888 }
tbody tr:nth-child(even) { background: #f4f4f4 }
</style>
"""
_COLUMNS = (
    "error is the Monte Carlo error of the mean, and sd the spread of the parameter itself. ess_bulk and ess_tail "
    "count effective draws in the middle and in the tails. r_hat is near 1 when the chains agree."
)


class Plate(NamedTuple):
    title: str
    caption: str
    png: bytes


def page(heading: str, problems: Sequence[Problem], rows: Sequence[Sequence[str]], plates: Iterable[Plate]) -> bytes:
    count = len(problems)
    verdict = f"Do not rely on this run yet: {count} problem{'s' * (count > 1)}" if count else "No problems found"
    listed = "".join(
        f"<dt>{escape(kind.replace('_', ' ').capitalize())}</dt><dd>{escape(text)}</dd>" for kind, text in problems
    )
    parts = [
        f"{OPENING}{_HEAD}<title>ulam: {verdict}</title></head><body>",
        f'<header class="{"doubtful" if count else "sound"}"><h1>{verdict}</h1>',
        f"{paragraphs(heading.splitlines())}</header>",
        f"<h2>Problems, and what to do</h2><dl>{listed}</dl>" * bool(count),
        f'<h2>Summary</h2><div class="table">{html_table(rows)}</div><p class="note">{_COLUMNS}</p>',
        *(
            f'<h2>{title}</h2><p class="note">{caption}</p>'
            f'<img alt="{title}" src="data:image/png;base64,{b64encode(png).decode()}">'
            for title, caption, png in plates
        ),
        "</body></html>\n",
    ]
    return "\n".join(filter(None, parts)).encode()
