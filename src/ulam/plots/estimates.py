"""Figures of values with errors."""

from collections.abc import Callable, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from ulam.plots.canvas import BLUE, GREY, LEGEND, ORANGE, evenly, panels, text, whole_ticks

_PIXELS = 2000


def convergence(
    evaluations: np.ndarray, values: np.ndarray, errors: np.ndarray, labels: Sequence[str], title: str
) -> Figure:
    """`values` and `errors` are `(stage, label)`."""
    figure, axes = panels(len(labels), 2, (9, 1.6 + 1.8 * len(labels)), title, sharex=True)
    is_long = evaluations[-1] >= 10 * evaluations[0]
    for (left, right), value, error, label in zip(axes, values.T, errors.T, labels):
        left.fill_between(evaluations, value - 2 * error, value + 2 * error, color=BLUE, alpha=0.2, linewidth=0)
        left.axhline(value[-1], color=GREY, linewidth=0.7)
        left.plot(evaluations, value, ".-", color=BLUE)
        left.set(xscale="log" if is_long else "linear", ylabel=f"{label} ± 2 errors")
        right.plot(evaluations, error, ".-", color=BLUE)
        if (is_known := np.isfinite(error) & (error > 0)).any() and is_long:
            first = is_known.argmax()
            guide = error[first] * np.sqrt(evaluations[first] / evaluations)
            right.plot(evaluations, guide, "--", color=GREY, label="1 / √n")
            right.set_yscale("log")
            right.legend(**LEGEND)
        right.set_ylabel("error")
    for panel in axes[-1]:
        panel.set_xlabel("evaluations")
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.xaxis.set_minor_formatter("")
    return figure


def values(value: np.ndarray, error: np.ndarray, title: str) -> Figure:
    """Points with bars, or for a matrix, a map."""
    if value.ndim == 2:
        return heat_map(value, "row", "column", "value", title)
    figure, ((panel,),) = panels(1, 1, (7.5 if value.size > 1 else 4, 3.5), title)
    shown = evenly(value.size, _PIXELS)
    panel.errorbar(shown, value.ravel()[shown], 2 * error.ravel()[shown], fmt=".", color=BLUE, elinewidth=0.8)
    panel.set(ylabel="value ± 2 errors", xlabel="element")
    whole_ticks(panel.xaxis)
    panel.xaxis.set_visible(value.size > 1)
    return figure


def heat_map(matrix: np.ndarray, down: str, across: str, quantity: str, title: str = "") -> Figure:
    figure, ((panel,),) = panels(1, 1, (8, 4), title)
    rows, columns = (evenly(length, _PIXELS) for length in matrix.shape)
    extent = -0.5, matrix.shape[1] - 0.5, matrix.shape[0] - 0.5, -0.5
    image = panel.imshow(matrix[np.ix_(rows, columns)], "Blues", aspect="auto", extent=extent, interpolation="nearest")
    panel.set(ylabel=down, xlabel=across)
    whole_ticks(panel.xaxis)
    whole_ticks(panel.yaxis)
    figure.colorbar(image, label=quantity)
    return figure


def bars(label: Callable[[int], str], chances: np.ndarray, name: str) -> Figure:
    figure, ((panel,),) = panels(1, 1, (7.5, 3.5))
    if len(chances) <= 200:
        panel.bar(range(len(chances)), chances, color=BLUE)
    else:
        panel.plot(chances, color=BLUE, linewidth=0.7)
    named = evenly(len(chances), 16 if len(chances) <= 16 else 8)
    names = [text(label(k)) for k in named]
    slant = {"rotation": 40, "ha": "right"} if sum(map(len, names)) > 60 else {}
    panel.set_xticks(named, names, **slant)
    panel.set(xlabel=text(name, 60), ylabel="probability")
    return figure


def track(mean: np.ndarray, deviation: np.ndarray, labels: Sequence[str], ess: np.ndarray, title: str) -> Figure:
    """A filter's `mean` and `deviation` are `(time, label)`."""
    heights, times = [2] * len(labels) + [1], np.arange(len(ess))
    figure, axes = panels(len(heights), 1, (9, min(10, 0.9 + sum(heights))), title, sharex=True, height_ratios=heights)
    marker = "." if len(ess) <= 50 else ""
    for (panel,), middle, spread, label in zip(axes, mean.T, deviation.T, labels):
        panel.fill_between(
            times, middle - 2 * spread, middle + 2 * spread, color=BLUE, alpha=0.25, linewidth=0, label="± 2 deviations"
        )
        panel.plot(times, middle, color=BLUE, linewidth=1, marker=marker, label="filtered mean")
        panel.set_ylabel(label)
    axes[0, 0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, **LEGEND)
    axes[-1, 0].plot(times, ess, color=ORANGE, linewidth=1, marker=marker)
    axes[-1, 0].set(xlabel="time", ylabel="ESS", ylim=(0, 1.05 * ess.max()))
    whole_ticks(axes[-1, 0].xaxis)
    return figure
