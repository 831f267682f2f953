"""The methods that `sample` takes. They are plain settings, and load without JAX."""

from dataclasses import dataclass

from ulam.core.errors import InputError
from ulam.core.inputs import number_between, whole_number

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
