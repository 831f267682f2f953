"""`ulam denoise`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import ulam
from ulam.cli.options import Device, Json, Plot, Seed, number
from ulam.core.errors import InputError

if TYPE_CHECKING:
    from PIL import Image

    from ulam.io.pictures import Picture


def denoise(
    noisy: Annotated[Path, Argument(metavar="IN", help="An image that Pillow reads.")],
    clean: Annotated[
        Path | None, Argument(metavar="OUT", help="The image to write, in the format that its name says.")
    ] = None,
    noise: Annotated[
        float | None, number("For labels, the chance that a pixel is wrong; else the deviation, in the image's units.")
    ] = None,
    strength: Annotated[
        float | None, number("For labels, how much neighbours agree. Both are estimated by default.")
    ] = None,
    labels: Annotated[
        bool | None, Option("--labels/--photograph", help="Whether the values are classes or shades.")
    ] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Let OUT be IN itself.")] = False,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Save the figures in a .csv or .json file; or stands for OUT.")
    ] = None,
    plot: Plot = None,
    device: Device = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Clean a binary, label, grey or colour image.

    Its depth, transparency and colour profile are kept.

    \b
    Example:
      ulam denoise scan.png clean.png --plot compared.png
    """
    from ulam.cli.outputs import Outputs, as_csv
    from ulam.io import pictures

    if clean is None:
        clean, out = out, None
    if clean is None:
        raise InputError("denoise needs a file to write, as in: ulam denoise noisy.png clean.png")
    picture, outputs = pictures.read(noisy), Outputs([noisy], out, plot, as_json)
    is_in_place = clean.exists() and clean.samefile(noisy)
    if is_in_place and not overwrite:
        raise InputError(f"OUT is the input, {noisy}. Name another file, or pass --overwrite.")
    pictures.check_holds(path := clean.resolve() if is_in_place else outputs.claim("OUT", clean), picture)
    result, image = _cleaned(picture, noise=noise, strength=strength, labels=labels, rng=seed, device=device)
    pictures.write(path, image)
    facts = {
        "image": str(clean),
        "width": image.width,
        "height": image.height,
        "labels": None if result.values is None else len(result.values),
        "noise": result.noise,
        "strength": result.strength,
        "mean_uncertainty": float(result.uncertainty.mean()),
    }
    table = as_csv(lambda: {name: [value] for name, value in facts.items()})
    outputs.deliver(f"{result}\n\nWrote {clean}.", lambda: facts, result.problems, result.plot, table)


def _cleaned(picture: Picture, **options: Any) -> tuple[ulam.Denoised, Image.Image]:
    import numpy as np

    colours, alpha = picture.colours, picture.alpha
    if alpha is not None and picture.mode != "I;16" and (colours == colours[0, 0]).all():  # A stencil is all alpha.
        parts = [ulam.denoise(alpha, **options)]
        alpha = parts[0].image
    elif alpha is not None and picture.original.mode == "P":  # Transparent may be one of a map's classes.
        parts = [ulam.denoise(np.dstack([colours, alpha]), **options)]
        colours, alpha = parts[0].image[..., :3], parts[0].image[..., 3]
    else:
        # A fourth channel here is the black of CMYK, which denoise would take for alpha.
        layers = np.dsplit(colours, [3]) if picture.mode == "CMYK" else [colours]
        parts = [ulam.denoise(layer, **options) for layer in layers]
        colours = np.dstack([part.image for part in parts]).reshape(colours.shape)
    problems = (*picture.problems, *(problem for part in parts for problem in part.problems))
    return replace(max(parts, key=lambda part: part.noise), problems=problems), picture.with_pixels(colours, alpha)
