"""Image files, through Pillow."""

import io
import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from ulam.core.errors import InputError, Problem
from ulam.io import files

_PLAIN = {"1", "L", "RGB", "CMYK", "I", "F"}  # modes whose numbers are worked on as they are
_OPTIONS: dict[str, dict[str, Any]] = {
    "JPEG": {"quality": 95, "subsampling": 0},
    "WEBP": {"lossless": True, "exact": True},
    "AVIF": {"quality": 95},
}


class Picture(NamedTuple):
    original: Image.Image  # upright
    mode: str  # of the colours
    colours: np.ndarray  # (height, width) or (height, width, channels)
    alpha: np.ndarray | None  # from 0 to 255
    problems: tuple[Problem, ...]

    def with_pixels(self, colours: np.ndarray, alpha: np.ndarray | None) -> Image.Image:
        """In the original's mode, where that can hold them."""
        size, original = self.original.size, self.original
        image = Image.fromarray(colours) if colours.ndim == 2 else Image.frombytes(self.mode, size, colours.tobytes())
        image.info = {name: original.info[name] for name in ("icc_profile", "dpi") if name in original.info}
        if alpha is not None and self.mode == "I;16":  # It has no alpha, only one value that stands for transparent.
            key = image.info["transparency"] = original.info["transparency"]
            image.paste(Image.fromarray(np.where((alpha == 0) | (colours == key), self.colours, colours)))
        elif alpha is not None:
            image.putalpha(Image.fromarray(alpha))
        return _in_palette(image, original) if original.mode == "P" else image


def read(path: Path) -> Picture:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as file:
            if (frames := getattr(file, "n_frames", 1)) > 1 and file.format not in ("MPO", "PSD"):
                raise InputError(f"{path} must be one image, but has {frames} frames. Save each by itself.")
            has_lost_bits = file.mode[0] in "RLC" and any(
                ";16" in str(tile.args) and "BGR" not in str(tile.args) for tile in file.tile
            )
            original = ImageOps.exif_transpose(file)
    except InputError:
        raise
    except Image.UnidentifiedImageError:
        raise InputError(
            f"{path} must be an image, such as a PNG, but is {'not one' if path.stat().st_size else 'empty'}."
        ) from None
    except Exception as error:  # A damaged file can make a decoder raise nearly anything.
        raise InputError(f"Cannot read the image {path}: {getattr(error, 'strerror', None) or error}") from None
    message = (
        f"{path} has several channels of 16 bits, of which Pillow reads the top 8. Save each channel as a grey image."
    )
    return Picture(original, *_layers(original), (Problem("precision", message),) * has_lost_bits)


def _layers(image: Image.Image) -> tuple[str, np.ndarray, np.ndarray | None]:
    if image.mode.startswith("I;16"):
        values, key = np.asarray(image).astype(np.uint16), image.info.get("transparency")
        return "I;16", values, None if key is None else 255 * (values != key).astype(np.uint8)
    if not image.has_transparency_data:
        mode = image.mode if image.mode in _PLAIN else "RGB"
        values = np.asarray(image.convert(mode))
        return mode, values != 0 if mode == "1" else values, None
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    values = np.asarray(image.convert(mode + "A"))
    return mode, values[..., 0] if mode == "L" else values[..., :3], values[..., -1]


def _in_palette(image: Image.Image, original: Image.Image) -> Image.Image:
    """A map of classes keeps its palette and its numbers. A photograph has outgrown them."""
    new, old = (np.asarray(each.convert("RGBA")).view(np.uint32)[..., 0] for each in (image, original))
    known, firsts = np.unique(old, return_index=True)
    places, numbers = known.searchsorted(new).clip(max=len(known) - 1), np.asarray(original)
    if (known[places] != new).any():
        return image
    result = original.copy()
    result.frombytes(np.where(new == old, numbers, numbers.ravel()[firsts][places]).tobytes())
    return result


def _encoded(image: Image.Image, path: Path, must_be_exact: bool = False) -> bytes:
    kind = Image.registered_extensions().get(path.suffix.lower())
    if kind not in Image.SAVE:
        raise InputError(f"An image's name must end in a format such as .png or .tif, but is {path.name}.")
    assert kind
    if (
        image.mode == "P"
        and kind not in ("PNG", "GIF")
        and (image.has_transparency_data or kind not in ("TIFF", "BMP"))
    ):
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    kept = {name: image.info[name] for name in ("icc_profile", "dpi") if image.info.get(name)}
    try:
        with warnings.catch_warnings(action="ignore"):
            image.save(content := io.BytesIO(), kind, **kept, **_OPTIONS.get(kind, {}))
            is_whole = _is_whole(image, Image.open(content), must_be_exact and kind not in ("JPEG", "AVIF", "MPO"))
    except OSError, ValueError:
        is_whole = False
    if not is_whole:
        better = ".tif" if image.mode in ("CMYK", "I", "F") else ".png"
        what = f"mode {image.mode}{', with transparency' * image.has_transparency_data}"
        raise InputError(f"{path.name} cannot hold all of this image ({what}). Name a {better} file instead.")
    return content.getvalue()


def _is_whole(image: Image.Image, saved: Image.Image, must_be_exact: bool) -> bool:
    """Some formats drop depth, colours or transparency without a word."""
    (mode, colours, alpha), (_, saved_colours, saved_alpha) = _layers(image), _layers(saved)
    if saved.size != image.size:
        return False
    if alpha is not None and abs(1.0 * alpha - (255 if saved_alpha is None else saved_alpha)).max() > 16:
        return False
    if mode[0] in "IF":
        return np.array_equal(colours, saved_colours)
    is_seen = ... if alpha is None else alpha > 0
    before, after = (np.asarray(each.convert("RGB"))[is_seen] for each in (image, saved))
    return not must_be_exact or np.array_equal(before, after)


def check_holds(path: Path, picture: Picture) -> None:
    _encoded(picture.with_pixels(picture.colours, picture.alpha), path, must_be_exact=True)


def write(path: Path, image: Image.Image) -> None:
    files.write(path, _encoded(image, path))
