from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROW, COLUMN = np.mgrid[:48, :64]
DISC = np.hypot(ROW - 24, COLUMN - 30) < 16
FLIPPED = DISC ^ (np.random.default_rng(1).random(DISC.shape) < 0.08)
ALPHA = (4 * COLUMN).astype(np.uint8)


def photograph(mode, noise):
    channels = {"RGB": 3, "RGBA": 3, "CMYK": 4}.get(mode, 1)
    shades = (0.25 + 0.4 * DISC + ROW / 500)[..., None] + noise * np.random.default_rng(1).normal(
        size=(*DISC.shape, channels)
    )
    top, kind = {"I;16": (65535, np.uint16), "I;16B": (65535, ">u2"), "I": (1e7, np.int32), "F": (1, np.float32)}.get(
        mode, (255, np.uint8)
    )
    values = (top * shades.clip(0, 1)).astype(kind)
    return Image.frombytes(
        mode, DISC.shape[::-1], (np.dstack([values, ALPHA]) if mode[-1] == "A" else values).tobytes()
    )


@pytest.mark.parametrize(
    "name", ["L.png", "LA.png", "RGB.bmp", "RGBA.webp", "I;16.png", "I;16B.tif", "I.tif", "F.tif", "CMYK.tif"]
)
def test_a_photograph_keeps_its_mode_and_loses_its_noise(ulam_, name):
    mode = name.partition(".")[0]
    photograph(mode, 0.05).save(name, lossless=True, exact=True)
    assert ulam_("denoise", name, f"clean {name}", "--seed", 1).status == 0
    assert Image.open(f"clean {name}").mode == mode.replace("16B", "16")
    truth, before, after = (
        np.atleast_3d(x).astype(float) for x in (photograph(mode, 0), Image.open(name), Image.open(f"clean {name}"))
    )
    assert ((after - truth).std(axis=(0, 1)) <= (before - truth).std(axis=(0, 1)) / 2).all()


@pytest.mark.parametrize("transparency", [{}, {"transparency": 3}])
def test_a_map_keeps_its_palette(ulam_, transparency):
    image = Image.fromarray(np.where(FLIPPED, 7, 3).astype(np.uint8))
    image.putpalette(np.random.default_rng(1).bytes(30))
    image.save("map.png", **transparency)
    assert ulam_("denoise", "map.png", "--out", "clean.png", "--seed", 1).status == 0
    clean = Image.open("clean.png")
    assert (clean.getpalette(), clean.info.get("transparency")) == (
        image.getpalette(),
        transparency.get("transparency"),
    )
    assert np.mean(np.asarray(clean) != np.where(DISC, 7, 3)) < 0.01


def test_a_photograph_is_turned_upright(ulam_):
    exif = Image.Exif()
    exif[0x112] = 6
    photograph("RGB", 0.05).save("phone.jpg", exif=exif)
    assert ulam_("denoise", "phone.jpg", "clean.jpg").status == 0
    assert Image.open("clean.jpg").size == (48, 64)


def test_the_input_is_written_over_only_when_asked(ulam_):
    Image.fromarray(FLIPPED).save("a.png")
    Path("link.png").symlink_to("a.png")
    for arguments in (["a.png"], ["link.png"], ["b.png", "--plot", "a.png"], ["b.png", "--plot", "b.png"], []):
        assert ulam_("denoise", "a.png", *arguments).is_refusal()
    assert (np.asarray(Image.open("a.png")) == FLIPPED).all()
    assert ulam_("denoise", "a.png", "a.png", "--overwrite", "--seed", 1).status == 0
    assert np.mean(np.asarray(Image.open("a.png")) != DISC) < 0.01


@pytest.mark.parametrize(
    ("mode", "name"),
    [("RGBA", "b.jpg"), ("RGBA", "b.gif"), ("I;16", "b.webp"), ("RGB", "b.gif"), ("I", "b.png"), ("L", "b.txt")],
)
def test_a_format_that_would_lose_something_is_refused(ulam_, mode, name):
    photograph(mode, 0.05).save("a.tif")
    assert ulam_("denoise", "a.tif", name).is_refusal(name)
    assert not Path(name).exists()


def test_a_stack_is_refused(ulam_):
    photograph("L", 0).save("a.tif", save_all=True, append_images=[photograph("L", 0.1)])
    assert ulam_("denoise", "a.tif", "b.tif").is_refusal("2 frames")


@pytest.mark.parametrize(
    ("pixels", "kind"),
    [
        (DISC, "light"),
        (~DISC, "dark"),
        (DISC.astype(np.uint8), "light"),
        (np.where(DISC, 900, 100).astype(np.uint16), "light"),
        (np.where(DISC[..., None], [255, 200, 0], 255).astype(np.uint8), "dark"),
        (np.dstack([ALPHA, ALPHA, ALPHA, 255 * DISC]).astype(np.uint8), "opaque"),
    ],
)
def test_area_finds_the_shape(ulam_, pixels, kind):
    Image.fromarray(pixels).save("a.png")
    facts = ulam_("area", "a.png", "--seed", 1, "--json").json
    assert facts["shape"] == kind
    assert abs(facts["value"] - DISC.sum()) <= 4.5 * facts["error"] < 0.005 * DISC.sum()
