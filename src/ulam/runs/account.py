"""What there is to say about a run."""

import numpy as np

from ulam.core.devices import gpu_device, is_on_gpu
from ulam.core.errors import Problem
from ulam.engine.batch import why_slower
from ulam.fields.factors import Factors
from ulam.gibbs.sampler import Sweeps
from ulam.independent.sampler import Independently
from ulam.mcmc import verdict
from ulam.mcmc.driver import Driver
from ulam.mcmc.hastings import Hastings
from ulam.runs.choice import Route
from ulam.smc.sampler import Sequential

_FINDINGS = {
    "acceptance_rate": "The acceptance rate was {acceptance_rate:.3g}, under a log bound of {log_bound:.6g}.",
    "pareto_k": "The weights have an ESS of {ess:,.0f} and a Pareto k of {pareto_k:.2f}.",
}


def account(
    driver: Driver,
    route: Route,
    was_chosen: bool,
    starts: np.ndarray,
    factors: Factors | None,
    problems: tuple[Problem, ...],
) -> tuple[str, dict[str, float], tuple[Problem, ...]]:
    """The summary's heading, the method's findings, and these problems with any that its findings show.

    `starts` are the user's, with NaN where none was given.
    """
    sampler, state, kept = driver.sampler, driver.run.state, driver.kept()
    lines, findings = [driver.describe()], {}
    if isinstance(sampler, Independently):
        findings = sampler.findings(state, kept)
        lines += [line.format(**findings) for name, line in _FINDINGS.items() if name in findings]
        problems = *sampler.doubts(state, kept, findings), *problems
    if isinstance(sampler, Sequential):
        findings = sampler.findings(state)
        lines += [f"It moved on to SMC because {route.why_smc}."] * was_chosen + sampler.modes(state)
    if isinstance(sampler, Sweeps | Hastings) and kept.space.whole:
        is_suspect = sampler.may_be_frozen(state, ~np.isnan(starts[0, kept.is_whole]))
        problems = *problems, *verdict.of_stillness(kept, is_suspect & (factors.counts > 1 if factors else True))
    if (
        isinstance(sampler, Hastings)
        and sampler.is_sure
        and (refused := 1 - kept.stats["acceptance_rate"].mean()) > 1e-3
    ):
        message = (
            f"In {refused:.1%} of the sweeps the conditionals drew a point of zero density, and were refused. They "
            "must belong to log_density and its space: check their formulas."
        )
        problems = *problems, Problem("conditionals", message)
    if route.other_modes:
        problems = *problems, Problem("missed_mode", route.other_modes)
    lines += why_slower(sampler.engine, sampler.density.reason or sampler.engine_reason)
    if is_on_gpu():
        lines.append(f"The device was {gpu_device().device_kind}.")
    if route.why_not_nuts:
        lines.append(f"NUTS was set aside because {route.why_not_nuts}.")
    return "\n".join(lines), findings, problems
