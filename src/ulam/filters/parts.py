"""One of a model's functions: called on real numbers, and compiled if it can be."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ulam.core import interrupts
from ulam.core.errors import InputError
from ulam.core.recent import Recent
from ulam.core.space import describe
from ulam.engine import Batched, Closure
from ulam.engine.batch import requested_engine
from ulam.filters.model import TAKES, StateSpace
from ulam.targets.calls import ArrayCaller, Opaque, one_number
from ulam.targets.density import agree
from ulam.targets.function import in_double_precision
from ulam.targets.tracing import trace
from ulam.targets.tracing.generator import Generator, Replay
from ulam.targets.tracing.traced import is_traced, unwrap

_checks: Recent[Batched] = Recent(64)


class Part:
    """Its methods take all of `to`, `x`, `y` and `t` by name, and pass on those that the function takes."""

    def __init__(self, model: StateSpace, name: str) -> None:
        function = getattr(model, name)
        self.name, self._function = name, function.function if isinstance(function, Opaque) else function
        self._is_vectorized = isinstance(function, Opaque) and function.vectorized
        self._draws, self._takes = TAKES[name][0] == "rng", [each for each in TAKES[name] if each != "rng"]
        self.obstacle = f"{name} is marked as opaque" * isinstance(function, Opaque)
        self.closure: Closure | None = None
        if self._is_vectorized and not self._takes:
            raise InputError(f"{name} draws one state, so it cannot be vectorized. Leave out ulam.opaque.")

    def _call(self, rng: Any, given: dict[str, Any]) -> Any:
        own = {name: given[name] if name == "t" else given[name].copy()[()] for name in self._takes}
        try:
            return self._function(*[rng] * self._draws, *own.values())
        except Exception as error:
            error.add_note(
                f"ulam called {self.name}{' at ' * bool(own)}{describe({name: given[name] for name in own})}"
            )
            raise

    def at_each(self, rng: Any, count: int, **given: Any) -> np.ndarray:
        """In Python, for `count` particles. `to` and `x` have a leading axis for them."""
        with in_double_precision():
            if self._is_vectorized:
                results = self._call(rng, given)
            else:
                varying = [name for name in ("to", "x") if name in self._takes]
                results = [self._call(rng, given | {name: given[name][k] for name in varying}) for k in range(count)]
                results = [
                    each if self._draws or isinstance(each, float) else one_number(self.name, each) for each in results
                ]
        interrupts.check()
        ArrayCaller.checked(self.name, results if self._is_vectorized else results[0])
        try:
            array = np.array(results)
        except ValueError:
            raise InputError(f"{self.name} must return one shape, but returned several.") from None
        needed = (count, *array.shape[1:]) if not self._takes else given["x"].shape if self._draws else (count,)
        if array.shape != needed:
            came, needed = (shape[not self._is_vectorized :] for shape in (array.shape, needed))
            raise InputError(f"{self.name} must return shape {needed} for these states, but returned shape {came}.")
        return array

    def check_independence(self, **given: Any) -> None:
        """A vectorized function must not give all the particles one random number."""
        if self._is_vectorized and self._draws:
            twins = given | {"x": given["x"][[0] * 8]}
            results = np.array([self.at_each(np.random.default_rng(seed), 8, **twins) for seed in range(4)])
            if ((results == results[:, :1]).all(axis=(0, 1)) & (results != results[:1]).any(axis=(0, 1))).any():
                raise InputError(
                    f"{self.name} is vectorized, so it must draw for each particle, but it gave equal states the same "
                    "random number. Pass rng a size, as in rng.normal(size=x.shape)."
                )

    def compile(self, cases: list[dict[str, Any]]) -> None:
        """Trace the function, and check the result against it in each case. Sets `closure`, or else `obstacle`."""
        if self.obstacle:
            return

        def call(stand_in: Any, function: Callable[..., Any], values: list[Any]) -> dict[str, Any] | None:
            if not self._draws:
                return {"": one_number(self.name, function(*values[2:]))}
            rng = Generator(unwrap(values[0]), unwrap(values[1]), stand_in.wraps)
            state = function(rng, *values[2:])
            return {"": np.stack(state) if isinstance(state, list | tuple) and is_traced(state) else state} | rng.tape

        counters = np.zeros((len(cases), 2), np.uint32), np.arange(len(cases))
        own: list[np.ndarray] = [*counters, *(np.array([case[name] for case in cases]) for name in self._takes)]
        found = trace(self._function, [jax.ShapeDtypeStruct(each.shape[1:], each.dtype) for each in own], call)
        if (closure := found.closure) is None:
            self.obstacle = f"{self.name} {found.obstacle}"
            return
        check = _checks.get(
            (closure.key, requested_engine()), lambda: Batched(closure.function, closure.data, own, alone=np.inf)
        )
        results, *tapes = check(closure.data, own)
        with in_double_precision():
            for k, case in enumerate(cases):
                if not self._agrees(
                    results[k], Replay({label: tape[k] for label, tape in zip(found.names[1:], tapes)}), case
                ):
                    self.obstacle = f"{self.name} does not do the same when compiled"
                    return
        self.closure, self.dtype = closure, results.dtype

    def _agrees(self, compiled: np.ndarray, rng: Replay, case: dict[str, Any]) -> bool:
        try:
            own = self._call(rng, case)
        except KeyError:  # It took another path.
            return False
        if not self._draws:
            return agree(float(one_number(self.name, own)), float(compiled))
        own = np.asarray(own, float)
        scale = np.fmax.reduce(abs(own) + abs(1.0 * case.get("x", 0)), axis=None)
        return own.shape == compiled.shape and not (abs(own - compiled) > 1e-7 * scale).any()

    def formula(self) -> Callable[..., Any]:
        """A JAX function of the closure's data, a key, a particle's number, and the rest by name."""
        assert self.closure
        function, takes = self.closure.function, self._takes
        return lambda data, key, number, **given: function(data, key, number, *(given[name] for name in takes))[0]
