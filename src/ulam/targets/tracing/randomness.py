"""Stand-ins for sources of random numbers that the function was not handed. A trace would freeze their draws."""

import random
from typing import Any, NoReturn

import numpy as np

from ulam.targets.tracing.record import escape

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


def refuse(*_: Any, **__: Any) -> NoReturn:
    escape("draws random numbers of its own")


class _Generator:
    def __getattr__(self, name: str) -> Any:
        return refuse


def stand_in(value: Any) -> Any:
    """For a generator, one of its methods, or a maker of generators; else None. A fixed seed makes a formula."""
    if isinstance(value, _GENERATORS):
        return _Generator()
    if callable(value) and isinstance(getattr(value, "__self__", None), _GENERATORS):
        return refuse
    if value is np.random.default_rng:
        return lambda seed=None: refuse() if seed is None else value(seed)
    return refuse if value is np.random.seed else None
