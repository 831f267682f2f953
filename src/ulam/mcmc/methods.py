"""The methods that `sample` takes. They are plain settings, and load without JAX."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ulam.core.errors import InputError
from ulam.core.inputs import check_takes, number_between, real_array, whole_number

DEEPEST = 15


@dataclass(frozen=True, kw_only=True)
class NUTS:
    """The No-U-Turn Sampler, for densities with a gradient.

    Warm-up tunes the step size until steps are accepted at the rate `target_accept`: a higher one gives shorter steps.
    A trajectory has at most `2 ** max_depth` points.
    """

    target_accept: float = 0.8
    max_depth: int = 10

    def __post_init__(self) -> None:
        number_between("target_accept", self.target_accept, 0, 1)
        if whole_number("max_depth", self.max_depth) > DEEPEST:
            raise InputError(f"max_depth must be at most {DEEPEST}, but is {self.max_depth}.")

    def __str__(self) -> str:
        return "NUTS"


@dataclass(frozen=True)
class Ensemble:
    """For densities with no usable gradient, and those that are called in Python, where every call counts.

    The chains pool what they see in warm-up to fit an approximation of the density, and mostly propose from that.
    """

    def __str__(self) -> str:
        return "Ensemble"


@dataclass(frozen=True, kw_only=True)
class Metropolis:
    """A random walk with Gaussian steps, whose covariance warm-up tunes.

    With `scale`, nothing is tuned: it is the deviation of the steps in your own coordinates, as a number, an array in
    the shape of the point, or a dict of those.
    """

    scale: Any = None

    def __post_init__(self) -> None:
        for scale in (
            self.scale.values() if isinstance(self.scale, Mapping) else [self.scale] * (self.scale is not None)
        ):
            if not all(0 < each < math.inf for each in real_array("scale", scale).flat):
                raise InputError(f"scale must be finite and above 0, but is {scale!r}.")

    def __str__(self) -> str:
        return "Metropolis"


@dataclass(frozen=True)
class MetropolisHastings:
    """Your own proposal.

    `propose(rng, x)` returns a new point, using `rng` as a NumPy `Generator`. `log_q(to, origin)` is the log of its
    density, and may be left out if that is symmetric. If the space is a dict, so is each point.
    """

    propose: Callable[..., Any]
    log_q: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        check_takes("propose", self.propose, ("rng", "x"))
        if self.log_q is not None:
            check_takes("log_q", self.log_q, ("to", "origin"))

    def __str__(self) -> str:
        return "MetropolisHastings"


@dataclass(frozen=True)
class SMC:
    """Sequential Monte Carlo, for densities with separate modes. It gives the normalising constant too.

    It searches for the modes, fits a law to each, and tempers particles from those laws to the density.
    """

    def __str__(self) -> str:
        return "SMC"


@dataclass(frozen=True)
class Gibbs:
    """For whole numbers, alone or beside reals. It adds block moves and tempering if the chains need them.

    With `conditionals` it is the textbook sampler, on any space. They are a dict with a function `draw(rng, x)` for
    each parameter, which draws it given the rest of the point `x`; or a list of functions that each return the point
    with some of it drawn afresh. A sweep calls them in order.
    """

    conditionals: Mapping[str, Callable[..., Any]] | Sequence[Callable[..., Any]] | None = None

    def __post_init__(self) -> None:
        if (given := self.conditionals) is None:
            return
        if not isinstance(given, Mapping | Sequence) or not given:
            raise InputError(f"conditionals must be a dict or a list of functions, but is {given!r:.60}.")
        for name, function in given.items() if isinstance(given, Mapping) else enumerate(given):
            check_takes(f"conditionals[{name!r}]", function, ("rng", "x"))

    def __str__(self) -> str:
        return "Gibbs"


Method = Gibbs | SMC | NUTS | Ensemble | Metropolis | MetropolisHastings
