"""Metropolis–Hastings with the user's proposal, as a method that the driver can run. It has nothing to tune."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.mcmc import verdict
from ulam.mcmc.metropolis import Here, Kernel, Record, nearest_undefined
from ulam.mcmc.sampler import Chunk, Plan, spread_between
from ulam.targets.density import Density
from ulam.targets.proposal import Proposal
from ulam.targets.starts import Starts

_FIRST_WINDOW, _LONGEST_WINDOW = 32, 8192
_REMEDIES = 2


class Chains(NamedTuple):
    keys: np.ndarray
    position: np.ndarray
    lp: np.ndarray
    undefined_at: np.ndarray  # one row, or none
    plan: Plan
    starts: np.ndarray
    signature: np.ndarray  # what the proposal makes of the starts
    transitions: int = 0
    restarts: int = 0


class Hastings:
    """The density's space must be plain, and the proposal compiled already if it can be.

    A proposal that `is_sure` keeps the density by itself, as conditional draws do, so only zero density refuses it.
    """

    def __init__(self, density: Density, proposal: Proposal, name: str, is_sure: bool = False) -> None:
        self.density, self._proposal, self._name, self.is_sure = density, proposal, name, is_sure
        compiled, bonus = proposal.compiled, 1e300 * is_sure

        def propose(*arguments: Any) -> Any:
            assert compiled
            position, log_ratio = compiled(*arguments)
            return position, log_ratio + bonus, jnp.int64(0)

        def in_python(*arguments: Any) -> Any:
            positions, log_ratios = proposal.in_python(*arguments)
            return positions, log_ratios + bonus

        self._kernel = Kernel(
            density, ("hastings", proposal.key, is_sure), compiled and propose, proposal.data, in_python=in_python
        )
        self.capacity, self.engine = self._kernel.capacity, self._kernel.engine
        self.engine_reason = proposal.reason or self._kernel.reason

    def blank(self, starts: Starts, keys: np.ndarray, warmup: int | None) -> Chains:
        position, plan = starts.position, Plan(limit=-1 if warmup is None else warmup)
        return Chains(keys, position, starts.lp, position[:0], plan, position, position[:0])

    def start(self, chains: Chains) -> Chains:
        length = _FIRST_WINDOW if chains.plan.limit < 0 else chains.plan.limit
        return chains._replace(
            plan=chains.plan.then("burn" if length else "", length), signature=self._signature(chains)
        )

    def _signature(self, chains: Chains) -> np.ndarray:
        return np.column_stack(self._proposal.in_python(chains.keys[:16], 0, chains.starts[:16]))

    def made(self, chains: Chains) -> bool:
        """Whether the chains came from this proposal. If it has random numbers of its own, there is no telling."""
        now, again = self._signature(chains), self._signature(chains)
        return np.allclose(now, chains.signature, rtol=1e-9, atol=0, equal_nan=True) or not np.array_equal(now, again)

    def advance(self, chains: Chains, count: int) -> tuple[Chains, Chunk]:
        record = self._kernel(
            self._proposal.data, chains.keys, Here(chains.position, chains.lp), chains.transitions, count
        )
        self._check(record, chains.position)
        positions, lp = record.here
        undefined_at = nearest_undefined(chains.undefined_at, record.trial, lambda rows: np.zeros(len(rows)))
        chains = chains._replace(
            position=positions[:, -1], lp=lp[:, -1], undefined_at=undefined_at, transitions=chains.transitions + count
        )
        return chains, Chunk(positions, {"lp": lp, "acceptance_rate": record.chance})

    def _check(self, record: Record, first: np.ndarray) -> None:
        trial, space = record.trial, self.density.space
        is_nan, name = np.isnan(trial.position).any(axis=2), self._proposal.name
        for parameter in space.whole:
            values = trial.position[~is_nan][:, space.slices[parameter]]
            if (fractions := values[values != np.floor(values)]).size:
                raise InputError(
                    f"{name} must return whole numbers for {parameter}, but returned {fractions[0]:g}. Round them."
                )
        if (bad := is_nan | (np.isfinite(trial.lp) & ~(trial.log_ratio < np.inf))).any():
            step, chain = np.argwhere(bad.T)[0]
            origin = space.describe(record.here.position[chain, step - 1] if step else first[chain])
            if is_nan[chain, step]:
                raise InputError(f"{name} must return numbers, but returned NaN from {origin}. Check its scales.")
            raise InputError(
                f"log_q(to, origin) must be finite for a move that propose makes, and not NaN for the way back, but is "
                f"not for the move from {origin} to {space.describe(trial.position[chain, step])}. Check the order "
                "of its arguments, and that it describes propose."
            )

    def learn(self, chains: Chains, window: Chunk) -> Chains:
        """Discard ever longer windows, until each half of each chain has been all over the mass within one."""
        plan = chains.plan
        everything = np.dstack([window.positions, window.stats["lp"]])
        moving = everything[:, :, np.ptp(everything, axis=(0, 1)) > 0]
        is_over = plan.limit >= 0 or plan.length >= _LONGEST_WINDOW or (moving.size and spread_between(moving) < 0.3)
        plan = plan.then("", 0) if is_over else plan.then("burn", 2 * plan.length)
        return chains._replace(plan=plan, undefined_at=chains.position[:0])

    def remedy(self, chains: Chains, needed: float) -> Chains | None:
        """If the chains had not mixed when the warm-up gave up, the first draws may bear the mark of the starts."""
        is_long = chains.transitions > 2 * chains.plan.end >= 2 * _LONGEST_WINDOW
        if not is_long or needed < 2 * chains.transitions or chains.restarts >= _REMEDIES:
            return None
        plan = Plan(end=chains.transitions).then("burn", _LONGEST_WINDOW)
        return chains._replace(plan=plan, restarts=chains.restarts + 1)

    def may_be_frozen(self, chains: Chains, given: Any) -> np.ndarray:
        return verdict.suspects(self.density.space, np.ptp(chains.starts, axis=0) == 0, given)

    def problems(self, chains: Chains, slow: bool) -> list[Problem]:
        return [problem for position in chains.undefined_at for problem in verdict.of_undefined(self.density, position)]

    def describe(self, chains: Chains) -> str:
        return self._name
