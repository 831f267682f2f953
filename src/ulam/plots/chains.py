"""Figures of a finite Markov chain. `classes` are the recurrent ones, as arrays of state numbers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import LogNorm, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch, Patch

from ulam.plots.canvas import GREY, LEGEND, panels, text, whole_ticks

_MOST_DRAWN, _MOST_LABELLED, _MOST_NAMED, _CELLS = 30, 30, 6, 250  # states, moves, classes, and cells of a map
_RADIUS, _BEND = 0.36, 0.18


def chain(moves: Any, states: Sequence[Any], classes: Sequence[np.ndarray], periods: Sequence[int]) -> Figure:
    """`moves` is a sparse matrix of coordinates. Few states make a diagram, and many a map of the matrix."""
    transient = np.setdiff1d(np.arange(len(states)), np.concatenate(classes))
    groups = [transient] * bool(len(transient)) + list(classes)
    colours = [GREY] * bool(len(transient)) + [
        colormaps["tab10"]((0, 1, 2, 4, 9, 6, 8, 5)[k % 8]) for k in range(len(classes))
    ]
    names = ["transient"] * bool(len(transient)) + [
        f"recurrent class {k + 1}{f', period {period}' * (period > 1)}"
        for k, period in enumerate(periods[:_MOST_NAMED])
    ]
    figure = (_diagram if len(states) <= _MOST_DRAWN else _map)(moves, states, groups, colours)
    handles = [Patch(color=colour, alpha=0.5, label=name) for name, colour in zip(names, colours)]
    handles += [Patch(color="none", label=f"and {len(classes) - _MOST_NAMED:,} more")] * (len(classes) > _MOST_NAMED)
    figure.legend(handles=handles, loc="outside lower center", ncols=3, **LEGEND)
    return figure


def _places(groups: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Each state's place as a complex number, and the direction away from its group's centre. A group is a ring."""
    count = sum(map(len, groups))
    places, outward = np.zeros((2, count), complex)
    radii = [(len(group) > 1) * (1.1 if count <= 8 else 0.65) / np.sin(np.pi / max(2, len(group))) for group in groups]
    if len(groups) > 2:  # The first, which may lead to all the others, goes in the middle.
        spans = np.array(radii[1:]) + 0.9
        turns = 2 * np.pi * (spans.cumsum() - spans / 2) / spans.sum() - np.pi * spans[0] / spans.sum()
        centres = [0j, *(np.maximum(radii[0] + spans + 1.2, spans.sum() / 2.6) * np.exp(1j * turns))]
    else:
        centres = [0j, radii[0] + radii[-1] + 2.4]
    for group, radius, centre in zip(groups, radii, centres):
        start = np.pi / 2 if len(group) > 2 or len(groups) > 1 else np.pi
        outward[group] = np.exp(1j * (start - 2 * np.pi * np.arange(len(group)) / len(group)))
        places[group] = centre + radius * outward[group]
    return places, outward


def _diagram(moves: Any, states: Sequence[Any], groups: Sequence[np.ndarray], colours: Sequence[Any]) -> Figure:
    places, outward = _places(groups)
    low, high = (
        np.array([end(places.real), end(places.imag)]) + side * 1.3 for end, side in ((np.min, -1), (np.max, 1))
    )
    inches = min(1.1, 9 / (high - low).max())  # for each unit
    figure, ((panel,),) = panels(1, 1, (max(5.5, inches * (high - low)[0]), inches * (high - low)[1] + 0.5))
    panel.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    panel.set_axis_off()
    for group, colour in zip(groups, colours):
        for k in group:
            panel.add_patch(Circle(_xy(places[k]), _RADIUS, facecolor=to_rgba(colour, 0.3), edgecolor=colour))
            label = text(states[k], 14)
            panel.text(
                *_xy(places[k]),
                label,
                ha="center",
                va="center",
                size=np.clip(80 * inches / max(1, len(label)), 6.5, 11),
            )
    group_of = {k: number for number, group in enumerate(groups) for k in group}
    for origin, end, chance in zip(*moves.coords, moves.data):
        if origin == end:
            ends, bend = [places[end] + _RADIUS * outward[end] * np.exp(side * 0.5j) for side in (1, -1)], -2.2
        else:
            way = (places[end] - places[origin]) / abs(places[end] - places[origin])
            # A move that leaves its class bends outwards, to go round the ring and not through it.
            is_leaving = group_of[origin] != group_of[end]
            bend = -_BEND if is_leaving and (outward[origin] / way).imag > 0 else _BEND
            ends = [
                places[origin] + _RADIUS * way * np.exp(-2j * bend),
                places[end] - _RADIUS * way * np.exp(2j * bend),
            ]
        style = {"linewidth": 0.5 + 2 * chance, "color": "0.25", "alpha": 0.35 + 0.55 * chance**0.5}
        panel.add_patch(
            FancyArrowPatch(
                _xy(ends[0]),
                _xy(ends[1]),
                arrowstyle="-|>",
                connectionstyle=f"arc3,rad={bend}",
                mutation_scale=12,
                **style,
            )
        )
        if moves.nnz <= _MOST_LABELLED:
            middle = (ends[0] + ends[1]) / 2 - 0.5j * bend * (ends[1] - ends[0]) + (origin == end) * 0.22 * outward[end]
            box = {"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.9}
            panel.text(*_xy(middle), f"{chance:.3g}", ha="center", va="center", size=8.5, bbox=box)
    return figure


def _xy(place: complex) -> tuple[float, float]:
    return place.real, place.imag


def _map(moves: Any, states: Sequence[Any], groups: Sequence[np.ndarray], colours: Sequence[Any]) -> Figure:
    count, cells = len(states), min(len(states), _CELLS)
    figure, ((strip, panel),) = panels(
        1, 2, (7.5, 6.6), f"{count:,} states, in order of class", width_ratios=[1, 30], sharey=True
    )
    cell = np.concatenate(groups).argsort() * cells // count
    flow = np.bincount(cell[moves.row] * cells + cell[moves.col], moves.data, cells**2).reshape(cells, cells)
    flow = flow / flow.sum(axis=1, keepdims=True)
    extent = -0.5, count - 0.5, count - 0.5, -0.5
    norm = LogNorm(np.clip(flow[flow > 0].min(), 1e-8, 0.1), 1, clip=True)
    image = panel.imshow(
        np.ma.masked_equal(flow, 0), "viridis_r", norm, aspect="auto", extent=extent, interpolation="nearest"
    )
    members = np.cumsum(list(map(len, groups))).searchsorted((np.arange(4 * cells) + 0.5) * count / (4 * cells))
    shades = np.array([[to_rgba(colours[k], 0.5)] for k in members])
    strip.imshow(shades, aspect="auto", extent=(0, 1, *extent[2:]), interpolation="nearest")
    strip.set(xticks=[], ylabel="from")
    panel.set_xlabel("to")
    whole_ticks(panel.xaxis)
    figure.colorbar(image, label="chance of a move")
    return figure
