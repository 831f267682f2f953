"""Inversion, rejection and importance sampling, as methods that the driver can run.

Draws are made in blocks, each from a generator of its own, so that chunks and resuming cannot change them.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError, Problem
from ulam.core.space import as_rows
from ulam.exact.law import FiniteLaw, Law
from ulam.exact.search import usable
from ulam.exact.survey import law_of
from ulam.independent.given import Given
from ulam.independent.methods import Importance, Independent, Rejection
from ulam.independent.proposer import Proposer, passes
from ulam.independent.sources import Fitted, highest_ratio
from ulam.integration import fitting
from ulam.integration.mixture import Mixture
from ulam.integration.product import Product
from ulam.mcmc import verdict
from ulam.mcmc.kept import Kept
from ulam.mcmc.sampler import Chunk, Plan
from ulam.stats import weights
from ulam.targets.compiled import MISMATCH_ADVICE
from ulam.targets.density import Density, Witness
from ulam.targets.pointwise import Mismatch
from ulam.targets.starts import Starts
from ulam.targets.terrain import Terrain

_MARGIN = 0.02  # on the log of a bound that was found
_REMEDIES = 5
_NOTICEABLE = 1e-5  # an error in probabilities, for a sample


class Stream(NamedTuple):
    keys: np.ndarray
    position: np.ndarray
    undefined_at: np.ndarray  # one row, or none
    mixture: Mixture
    plan: Plan = Plan()
    transitions: int = 0
    log_bound: float = 0.0
    highest: float = -math.inf  # the greatest log ratio that a proposal has had
    excess: float = 0.0  # the draws that were lost because a found bound was too low
    restarts: int = 0
    tail: float = 0.0  # the Pareto k of the weights far beyond the draws


def is_plain(method: Independent, numbers: int) -> bool:
    """Whether the method works in the user's own coordinates, for points of so many numbers."""
    return numbers == 1 or getattr(method, "proposal", None) is not None


class Independently:
    """In one dimension, the proposal that is fitted is the density's own law."""

    capacity, engine_reason = 1 << 16, ""

    def __init__(self, density: Density, method: Independent, hints: np.ndarray) -> None:
        self.density, self._method = density, method
        proposal = getattr(method, "proposal", None)
        self._given = None if proposal is None else Given(proposal, density.user.space)
        self._is_exact = not self._given and len(density.space.labels) == 1
        self._means = density.means.near(hints)
        self._block: tuple[Any, Chunk] | None = None

    @property
    def engine(self) -> str:
        return self.density.engine

    @cached_property
    def _terrain(self) -> Terrain:
        def heights(rows: np.ndarray) -> np.ndarray:
            logs = self._values(rows.astype(float))
            return (logs if len(self.density.space.labels) == 1 else usable(logs))[:, None]

        return Terrain(self.density.user.name, self.density.space, heights, self._means)

    @cached_property
    def _law(self) -> Law | FiniteLaw:
        def own(x: float) -> float:
            density, row = self.density, np.array([x], float)
            point = density.space.constrain(row)[0]
            witnesses = [Witness(point, density.values(row[None])[0])] if density.is_compiled else []
            if witnesses and (problem := density.disagreement(witnesses)):
                raise Mismatch(problem.message.removesuffix(MISMATCH_ADVICE))
            return density.call_user(point)

        return law_of(self._terrain, own)

    @property
    def _can_survey(self) -> bool:
        return len(self.density.space.labels) == 1 and self.density.is_compiled

    def _values(self, rows: np.ndarray) -> np.ndarray:
        logs = self.density.values(rows)
        if self._given and any(domain.is_angle for domain in self.density.space.domains.values()):
            turned = as_rows(self.density.space.constrain(rows)[0])
            return np.where((abs(turned - rows) < 1).all(axis=1), logs, -np.inf)  # An angle counts on one turn only.
        return logs

    def _proposer(self, stream: Stream) -> Proposer:
        source = self._given or Fitted(stream.mixture, self.density.space)
        return Proposer(self.density, self._values, source, 4 * self._means.effort)

    def blank(self, starts: Starts, keys: np.ndarray, warmup: int | None) -> Stream:
        none = Mixture._make([Product.plain(self.density.space), *[np.empty(0)] * 5])
        return Stream(keys, starts.position, starts.position[:0], none)

    def start(self, stream: Stream) -> Stream:
        rng = np.random.default_rng(stream.keys[0])
        with np.errstate(all="ignore"):
            if self._is_exact:
                law = self._law
                undefined_at = np.array([] if law.undefined_at is None else [law.undefined_at], float)[:, None]
                position = law.sample(len(stream.keys), rng).astype(float)[:, None]
                return stream._replace(position=position, undefined_at=undefined_at, log_bound=law.log_z)
            if not self._given:
                stream = stream._replace(mixture=fitting.proposal(self._terrain, rng))
            return self._tried(stream, rng)

    def _tried(self, stream: Stream, rng: np.random.Generator) -> Stream:
        """Check the source on a pilot sample, and for rejection, find or check the bound."""
        source, name = self._proposer(stream).source, self.density.user.name
        for count in (self._means.effort // 16, 4 * self._means.effort):
            rows = source.draw(count, rng)
            ratios = usable(usable(self._values(rows)) - source.log_density(rows))
            if (ratios > -np.inf).sum() >= 8:
                break
        if ratios.max() == -np.inf:
            raise InputError(
                f"The proposal must reach the mass, but {name} is zero or NaN at all of {count:,} of its points."
            )
        if self._given:
            stream = stream._replace(tail=self._given.examine(name, self._values, rows, ratios))
        stream = stream._replace(position=np.resize(rows[ratios > -np.inf], stream.position.shape))
        if not isinstance(self._method, Rejection):
            return stream
        log_z, bound = weights.log_mean(ratios)[0], self._method.log_bound
        low, high = -np.inf, np.inf
        if self._can_survey and isinstance(law := self._law, Law):
            log_z, (low, high), rows = law.log_z, law.trusted, np.vstack([rows, law.panels.low[:, None]])

        def values(rows: np.ndarray) -> np.ndarray:
            return np.where((rows[:, 0] >= low) & (rows[:, 0] <= high), self._values(rows), -np.inf)

        highest, where = highest_ratio(values, source, self.density.user.space, rows, self._means)
        if bound is not None:
            self._proposer(stream).check_bound(bound, highest, where)
        bound = highest + _MARGIN if bound is None else float(bound)
        if log_z - bound < math.log(1 / self._means.effort):
            raise InputError(
                f"Rejection would keep only {math.exp(log_z - bound):.1g} of its proposals: log_bound is {bound:.6g}, "
                f"and {name} less the proposal's log density reaches {highest:.6g}, at "
                f"{self.density.space.describe(where)}. Choose a proposal nearer the density and with heavier tails, "
                "or leave method out."
            )
        return stream._replace(log_bound=bound)

    def advance(self, stream: Stream, count: int) -> tuple[Stream, Chunk]:
        chunks, first = [], stream.transitions
        while first < stream.transitions + count:
            start, length = self._block_at(first, *stream.position.shape)
            if not self._block or self._block[0] != (start, stream.log_bound):
                with np.errstate(all="ignore"):
                    self._block = (start, stream.log_bound), self._made(stream, start, length)
            chunks.append(self._block[1].take(slice(first - start, stream.transitions + count - start)))
            first = start + length
        chunk = Chunk.join(chunks)
        if not len(stream.undefined_at) and "_undefined" in chunk.stats:
            found = chunk.stats["_undefined"][0]
            stream = stream._replace(undefined_at=found[~np.isnan(found[:, 0])][:1])
        if "_excess" in chunk.stats:
            highest, excess = max(stream.highest, chunk.stats["_highest"].max()), chunk.stats["_excess"].sum()
            stream = stream._replace(highest=float(highest), excess=stream.excess + float(excess))
        return stream._replace(position=chunk.positions[:, -1], transitions=stream.transitions + count), chunk

    def _block_at(self, transition: int, chains: int, size: int) -> tuple[int, int]:
        """Blocks double in length, up to what is cheap to make in vain."""
        most = 1 << max(0, (self._means.effort**2 >> 16 >> size.bit_length() // 2).bit_length() - chains.bit_length())
        length = min(most, max(128, 1 << transition.bit_length() >> 1))
        return transition - transition % length, length

    def _made(self, stream: Stream, start: int, length: int) -> Chunk:
        rng, count = np.random.default_rng([*stream.keys[0].tolist(), 1 + start]), len(stream.keys) * length
        if self._is_exact:
            rows = self._law.sample(count, rng).astype(float)[:, None]
            stats = {"lp": self._values(rows), "acceptance_rate": np.ones(count), "diverging": np.zeros(count, bool)}
        elif isinstance(self._method, Rejection):
            rows, stats = self._proposer(stream).accepted(
                stream.log_bound, self._method.log_bound is not None, count, rng
            )
        else:
            rows, stats = self._proposer(stream).weighted(stream.position[0], count, rng)

        def by_chain(column: np.ndarray) -> np.ndarray:
            return column.reshape(length, -1, *column.shape[1:]).swapaxes(0, 1)

        return Chunk(by_chain(rows), {name: by_chain(column) for name, column in stats.items()})

    def learn(self, stream: Stream, window: Chunk) -> Stream:
        return stream._replace(plan=stream.plan.then("", 0), excess=0.0)

    def remedy(self, stream: Stream, needed: float) -> Stream | None:
        """A bound that was found, and then passed, is raised, and the draws under it are discarded."""
        if not passes(stream.highest, stream.log_bound) or stream.restarts >= _REMEDIES:
            return None
        plan = Plan(end=stream.transitions).then("bound", 1)
        return stream._replace(log_bound=stream.highest + 0.2, plan=plan, restarts=stream.restarts + 1)

    def problems(self, stream: Stream, slow: bool) -> list[Problem]:
        problems = [
            problem for position in stream.undefined_at for problem in verdict.of_undefined(self.density, position)
        ]
        if self._is_exact:
            problems += self._law.problems(_NOTICEABLE)
        if stream.excess > 0.1 * math.sqrt(len(stream.keys) * (stream.transitions - stream.plan.end)):
            message = (
                f"The log bound that was found, {stream.log_bound:.6g}, was passed, by a ratio with a log of "
                f"{stream.highest:.6g}, so some of the mass has too few draws. Leave method out."
            )
            problems.append(Problem("bound", message))
        return problems

    def describe(self, stream: Stream) -> str:
        return str(self._method)

    def findings(self, stream: Stream, kept: Kept) -> dict[str, float]:
        """The log of the constant with its error, and the figures by which the method is judged."""
        count, log_z = kept.table[0].size, stream.log_bound
        error, found = self._law.error + 1e-10 + 1e-15 * abs(log_z) if self._is_exact else 0.0, {}
        if isinstance(self._method, Rejection):
            rate = 1.0 if self._is_exact else 1 / kept.stats["proposals"].mean()
            found = {"log_bound": stream.log_bound, "acceptance_rate": rate}
            log_z, error = log_z + math.log(rate), error or math.sqrt((1 - rate + 1 / count) / count)
        elif isinstance(self._method, Importance):
            logs = np.zeros(count) if kept.log_weights is None else kept.log_weights
            found = {"ess": weights.effective_size(logs), "pareto_k": weights.tail_shape(weights.normalised(logs))}
            log_z, error = (log_z, error) if self._is_exact else weights.log_mean(logs)
        return {
            name: float(value)
            for name, value in (
                found | {"log_z": log_z, "log_z_error": error, "log_z_floor": error * self._is_exact}
            ).items()
        }

    def doubts(self, stream: Stream, kept: Kept, findings: dict[str, float]) -> list[Problem]:
        """About importance weights."""
        if kept.log_weights is None:
            return []
        if shape := weights.heavy_tail(weights.normalised(kept.log_weights)) or stream.tail:
            message = (
                f"The importance weights are heavy-tailed (Pareto k = {shape:.2f}), so no error bar can be trusted. "
                "The proposal must have heavier tails than the density: widen it, or leave method out."
            )
            return [Problem("heavy_weights", message)]
        # In one dimension the constant can be computed, which shows a mode that the proposal never reached.
        if not self._can_survey:
            return []
        if (gap := self._law.log_z - findings["log_z"]) < 6 * findings["log_z_error"] + 1e-3:
            return []
        message = (
            f"The proposal's points missed about {-math.expm1(-gap):.2%} of the mass of {self.density.user.name}. "
            "Choose a wider one, or leave it out."
        )
        return [Problem("missed_mass", message)]
