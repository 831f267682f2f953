"""Figures of the climb to a maximum."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ulam.plots.canvas import BLUE, GREY, LEGEND, ORANGE, RED, panels, text, whole_ticks


def climb(
    labels: Sequence[str], path: np.ndarray, heights: np.ndarray, regions: Sequence[np.ndarray], grid: np.ndarray
) -> Figure:
    """For one or two numbers. The `path`, each region's outline and the `grid` have a leading axis for them.

    The grid has one more layer, the log-likelihood, as `heights` has for the path.
    """
    figure, ((left, right),) = panels(1, 2, (9.5, 4.4), width_ratios=[3, 2])
    (_over_a_line if len(labels) == 1 else _over_a_plane)(left, labels, path, heights, regions, grid)
    figure.legend(loc="outside upper left", ncols=4, **LEGEND)
    gaps = heights.max() - heights if np.isfinite(heights).all() else np.zeros(len(heights))
    steps = np.flatnonzero(gaps > 0)
    right.plot(steps, gaps[steps], ".-", color=BLUE)
    right.set(xlabel="step", ylabel="log-likelihood still to gain", yscale="log" if len(steps) else "linear")
    whole_ticks(right.xaxis)
    return figure


def _over_a_plane(
    panel: Any,
    labels: Sequence[str],
    path: np.ndarray,
    heights: np.ndarray,
    regions: Sequence[np.ndarray],
    grid: np.ndarray,
) -> None:
    depths = np.ma.masked_invalid(heights[np.isfinite(heights)].max(initial=-np.inf) - grid[2])
    if depths.count() and depths.max() > 0:
        levels = np.unique(np.quantile(depths.compressed(), np.linspace(0.03, 0.97, 10) ** 2))
        panel.contour(*grid[:2], depths, levels, colors=GREY, linewidths=0.5, linestyles="solid")
    for k, outline in enumerate(regions):
        panel.plot(*outline, color=ORANGE, linewidth=0.9, label="trust regions" * (not k), gid="region")
    _steps(panel, *path)
    panel.set(xlabel=text(labels[0]), ylabel=text(labels[1]), xlim=_span(grid[0]), ylim=_span(grid[1]))


def _over_a_line(
    panel: Any,
    labels: Sequence[str],
    path: np.ndarray,
    heights: np.ndarray,
    regions: Sequence[np.ndarray],
    grid: np.ndarray,
) -> None:
    panel.plot(*grid, color=GREY)
    for k, (outline, height) in enumerate(zip(regions, heights)):
        panel.plot(
            _span(outline),
            [height] * 2,
            "|-",
            color=ORANGE,
            linewidth=0.9,
            label="trust regions" * (not k),
            gid="region",
        )
    _steps(panel, path[0], heights)
    panel.set(xlabel=text(labels[0]), ylabel="log-likelihood", xlim=_span(grid[0]))


def _steps(panel: Any, x: np.ndarray, y: np.ndarray) -> None:
    panel.plot(x, y, ".-", color=BLUE, label="steps")
    panel.plot(x[-1], y[-1], "*", color=RED, markersize=11, label="end")


def _span(values: np.ndarray) -> tuple[float, float]:
    low, high = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()
    return low, max(high, low + 1e-12 * abs(low) + 1e-300)
