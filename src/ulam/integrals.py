"""`integrate`: check the options, and choose the method."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from ulam.core.devices import on_device
from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import Estimate
from ulam.core.inputs import deadline_after, generator
from ulam.core.progress import Progress
from ulam.core.space import Point, Space
from ulam.exact.search import usable
from ulam.independent.given import Given
from ulam.independent.methods import HitOrMiss, Importance, MeanValue
from ulam.independent.sources import Fitted
from ulam.integration import fitting, sobol, textbook
from ulam.integration.goal import Goal, heavy_tail
from ulam.integration.integrand import Integrand
from ulam.integration.pilot import Pilot
from ulam.targets.pointwise import Pointwise, until_matched
from ulam.targets.workers import check_workers

Textbook = HitOrMiss | MeanValue | Importance


def integrate(
    f: Callable[..., Any],
    space: Any,
    *,
    rtol: float = 1e-3,
    atol: float | None = None,
    method: Textbook | None = None,
    max_evaluations: int | None = None,
    init: Any = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: bool | None = None,
    workers: int | Executor | None = None,
    device: str | None = None,
    max_seconds: float | None = None,
) -> Estimate:
    """The integral of `f` over a space, to an error of at most `max(atol, rtol * |value|)`.

    Args:
        f: A function of one point, which returns a number or an array. It is the integrand itself, not its log.
        space: A domain or a dict of them, as for `sample`. Bounds may be infinite.
        rtol: The relative error to reach. With 0 and no `atol`, the run goes on to `max_evaluations`.
        atol: An absolute error that will do. Without it, a value that cannot be told from zero is measured against the
            integral of `|f|`.
        method: `HitOrMiss`, `MeanValue` or `Importance`. By default, adaptive randomised quasi-Monte Carlo.
        max_evaluations: The most points to use. By default a billion if `f` is compiled and cheap, and four million
            if it is called in Python.
        init: A point, or several, at which to look for a narrow peak.

    The other options are those of `sample`.

    >>> import ulam
    >>> print(f"{integrate(lambda x: np.exp(-x @ x), ulam.real(2), rtol=1e-5, rng=1).value:.3f}")
    3.142
    """
    deadline = deadline_after(max_seconds)
    check_method(method)
    check_workers(workers)
    if any(isinstance(item, tuple | list) for item in (space.values() if isinstance(space, Mapping) else [space])):
        raise InputError(f"The space must be made of domains, as in ulam.interval(0, 1), but is {space!r:.60}.")
    own = Space(space)
    seed = generator(rng).integers(2**63)
    with on_device(device), Progress(progress) as report, np.errstate(all="ignore"):
        function = Pointwise.of("f", f, own, args, kwargs, is_density=False)
        goal = Goal.of(rtol, atol, max_evaluations, deadline, report)

        def work() -> Estimate:
            with function.on(workers):
                integrand = Integrand(flat_space(own), function, hints=own.plain().given_starts(init))
                return integral(integrand, method, goal, np.random.default_rng(seed))

        estimate = until_matched(work)
    announce(estimate.problems)
    return estimate


def flat_space(space: Space) -> Space:
    """The same space with its circles cut open, if it can be integrated over."""
    if whole := space.whole:
        raise InputError(
            f"An integral needs a continuous space, but {whole[0]} is {space.domains[whole[0]]}. Sum over it."
        )
    if space.size > sobol.LARGEST - 1:
        raise InputError(f"An integral may have at most {sobol.LARGEST - 1:,} dimensions, but this has {space.size:,}.")
    flat = space.unrolled()
    if flat.box is not None and not 0 < np.prod(flat.box[1] - flat.box[0]) < np.inf:
        raise InputError("The volume of the space is beyond the range of floats. Scale its variables nearer to 1.")
    return flat


def check_method(method: Any) -> None:
    if not isinstance(method, Textbook | None):
        raise InputError(
            "method must be None, ulam.HitOrMiss(height), ulam.MeanValue() or ulam.Importance(proposal), but "
            f"is {method!r}."
        )


def integral(integrand: Integrand, method: Textbook | None, goal: Goal, rng: np.random.Generator) -> Estimate:
    if method is None:
        return Pilot(integrand, goal, rng).estimate()
    if isinstance(method, HitOrMiss):
        terms = textbook.hit_or_miss(integrand, method.height, rng)
    elif isinstance(method, MeanValue):
        terms = textbook.mean_value(integrand, rng)
    else:
        terms = textbook.importance(integrand, _proposal(integrand, method.proposal, rng))
    estimate = textbook.average(integrand, terms, goal)
    is_checked = integrand.is_compiled and not estimate.problems and not goal.is_late
    return _cross_checked(estimate, replace(integrand, evaluations=0), goal, rng) if is_checked else estimate


def _cross_checked(estimate: Estimate, integrand: Integrand, goal: Goal, rng: np.random.Generator) -> Estimate:
    """No error bar of plain points shows a peak that they never met. The default method finds it in milliseconds."""
    other = Pilot(integrand, goal._replace(rtol=1e-2, atol=None, most=1 << 22), rng).estimate()
    is_apart = abs(other.value - estimate.value) > 6 * np.hypot(other.error, estimate.error)
    if other.problems or not np.any(is_apart):
        return estimate
    message = f"These points missed part of {integrand.name}: the default method finds {other}. Leave method out."
    return replace(estimate, problems=(Problem("missed_mass", message),))


def _proposal(integrand: Integrand, law: Any, rng: np.random.Generator) -> Callable[[int], tuple[Point, np.ndarray]]:
    space = integrand.space
    if law is None:
        fitted = Fitted(fitting.proposal(integrand.terrain, rng), space)

        def draw_fitted(count: int) -> tuple[Point, np.ndarray]:
            point, log_jacobian = space.constrain(free := fitted.draw(count, rng))
            return point, fitted.log_density(free) - log_jacobian

        integrand.evaluations = 0
        return draw_fitted
    given, plain = Given(law, space), space.plain()

    def sizes(rows: np.ndarray) -> np.ndarray:
        point = space.point(rows)
        return np.where(plain.holds(point), integrand.levels(point).max(axis=1), -np.inf)

    def draw(count: int) -> tuple[Point, np.ndarray]:
        rows = given.draw(count, rng)
        return space.point(rows), given.log_density(rows)

    rows = given.draw(1024, rng)
    if shape := given.examine(integrand.name, sizes, rows, usable(sizes(rows) - given.log_density(rows))):
        integrand.problems["heavy_tail"] = heavy_tail(integrand.name, shape)
    integrand.evaluations = 0
    return draw
