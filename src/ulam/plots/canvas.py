"""What all figures share."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

BLUE, RED, GREY, ORANGE = "#1f6fb2", "#d62728", "#8c8c8c", "#e08a1e"
LEGEND: dict[str, Any] = {"frameon": False, "fontsize": "small"}

_is_off_screen = ContextVar("is_off_screen", default=False)


@contextmanager
def off_screen() -> Iterator[None]:
    """Figures made in this block are unknown to pyplot, so they open no window and need no closing."""
    token = _is_off_screen.set(True)
    try:
        yield
    finally:
        _is_off_screen.reset(token)


def panels(rows: int, columns: int, size: tuple[float, float], title: str = "", **options: Any) -> tuple[Figure, Any]:
    """A figure of `size` inches, and its axes `(rows, columns)`."""
    if _is_off_screen.get():
        figure = Figure(size, layout="constrained")
    else:
        from matplotlib import pyplot

        figure = pyplot.figure(figsize=size, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options)
    for each in axes.flat:
        each.spines[["top", "right"]].set_visible(False)
        each.tick_params(which="both", labelsize="small")
    if title:
        figure.suptitle(title, fontsize="medium")
    return figure, axes


def text(label: Any, most: int = 20) -> str:
    """A name of the user's: on one line, short enough to fit, and never taken for a formula."""
    line = " ".join(str(label).split())
    return (line if len(line) <= most else f"{line[: most - 8]}…{line[-7:]}").replace("$", r"\$")


def whole_ticks(axis: Any) -> None:
    axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))


def evenly(count: int, most: int) -> np.ndarray:
    """At most so many indices, spread over the range, with both its ends."""
    return np.linspace(0, count - 1, min(count, most)).round().astype(int)


def rendered(figure: Figure, kind: str = "png") -> bytes:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The tables beside a figure have the names whole.
        figure.savefig(content := io.BytesIO(), format=kind, dpi=110)
    return content.getvalue()
