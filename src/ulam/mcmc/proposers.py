"""Functions `propose(rng, x)` made from a method's settings. They are traced as the user's own would be."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.core.space import Space


def random_walk(scale: Any, space: Space, original: Space) -> Callable[..., Any]:
    """Gaussian steps, rounded for whole numbers. `space` is the plain form of the `original`."""
    if any(domain.is_tied for domain in original.domains.values()):
        raise InputError(
            "Steps of a fixed scale would always leave a simplex or a correlation matrix. Leave scale out."
        )
    try:
        scales = {
            name: np.broadcast_to(np.asarray(scale[name] if isinstance(scale, Mapping) else scale, float), domain.shape)
            for name, domain in space.domains.items()
        }
    except KeyError, ValueError:
        shapes = {name: domain.shape for name, domain in space.domains.items()}
        raise InputError(f"scale must be one number or fit the shapes {shapes}, but is {scale!r}.") from None
    by_keyword, whole = space.by_keyword, space.whole

    def propose(rng: Any, x: Any) -> Any:
        point = x if by_keyword else {"x": x}
        steps = {name: each * rng.standard_normal(each.shape) for name, each in scales.items()}
        return {name: point[name] + (np.round(step) if name in whole else step) for name, step in steps.items()}

    return propose


def in_turn(conditionals: Any, space: Space) -> Callable[..., Any]:
    """A sweep of the user's conditional draws."""
    by_keyword, is_named = space.by_keyword, isinstance(conditionals, Mapping)
    if is_named and conditionals.keys() != space.domains.keys():
        raise InputError(
            f"conditionals must have a function for each of {list(space.domains)}, but has {list(conditionals)}. To "
            "draw several parameters at once, give a list of functions that each return the whole point."
        )
    draws = list(conditionals.items()) if is_named else [("", draw) for draw in conditionals]

    def sweep(rng: Any, x: Any) -> Any:
        for name, draw in draws:
            x = {**x, name: draw(rng, dict(x))} if is_named and by_keyword else draw(rng, x)
            if x is None or (is_named and by_keyword and x[name] is None):
                raise InputError("Each of the conditionals must return what it has drawn, but one returned None.")
        return x

    return sweep
