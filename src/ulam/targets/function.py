"""The user's function, with the way in which it takes a point. Workers load this module, so it needs no JAX."""

import copy
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.core.inputs import signature_of
from ulam.core.space import Point, Space, describe


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return signature_of(function)
    except ValueError:  # Some compiled functions have none.
        return None


@contextmanager
def in_double_precision() -> Iterator[None]:
    """The settings under which the user's code runs on real numbers."""
    jax = sys.modules.get("jax")
    with jax.enable_x64(True) if jax else nullcontext(), np.errstate(all="ignore"):
        yield


class InJax(partial):
    """A function that is JAX's throughout, so that its trace is the function itself, with no stand-in to doubt."""


@dataclass
class UserFunction:
    name: str  # what messages call it
    function: Callable[..., Any]
    space: Space
    args: Any = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not callable(self.function):
            raise InputError(f"{self.name} must be a function, but is {self.function!r}.")
        if not isinstance(self.args, tuple | list):
            raise InputError(f"args must be a tuple, but is a {type(self.args).__name__}. For one, write args=(data,).")
        if not isinstance(self.kwargs, Mapping):
            raise InputError(f"kwargs must be a dict, but is a {type(self.kwargs).__name__}.")
        if self.space.by_keyword and (twice := [name for name in self.kwargs if name in self.space.domains]):
            raise InputError(f"{twice} are named in both the space and kwargs. Keep each in one of them.")
        self._check_names()

    @staticmethod
    def of_some(name: str, function: Callable[..., Any], space: Space) -> UserFunction:
        """For a function that may take only some of a space's names."""
        signature = _signature(function) if space.by_keyword and callable(function) else None
        if signature and all(parameter.kind != parameter.VAR_KEYWORD for parameter in signature.parameters.values()):
            space = Space({key: d for key, d in space.domains.items() if key in signature.parameters} or space.domains)
        return UserFunction(name, function, space)

    def with_data(self, args: Any, kwargs: Mapping[str, Any]) -> UserFunction:
        other = copy.copy(self)
        other.args, other.kwargs = args, kwargs
        return other

    @cached_property
    def _positional(self) -> list[str]:
        signature = _signature(self.function)
        return [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD] if signature else []

    def _check_names(self) -> None:
        if (signature := _signature(self.function)) is None:
            return
        try:
            self.apply(signature.bind, dict.fromkeys(self.space.domains))
        except TypeError as mismatch:
            given = (
                f"the keywords {', '.join(self.space.domains)}" if self.space.by_keyword else "one positional argument"
            )
            extra = [f"{len(self.args)} from args"] * bool(self.args) + [f"{name} from kwargs" for name in self.kwargs]
            raise InputError(
                f"{self.name} takes ({', '.join(signature.parameters)}), but the space passes it "
                f"{' and '.join([given, *extra])}: {mismatch}. Give the space as a dict with the same names."
            ) from None

    def apply(self, function: Callable[..., Any], point: Point) -> Any:
        """Call `function`, which is this one or stands in for it, at a point."""
        if not self.space.by_keyword:
            return function(point["x"], *self.args, **self.kwargs)
        # `args` fill the places that the space leaves, so f(mu, tau, data) and f(data, mu, tau) both work.
        keywords, leading, rest = {**point, **self.kwargs}, [], list(self.args)
        for name in self._positional if rest else ():
            if not rest:
                break
            leading.append(keywords.pop(name) if name in keywords else rest.pop(0))
        return function(*leading, *rest, **keywords)

    def __call__(self, point: Point, array: Callable[[Any], Any] = np.array) -> Any:
        """Call the function on real numbers. It gets its own copy of them."""
        try:
            with in_double_precision():
                return self.apply(self.function, {name: array(value)[()] for name, value in point.items()})
        except Exception as error:
            self.blame(error, point)
            raise

    def call_as_written(self, point: Point, is_in_jax: bool, is_vectorized: bool = False) -> Any:
        """The same, for a function that may take only batches, or may need JAX's arrays, for `x.at[...]`, say."""
        point = {name: np.asarray(value)[None] for name, value in point.items()} if is_vectorized else point
        try:
            return self(point)
        except AttributeError, TypeError:
            if not is_in_jax:
                raise
            return self(point, sys.modules["jax"].numpy.array)

    def blame(self, error: Exception, point: Point) -> None:
        error.add_note(f"ulam called {self.name} at {describe(point)}")
