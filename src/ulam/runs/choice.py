"""Choose how the density is evaluated, and by which method it is sampled."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ulam.core.domains import Integers, Simplex
from ulam.core.errors import InputError
from ulam.independent.methods import Independent, Inversion
from ulam.independent.sampler import Independently, is_plain
from ulam.mcmc.ensemble.sampler import LARGEST, Guided
from ulam.mcmc.hamiltonian import Hamiltonian
from ulam.mcmc.hastings import Hastings
from ulam.mcmc.methods import NUTS, SMC, Ensemble, Method, Metropolis, MetropolisHastings
from ulam.mcmc.sampler import Sampler
from ulam.smc.search import Mode
from ulam.targets.black_box import BlackBox
from ulam.targets.calls import Caller
from ulam.targets.compiled import Compiled, trace_density
from ulam.targets.density import Density
from ulam.targets.noisy import NoisyBox
from ulam.targets.proposal import Proposal
from ulam.targets.tracing import Trace, bounds

AnyMethod = Method | Independent


class Route(NamedTuple):
    """What has been learnt about a density by trying it. Each reason is the end of a sentence that begins "because"."""

    why_python: str = ""
    why_not_nuts: str = ""
    why_smc: str = ""
    has_one_mode: bool = False  # that matters, as SMC has shown
    other_modes: str = ""  # a whole message, about those that the chains have no way to reach


class Detour(Exception):
    """Start again by another route: for SMC from these `modes`, or for chains from these `starts`."""

    def __init__(self, route: Route, modes: Sequence[Mode] = (), starts: np.ndarray | None = None) -> None:
        self.route, self.modes, self.starts = route, modes, starts


@dataclass
class Choice:
    """It reads the density's data once, so it serves one call."""

    caller: Caller
    asked: AnyMethod | None
    init: Any
    key: np.ndarray

    @cached_property
    def _trace(self) -> Trace:
        return trace_density(self.caller.user)

    @property
    def is_traced(self) -> bool:
        return not self.caller.noisy and self._trace.closure is not None

    def density(self, route: Route) -> tuple[Density, AnyMethod]:
        """SMC begins as the default chains do, and moves its particles as they would."""
        user, is_in_python = (
            self.caller.user,
            bool(route.why_python) or not self.is_traced,
        )
        asked = self._for_one_number(is_in_python) or self.asked
        if self.caller.noisy and not isinstance(asked, Ensemble | Metropolis | MetropolisHastings | None):
            advice = "Its space must be continuous" if not self.asked else "Use Ensemble or Metropolis"
            raise InputError(f"{asked} needs exact values, but {user.name} is noisy. {advice}.")
        asked = None if isinstance(asked, SMC) else asked
        in_own_terms = isinstance(asked, MetropolisHastings) or (
            isinstance(asked, Metropolis) and asked.scale is not None
        )
        in_own_terms |= isinstance(asked, Independent) and is_plain(asked, len(user.space.labels))
        space = user.space.plain() if in_own_terms else user.space
        density: Density
        if self.caller.noisy:
            density, method = NoisyBox(self.caller, space, self.key), asked or Ensemble()
        elif is_in_python:
            caller = replace(self.caller, forgives=isinstance(asked, Independent))
            density = BlackBox(caller, space, route.why_python or f"{user.name} {self._trace.obstacle}")
            method = asked or (NUTS() if density.has_gradient and not route.why_not_nuts else Ensemble())
        else:
            if self._trace.support and not in_own_terms:
                space = space.narrowed(
                    *bounds.limits(self._trace.support, len(space.labels)), space.given_starts(self.init)
                )
            method = asked or (Ensemble() if route.why_not_nuts else NUTS())
            density = Compiled(user, space, self._trace, for_gradients=isinstance(method, NUTS))
        if isinstance(method, NUTS) and not density.has_gradient:
            if not asked:
                raise Detour(route._replace(why_not_nuts="JAX finds no gradient of the density"))
            cause = f"it is called in Python because {density.reason}" if density.reason else "JAX finds none"
            raise InputError(
                f"method=NUTS() needs a gradient of {user.name}, but {cause}. Leave method out, or pass "
                "ulam.opaque(f, gradient=...)."
            )
        return density, method

    def _for_one_number(self, is_in_python: bool) -> Inversion | None:
        """Inversion if it is the default. It is the only method for a whole number, and serves only for one number."""
        space, asked = self.caller.user.space, self.asked
        whole = [name for name, domain in space.domains.items() if isinstance(domain, Integers)]
        if whole and (len(space.labels) > 1 or not isinstance(asked, Inversion | None)):
            raise InputError(
                f"{whole[0]} is a whole number, which can be sampled only by itself and by Inversion. Sum it out "
                "of the density."
            )
        if isinstance(asked, Inversion) and len(space.labels) > 1:
            raise InputError(
                f"Inversion needs a space of one number, but this has {len(space.labels)}. Leave method out."
            )
        return Inversion() if not asked and len(space.labels) == 1 and (whole or not is_in_python) else None

    def sampler(
        self, density: Density, method: AnyMethod, ess: float, keys: np.ndarray, position: np.ndarray
    ) -> Sampler:
        if isinstance(method, Independent):
            return Independently(density, method, self.caller.user.space.plain().given_starts(self.init))
        if isinstance(method, NUTS):
            return Hamiltonian(
                density, method, may_give_up=not isinstance(self.asked, NUTS) and density.space.size <= LARGEST
            )
        if isinstance(method, MetropolisHastings):
            proposal = Proposal(method.propose, method.log_q, density.space)
        elif isinstance(method, Metropolis) and method.scale is not None:
            proposal = Proposal(_random_walk(method.scale, density), None, density.space)
        else:
            return Guided(density, ess, walks_only=isinstance(method, Metropolis))
        proposal.compile(keys, position)
        return Hastings(density, proposal, "Metropolis" if isinstance(method, Metropolis) else "Metropolis–Hastings")


def _random_walk(scale: Any, density: Density) -> Any:
    space = density.space
    if any(isinstance(domain, Simplex) for domain in density.user.space.domains.values()):
        raise InputError("Steps of a fixed scale would always leave a simplex. Leave scale out, to have it tuned.")
    try:
        scales = {
            name: np.broadcast_to(np.asarray(scale[name] if isinstance(scale, Mapping) else scale, float), domain.shape)
            for name, domain in space.domains.items()
        }
    except (KeyError, ValueError):
        shapes = {name: domain.shape for name, domain in space.domains.items()}
        raise InputError(f"scale must be one number or fit the shapes {shapes}, but is {scale!r}.") from None

    def propose(rng: Any, x: Any) -> Any:
        point = x if space.by_keyword else {"x": x}
        return {name: point[name] + each * rng.standard_normal(each.shape) for name, each in scales.items()}

    return propose
