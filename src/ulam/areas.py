"""`area`: the size of a shape in an image."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ulam.core.domains import interval
from ulam.core.errors import InputError, announce
from ulam.core.estimate import Estimate, History
from ulam.core.inputs import check_size, generator
from ulam.core.progress import Progress
from ulam.core.space import Space
from ulam.independent.methods import HitOrMiss, MeanValue
from ulam.integrals import check_method, integral
from ulam.integration.converge import Run
from ulam.integration.goal import Goal
from ulam.integration.integrand import Integrand
from ulam.integration.product import Product
from ulam.integration.samples import Rule
from ulam.targets.calls import opaque
from ulam.targets.pointwise import Pointwise


def area(
    mask: ArrayLike,
    *,
    rtol: float = 1e-3,
    atol: float | None = None,
    method: HitOrMiss | MeanValue | None = None,
    max_evaluations: int | None = None,
    rng: Any = None,
    progress: bool | None = None,
) -> Estimate:
    """The area, in pixels, of the true part of a boolean image, from points thrown at it. A volume works too.

    By default the points are quasi-random, and skip empty rows and columns; and a shape so thin that throwing would
    take longer than counting is counted, with no error. With a `method`, they are thrown at the whole image.

    >>> y, x = np.mgrid[-500:500, -500:500]
    >>> print(f"{area(x * x + y * y < 400**2, rng=1).value / 400**2:.1f}")
    3.1
    """
    check_method(method)
    image, generated = _as_mask(mask), generator(rng)
    with Progress(progress) as report, np.errstate(all="ignore"):
        goal = Goal.of(rtol, atol, max_evaluations, np.inf, report)
        axes = range(image.ndim)
        lines = [np.flatnonzero(image.any(axis=tuple(set(axes) - {k})) | bool(method)) for k in axes]
        if not len(lines[0]):
            return _counted(image)

        def is_inside(x: np.ndarray) -> np.ndarray:
            return image[tuple(line[place] for line, place in zip(lines, x.T.astype(np.intp)))]

        space = Space(interval(0, list(map(len, lines))))
        integrand = Integrand(space, Pointwise.of("mask", opaque(is_inside, vectorized=True), space, is_density=False))
        if method:
            estimate = integral(integrand, method, goal, generated)
        else:
            limited = goal._replace(most=goal.most or max(1 << 20, image.size // 4))
            count = 64 if (limited.most or 0) >= 1024 else 1
            estimate = Run(integrand, Rule(Product.plain(space), may_jump=True), limited, generated, count).finish()
            if estimate.problems and not goal.most:
                return _counted(image)
    announce(estimate.problems)
    return estimate


def _counted(image: np.ndarray) -> Estimate:
    history = History(np.array([image.size]), np.array([float(np.count_nonzero(image))]), np.zeros(1))
    return Estimate.ending(history, (), image.size, ())


def _as_mask(mask: ArrayLike) -> np.ndarray:
    try:
        image = np.asarray(mask)
    except ValueError:
        raise InputError("mask must be a boolean image, but its rows differ in length.") from None
    if image.dtype.kind not in "biuf" or image.ndim < 2 or not image.size:
        raise InputError(
            f"mask must be a boolean image, but is {image.dtype} of shape {image.shape}. Pass an array of pixels."
        )
    check_size("mask", image.size, 1 << 34)
    if image.dtype != bool and not ((image == 0) | (image == image.max()) & (image > 0)).all():
        raise InputError(
            "mask must be boolean, or hold only 0 and one positive value, but it has others. Compare it with a "
            "threshold, as in image > 127."
        )
    if image.dtype != bool and image.ndim == 3 and image.shape[-1] in (3, 4):
        raise InputError(
            f"mask must have one number a pixel, but its shape {image.shape} is that of a colour image. Pick a channel."
        )
    return image.astype(bool, copy=False)
