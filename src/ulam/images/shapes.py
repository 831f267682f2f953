"""Tell a shape from its background."""

from typing import NamedTuple

import numpy as np

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_SURROUNDED = 0.9  # the share of the border that makes a background


class Shape(NamedTuple):
    mask: np.ndarray
    kind: str  # "light", "dark" or "opaque"
    threshold: float | None


def shape_in(colours: np.ndarray, alpha: np.ndarray | None, kind: str | None, threshold: float | None) -> Shape:
    """By default the opaque part if the rest is transparent; the dark part if light surrounds it; or the light part."""
    grey = colours @ _LUMA if colours.ndim == 3 else colours
    is_seen = np.ones(grey.shape, bool) if alpha is None else alpha > 127
    shades = grey[is_seen].astype(float)
    is_flat = not shades.size or shades.min() == shades.max()
    is_cut_out = not is_seen.all() and (is_flat or _border(~is_seen) >= _SURROUNDED)
    if kind == "opaque" or (is_cut_out and kind is None and threshold is None):
        return Shape(is_seen, "opaque", None)
    if threshold is None:
        threshold = (
            (127.5 if grey.dtype != bool and colours.dtype == np.uint8 else 0.5) if is_flat else _between_tones(shades)
        )
    is_light = grey > threshold
    kind = kind or ("dark" if _border(is_light) >= _SURROUNDED and not is_light.all() else "light")
    return Shape(is_seen & (is_light if kind == "light" else ~is_light), kind, threshold)


def _border(mask: np.ndarray) -> float:
    return float(np.r_[mask[0], mask[-1], mask[:, 0], mask[:, -1]].mean())


def _between_tones(shades: np.ndarray) -> float:
    """Midway between the means of the two classes that differ most (Otsu, 1979)."""
    counts = np.histogram(shades, 256)[0]
    sums = np.histogram(shades, 256, weights=shades)[0]
    below, total = counts.cumsum()[:-1], sums.cumsum()[:-1]
    dark, light = total / below, (sums.sum() - total) / (len(shades) - below)
    best = (below * (1.0 * len(shades) - below) * (light - dark) ** 2).argmax()
    return float(dark[best] + light[best]) / 2
