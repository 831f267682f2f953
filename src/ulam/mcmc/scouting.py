"""Get the lie of the land from gradients alone, in whatever units the parameters have."""

import numpy as np

from ulam.targets.density import Density, finite_rows

_PROBES = 16
_MOST_STEPS, _PATIENCE = 1000, 30
_PIECES = 8
_MANY = 0.25


def probe_scale(density: Density, position: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each coordinate's scale, from how its gradient answers a nudge. Each round halves the error of the logarithms."""
    position = position[np.arange(_PROBES) % len(position)]
    _, gradient = density.evaluate(position)
    scale = np.ones(position.shape[1])
    for _ in range(12):
        with np.errstate(all="ignore"):
            moved = position + np.maximum(0.1 * scale, 1e-9 * abs(position)) * rng.choice([-1, 1], position.shape)
            value, answer = density.evaluate(moved)
            if not (finite := finite_rows(value, answer)).any():
                scale = scale / 100
                continue
            guesses = np.sort((np.sqrt(abs(moved - position)) / np.sqrt(abs(answer - gradient)))[finite], axis=0)
            guess = guesses[len(guesses) // 2]
            # Where the density is flat or linear, only the size of the start hints at the units.
            old, scale = scale, np.where((guess > 0) & (guess < np.inf), guess, np.maximum(scale, abs(position[0])))
        if (abs(np.log(scale / old)) < 1).all():
            break
    return scale


def ascend(density: Density, position: np.ndarray, worthwhile: float) -> np.ndarray:
    """Move each row uphill for as long as it makes `worthwhile` gains in log density.

    This is Rprop (Riedmiller and Braun, 1993): each coordinate has its own step, which grows while the gradient keeps
    its sign and shrinks when it changes. Only signs count, so scales that differ by any factor do no harm.

    The neck of a funnel is high but holds no mass, and its slope in a log scale is at most the number of coordinates.
    So a mapped coordinate sinks below 0 only on a steeper slope than that.
    """
    height, gradient = density.evaluate(position)
    is_mapped = density.space.is_mapped
    best, best_height, earlier = position, height, height
    step, active = 0.1 * np.maximum(abs(position), 1), np.ones(len(position), bool)
    for count in range(1, _MOST_STEPS + 1):
        is_held = is_mapped & (position < 0) & (gradient < 0) & (gradient > -position.shape[1])
        trial = position + step * np.sign(gradient) * (active[:, None] & ~is_held)
        height, slope = density.evaluate(trial)
        is_finite = finite_rows(height, slope)[:, None]
        step = step * np.where(is_held, 1, np.where(is_finite & (np.sign(slope) == np.sign(gradient)), 1.3, 0.4))
        position, gradient = np.where(is_finite, trial, position), np.where(is_finite, slope, gradient)
        is_better = is_finite[:, 0] & (height > best_height)
        best, best_height = np.where(is_better[:, None], position, best), np.where(is_better, height, best_height)
        if count % _PATIENCE == 0:
            active, earlier = active & (best_height - earlier > worthwhile), best_height
            if not active.any():
                break
    return best


def unseen_by_gradient(density: Density, position: np.ndarray, reach: np.ndarray, walls: bool) -> str:
    """Look along the lines to `position + reach` for "steps" or "walls". Returns which, if many of the lines have one.

    A step is a change in the log density that the gradient does not account for, however short the stretch.
    """
    start, stride = position[:_PROBES], reach[:_PROBES] / _PIECES
    is_rough = np.ones(len(start), bool)
    for depth in range(3):
        points = start[:, None] + np.arange(_PIECES + 1)[:, None] * stride[:, None]
        values, gradients = density.evaluate(points.reshape(-1, start.shape[1]))
        values = values.reshape(points.shape[:2])
        with np.errstate(all="ignore"):
            slopes = np.einsum("ijk,ik->ij", gradients.reshape(points.shape), stride)
            errors = abs(np.diff(values) - (slopes[:, 1:] + slopes[:, :-1]) / 2)
            # A bend or a kink changes the slope by at least as much.
            errors = np.nan_to_num(errors * (errors > abs(np.diff(slopes))), posinf=0)
        if depth == 0 and walls and np.mean(~(values > values[:, :1] - 1e6).all(axis=1)) > _MANY:
            return "walls"
        is_rough &= errors.sum(axis=1) > 0.5 if depth == 0 else errors.max(axis=1) > 1e-3 + 1e-12 * abs(values[:, 0])
        if is_rough.mean() <= _MANY:
            return ""
        start, stride = points[np.arange(len(start)), errors.argmax(axis=1)], stride / _PIECES
    return "steps"
