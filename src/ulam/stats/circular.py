"""Angles."""

import numpy as np

from ulam.stats.diagnostics import mean_error


def wrapped(angles: np.ndarray) -> np.ndarray:
    """The same angles in [−π, π)."""
    return (angles + np.pi) % (2 * np.pi) - np.pi


def about_mean(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For angles `(quantity, chain, draw)`: each quantity's circular mean, and its draws as deviations from it."""
    mean = np.arctan2(np.sin(angles).mean(axis=(1, 2)), np.cos(angles).mean(axis=(1, 2)))
    return wrapped(mean), wrapped(angles - mean[:, None, None])


def circular_mean_error(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The circular mean and its Monte Carlo error: that of the mean sine about it, over the mean cosine."""
    mean, deviations = about_mean(angles)
    return mean, np.minimum(mean_error(np.sin(deviations))[2] / np.cos(deviations).mean(axis=(1, 2)), np.pi)
