"""A Metropolis–Hastings proposal of the user's, in the coordinates of a plain space: compiled if it can be."""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.errors import InputError
from ulam.core.recent import Recent
from ulam.core.space import Point, Space, describe
from ulam.engine import Batched, Closure
from ulam.engine.batch import requested_engine
from ulam.targets.calls import one_number
from ulam.targets.function import in_double_precision
from ulam.targets.tracing import Trace, trace
from ulam.targets.tracing.generator import Generator, Replay
from ulam.targets.tracing.traced import is_traced, unwrap

_checks: Recent[Batched] = Recent(32)


class Proposal:
    """`compiled(data, key, number, position)` gives a proposal and its log Hastings ratio, or `reason` says why not."""

    def __init__(
        self, propose: Callable[..., Any], log_q: Callable[..., Any] | None, space: Space, name: str = "propose"
    ) -> None:
        self._propose, self._log_q, self._space, self.name = propose, log_q, space, name
        self.data: Any = ()
        self.key: Any = None
        self.compiled: Callable[..., Any] | None = None
        self.reason = ""

    def compile(self, keys: np.ndarray, positions: np.ndarray) -> None:
        """Trace the functions, and check the result against them at these positions."""
        self.in_python(keys[:1], 0, positions[:1])  # A fault of their own comes first.
        traces = {self.name: self._trace_propose()} | ({"log_q": self._trace_log_q()} if self._log_q else {})
        for name, each in traces.items():
            if each.closure is None:
                self.reason = f"{name} {each.obstacle}"
                return
        closures = [each.closure for each in traces.values() if each.closure]
        self.data, self.key = [each.data for each in closures], tuple(each.key for each in closures)
        with_tape = _combined(closures, self._space)
        own = keys, positions
        check = _checks.get(
            (self.key, self._space.key, requested_engine()),
            lambda: Batched(lambda data, own: with_tape(data, own[0], jnp.int64(0), own[1]), self.data, own),
        )
        labels = traces[self.name].names[len(self._space.domains) :]
        proposals, log_ratios, tapes = check(self.data, own)
        for k, position in enumerate(positions[:16]):
            try:
                real, ratio = self._one(Replay({label: tape[k] for label, tape in zip(labels, tapes)}), position)
            except KeyError:  # It took another path.
                real, ratio = position * np.nan, 0.0
            same_ratio = ratio == -np.inf or np.isclose(ratio, log_ratios[k], rtol=1e-7, atol=1e-7)
            if not (same_ratio and (abs(real - proposals[k]) <= 1e-9 * (abs(real) + abs(position))).all()):
                self.reason, self.data, self.key = f"{self.name} does not do the same when compiled", (), None
                return
        self.compiled = lambda *arguments: with_tape(*arguments)[:2]

    def _given(self, values: Any) -> Any:
        """A point as the user's functions take it."""
        return dict(zip(self._space.domains, values)) if self._space.by_keyword else next(iter(values))

    def _returned(self, result: Any) -> Point:
        space = self._space
        point = result if isinstance(result, Mapping) else {} if space.by_keyword else {"x": result}
        point = {name: np.stack(x) if isinstance(x, list | tuple) and is_traced(x) else x for name, x in point.items()}
        shapes = {name: domain.shape for name, domain in space.domains.items()}
        came = {name: None if value is None else np.shape(value) for name, value in point.items()}
        if came != shapes:
            needed = f"a dict with the shapes {shapes}" if space.by_keyword else f"shape {shapes['x']}"
            got = came if isinstance(result, Mapping) else f"{result!r:.60}"
            raise InputError(f"{self.name} must return a point, which has {needed}, but returned {got}.")
        return {name: point[name] for name in shapes}

    def _inputs(self) -> list[Any]:
        return [jax.ShapeDtypeStruct(domain.shape, domain.dtype) for domain in self._space.domains.values()]

    def _trace_propose(self) -> Trace:
        def call(stand_in: Any, function: Callable[..., Any], values: list[Any]) -> dict[str, Any]:
            rng = Generator(unwrap(values[0]), unwrap(values[1]), stand_in.wraps)
            return self._returned(function(rng, self._given(values[2:]))) | rng.tape

        counters = jax.ShapeDtypeStruct((2,), np.uint32), jax.ShapeDtypeStruct((), np.int64)
        return trace(self._propose, [*counters, *self._inputs()], call)

    def _trace_log_q(self) -> Trace:
        def call(_: Any, function: Callable[..., Any], values: list[Any]) -> dict[str, Any]:
            half = len(values) // 2
            return {"": one_number("log_q", function(self._given(values[:half]), self._given(values[half:])))}

        assert self._log_q
        return trace(self._log_q, 2 * self._inputs(), call)

    def in_python(self, keys: np.ndarray, number: int, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The same for all chains, from the functions themselves."""
        rngs = (np.random.default_rng([*key, number]) for key in keys.tolist())
        proposals, log_ratios = zip(*map(self._one, rngs, positions))
        return np.array(proposals), np.array(log_ratios)

    def _one(self, rng: Any, position: np.ndarray) -> tuple[np.ndarray, float]:
        origin = self._space.constrain(position)[0]

        def fresh(point: Point) -> Any:
            return self._given(np.array(point[name], d.dtype)[()] for name, d in self._space.domains.items())

        try:
            with in_double_precision():
                to = self._returned(self._propose(rng, fresh(origin)))
                proposal = np.concatenate([np.ravel(value) for value in to.values()], dtype=float)
                if not self._space.holds(self._space.constrain(proposal)[0]):
                    return proposal, -np.inf
                if self._log_q is None:
                    return proposal, 0.0
                back, forth = (self._log_q(fresh(a), fresh(b)) for a, b in ((origin, to), (to, origin)))
                return proposal, float(one_number("log_q", back)) - float(one_number("log_q", forth))
        except Exception as error:
            error.add_note(f"ulam called {self.name}{' and log_q' * bool(self._log_q)} from {describe(origin)}")
            raise


def _combined(closures: list[Closure], space: Space) -> Callable[..., Any]:
    propose, *log_q = (closure.function for closure in closures)
    count = len(space.domains)

    def with_tape(data: Any, key: jax.Array, number: jax.Array, position: jax.Array) -> tuple[Any, Any, Any]:
        origin = list(space.constrain(position)[0].values())
        results = propose(data[0], key, number, *origin)
        to, log_ratio = [jnp.asarray(value, float) for value in results[:count]], jnp.float64(0)
        for function in log_q:
            typed = [value.astype(old.dtype) for value, old in zip(to, origin)]
            log_ratio += function(data[1], *origin, *typed)[0] - function(data[1], *typed, *origin)[0]
        return jnp.concatenate([value.ravel() for value in to]), log_ratio, results[count:]

    return with_tape
