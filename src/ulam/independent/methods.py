"""The methods that rest on independent points. They are plain settings, and load without JAX."""

import math
from dataclasses import dataclass
from typing import Any

from ulam.core.errors import InputError
from ulam.core.inputs import number_between


def _check_proposal(proposal: Any) -> None:
    can_draw = any(callable(getattr(proposal, name, None)) for name in ("sample", "rvs"))
    if proposal is not None and not (can_draw and callable(getattr(proposal, "logpdf", None))):
        raise InputError(
            "proposal must be a continuous SciPy distribution, such as scipy.stats.norm(0, 2), or a ulam.Distribution, "
            f"but is {proposal!r:.60}."
        )


@dataclass(frozen=True)
class Inversion:
    """Independent draws of one variable, from the inverse of its distribution function."""

    def __str__(self) -> str:
        return "Inversion"


@dataclass(frozen=True)
class Rejection:
    """Independent draws: each point from `proposal` is kept with chance f / (bound × the proposal's density).

    `log_bound` is checked at every point. Whichever of the two is left out is found.
    """

    proposal: Any = None
    log_bound: float | None = None

    def __post_init__(self) -> None:
        _check_proposal(self.proposal)
        if self.log_bound is not None:
            number_between("log_bound", self.log_bound, -math.inf)
            if self.proposal is None:
                raise InputError(
                    "log_bound bounds the density over a proposal, but there is none. Give both, or neither."
                )

    def __str__(self) -> str:
        return "Rejection"


@dataclass(frozen=True)
class Importance:
    """Points from `proposal`, weighted by f over its density. By default, one with heavy tails is fitted."""

    proposal: Any = None

    def __post_init__(self) -> None:
        _check_proposal(self.proposal)

    def __str__(self) -> str:
        return "Importance"


@dataclass(frozen=True)
class HitOrMiss:
    """For `integrate`: the share of uniform points in a box of this `height` that fall under the function."""

    height: float

    def __post_init__(self) -> None:
        number_between("height", self.height)


@dataclass(frozen=True)
class MeanValue:
    """For `integrate`: the volume times the function's mean at uniform points."""


Independent = Inversion | Rejection | Importance
