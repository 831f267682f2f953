"""The white noise of a photograph: its deviation, and the bias where it was clipped."""

import numpy as np

from ulam.images.patches import centred, some_patches

_PATCHES = 60_000
_BLANK = 5  # the side of a square
_CLIPPED = 1e-3  # An extreme value is a limit if this share of all values sit on it.


def deviation_of(image: np.ndarray, is_blank: np.ndarray, rng: np.random.Generator) -> float:
    """From the directions in which patches vary least, among the patches that have little else in them."""
    patches = some_patches(image, _PATCHES, rng, is_blank)
    channels, size = patches.shape[1], patches[0].size
    if (freedom := size - channels) < 1:
        return 0.0
    low, high = limits_of(image)
    is_whole = ((patches <= low) | (patches >= high)).mean(axis=(1, 2)) < 0.02
    rows = centred(patches[is_whole] if is_whole.sum() > max(10 * size, len(patches) / 20) else patches)
    # Half of each patch chooses it, and the whole is measured, so that the choice hardly favours quiet noise.
    _, vectors = np.linalg.eigh(rows.T @ rows)
    texture = np.square(rows @ vectors[:, -(freedom // 2) :]).sum(axis=1)
    rest = rows[np.argsort(texture)[: max(20 * size, len(rows) // 3)]] @ vectors[:, channels : size - freedom // 2]
    variances = np.linalg.eigvalsh(rest.T @ rest / len(rest))
    # Eigenvalues of noise lie evenly about their mean, and signal adds a tail (Chen, Zhu and Heng, 2015).
    while len(variances) > 2 and variances.mean() > np.median(variances) * (1 + 0.3 * len(variances) / len(rest)):
        variances = variances[:-1]
    return float(np.sqrt(max(0.0, variances.mean())))


def blanks_of(image: np.ndarray) -> np.ndarray:
    """The pixels in stretches of exactly one value, such as a margin or a mask. They have no noise."""
    from scipy import ndimage

    highest, lowest = (each(image, (_BLANK, _BLANK, 1)) for each in (ndimage.maximum_filter, ndimage.minimum_filter))
    return ndimage.maximum_filter((highest == lowest).all(axis=2), _BLANK)


def limits_of(image: np.ndarray) -> tuple[float, float]:
    """The values at which it was clipped, or infinities."""
    low, high = float(image.min()), float(image.max())
    least = max(3, _CLIPPED * image.size)
    return low if (image == low).sum() > least else -np.inf, high if (image == high).sum() > least else np.inf


def unclipped(means: np.ndarray, limits: tuple[float, float]) -> np.ndarray:
    """The values that, with noise of deviation 1 and then clipped, have these means."""
    from scipy.special import ndtr

    distances = np.linspace(0, 6, 241)
    lifted = distances * ndtr(distances) + np.exp(-(distances**2) / 2) / np.sqrt(2 * np.pi)
    for limit, side in zip(limits, (1, -1)):
        if np.isfinite(limit):
            means = means - side * np.interp(side * (means - limit), lifted, lifted - distances)
    return means
