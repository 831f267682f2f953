"""`denoise`: the clean image behind a noisy one, with the doubt about each pixel."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ulam.core.devices import on_device
from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import Estimate
from ulam.core.inputs import generator, number_between
from ulam.core.progress import Progress
from ulam.core.sheets import Sheet, Shown
from ulam.core.threads import one_blas_thread
from ulam.images import patches, pixels
from ulam.images.noise import blanks_of, deviation_of, limits_of, unclipped
from ulam.integration.goal import Goal

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_ATOL = 0.01
_CLEAN = 1e-7  # Noise below this share of the range is rounding.


@dataclass(frozen=True, eq=False, repr=False)
class Denoised(Shown):
    """`image` has the input's shape, type and range. `noise` and `strength` are those used, given or estimated.

    For labels, `probabilities` has an axis for the `values`, and `uncertainty` is the chance that a pixel of `image`
    is wrong. For a photograph it is a standard deviation, and the other three are None.
    """

    image: np.ndarray
    uncertainty: np.ndarray
    noise: float
    strength: float | None = None
    probabilities: Estimate | None = None
    values: np.ndarray | None = None
    problems: tuple[Problem, ...] = ()
    noisy: np.ndarray = field(default_factory=lambda: np.zeros((0, 0)))  # a copy of the input

    def __repr__(self) -> str:
        return str(self._sheet())

    def _sheet(self) -> Sheet:
        size, doubt = " × ".join(map(str, self.image.shape)), self.uncertainty
        if self.values is None:
            heading, rows = (
                f"A photograph of {size}",
                [["noise", f"{self.noise:.3g}", f"{np.sqrt(np.mean(doubt**2)):.2g}"]],
            )
        else:
            heading = f"An image of {size} with {len(self.values)} labels, under a strength of {self.strength:.3g}"
            rows = [["wrong pixels", f"{self.noise:.2%}", f"{doubt.mean():.2%}"]]
        return Sheet(heading, [["", "before", "after"], *rows], self.problems)

    def plot(self) -> Figure:
        """Before, after, and the uncertainty."""
        from ulam.plots import images

        meaning = "standard deviation" if self.values is None else "chance of being wrong"
        return images.denoised(self.noisy, self.image, self.uncertainty, meaning)


def denoise(
    image: ArrayLike,
    *,
    noise: float | None = None,
    strength: float | None = None,
    labels: bool | None = None,
    rng: Any = None,
    progress: bool | None = None,
    device: str | None = None,
) -> Denoised:
    """Clean a binary, label, grey or colour image.

    Args:
        image: `(height, width)` or `(height, width, channels)`. The last of 2 or 4 channels is a photograph's alpha,
            and is left as it is.
        noise: For labels, the chance that a pixel is wrong. For a photograph, the deviation of its white noise, in the
            image's units. By default it is estimated.
        strength: For labels, J in a log prior of ±J for each equal or unequal pair of neighbours. By default it is
            estimated.
        labels: Whether the values are labels, such as black and white or the classes of a map, and not shades. By
            default the image tells.

    >>> row, column = np.mgrid[:60, :60]
    >>> disc = np.hypot(row - 30, column - 30) < 20
    >>> noisy = disc ^ (np.random.default_rng(1).random(disc.shape) < 0.1)
    >>> bool(np.mean(denoise(noisy, rng=1).image != disc) < 0.01)
    True
    """
    array, generated = pixels.as_image(image), generator(rng)
    noise, strength = (
        x if x is None else 0.0 if np.ndim(x) == 0 and x == 0 else number_between(name, x, 0, most)
        for name, x, most in (("noise", noise, np.inf), ("strength", strength, 1e6))
    )
    if not isinstance(labels, bool | np.bool_ | None):
        raise InputError(f"labels must be True, False or None, but is {labels!r:.60}.")
    is_asked = array.dtype == bool if labels is None else bool(labels)
    found = pixels.as_labels(array, is_asked) if is_asked or labels is None else None
    if found and not is_asked and len(found[0]) > 2 and (noise or 0) >= 1:  # That can only be a deviation.
        found = None
    with on_device(device), Progress(progress) as report:
        if found:
            result = _of_labels(*found, noise, strength, Goal(0, _ATOL, None, np.inf, report), generated)
        elif strength is not None:
            raise InputError(
                "strength is for images of labels, but this is a photograph. Leave it out, or pass labels=True."
            )
        else:
            with one_blas_thread():
                result = _of_photograph(array, noise, report, generated)
    announce(result.problems)
    return replace(result, noisy=array.copy())


def _of_labels(
    values: np.ndarray,
    numbers: np.ndarray,
    noise: float | None,
    strength: float | None,
    goal: Goal,
    rng: np.random.Generator,
) -> Denoised:
    from ulam.images import labels  # A photograph needs no JAX.

    count = len(values)
    pixels.check_room(numbers.size * count, "labels")
    if count == 1:
        noise, strength = noise or 0.0, strength or 0.0
        chances = Estimate(np.ones((*numbers.shape, 1)), np.zeros((*numbers.shape, 1)), 0)
    elif noise is not None and noise > 1 - 1 / count:
        raise InputError(
            f"With {count} labels, noise is the chance that a pixel is wrong, and must be at most {1 - 1 / count:.3g}, "
            f"but is {noise:g}. If the values are shades, pass labels=False."
        )
    else:
        noise = labels.noise_of(numbers, count) if noise is None else noise
        strength = labels.strength_of(numbers, count, noise, rng) if strength is None else strength
        chances = labels.posterior(numbers, count, noise, strength, goal, rng)
    best = chances.value.argmax(axis=2)
    doubt = 1 - np.take_along_axis(chances.value, best[..., None], axis=2)[..., 0]
    return Denoised(values[best], doubt, noise, strength, chances, values, chances.problems)


def _of_photograph(image: np.ndarray, noise: float | None, report: Progress, rng: np.random.Generator) -> Denoised:
    result, doubt = np.atleast_3d(image).copy(), np.zeros(np.atleast_3d(image).shape)
    colours = result[..., : 1 if result.shape[2] < 3 else 3]
    distinct, shares = pixels.free_channels(colours)
    values = colours[..., distinct].astype(float)
    if distinct:
        low, high = values.min(), values.max()
        unit, is_blank = high / 2 - low / 2, blanks_of(values)
        noise = unit * deviation_of(values / unit, is_blank, rng) if noise is None else noise
    if distinct and noise and noise > _CLEAN * unit:
        values = (values - low) / noise
        estimate, deviation = patches.restore(values, is_blank, rng, report)
        estimate = np.clip(low + noise * unclipped(estimate, limits_of(values)), low, high)
        changes = np.where(is_blank[..., None], 0, estimate - colours[..., distinct]) @ shares
        estimate = np.clip(colours + changes, colours.min(), colours.max())
        colours[...] = estimate if image.dtype.kind == "f" else np.rint(estimate)
        doubt[..., : colours.shape[2]] = (noise * deviation * ~is_blank[..., None]) @ abs(shares)
    return Denoised(result.reshape(image.shape), doubt.reshape(image.shape), float(noise or 0))
