"""A model as it is now, for a stretch of time: how one step moves a particle, and what weight that earns it."""

from collections.abc import Callable, Hashable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax

from ulam.core.errors import InputError, Problem
from ulam.core.space import describe
from ulam.filters.model import StateSpace
from ulam.filters.observations import Observations
from ulam.filters.parts import Part

_CASES = 4


def step(call: Callable[..., Any], is_first: bool, is_seen: bool, is_guided: bool, **given: Any) -> tuple[Any, Any]:
    """New states and their log weights. `call(name, ...)` runs a part of the model, compiled or in Python."""
    if is_first or not (is_seen and is_guided):
        to, log_weight = call("initial" if is_first else "transition", **given), 0.0
    else:
        to = call("propose", **given)
        log_weight = call("log_transition", to=to, **given) - call("log_q", to=to, **given)
    return to, log_weight + call("log_likelihood", **given | {"x": to}) if is_seen else log_weight


class Dynamics:
    """For the `observations` from time `first` on. `states` are a few of the particles before that, if any."""

    def __init__(self, model: StateSpace, first: int, observations: Observations, states: np.ndarray | None) -> None:
        self._model, self.is_guided, self._parts = model, model.propose is not None, dict[str, Part]()
        ys, is_seen = observations
        rng = np.random.default_rng(0)
        if states is None:
            states = self._part("initial").at_each(rng, _CASES)
        self.shape, self.dtype = states.shape[1:], _widest(states)
        # The first and the last time of each kind are tried, and the extremes of observations that may be indices.
        later = np.arange(len(ys))[not first :]
        kinds = later[is_seen[later]].tolist(), later[~is_seen[later]].tolist()
        sizes = np.where(is_seen[:, None], ys.reshape(len(ys), -1), np.nan)
        extremes = (
            [int(each) // sizes.shape[1] for each in (np.nanargmin(sizes), np.nanargmax(sizes))]
            if is_seen.any()
            else []
        )
        rows = sorted(
            {0, *extremes[: 2 * (ys.dtype.kind == "i")], *(row for kind in kinds for row in kind[:1] + kind[-1:])}
        )
        cases: dict[str, list[dict[str, Any]]] = {}

        def noted(name: str, **given: Any) -> np.ndarray:
            each = [given | {key: given[key][k] for key in ("to", "x") if key in given} for k in range(len(states))]
            cases.setdefault(name, []).extend(each[:2])
            result = self._part(name).at_each(rng, len(states), **given)
            self._part(name).check_independence(**given)
            self.dtype = self.dtype if name.startswith("log") else _widest(result, self.dtype)
            return result

        for row in rows:
            step(noted, not first + row, is_seen[row], self.is_guided, x=states, y=ys[row], t=first + row)
        self._compile(cases)

    def _part(self, name: str) -> Part:
        if name not in self._parts:
            self._parts[name] = Part(self._model, name)
        return self._parts[name]

    def _compile(self, cases: dict[str, list[dict[str, Any]]]) -> None:
        self.reason = ""
        for name, each in cases.items():
            part = self._part(name)
            part.compile([case | {k: case[k].astype(self.dtype) for k in ("to", "x") if k in case} for case in each])
            if not part.closure:
                self.reason = part.obstacle
                return
            if not name.startswith("log") and _widest(part, self.dtype) != self.dtype:  # on a path not seen so far
                self.dtype = _widest(part, self.dtype)
                return self._compile(cases)

    @property
    def data(self) -> dict[str, Any]:
        return {name: part.closure.data for name, part in self._parts.items() if part.closure}

    @property
    def key(self) -> Hashable:
        return self.is_guided, tuple((name, part.closure and part.closure.key) for name, part in self._parts.items())

    @property
    def work(self) -> int:
        return sum(part.closure.work for name, part in self._parts.items() if part.closure and name != "initial")

    def same_as(self, other: Dynamics) -> bool:
        pairs = ((part.closure, other._parts[name].closure) for name, part in self._parts.items())
        return self.key == other.key and all(a.same_as(b) for a, b in pairs if a and b)

    def compiled(self) -> Callable[..., tuple[Any, Any]]:
        """A JAX function of one particle. States go in and out as flat floats."""
        formulas = {name: part.formula() for name, part in self._parts.items()}
        shape, dtype, is_guided = self.shape, self.dtype, self.is_guided

        def move(data: Any, key: Any, number: Any, x: Any, y: Any, t: Any, is_seen: Any) -> tuple[Any, Any]:
            def call(name: str, **given: Any) -> Any:
                is_state = not name.startswith("log")
                if name not in formulas:  # No time in this stretch takes the branch.
                    return given["x"] if is_state else 0.0
                return jnp.asarray(formulas[name](data[name], key, number, **given)).astype(
                    dtype if is_state else float
                )

            def branch(is_first: bool, is_seen: bool) -> tuple[Any, Any]:
                to, log_weight = step(call, is_first, is_seen, is_guided, x=x.reshape(shape).astype(dtype), y=y, t=t)
                return to.astype(float).ravel(), jnp.float64(log_weight)

            branches = [lambda k=k: branch(k >= 2, k % 2 == 1) for k in range(4)]
            return lax.switch(2 * (t == 0) + is_seen, branches)

        return move

    def in_python(self, rng: Any, x: np.ndarray, y: np.ndarray, t: int, is_seen: bool) -> tuple[np.ndarray, np.ndarray]:
        """The same for all particles, as rows."""
        x = self.typed(x)

        def call(name: str, **given: Any) -> np.ndarray:
            return self._part(name).at_each(rng, len(x), **given)

        to, log_weights = step(call, t == 0, is_seen, self.is_guided, x=x, y=y, t=t)
        if to.shape != x.shape:
            raise InputError(f"initial must return one shape, but returned {x.shape[1:]} and {to.shape[1:]}.")
        self.dtype = _widest(to, self.dtype)
        return to.reshape(len(x), -1).astype(float), np.broadcast_to(log_weights, len(x))

    def typed(self, rows: np.ndarray) -> np.ndarray:
        return rows.reshape(len(rows), *self.shape).astype(self.dtype)

    def explain(self, before: np.ndarray, after: np.ndarray, y: np.ndarray, t: int, is_seen: bool) -> Problem | None:
        """Why a particle's state or weight was not a number; or None, if the user's own functions give zero there."""
        x, to, is_guided = self.typed(before[None]), after.reshape(1, *self.shape), self.is_guided and is_seen and t > 0
        if not np.isfinite(to).all():
            name = "propose" if is_guided else "transition" if t else "initial"
            self._part(name).at_each(np.random.default_rng(0), 1, x=x, y=y, t=t)  # If it raises there, that says most.
            what = f"{name} returned {describe({'x': to[0]})} at t={t}" + f", from {describe({'x': x[0]})}" * (t > 0)
            return Problem("nan", f"{what}. Such particles were given no weight. Check its scales and its roots.")
        to = self.typed(after[None])
        values = {
            name: self._part(name).at_each(None, 1, to=to, x=to if name == "log_likelihood" else x, y=y, t=t)[0]
            for name in ("log_likelihood", *("log_transition", "log_q") * is_guided)
        }
        for name, value in values.items():
            where = f"t={t}, {describe({'x': to[0], 'y': y})}"
            if value == (-np.inf if name == "log_q" else np.inf):
                raise InputError(f"{name} must be finite for a particle's own move, but is {value} at {where}.")
            if np.isnan(value) and np.isnan(y).any():
                raise InputError(
                    f"{name} is NaN at {where}, an observation that is partly missing. Leave out the missing terms, as "
                    "np.nansum does, or make the whole row NaN."
                )
            if np.isnan(value):
                advice = "Such particles were given no weight. If that is right, return -inf there."
                return Problem("nan", f"{name} is NaN at {where}. {advice}")
        if min(values.values()) == -np.inf:
            return None
        return Problem("mismatch", f"Compiled, the model gave no number at {where}. Wrap its parts in ulam.opaque.")


def _widest(*typed: Any) -> np.dtype:
    kind = np.result_type(*(getattr(each, "dtype", each) for each in typed)).kind
    return np.dtype({"b": bool, "i": np.int64, "u": np.int64}.get(kind, float))
