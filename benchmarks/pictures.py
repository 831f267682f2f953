"""Real pictures that come with scikit-image, and noise for them."""

import numpy as np
from skimage import color, data, filters, transform


def photographs():
    """In [0, 1]."""
    names = "camera", "moon", "coins", "astronaut", "chelsea"
    return {name: getattr(data, name)() / 255 for name in names}


def other_photographs():
    grey = {"brick": data.brick() / 255, "grass": data.grass() / 255, "clock": data.clock() / 255}
    return grey | {"coffee": data.coffee() / 255, "rocket": color.rgb2gray(data.rocket())}


def binary_pictures():
    page, camera = data.page(), data.camera()
    return {
        "silhouette": data.horse(),
        "photograph": camera > filters.threshold_otsu(camera),
        "page": page > filters.threshold_sauvola(page, 25),
    }


def large_binary_picture():
    grey = transform.resize(color.rgb2gray(data.astronaut()), (1024, 1024))
    return grey > filters.threshold_otsu(grey)


def flipped(picture, rng, share=0.1):
    return picture ^ (rng.random(picture.shape) < share)


def psnr(clean, other):
    return -10 * np.log10(np.mean((clean - other) ** 2))
