"""Figures of a law of one variable."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ulam.plots.canvas import BLUE, LEGEND, ORANGE, evenly, panels, text, whole_ticks

_STEPS = 4000


def ecdf(values: np.ndarray, shares: np.ndarray, reach: float, level: float) -> Figure:
    """`shares` are the function's values just before the first of the `values`, and at each."""
    figure, ((panel,),) = panels(1, 1, (7.5, 4))
    _steps(panel, values, shares, reach, level)
    panel.legend(loc="lower right", **LEGEND)
    return figure


def law(x: np.ndarray, density: np.ndarray, cumulative: np.ndarray, is_discrete: bool) -> Figure:
    figure, ((left, right),) = panels(1, 2, (9, 3.4))
    _density(left, x, density, is_discrete, BLUE)
    right.plot(x, cumulative, color=BLUE, drawstyle="steps-post" if is_discrete else "default")
    left.set_xlabel("x")
    right.set(xlabel="x", ylabel="distribution function", ylim=(0, 1.02))
    return figure


def fitted(data: np.ndarray, reach: float, curves: np.ndarray, is_discrete: bool, name: str, title: str) -> Figure:
    """Data beside a law, whose `curves` are x, its density and its distribution function."""
    figure, ((left, right),) = panels(1, 2, (9, 3.8), title)
    x, density, cumulative = curves
    step = max(1, round((x[-1] - x[0]) / 60))
    count = int(np.clip(np.sqrt(len(data)), 8, 60))
    edges = np.arange(x[0] - 0.5, x[-1] + step, step) if is_discrete else np.linspace(x[0], x[-1], count + 1)
    heights = np.histogram(data, edges)[0] / len(data) / np.diff(edges)
    left.stairs(heights, edges, fill=True, color=BLUE, alpha=0.35)
    _density(left, x, density, is_discrete, ORANGE)
    left.set_ylim(top=min(left.get_ylim()[1], 2 * heights.max()))
    values, counts = np.unique(data, return_counts=True)
    _steps(right, values, np.r_[0, counts.cumsum()] / len(data), reach, 0.95)
    right.plot(x, cumulative, color=ORANGE, drawstyle="steps-post" if is_discrete else "default", label="fitted")
    left.set_xlabel(text(name, 40))
    right.set(xlabel=text(name, 40), xlim=left.get_xlim())
    right.legend(loc="lower right", **LEGEND)
    return figure


def _density(panel: Any, x: np.ndarray, density: np.ndarray, is_discrete: bool, colour: str) -> None:
    panel.plot(x, density, "o" if is_discrete and len(x) <= 100 else "-", color=colour, markersize=4)
    panel.set_ylabel("probability" if is_discrete else "density")
    panel.set_ylim(bottom=0)
    if is_discrete:
        whole_ticks(panel.xaxis)


def _steps(panel: Any, values: np.ndarray, shares: np.ndarray, reach: float, level: float) -> None:
    # Steps are left out only where the function rises too little to see.
    kept = np.unique(np.r_[shares[1:].searchsorted(np.linspace(0, 1, _STEPS)), evenly(len(values), _STEPS)])
    kept = kept[np.isfinite(values[kept])]
    x = values[kept] if len(kept) else np.zeros(1)
    margin = 0.05 * (x[-1] - x[0]) or 0.05 * abs(x[0]) or 1.0
    x, y = np.r_[x[0] - margin, x, x[-1] + margin], shares[values.searchsorted(np.r_[x[0] - margin, x, x[-1]], "right")]
    band = (y - reach).clip(0), (y + reach).clip(max=1)
    panel.fill_between(x, *band, step="post", color=BLUE, alpha=0.2, linewidth=0, label=f"{100 * level:g}% band")
    panel.step(x, y, where="post", color=BLUE, label="data")
    panel.set(xlabel="x", ylabel="share at or below", ylim=(-0.02, 1.02))
