"""Figures of draws. A `table` is `(label, chain, draw)`, and `diverging` is `(chain, draw)`."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from ulam.plots.canvas import BLUE, GREY, LEGEND, RED, evenly, panels, text, whole_ticks

_CHAINS, _STEPS, _POINTS, _MARKS = 16, 600, 3000, 300  # the most that are drawn


def traces(table: np.ndarray, labels: Sequence[str], diverging: np.ndarray, title: str) -> Figure:
    figure, axes = panels(len(table), 2, (9, 0.9 + 1.25 * len(table)), title, width_ratios=[1, 3])
    chains, steps = evenly(table.shape[1], _CHAINS), evenly(table.shape[2], _STEPS)
    marked = _some(diverging)
    for (left, right), values, label in zip(axes, table, labels):
        _histogram(left, values, _limits(values))
        left.set_ylabel(text(label, 14))
        _lines(right, steps, values[np.ix_(chains, steps)], linewidth=0.5, alpha=0.6)
        _divergences(right, marked[1], values[marked])
        whole_ticks(right.xaxis)
    axes[-1, 1].set_xlabel(f"draw ({_counted(len(chains), table.shape[1], 'chain')})")
    _explain_divergences(figure, diverging)
    return figure


def ranks(table: np.ndarray, labels: Sequence[str], ess: np.ndarray, title: str) -> Figure:
    """Each chain's share of draws below a quantile of all, less the share that it should have."""
    columns = min(len(table), 3 if len(table) in (3, 5, 6, 9) else 4 if len(table) > 4 else 2)
    rows = -(-len(table) // columns)
    figure, axes = panels(rows, columns, (min(9, 5 * columns), 1 + 2 * rows), title, sharex=True)
    chains = evenly(table.shape[1], _CHAINS)
    for panel, values, label, worth in zip(axes.flat, table, labels, ess):
        cuts = np.quantile(values, np.linspace(0, 1, 51), method="lower")
        shares = np.array([np.r_[0, np.sort(chain).searchsorted(cuts, "right")] for chain in values]) / values.shape[1]
        pooled = shares.mean(axis=0)
        # Chains that disagree have few effective draws, which must not excuse them.
        each = np.clip(np.nan_to_num(worth) / len(values), min(50, values.shape[1]), values.shape[1])
        reach = 3 * np.sqrt(pooled * (1 - pooled) / each)
        panel.fill_between(pooled, -reach, reach, color=GREY, alpha=0.2, linewidth=0)
        _lines(panel, pooled, (shares - pooled)[chains], linewidth=0.8)
        panel.set_title(text(label), fontsize="medium")
    for panel in axes.flat[len(table) :]:
        panel.remove()
    figure.supxlabel("rank among all draws; a sound chain stays mostly within the grey", fontsize="medium")
    figure.supylabel("a chain's excess share", fontsize="medium")
    return figure


def corner(table: np.ndarray, labels: Sequence[str], diverging: np.ndarray, title: str) -> Figure:
    count, marked, rng = len(table), _some(diverging), np.random.default_rng(0)
    figure, axes = panels(count, count, (2.5 + 1.1 * count,) * 2, title)
    limits = [_limits(values, values[marked]) for values in table]
    points = table.reshape(count, -1)[:, evenly(table[0].size, _POINTS)].astype(float)
    points += np.array([_are_whole(row) * rng.uniform(-0.3, 0.3, len(row)) for row in points])
    for (row, column), panel in np.ndenumerate(axes):
        if column > row:
            panel.remove()
            continue
        if column == row:
            _histogram(panel, table[row], limits[row])
        else:
            panel.plot(points[column], points[row], ".", color=BLUE, markersize=2, alpha=0.25, mew=0, rasterized=True)
            _divergences(panel, table[column][marked], table[row][marked])
            panel.set(xlim=limits[column], ylim=limits[row], ylabel="" if column else text(labels[row], 14))
        panel.locator_params(nbins=3)
        panel.tick_params(labelleft=not column, labelbottom=row == count - 1)
        panel.xaxis.offsetText.set_visible(row == count - 1)
        panel.yaxis.offsetText.set_visible(not column)
        panel.set_xlabel(text(labels[column], 14) if row == count - 1 else "")
    _explain_divergences(figure, diverging)
    return figure


def intervals(groups: Mapping[str, tuple[Sequence[str], np.ndarray]], title: str) -> Figure:
    """A panel for each group, which has labels and the 5, 50 and 95% points `(3, label)`."""
    figure, axes = panels(len(groups), 1, (9, 0.9 + 1.9 * len(groups)), title)
    for (panel,), (name, (labels, (low, middle, high))) in zip(axes, groups.items()):
        places, is_crowded = np.arange(len(middle)), len(middle) > 100
        if len(middle) > 2000:
            panel.fill_between(places, low, high, color=BLUE, alpha=0.4, linewidth=0, rasterized=True)
        else:
            panel.vlines(places, low, high, color=BLUE, alpha=0.5, linewidth=0.7 if is_crowded else 2)
        panel.plot(places, middle, ".", color=BLUE, markersize=2 if is_crowded else 7, rasterized=is_crowded)
        panel.set(ylabel=text(name), xlim=(-0.5 - len(middle) / 100, len(middle) * 1.01 - 0.5))
        named = evenly(len(middle), 10 if len(middle) <= 10 else 6)
        panel.set_xticks(named, [text(labels[k], 12) for k in named])
    figure.supxlabel("medians, with 90% intervals", fontsize="medium")
    return figure


def envelope(label: str, curves: np.ndarray, points: np.ndarray, is_accepted: np.ndarray) -> Figure:
    """`curves` are x, the density and its envelope; `points` are x and a height."""
    figure, ((panel,),) = panels(1, 1, (7.5, 4.2))
    for which, colour, name in ((is_accepted, BLUE, "accepted"), (~is_accepted, RED, "rejected")):
        panel.plot(
            *points[:, which], ".", color=colour, markersize=4, alpha=0.5, mew=0, label=f"{name} ({which.mean():.1%})"
        )
    panel.plot(curves[0], curves[1], color="black", label="density")
    panel.plot(curves[0], curves[2], "--", color=GREY, label="envelope")
    panel.set(xlabel=text(label), ylabel="density", xlim=curves[0, [0, -1]])
    panel.set_ylim(0, 1.05 * min(curves[2].max(), 1.5 * points[1].max()))
    figure.legend(loc="outside upper center", ncols=4, markerscale=2, **LEGEND)
    return figure


def _counted(shown: int, count: int, noun: str) -> str:
    return f"{f'{shown} of ' * (shown < count)}{count:,} {noun}{'s' * (count > 1)}"


def _are_whole(values: np.ndarray) -> bool:
    return bool(np.ptp(values) < 100 and (values == np.round(values)).all())


def _limits(values: np.ndarray, marked: Any = ()) -> tuple[float, float]:
    """Outliers would leave the bulk no room."""
    if _are_whole(values):
        return values.min() - 0.5, values.max() + 0.5
    low, quarter, three_quarters, high = np.quantile(values, [0.001, 0.25, 0.75, 0.999])
    if reach := 6 * (three_quarters - quarter):
        low, high = (
            max(low, min(quarter - reach, np.quantile(values, 0.02))),
            min(high, max(three_quarters + reach, np.quantile(values, 0.98))),
        )
    low, high = np.min(marked, initial=low), np.max(marked, initial=high)
    margin = max(0.03 * (high - low), 1e-13 * abs(high))
    return low - margin, high + margin


def _histogram(panel: Any, values: np.ndarray, limits: tuple[float, float]) -> None:
    bins = round(limits[1] - limits[0]) if _are_whole(values) else 40
    panel.stairs(*np.histogram(values, bins, limits), fill=True, color=BLUE, alpha=0.7)
    panel.set(xlim=limits, yticks=[])
    panel.spines["left"].set_visible(False)
    panel.locator_params("x", nbins=4, integer=_are_whole(values))


def _lines(panel: Any, x: np.ndarray, chains: np.ndarray, **style: Any) -> None:
    colours = colormaps["viridis"](np.linspace(0, 0.9, len(chains)))
    panel.add_collection(LineCollection([np.c_[x, chain] for chain in chains], colors=colours, **style))
    panel.autoscale_view()


def _some(diverging: np.ndarray) -> tuple[np.ndarray, ...]:
    return tuple(indices[evenly(len(indices), _MARKS)] for indices in np.nonzero(diverging))


def _divergences(panel: Any, x: np.ndarray, y: np.ndarray) -> None:
    panel.plot(x, y, "x", color=RED, markersize=4, gid="divergences")


def _explain_divergences(figure: Figure, diverging: np.ndarray) -> None:
    if count := int(diverging.sum()):
        figure.supxlabel(f"× {_counted(min(count, _MARKS), count, 'divergence')}", color=RED, fontsize="medium")
