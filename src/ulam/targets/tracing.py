"""Trace the user's function into a JAX program."""

from __future__ import annotations

import traceback
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.errors import PACKAGE
from ulam.engine import Closure, close
from ulam.targets.forwarding import Attempt, Untraceable, attempt
from ulam.targets.function import UserFunction
from ulam.targets.stand_ins import StandIns
from ulam.targets.traced import Traced, unwrap

_LIBRARIES = (PACKAGE, *(module.__path__[0] for module in (jax, np)))


class Trace(NamedTuple):
    closure: Closure | None  # its function takes the data, then the parameters in the space's order
    written_in_jax: bool
    obstacle: str = ""  # without a closure: what the function does that cannot be traced, and on which line


def trace(user: UserFunction, check: Callable[[Any], Any]) -> Trace:
    """`check` receives what the function returned, and gives the array to keep, or raises."""
    stand_ins = StandIns(wrapped=True)
    copy = stand_ins.of_callable(user.function)
    user = replace(user, args=[*map(stand_ins, user.args)], kwargs={k: stand_ins(v) for k, v in user.kwargs.items()})
    # NumPy needs tracers wrapped, and JAX needs them bare. What the code refers to tells which to try first.
    failures: list[Exception] = []
    for wrapped in (not stand_ins.met_jax, stand_ins.met_jax):
        stand_ins.wrapped = wrapped
        token = attempt.set(Attempt())
        noted = attempt.get().escapes
        try:
            closure = _close(user, copy, Traced if wrapped else lambda tracer: tracer, check)
            if not noted:
                return Trace(closure, not wrapped)
            failures.append(noted[0])
            break  # The function caught the failure and went on, as it would again, and then unseen.
        except Exception as failure:
            failures.append(noted[0] if noted else failure)
        finally:
            attempt.reset(token)
    return Trace(None, stand_ins.met_jax, _explain(failures[0]))


def _close(user: UserFunction, copy: Callable[..., Any], wrap: Callable[[Any], Any], check: Callable) -> Closure:
    def function(*values: Any) -> Any:
        with np.errstate(all="ignore"):
            result = user.apply(copy, {name: wrap(value) for name, value in zip(user.space.domains, values)})
        return jnp.asarray(check(unwrap(result)), float)

    return close(function, *(jax.ShapeDtypeStruct(domain.shape, np.float64) for domain in user.space.domains.values()))


def _explain(failure: Exception) -> str:
    if isinstance(failure, Untraceable):
        what = str(failure)
    elif isinstance(failure, jax.errors.TracerBoolConversionError):
        what = "branches on a parameter"
    else:
        first_line = str(failure).partition("\n")[0].rstrip(".")
        what = f"raises {type(failure).__name__} on traced values ({first_line})"
    frames = traceback.extract_tb(failure.__traceback__)
    own = [f for f in frames if not f.filename.startswith(_LIBRARIES) and "site-packages" not in f.filename]
    return f"it {what}" + "".join(
        f", at {f.filename}, line {f.lineno}" + f": `{f.line}`" * bool(f.line) for f in own[-1:]
    )
