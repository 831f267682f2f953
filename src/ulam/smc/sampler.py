"""Sequential Monte Carlo as a method that the driver can run.

Each round tempers particles to every mode in turn, from a cover of it. The first rounds fit the covers, and count as
warm-up. Later ones are independent of each other, and each gives a block of draws.
"""

import math
from typing import NamedTuple

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.mcmc import verdict
from ulam.mcmc.ensemble import arms
from ulam.mcmc.ensemble.bends import Bend
from ulam.mcmc.sampler import Chunk, Plan
from ulam.smc import rounds
from ulam.smc.cover import Cover, Mixture, Stack
from ulam.smc.law import Law
from ulam.smc.moving import LEGS
from ulam.smc.population import ISLANDS, Population, Tempering
from ulam.smc.rounds import Harvest
from ulam.smc.search import MOST_MODES, Mode
from ulam.stats import weights
from ulam.targets.density import Density
from ulam.targets.starts import Starts

_MOST_FITS, _PATIENCE = 14, 3  # rounds
_FEW = 4  # dimensions
_MOST_NUMBERS = 1 << 23  # in the particles of a round
_MOST_DOUBT = 0.045
_LISTED = 8


class OneMode(Exception):
    """Only one of the modes matters. `starts` are draws from it, in free coordinates."""

    def __init__(self, starts: np.ndarray) -> None:
        self.starts = starts


class Ready(NamedTuple):
    """Draws that have not been handed over. Each is `(chain, draw, ...)`."""

    position: np.ndarray
    lp: np.ndarray
    label: np.ndarray


class Rounds(NamedTuple):
    keys: np.ndarray
    position: np.ndarray
    lp: np.ndarray
    stack: Stack
    population: Population  # of the mode under way
    harvest: Harvest  # of this round
    ready: Ready
    log_masses: np.ndarray  # (mode, island): summed over the rounds that gave draws, each times its size
    undefined_at: np.ndarray  # one row, or none
    is_covered: np.ndarray = np.empty(0)  # for each mode, whether its cover needs no tempering
    history: np.ndarray = np.empty(0)  # log Z, from each round of fitting
    plan: Plan = Plan()
    transitions: int = 0
    steps: int = 0
    fits: int = 0
    size: int = 0  # the particles of this round
    particles: int = 0  # of the finished rounds that gave draws
    worth: float = 0.0  # and the independent draws that they were as good as
    yielded: int = 0
    doubt: float = 0.0  # the share of the mass that may have been missed
    stages: int = 0  # the most that a mode took in the last round
    is_needed: bool = False  # even for one mode
    was_surprised: bool = False  # whether a cover that needed no tempering has come to need it
    was_stuck: bool = False  # whether some chains have failed to cross their mode
    is_crowded: bool = False  # whether one law stands for more modes than could have their own
    arms: np.ndarray = np.empty(0)  # points in those that the covers lack


class Sequential:
    """It starts from the `modes`. If it `may_give_up`, it raises `OneMode` on finding that only one of them matters."""

    capacity, engine_reason = 1 << 16, ""

    def __init__(
        self, density: Density, has_gradient: bool, modes: list[Mode], may_give_up: bool, were_apart: bool
    ) -> None:
        self._were_apart = were_apart and has_gradient  # Without one, chains lie apart for lesser reasons.
        self.density, self._has_gradient, self._modes, self._may_give_up = density, has_gradient, modes, may_give_up
        self._opened: Mixture | None = None
        self._unit, self._size = ISLANDS * LEGS, density.space.size
        # The fewest particles from which a law can be fitted.
        self._fewest = max(768 if density.is_compiled else 256, min(self._size, 128) * 16)

    @property
    def engine(self) -> str:
        return self.density.engine

    def blank(self, starts: Starts, keys: np.ndarray, warmup: int | None) -> Rounds:
        nothing, position = np.empty(0), starts.position
        stack = Stack(Law._make([*[nothing] * 6, Bend._make([nothing] * 3)]), nothing, nothing)
        ready = Ready(*[np.empty((len(keys), 0))] * 3)
        harvest = Harvest.empty(self._size)
        return Rounds(keys, position, starts.lp, stack, Population.none(), harvest, ready, nothing, position[:0])

    def start(self, state: Rounds) -> Rounds:
        laws, log_masses = [mode.law for mode in self._modes], np.array([mode.log_mass for mode in self._modes])
        if is_crowded := len(laws) > MOST_MODES:
            laws, log_masses = [rounds.one_for_all(laws)], np.zeros(1)
        # The masses are rough so far, and a law with too little weight would be left no share of its own mode.
        stack = Stack.of(list(map(Cover.of, laws)), np.maximum(log_masses, log_masses.max() - 3))
        return state._replace(stack=stack, plan=Plan().then("fit", 1), is_crowded=is_crowded)

    def advance(self, state: Rounds, count: int) -> tuple[Rounds, Chunk]:
        """A transition of warm-up is one stage of one mode. Later such stages make no transition at all."""
        if state.plan.stage:
            state = self._step(state)._replace(transitions=state.transitions + 1)
            return state, _chunk(Ready(state.position[:, None], state.lp[:, None], np.zeros((len(state.lp), 1), int)))
        if not state.ready.lp.size:
            state = self._step(state)
            state = self._reaped(state) if len(state.harvest.stages) == state.stack.modes else state
        given, rest = (Ready(*(each[:, part] for each in state.ready)) for part in (slice(count), slice(count, None)))
        if given.lp.size:
            state = state._replace(position=given.position[:, -1], lp=given.lp[:, -1], ready=rest)
        return state._replace(transitions=state.transitions + given.lp.shape[1]), _chunk(given)

    def _mixture(self, state: Rounds) -> Mixture:
        if self._opened is None or self._opened.stack.log_weights is not state.stack.log_weights:
            self._opened = state.stack.opened()
        return self._opened

    def _generator(self, state: Rounds, purpose: int) -> np.random.Generator:
        return np.random.default_rng([*state.keys[0].tolist(), state.steps, purpose])

    def _step(self, state: Rounds) -> Rounds:
        label, old, rng = len(state.harvest.stages), state.population, self._generator(state, 0)
        is_final = not state.plan.stage
        traits = is_final and bool(state.is_covered[label]), is_final, state.is_crowded
        tempering = Tempering(self.density, self._has_gradient, self._mixture(state), label, *traits)
        with np.errstate(all="ignore"):
            new = tempering.begin(self._count(state, label), rng) if old.is_done else tempering.stage(old, rng)
        state = state._replace(population=new, steps=state.steps + 1)
        if not new.is_done:
            return state
        undefined_at = np.concatenate([state.undefined_at, new.undefined_at[:is_final]])[:1]
        return state._replace(harvest=state.harvest.plus(new), population=Population.none(), undefined_at=undefined_at)

    def _count(self, state: Rounds, label: int) -> int:
        log_shares = self._mixture(state).log_shares
        if state.plan.stage:
            growth = 4 if state.is_crowded else 1 + state.fits / (4 if self.density.is_compiled else 2)
            count = self._fewest * growth * max(0.3, math.exp((log_shares[label] - log_shares.max()) / 2))
        else:
            count = max(state.size * math.exp(log_shares[label]), self._fewest / 6)
        return self._unit * math.ceil(count / self._unit)

    def learn(self, state: Rounds, window: Chunk) -> Rounds:
        if len(state.harvest.stages) < state.stack.modes:
            return state._replace(plan=state.plan.then("fit", 1))
        harvest, rng = self._checked(state.harvest), self._generator(state, 1)
        with np.errstate(all="ignore"):
            stack, is_covered, is_settled, has_joined, unseen, typical = rounds.refit(
                self.density, self._mixture(state), harvest, not state.is_crowded, rng
            )
        position = typical[rng.integers(len(typical), size=len(state.keys))]
        # Particles may cross a valley that the chains could not.
        is_needed = state.is_needed or state.is_crowded or (has_joined and self._were_apart)
        if self._may_give_up and stack.modes == 1 and not is_needed:
            raise OneMode(position)
        history = np.append(state.history, weights.log_sum(harvest.log_weight))
        if not self._has_gradient and self._size > _FEW and harvest.stages[0] and not state.is_crowded:
            is_settled = is_settled and _has_stopped_growing(history, harvest, is_curved=np.sum(stack.labels == 0) > 1)
        # Islands must be large enough for their scatter to be a fair guide to the error.
        size = max(2 * self._fewest, len(harvest.lp) / len(harvest.stages) * harvest.scatter / 0.05)
        state = state._replace(
            stack=stack,
            is_covered=is_covered,
            harvest=Harvest.empty(self._size),
            is_needed=is_needed,
            history=history,
            # Without a gradient, later rounds lean on the covers. If those are still growing, more lies beyond them.
            doubt=max(harvest.doubt, unseen, 2 * _MOST_DOUBT * (not is_settled and not state.is_crowded)),
            fits=state.fits + 1,
            size=int(min(size, _MOST_NUMBERS / self._size)),
            log_masses=np.full((stack.modes, ISLANDS), -np.inf),
        )
        is_over = is_settled or state.is_crowded or state.fits >= _MOST_FITS
        if is_over and not self._has_gradient and stack.laws.shears.shift.any():
            mixture, rows = self._mixture(state), weights.in_order(harvest.log_weight, 2048, rng)
            found = arms.uncovered(
                self.density,
                lambda x: weights.log_sums(mixture.logs(x)),
                harvest.position[rows],
                harvest.lp[rows],
                arms.LOST,
            )
            state = state._replace(arms=found)
        return state._replace(plan=state.plan.then("", 0) if is_over else state.plan.then("fit", 1))

    def _checked(self, harvest: Harvest) -> Harvest:
        if harvest.log_weight.max() == -np.inf:
            raise InputError(
                f"SMC needs {self.density.user.name} to be positive on some region, but it is zero at all of "
                f"{len(harvest.lp):,} points around its modes. Leave method out."
            )
        return harvest

    def _reaped(self, state: Rounds) -> Rounds:
        harvest = self._checked(state.harvest)
        rows, particles = harvest.draws(len(state.keys), self._generator(state, 1)), state.particles + state.size
        return state._replace(
            ready=Ready(harvest.position[rows], harvest.lp[rows], harvest.label[rows]),
            harvest=Harvest.empty(self._size),
            log_masses=np.logaddexp(state.log_masses, harvest.log_masses + math.log(state.size)),
            particles=particles,
            worth=state.worth + min(harvest.worth(), rows.size),
            yielded=state.yielded + rows.size,
            was_stuck=state.was_stuck or bool(harvest.is_stuck.any()),
            was_surprised=state.was_surprised or bool((state.is_covered & (harvest.stages > 0)).any()),
            doubt=harvest.doubt if self._has_gradient else max(harvest.doubt, state.doubt),
            stages=int(harvest.stages.max()),
            # Larger rounds keep the bias of each below the error of all.
            size=int(
                min(max(state.size, particles / (2 if self.density.is_compiled else 4)), _MOST_NUMBERS / self._size)
            ),
        )

    def remedy(self, state: Rounds, needed: float) -> Rounds | None:
        """Fit again if a cover that seemed complete has turned out not to be."""
        if not state.was_surprised or state.fits >= _MOST_FITS:
            return None
        return state._replace(
            plan=Plan(end=state.transitions).then("fit", 1),
            population=Population.none(),
            harvest=Harvest.empty(self._size),
            ready=Ready(*(each[:, :0] for each in state.ready)),
            fits=state.fits + 2,
            particles=0,
            worth=0.0,
            yielded=0,
            was_surprised=False,
            was_stuck=False,
        )

    def problems(self, state: Rounds, slow: bool) -> list[Problem]:
        problems = [problem for at in state.undefined_at for problem in verdict.of_undefined(self.density, at)]
        shares = weights.normalised(weights.log_sums(state.log_masses.T))
        if state.worth < state.yielded / 2 or shares @ shares > 0.25:
            message = (
                "Independent islands of particles disagree on the mass, so neither it nor the modes' weights are as "
                "precise as the errors say. Choose parameters in which each mode is more nearly Gaussian."
            )
            problems.append(Problem("uneven_islands", message))
        if state.was_stuck or state.doubt > _MOST_DOUBT:
            message = (
                "The particles moved too slowly to cross one of the modes, so a part of it may have too little weight. "
                "Choose parameters that depend less on each other."
            )
            problems.append(Problem("not_mixed", message))
        return problems or arms.problems(self.density, state.arms)

    def describe(self, state: Rounds) -> str:
        return f"SMC in {state.stages + 1} stage{'s' * bool(state.stages)}"

    def findings(self, state: Rounds) -> dict[str, float]:
        if not state.particles:
            return {}
        log_z, error = weights.log_mean(weights.log_sums(state.log_masses.T) - math.log(state.particles))
        modes = math.inf if state.is_crowded else len(state.log_masses)
        errors = {
            "log_z_error": math.hypot(error, state.doubt),
            "log_z_floor": state.doubt,
            "log_z_freedom": ISLANDS - 1,
        }
        return {"modes": modes, "log_z": log_z} | errors

    def modes(self, state: Rounds) -> list[str]:
        """Lines for the summary."""
        if state.is_crowded:
            return [f"It found more than {MOST_MODES} modes, and tempered from one law that covers them all."]
        shares = weights.normalised(
            weights.log_sums(state.log_masses) if state.particles else self._mixture(state).log_shares
        )
        describe = self.density.space.describe
        lines = [f"It found {len(shares)} mode{'s' * (len(shares) > 1)}:"]
        for k, share in enumerate(shares[:_LISTED]):
            lines.append(
                f"  {k}: {share:7.2%} around {describe(self._mixture(state).covers[k].laws[0].mean, digits=3)}"
            )
        return lines + [f"  and {shares[_LISTED:].sum():.2%} in the rest"] * (len(shares) > _LISTED)


def _has_stopped_growing(history: np.ndarray, harvest: Harvest, is_curved: bool) -> bool:
    """Of the mass that the rounds have found. Chains without a gradient creep only a little beyond each cover."""
    earlier, noise = history[-2 * _PATIENCE : -_PATIENCE], math.sqrt(harvest.scatter / ISLANDS)
    if len(history) > 1 and not is_curved and np.ptp(history) <= 4 * noise:
        return True
    return len(earlier) > 0 and history[-_PATIENCE:].mean() < earlier.mean() + noise


def _chunk(draws: Ready) -> Chunk:
    return Chunk(draws.position, {"lp": draws.lp, "mode": draws.label, "diverging": np.zeros(draws.lp.shape, bool)})
