"""A state-space model, as the user writes it. It loads without JAX."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ulam.core.errors import InputError
from ulam.core.inputs import check_takes

TAKES = {
    "initial": ("rng",),
    "transition": ("rng", "x", "t"),
    "log_likelihood": ("y", "x", "t"),
    "propose": ("rng", "x", "y", "t"),
    "log_q": ("to", "x", "y", "t"),
    "log_transition": ("to", "x", "t"),
}


@dataclass(frozen=True)
class StateSpace:
    """A hidden Markov process, written for one particle. A state is a number or an array, and `t` counts from 0.

    Args:
        initial: `initial(rng)` draws the state at time 0, using `rng` as a NumPy `Generator`.
        transition: `transition(rng, x, t)` draws the state at time `t` from the state `x` before it.
        log_likelihood: `log_likelihood(y, x, t)` is the log density of the observation at time `t`.
        propose: `propose(rng, x, y, t)` guides the particles: it takes the place of `transition` wherever there is an
            observation. It needs the next two.
        log_q: `log_q(to, x, y, t)` is the log density of `propose`.
        log_transition: `log_transition(to, x, t)` is the log density of `transition`.
    """

    initial: Callable[..., Any]
    transition: Callable[..., Any]
    log_likelihood: Callable[..., Any]
    _: KW_ONLY
    propose: Callable[..., Any] | None = None
    log_q: Callable[..., Any] | None = None
    log_transition: Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        guide = list(TAKES)[3:]
        if 0 < len(missing := [name for name in guide if getattr(self, name) is None]) < len(guide):
            raise InputError(f"A guided model needs {', '.join(guide)}, but {missing[0]} is missing. Give all or none.")
        for name in TAKES.keys() - missing:
            check_takes(name, getattr(self, name), TAKES[name])
