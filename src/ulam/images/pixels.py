"""Check an image, and tell one of labels from a photograph."""

from typing import Any

import numpy as np

from ulam.core.errors import InputError

MOST_NUMBERS = 1 << 27  # pixels times channels, or times labels
_MOST_LABELS, _MOST_GUESSED = 256, 64


def as_image(image: Any) -> np.ndarray:
    if np.ma.is_masked(image):
        raise InputError("image must have a value at every pixel, but has masked ones. Fill them in.")
    try:
        array = np.asarray(image)
    except ValueError:
        raise InputError("image must be an array, but has rows of different lengths.") from None
    if array.dtype.kind not in "biuf":
        advice = "Read a file first, as with np.asarray(PIL.Image.open(path))"
        raise InputError(f"image must be an array of numbers or booleans, but is {image!r:.60}. {advice}.")
    if array.ndim not in (2, 3) or not array.size or array.shape[2:] > (4,):
        raise InputError(
            f"image must have shape (height, width), or (height, width, channels) with 1 to 4 channels, but has shape "
            f"{array.shape}."
        )
    check_room(array.size, "channels")
    if array.dtype.kind == "f" and not (is_finite := np.isfinite(array)).all():
        place = tuple(map(int, np.unravel_index(is_finite.argmin(), array.shape)))
        raise InputError(f"image must be finite, but is {array[place]} at {place}. Fill in the missing pixels.")
    if array.dtype.kind != "b" and max(-float(array.min()), float(array.max())) > (
        1e150 if array.dtype.kind == "f" else 2**53
    ):
        raise InputError("image has values too large for floats to work with. Scale it down.")
    return array


def check_room(numbers: int, layers: str) -> None:
    if numbers > MOST_NUMBERS:
        raise InputError(
            f"An image's pixels times its {layers} may be at most {MOST_NUMBERS:,}, but are {numbers:,}. Cut it up."
        )


def as_labels(image: np.ndarray, is_asked: bool) -> tuple[np.ndarray, np.ndarray] | None:
    """The distinct values or colours in order, and each pixel's number among them; or None for a photograph."""
    most, rows = _MOST_LABELS if is_asked else _MOST_GUESSED, image.reshape(-1, *image.shape[2:])
    if image.dtype == bool and image.ndim == 2:
        return np.array([False, True]), image.astype(np.intp)
    if len(np.unique(rows[:: len(rows) // 4096 + 1], axis=0)) <= most:
        numbers = np.zeros(len(rows), np.intp)
        for channel in rows.reshape(len(rows), -1).T:
            levels = np.unique(channel)
            _, firsts, numbers = np.unique(numbers * len(levels) + levels.searchsorted(channel), True, True)
        labels = numbers.reshape(image.shape[:2])
        if len(firsts) <= most and (is_asked or not _has_shades(labels, len(firsts))):
            return rows[firsts], labels
    if is_asked:
        raise InputError(
            f"An image may have at most {most} labels, but this has more distinct values. Leave labels out."
        )
    return None


def _has_shades(labels: np.ndarray, count: int) -> bool:
    """Noise moves a shade to one nearby, and nearly every one in its region. It moves a few labels, to any other."""
    if count < 5 or 2 * count > labels.size:
        return count >= 5
    steps = abs(np.concatenate([np.diff(labels, axis=axis).ravel() for axis in (0, 1)]))
    corners = (
        [labels[:-1, :-1], labels[:-1, 1:], labels[1:, :-1], labels[1:, 1:]]
        if min(labels.shape) > 1
        else [labels.ravel()[k : labels.size - 3 + k] for k in range(4)]
    )
    changes = np.count_nonzero(np.diff(np.sort(corners, axis=0), axis=0), axis=0)
    return bool(np.sum(changes > 1) > 0.3 * np.sum(changes > 0) and steps[steps > 0].mean() < 0.7 * (count + 1) / 3)


def free_channels(colours: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The channels that have noise of their own, and how much every channel moves with each of them.

    A constant channel has no noise, and grey that is stored as colour, or tinted, has the same noise in all three.
    """
    rows = colours.reshape(-1, colours.shape[2])
    rows = rows[:: len(rows) // 100_000 + 1].astype(float)
    rows -= rows.mean(axis=0)
    spans, free = np.ptp(colours.astype(float), axis=(0, 1)), list[int]()
    shares = np.zeros((len(spans), len(spans)))
    for k in np.argsort(-spans, kind="stable")[: np.count_nonzero(spans)]:
        shares[free, k] = np.linalg.lstsq(rows[:, free], rows[:, k])[0].round(12)
        rounding = 1e-6 * spans[k] if colours.dtype.kind == "f" else 1.5
        if not free or abs(rows[:, k] - rows @ shares[:, k]).max() > rounding:
            free, shares[:, k] = sorted([*free, int(k)]), np.arange(len(spans)) == k
    return free, shares[free]
