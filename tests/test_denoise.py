import lattices
import numpy as np
import pictures
import pytest
from scipy import ndimage
from skimage import data, restoration

import ulam

SIGNS = np.array([[1, 1, -1], [1, -1, 1], [1, 1, -1]])
OUTER, MIDDLE = [0.928312, 0.868593, 0.501796], [0.939599, 0.756214, 0.758562]


@pytest.mark.parametrize(
    "image", [SIGNS > 0, (SIGNS + 1) // 2, np.uint8(255) * (SIGNS > 0), SIGNS, SIGNS / 2], ids=lambda x: str(x[0])
)
def test_a_tiny_image_has_its_exact_posterior(image):
    result = ulam.denoise(image, noise=0.2, strength=0.5, rng=1)
    chances = result.probabilities
    assert (abs(chances.value[..., 1] - [OUTER, MIDDLE, OUTER]) < 4.5 * chances.error[..., 1]).all()
    assert chances.error.max() <= 0.01
    assert (result.image.dtype, result.image[1, 1]) == (image.dtype, image.max())
    assert np.allclose(result.uncertainty, chances.value.min(axis=2))


@pytest.mark.parametrize("count", [2, 3])
def test_a_strip_has_the_posterior_that_elimination_gives(count):
    image = np.random.default_rng(1).integers(count, size=(4, 90))
    edges = lattices.torus_edges(4, 90)
    edges = edges[edges[:, 0] > edges[:, 1]]
    unary = np.log(np.where(image.reshape(-1, 1) == np.arange(count), 0.75, 0.25 / (count - 1)))
    field = ulam.MarkovField.pairwise(unary, edges, 0.4 * (2 * np.eye(count) - 1))
    chances = ulam.denoise(image, noise=0.25, strength=0.4, rng=1).probabilities
    assert (abs(chances.value - field.marginals().value.reshape(4, 90, count)) < 4.5 * chances.error).all()
    assert chances.error.max() <= 0.01


@pytest.mark.parametrize("name", ["silhouette", "photograph", "page"])
def test_binary_pictures_beat_every_median_filter(name):
    clean = pictures.binary_pictures()[name]
    noisy = pictures.flipped(clean, np.random.default_rng(2))
    result = ulam.denoise(noisy, rng=1)
    wrong = result.image != clean
    assert wrong.sum() < 0.8 * min(
        np.sum(ndimage.median_filter(noisy.view(np.uint8), size) != clean) for size in (3, 5, 7)
    )
    assert result.noise == pytest.approx(0.1, abs=0.01)
    assert result.uncertainty[wrong].mean() > 4 * result.uncertainty[~wrong].mean()


def test_a_map_in_colours_that_needs_several_tiles():
    rng, palette = np.random.default_rng(3), np.random.default_rng(0).integers(256, size=(12, 3), dtype=np.uint8)
    clean = np.kron(rng.integers(12, size=(10, 12)), np.ones((45, 45), int))
    noisy = np.where(rng.random(clean.shape) < 0.2, (clean + rng.integers(1, 12, clean.shape)) % 12, clean)
    result = ulam.denoise(palette[noisy], rng=1)
    assert (result.probabilities.value.shape, result.image.dtype) == ((450, 540, 12), np.uint8)
    assert np.array_equal(result.values, np.unique(palette, axis=0))
    assert (result.image != palette[clean]).any(axis=2).mean() < 0.004
    assert result.noise == pytest.approx(0.2, abs=0.01)


def test_frozen_labels_are_reported():
    with pytest.warns(ulam.ReliabilityWarning, match="froze"):
        ulam.denoise(np.random.default_rng(1).random((40, 40)) < 0.5, noise=0.45, strength=5, rng=1)


@pytest.mark.parametrize(
    "clean", [data.camera()[60:260, 150:350], data.astronaut()[30:180, 150:300]], ids=["grey", "colour"]
)
def test_photographs_beat_total_variation(clean):
    noisy = np.rint(clean + np.random.default_rng(4).normal(0, 20, clean.shape)).clip(0, 255).astype(np.uint8)
    result, axis = ulam.denoise(noisy, rng=1), -1 if clean.ndim == 3 else None
    peers = (restoration.denoise_tv_chambolle(noisy, weight=weight, channel_axis=axis) for weight in (0.03, 0.05, 0.08))
    assert pictures.psnr(clean / 255, result.image / 255) > 0.5 + max(
        pictures.psnr(clean / 255, each) for each in peers
    )
    assert (result.image.dtype, result.probabilities) == (np.uint8, None)
    assert result.noise == pytest.approx(20, rel=0.08)
    assert 0.7 < np.std((result.image - clean.astype(float)) / result.uncertainty) < 1.4


NOISY = data.camera()[100:164, 200:264] / 255 + np.random.default_rng(5).normal(0, 0.05, (64, 64))


def test_units_and_layout_change_nothing():
    before, plain = NOISY.copy(), ulam.denoise(NOISY, rng=1)
    assert np.array_equal(NOISY, before)
    for unit, origin in ((1e-200, 0), (1e6, -3e9)):
        scaled = ulam.denoise(origin + unit * NOISY, rng=1)
        assert np.allclose((scaled.image - origin) / unit, plain.image, atol=1e-6)
    alpha = np.random.default_rng(0).random(NOISY.shape)
    stacked = ulam.denoise(np.dstack([NOISY] * 3 + [alpha]), rng=1)
    assert np.array_equal(stacked.image, np.dstack([plain.image] * 3 + [alpha]))
    assert not stacked.uncertainty[..., 3].any()


def test_a_margin_without_noise_does_not_hide_the_noise():
    framed = ulam.denoise(np.pad(NOISY, 30), rng=1)
    assert framed.noise == pytest.approx(ulam.denoise(NOISY, rng=1).noise, rel=0.05)
    assert not framed.image[:30].any()
    horse = data.horse()
    result = ulam.denoise(np.pad(pictures.flipped(horse, np.random.default_rng(1)), 60), rng=1)
    assert result.noise == pytest.approx(0.1, abs=0.02)
    assert np.mean(result.image != np.pad(horse, 60)) < 0.003


def test_shades_on_a_blank_ground_are_not_labels():
    is_ground = data.horse()[::2, ::2]
    noisy = np.where(is_ground, 255, np.rint(np.random.default_rng(1).normal(100, 8, is_ground.shape))).astype(np.uint8)
    result = ulam.denoise(noisy, rng=1)
    assert result.noise == pytest.approx(8, rel=0.1)
    assert np.median(abs(result.image[~is_ground] - 100.0)) <= 2


def test_few_shades_are_not_labels():
    noisy = np.rint(100 + np.random.default_rng(6).normal(0, 2, (64, 64))).astype(np.uint16)
    assert np.mean(ulam.denoise(noisy, rng=1).image == 100) > 0.95


@pytest.mark.parametrize("shape", [(1, 1), (1, 40), (2, 2), (3, 50), (7, 9, 3), (12, 12, 1)])
@pytest.mark.parametrize("is_binary", [True, False])
def test_every_small_shape_works(shape, is_binary):
    image = np.random.default_rng(7).random(shape, np.float32)
    image = image < 0.2 if is_binary else image
    result = ulam.denoise(image, labels=is_binary, rng=1)
    assert (result.image.shape, result.image.dtype) == (image.shape, image.dtype)
    assert image.min() <= result.image.min() <= result.image.max() <= image.max()
    assert np.isfinite(result.uncertainty).all()


@pytest.mark.parametrize(
    "image", [np.full((30, 30), 7), np.zeros((30, 30), bool), np.add.outer(np.arange(90), np.arange(90.0))]
)
def test_a_clean_image_stays_as_it_is(image):
    assert np.array_equal(ulam.denoise(image, rng=1).image, image)
    assert np.array_equal(ulam.denoise(image, noise=0, rng=1).image, image)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        ("cat.png", {}, "Read a file first"),
        (np.zeros(5), {}, "must have shape"),
        (np.zeros((3, 8, 8)), {}, "1 to 4 channels"),
        (np.where(np.eye(3, k=2), np.nan, 0), {}, r"nan at \(0, 2\)"),
        (np.broadcast_to(False, (20_000, 20_000)), {}, "at most"),
        (np.ma.masked_less(NOISY, 0.5), {}, "masked"),
        (np.array([[2**63 - 1, 0]]), {}, "too large"),
        (SIGNS, {"labels": np.array([0, 1])}, "True, False or None"),
        (SIGNS, {"noise": 0.7}, "at most 0.5"),
        (SIGNS, {"noise": -1}, "noise must be"),
        (SIGNS, {"strength": "high"}, "strength must be"),
        (NOISY, {"strength": 1}, "this is a photograph"),
        (NOISY, {"labels": True}, "at most 256 labels"),
    ],
)
def test_bad_input_is_named(image, options, message):
    with pytest.raises(ulam.InputError, match=message):
        ulam.denoise(image, **options)


def test_a_tinted_grey_photograph_is_denoised():
    clean = 80 + 90 * (np.hypot(*np.mgrid[-30:30, -30:30]) < 20)
    grey = clean + np.random.default_rng(1).normal(0, 15, clean.shape)
    result = ulam.denoise(np.dstack([grey, grey, 0.8 * grey]).round().astype(np.uint8), rng=1)
    assert result.noise == pytest.approx(15, rel=0.15)
    assert (result.image - clean[..., None] * [1, 1, 0.8]).std() < 5
