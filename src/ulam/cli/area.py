"""`ulam area`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ulam
from ulam.cli.options import Json, Out, Plot, Seed, number
from ulam.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Kind = StrEnum("Kind", "light dark opaque")


def area(
    image: Annotated[Path, Argument(help="An image that Pillow reads.")],
    shape: Annotated[Kind | None, Option(help="Which pixels count. By default, what the background surrounds.")] = None,
    threshold: Annotated[
        float | None, number("The brightness that parts dark from light, in the image's units.")
    ] = None,
    rtol: Annotated[float, number("The relative error to reach.")] = 1e-3,
    out: Out = None,
    plot: Plot = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Measure a shape in an image, in pixels.

    It says which pixels it counted, and --plot shows them.

    \b
    Example:
      ulam area lake.png --shape dark --plot counted.png
    """
    import numpy as np

    from ulam.cli.outputs import Outputs, facts_of, row_of
    from ulam.core.inputs import number_between
    from ulam.core.sheets import Sheet
    from ulam.images.shapes import shape_in
    from ulam.io import pictures

    outputs, picture = Outputs([image], out, plot, as_json), pictures.read(image)
    colours = np.asarray(picture.original.convert("RGB")) if picture.mode == "CMYK" else picture.colours
    if not np.isfinite(colours).all():
        raise InputError(f"{image} must have a finite value at every pixel, but has NaN or infinity.")
    threshold = None if threshold is None else number_between("--threshold", threshold, -np.inf)
    found = shape_in(colours, picture.alpha, shape and shape.value, threshold)
    estimate, (height, width) = ulam.area(found.mask, rtol=rtol, rng=seed), found.mask.shape
    share = estimate.value / found.mask.size
    side = "above" if found.kind == "light" else "at or below"
    counted = f"the {found.kind} pixels" + (
        "" if found.threshold is None else f", {side} a brightness of {found.threshold:.4g}"
    )
    text = Sheet(
        f"{estimate} pixels\nThat is {share:.2%} of {width} × {height}: {counted}.", problems=estimate.problems or None
    )
    facts = facts_of(estimate) | {
        "share": share,
        "width": width,
        "height": height,
        "shape": found.kind,
        "threshold": found.threshold,
    }

    def figure() -> Figure:
        from ulam.plots import images

        return images.shape(found.mask, f"{estimate} pixels")

    outputs.deliver(text, lambda: facts, estimate.problems, figure, row_of(estimate))
