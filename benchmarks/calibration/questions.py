"""The kinds of question. Each gives one number with its error for a seed, and knows the truth."""

import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import numpy as np

import ulam


@dataclass
class Question:
    name: str
    truth: float
    _: KW_ONLY
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def tolerance(self):
        """The error that the call asks for. One that asks for an ESS reports a problem if it falls short."""
        return math.inf


@dataclass
class Sampled(Question):
    """The mean of `g` over the draws of `sample`."""

    g: Callable
    log_density: Any
    space: Any = None

    def __call__(self, seed):
        return ulam.sample(self.log_density, self.space, rng=seed, **self.options).expect(self.g)


class Expected(Sampled):
    def __call__(self, seed):
        return ulam.expect(self.g, self.log_density, self.space, rng=seed, **self.options)

    @property
    def tolerance(self):
        return max(self.options.get("atol", 0), self.options.get("rtol", 1e-2) * abs(self.truth))


@dataclass
class Constant(Question):
    log_density: Any
    space: Any = None
    tolerance = 0.05

    def __call__(self, seed):
        return ulam.log_z(self.log_density, self.space, rng=seed, **self.options)


@dataclass
class Integral(Question):
    f: Callable
    space: Any

    def __call__(self, seed):
        return ulam.integrate(self.f, self.space, rng=seed, **self.options)

    @property
    def tolerance(self):
        return self.options.get("rtol", 1e-3) * abs(self.truth)


@dataclass
class Other(Question):
    """Element `index` of whatever `ask(rng)` estimates."""

    ask: Callable
    index: Any = ()

    def __call__(self, seed):
        estimate = self.ask(np.random.default_rng(seed))
        value, error = (float(np.asarray(each)[self.index]) for each in (estimate.value, estimate.error))
        return replace(estimate, value=value, error=error)


def squares(x):
    return np.sum(x * x, axis=-1)


def mean_under(log_density, g, low, high):
    """Of one variable, by the midpoint rule."""
    x = low + (high - low) * (np.arange(200_000) + 0.5) / 200_000
    logs = log_density(x)
    return np.average(g(x), weights=np.exp(logs - logs.max()))
