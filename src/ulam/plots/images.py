"""Figures of images."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from ulam.plots.canvas import panels

_SIDE = 1200  # pixels that are drawn


def denoised(before: np.ndarray, after: np.ndarray, uncertainty: np.ndarray, meaning: str) -> Figure:
    figure, (axes,) = panels(1, 3, (10.5, 0.6 + np.clip(3.1 * len(before) / before.shape[1], 1.5, 5)))
    before, after, uncertainty = (np.atleast_3d(_thinned(each)).astype(float) for each in (before, after, uncertainty))
    colours = np.s_[..., : 3 if before.shape[2] >= 3 else 1]
    low, span = before[colours].min(), np.ptp(before[colours]) or 1.0
    for panel, image, title in zip(axes, (before, after), ("before", "after")):
        _show(panel, ((image[colours] - low) / span).clip(0, 1), title, cmap="gray", vmax=1)
    shown = _show(axes[2], uncertainty[colours].mean(axis=2), "uncertainty", cmap="magma", vmax=uncertainty.max() or 1)
    figure.colorbar(shown, cax=axes[2].inset_axes([1.04, 0, 0.05, 1]), label=meaning)
    return figure


def shape(mask: np.ndarray, title: str) -> Figure:
    figure, ((panel,),) = panels(1, 1, (6, 0.5 + np.clip(5.5 * len(mask) / mask.shape[1], 1, 7)))
    _show(panel, _thinned(mask) * 0.8, title, cmap="Blues", vmax=1)
    return figure


def _thinned(image: np.ndarray) -> np.ndarray:
    step = -(-max(image.shape[:2]) // _SIDE)
    return image[::step, ::step]


def _show(panel: Any, image: np.ndarray, title: str, **options: Any) -> Any:
    panel.set_title(title, fontsize="medium")
    panel.set_axis_off()
    return panel.imshow(image, vmin=0, **options)
