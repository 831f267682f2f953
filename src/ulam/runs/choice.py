"""Choose how the density is evaluated, and by which method it is sampled."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ulam.core.devices import CROWD, is_on_gpu
from ulam.core.errors import InputError
from ulam.engine import gpu
from ulam.fields.factors import Factors
from ulam.gibbs.field import FEWEST_COLOURED, Field, FieldDensity
from ulam.gibbs.formula import Formula
from ulam.gibbs.listed import Listed, can_list
from ulam.gibbs.model import Model
from ulam.gibbs.sampler import Sweeps
from ulam.independent.methods import Independent, Inversion
from ulam.independent.sampler import Independently, is_plain
from ulam.mcmc.crowd import Crowd
from ulam.mcmc.driver import Goal, longest_run
from ulam.mcmc.ensemble.sampler import LARGEST, Guided
from ulam.mcmc.hamiltonian import Hamiltonian
from ulam.mcmc.hastings import Hastings
from ulam.mcmc.methods import NUTS, SMC, Ensemble, Gibbs, Method, Metropolis, MetropolisHastings
from ulam.mcmc.proposers import in_turn, random_walk
from ulam.mcmc.sampler import CHAINS, Sampler
from ulam.smc.search import Mode
from ulam.targets.black_box import BlackBox
from ulam.targets.calls import Caller
from ulam.targets.compiled import Compiled, trace_density
from ulam.targets.density import Density
from ulam.targets.noisy import NoisyBox
from ulam.targets.proposal import Proposal
from ulam.targets.tracing import Trace, bounds

AnyMethod = Method | Independent
MOST_CHAINS = 1 << 14  # that a GPU gets by default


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
    factors: Factors | None = None
    may_list: bool = False  # all the states of a small space, in place of sweeps

    @cached_property
    def _trace(self) -> Trace:
        return trace_density(self.caller.user)

    @property
    def is_traced(self) -> bool:
        return self.caller.user.space.is_compact or (not self.caller.noisy and self._trace.closure is not None)

    def check_compiles(self, is_opaque: bool) -> None:
        if is_opaque or not self.is_traced:
            why = "is marked as opaque or noisy" if is_opaque or self.caller.noisy else self._trace.obstacle
            raise gpu.cannot_compile(self.caller.user.name, why)

    def chains_on_gpu(self, ess: float, draws: int | None) -> int:
        """Few, if one chain has work for the whole card. Otherwise about 64 draws for each."""
        space = self.caller.user.space
        if isinstance(self.asked, SMC) or (self.factors and space.size >= FEWEST_COLOURED):
            return CHAINS
        if not self.factors and self._trace.closure and self._trace.closure.widest >= gpu.WIDE:
            return 2 * CHAINS
        count = int(np.clip(2 ** np.floor(np.log2(max(1, ess / 60))), 4 * CROWD, MOST_CHAINS))
        while count > CHAINS and longest_run(space, count) < (draws or 256):
            count //= 2
        return count

    def density(self, route: Route) -> tuple[Density, AnyMethod]:
        """SMC begins as the default chains do, and moves its particles as they would."""
        if self.factors and self.caller.user.space.is_compact:
            return FieldDensity(self.factors), Gibbs()
        user, is_in_python = (
            self.caller.user,
            bool(route.why_python) or not self.is_traced,
        )
        asked = self.for_the_space(is_in_python)
        in_own_terms = _has_own_proposal(asked)
        if self.caller.noisy and (
            not isinstance(asked, Ensemble | Metropolis | MetropolisHastings | None)
            or (user.space.whole and not in_own_terms)
        ):
            advice = (
                "Its space must be continuous, or the proposal your own"
                if user.space.whole
                else "Use Ensemble or Metropolis"
            )
            raise InputError(f"{asked} needs exact values, but {user.name} is noisy. {advice}.")
        asked = None if isinstance(asked, SMC) else asked
        in_own_terms |= isinstance(asked, Independent) and is_plain(asked, len(user.space.labels))
        space = user.space.plain() if in_own_terms else user.space
        density: Density
        if is_in_python and is_on_gpu():
            raise gpu.cannot_compile(user.name, f"failed a check: {route.why_python}")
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

    def for_the_space(self, is_in_python: bool) -> AnyMethod | None:
        """The method that was asked for, if it suits the space; or the default, unless that depends on a gradient."""
        space, asked = self.caller.user.space, self.asked
        if space.whole and not isinstance(asked, Gibbs | Metropolis | MetropolisHastings | Inversion | None):
            raise InputError(
                f"{asked} needs a continuous space, but {space.whole[0]} is a whole number. Leave method out, or sum "
                "it out of the density."
            )
        if asked == Gibbs() and not space.whole:
            raise InputError(
                "Gibbs() needs whole numbers in the space, but this has none. Leave method out, or give your own "
                "conditional draws, as in ulam.Gibbs({'mu': draw_mu, 'tau': draw_tau})."
            )
        if isinstance(asked, Inversion) and len(space.labels) > 1:
            raise InputError(
                f"Inversion needs a space of one number, but this has {len(space.labels)}. Leave method out."
            )
        if not asked and len(space.labels) == 1 and (space.whole or not is_in_python):
            return Inversion()
        return asked or (Gibbs() if space.whole else None)

    def sampler(
        self, density: Density, method: AnyMethod, goal: Goal, keys: np.ndarray, position: np.ndarray, thin: int
    ) -> Sampler:
        if isinstance(method, Independent):
            return Independently(density, method, self.caller.user.space.plain().given_starts(self.init))
        if isinstance(method, NUTS):
            may_give_up = not isinstance(self.asked, NUTS) and density.space.size <= LARGEST
            if len(keys) >= CROWD and density.is_compiled:
                return Crowd(density, method, may_give_up, may_stride=not goal.draws and thin == 1)
            return Hamiltonian(density, method, may_give_up)
        if density.space.whole and not _has_own_proposal(method):
            model: Model
            if isinstance(density, FieldDensity):
                model = Field(density)
            elif self.may_list and can_list(density):
                model = Listed(density, position)
            else:
                model = Formula(density, position, is_plain=isinstance(method, Metropolis))
            return Sweeps(model, goal.ess, thin, str(method))
        if isinstance(method, MetropolisHastings):
            proposal = Proposal(method.propose, method.log_q, density.space)
        elif isinstance(method, Metropolis) and method.scale is not None:
            proposal = Proposal(random_walk(method.scale, density.space, density.user.space), None, density.space)
        elif isinstance(method, Gibbs):
            proposal = Proposal(in_turn(method.conditionals, density.space), None, density.space, "conditionals")
        else:
            return Guided(density, goal.ess, walks_only=isinstance(method, Metropolis))
        proposal.compile(keys, position)
        name = "Metropolis–Hastings" if isinstance(method, MetropolisHastings) else str(method)
        return Hastings(density, proposal, name, is_sure=isinstance(method, Gibbs))


def _has_own_proposal(method: AnyMethod | None) -> bool:
    settings = getattr(method, "scale", None), getattr(method, "conditionals", None), getattr(method, "propose", None)
    return any(setting is not None for setting in settings)
