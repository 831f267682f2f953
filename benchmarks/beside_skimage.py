"""Denoise real pictures beside median filters, total variation and non-local means, each at its best setting."""

import argparse
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path

import numpy as np
import pictures
from PIL import Image
from scipy import ndimage
from skimage import restoration

import ulam

COLD = """
import io, resource, sys, time, numpy as np
image = np.load(io.BytesIO(sys.stdin.buffer.read()))
began = time.perf_counter()
import ulam
ulam.denoise(image, rng=1)
print(f"{time.perf_counter() - began:.1f} s, {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10} MB")
"""


def from_a_new_process(name, image):
    np.save(file := BytesIO(), image)
    print(f"{name}, from a new process: ", end="", flush=True)
    subprocess.run([sys.executable, "-c", COLD], input=file.getvalue(), check=True)


def best_of(clean, results):
    return max((each.clip(0, 1) for each in results), key=lambda each: pictures.psnr(clean, each))


def binary(show):
    for name, clean in pictures.binary_pictures().items():
        noisy = pictures.flipped(clean, np.random.default_rng(0))
        medians = (ndimage.median_filter(noisy.view(np.uint8), size) > 0 for size in range(2, 12))
        median, own = min(medians, key=lambda each: np.sum(each != clean)), ulam.denoise(noisy, rng=1)
        print(
            f"{name}: ulam {np.mean(own.image != clean):.2%} wrong, median {np.mean(median != clean):.2%}", flush=True
        )
        show(name, clean, noisy, median, own.image, 2 * own.uncertainty)


def photographs(show, chosen):
    for sigma in (0.05, 0.1):
        table = []
        for name, clean in chosen.items():
            noisy, axis = (
                clean + np.random.default_rng(0).normal(0, sigma, clean.shape),
                -1 if clean.ndim == 3 else None,
            )
            weights = sigma * np.array([0.3, 0.45, 0.6, 0.8, 1, 1.3, 1.7, 2.3])
            flat = best_of(
                clean, (restoration.denoise_tv_chambolle(noisy, weight=w, channel_axis=axis) for w in weights)
            )
            settings = [(size, h * sigma) for size in (3, 5, 7) for h in (0.4, 0.6, 0.8, 1.1)]
            means = (
                restoration.denoise_nl_means(noisy, size, 7, h, sigma=sigma, channel_axis=axis) for size, h in settings
            )
            alike, began = best_of(clean, means), time.perf_counter()
            own = ulam.denoise(noisy, rng=1)
            seconds = time.perf_counter() - began
            table.append([pictures.psnr(clean, each) for each in (own.image.clip(0, 1), flat, alike)])
            print(f"{sigma:.0%} {name}: ulam, TV, NLM {np.round(table[-1], 2)} dB; {seconds:.1f} s", flush=True)
            show(f"{name}-{sigma}", noisy, flat, alike, own.image, own.uncertainty / sigma)
        print(f"{sigma:.0%} mean: {np.mean(table, axis=0).round(2)}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, help="a folder for the results, side by side")
    parser.add_argument("--others", action="store_true", help="five other photographs")
    asked = parser.parse_args()

    def show(name, *images):
        if asked.out:
            Image.fromarray(np.uint8(255 * np.hstack(images).clip(0, 1))).save(asked.out / f"{name}.png")

    rng, chosen = np.random.default_rng(0), pictures.photographs()
    from_a_new_process("binary, 1024²", pictures.flipped(pictures.large_binary_picture(), rng))
    for name in ("camera", "astronaut"):
        from_a_new_process(f"{name}, 512²", rng.normal(chosen[name], 0.05))
    binary(show)
    photographs(show, pictures.other_photographs() if asked.others else chosen)


if __name__ == "__main__":
    main()
