"""Denoise a photograph with a prior that is learnt from the photograph itself.

A patch, less its mean, is a draw from one of several Gaussians, plus white noise. Stochastic EM fits them: draw each
patch's label, then refit. A pixel's estimate averages the posterior means of all the patches that hold it.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ulam.core.devices import is_on_gpu
from ulam.core.threads import for_each

_SIDES = 8, 6  # of a patch, in grey and in colour
_COMPONENTS = 32
_FITTED = 80_000  # patches; the first rounds take a third of them
_ROUNDS = 12
_BATCH = 2048

Report = Callable[[str, float, float], None]


class Mixture(NamedTuple):
    """In units of the noise. Each component has only the directions in which it stands out from the noise."""

    directions: np.ndarray  # (direction, size), component by component
    gains: np.ndarray  # the share of each direction's variance that is signal
    members: np.ndarray  # (direction, component): 1 where it belongs
    log_weights: np.ndarray  # with the determinants

    def posterior(self, patches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The chances of the labels, and the projections on all directions."""
        projections = patches @ self.directions.T
        logs = (projections * projections) @ (self.members * self.gains[:, None] / 2) + self.log_weights
        chances = logs.__array_namespace__().exp(logs - logs.max(axis=1, keepdims=True))
        return chances / chances.sum(axis=1, keepdims=True), projections

    def chances(self, patches: np.ndarray) -> np.ndarray:
        return self.posterior(patches)[0]


def windows_of(image: np.ndarray) -> np.ndarray:
    """A view `(row, column, channel, down, across)` of all patches of an image `(height, width, channel)`."""
    side = _SIDES[image.shape[2] > 1]
    return sliding_window_view(image, [min(side, max(1, length // 2)) for length in image.shape[:2]], axis=(0, 1))


def some_patches(image: np.ndarray, count: int, rng: np.random.Generator, is_blank: np.ndarray) -> np.ndarray:
    """`(patch, channel, pixel)`, in random order. They keep clear of blank pixels, if enough of them can."""
    from scipy.ndimage import maximum_filter

    windows = windows_of(image)
    rows, columns, _, down, across = windows.shape
    touches = maximum_filter(is_blank, (down, across))[down // 2 :, across // 2 :][:rows, :columns]
    places = np.flatnonzero(~touches | (np.sum(~touches) < 10 * windows[0, 0].size))
    chosen = windows[np.divmod(rng.choice(places, min(count, len(places)), replace=False), columns)]
    return chosen.reshape(len(chosen), image.shape[2], -1)


def centred(patches: np.ndarray) -> np.ndarray:
    return (patches - patches.mean(axis=2, keepdims=True)).reshape(len(patches), -1)


def _component(patches: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    variances, vectors = np.linalg.eigh(patches.T @ patches / len(patches))
    # Noise alone spreads the eigenvalues up to an edge, and pushes those beyond it further (Marchenko and Pastur).
    ratio = patches.shape[1] / len(patches)
    is_signal = variances > (1 + np.sqrt(ratio)) ** 2
    excess = variances[is_signal] - 1 - ratio
    signal = (excess + np.sqrt(np.maximum(excess**2 - 4 * ratio, 0))) / 2
    gains = np.maximum(signal - ratio / signal, 0) / (signal + 1 + ratio + ratio / signal)
    return vectors.T[is_signal], gains, np.log(len(patches)) + np.log(np.maximum(1 - gains, 1e-16)).sum() / 2


def _refit(patches: np.ndarray, labels: np.ndarray) -> Mixture:
    directions, gains, log_weights = zip(
        *for_each(lambda label: _component(patches[labels == label]), np.unique(labels))
    )
    members = np.repeat(np.eye(len(gains)), list(map(len, gains)), axis=0)
    return Mixture(np.vstack(directions), np.concatenate(gains), members, np.array(log_weights))


def _first_labels(patches: np.ndarray, shape: tuple[int, ...], count: int) -> np.ndarray:
    """By contrast, and by the direction of the edges."""
    grey = patches.reshape(len(patches), *shape).mean(axis=1)
    falling, rising = grey[:, 1:, 1:] - grey[:, :-1, :-1], grey[:, 1:, :-1] - grey[:, :-1, 1:]
    angles = np.angle(((falling + 1j * rising) ** 2).sum(axis=(1, 2))) / (2 * np.pi) % 1
    turns = max(1, count // 4)
    ranks = np.einsum("ij,ij->i", patches, patches).argsort().argsort() / len(patches)
    return np.floor(ranks**2 * -(-count // turns)).astype(int) * turns + np.floor(angles * turns).astype(int)


def _fit(image: np.ndarray, is_blank: np.ndarray, rng: np.random.Generator, report: Report) -> Mixture:
    patches = centred(some_patches(image, _FITTED, rng, is_blank))
    count = int(np.clip(len(patches) // (6 * patches.shape[1]), 1, _COMPONENTS))
    mixture = _refit(patches, _first_labels(patches, windows_of(image).shape[2:], count))
    for done in range(_ROUNDS):
        used = patches if done >= _ROUNDS - 3 or len(patches) < _FITTED / 2 else patches[done % 3 :: 3]
        chances = np.vstack(for_each(mixture.chances, np.array_split(used, -(-len(used) // _BATCH))))
        mixture = _refit(used, (chances.cumsum(axis=1)[:, :-1] < rng.random((len(used), 1))).sum(axis=1))
        report("Learning patches", done + 1, _ROUNDS)
    return mixture


def _sums(mixture: Mixture, variances: Any, windows: Any) -> Any:
    """The weighted sums of the means, of the variances and of 1, over a band of patches. NumPy's arrays, or JAX's."""
    xp, (rows, columns, channels, down, across) = windows.__array_namespace__(), windows.shape
    patches = windows.reshape(-1, channels, down * across)
    noisy = centred(patches)
    chances, projections = mixture.posterior(noisy)
    projections *= chances @ mixture.members.T
    means = projections @ (mixture.gains[:, None] * mixture.directions) + (patches.reshape(noisy.shape) - noisy)
    spreads = chances @ variances
    terms = xp.stack([means, spreads, xp.ones(means.shape)]) / spreads.mean(axis=1, keepdims=True)
    terms, sums = terms.reshape(3, *windows.shape), xp.zeros((3, rows + down - 1, columns + across - 1, channels))
    for i, j in np.ndindex(down, across):
        if xp is np:
            sums[:, i : i + rows, j : j + columns] += terms[..., i, j]
        else:
            sums += xp.pad(terms[..., i, j], ((0, 0), (i, down - 1 - i), (j, across - 1 - j), (0, 0)))
    return sums


def restore(
    image: np.ndarray, is_blank: np.ndarray, rng: np.random.Generator, report: Report
) -> tuple[np.ndarray, np.ndarray]:
    """The estimate of an image `(height, width, channel)` whose noise has deviation 1, and its own deviation."""
    mixture, windows = _fit(image, is_blank, rng, report), windows_of(image)
    rows, columns, _, down, across = windows.shape
    # Of each number of a patch, given its label. The patch's mean has no prior.
    variances = mixture.members.T @ (mixture.gains[:, None] * mixture.directions**2) + 1 / (down * across)
    step, work = max(1, _BATCH // columns), _sums
    if is_on_gpu():
        from ulam.engine import gpu

        step, work = 16 * step, gpu.compiled(_sums)

    def band(top: int) -> np.ndarray:
        return work(mixture, variances, windows[top : top + step])

    total, tops = np.zeros((3, *image.shape)), np.arange(0, rows, step)
    for some in np.array_split(tops, -(-len(tops) // 32)):
        for top, sums in zip(some, for_each(band, some)):
            total[:, top : top + sums.shape[1]] += sums
        report("Denoising", some[-1], rows)
    return total[0] / total[2], np.sqrt(total[1] / total[2])
