"""`sample`: check the options, and run the job."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.core.inputs import check_device, deadline_after, generator, number_between, whole_number
from ulam.core.progress import Progress
from ulam.core.space import Space
from ulam.draws import Draws
from ulam.engine import random
from ulam.gibbs import field
from ulam.io.files import as_path
from ulam.markov_field import MarkovField, factors_of
from ulam.mcmc.driver import Goal, check_room
from ulam.mcmc.methods import SMC, Gibbs
from ulam.mcmc.sampler import CHAINS
from ulam.runs.call import Call
from ulam.runs.checkpoint import Checkpoint, held
from ulam.runs.choice import MOST_CHAINS, AnyMethod
from ulam.runs.job import Job
from ulam.targets.calls import Caller, Opaque
from ulam.targets.workers import check_workers


def sample(
    log_density: Callable[..., Any] | MarkovField,
    space: Any = None,
    *,
    method: AnyMethod | None = None,
    ess: float = 2000,
    draws: int | None = None,
    warmup: int | None = None,
    thin: int | None = None,
    chains: int | None = None,
    init: Any = None,
    args: Sequence[Any] = (),
    kwargs: Mapping[str, Any] | None = None,
    rng: Any = None,
    progress: bool | None = None,
    workers: int | Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    device: str | None = None,
    max_seconds: float | None = None,
) -> Draws:
    """Draw from a density that is known up to a constant.

    It runs until every parameter has a bulk ESS of `ess`, a tail ESS of half that, and an R-hat under 1.01. Whatever
    it cannot mend is in the result's `problems`.

    Args:
        log_density: The log of the density at one point: any Python function. It is compiled if it can be traced.
            Further values that it returns in a tuple are kept as `blobs`. Or a `MarkovField`, which needs no space.
        space: A domain, such as `ulam.real(3)`, which the function takes as its first argument; or a dict of domains,
            which it takes by keyword. A number or an array stands for reals of that shape, starting there.
        method: `Inversion`, `Rejection`, `Importance`, `NUTS`, `Ensemble`, `SMC`, `Gibbs`, `Metropolis` or
            `MetropolisHastings`. By default, inversion for one compiled variable, Gibbs if there are whole numbers,
            NUTS if there is a usable gradient, and else `Ensemble`; and SMC if those two find separate modes.
        ess: The number of effective draws to reach.
        draws: Keep exactly this many a chain instead. Problems are then reported, and no remedy is tried.
        warmup: Discard exactly this many transitions a chain first. By default, as many as tuning takes.
        thin: Keep every `thin`-th transition.
        chains: 16 by default, or one for each point in `init`.
        init: A starting point, or one for each chain. Parameters that it leaves out start at random.
        args: Further positional arguments for `log_density`.
        kwargs: Further keywords for `log_density`.
        rng: Whatever `numpy.random.default_rng` takes. The same one gives the same draws.
        progress: Whether to show a bar once a second has passed. By default, on a terminal or in a notebook.
        workers: For a density that is called in Python: a number of processes, or an executor, to share the calls.
        checkpoint: A file to save the run in as it goes. If it holds a run already, that is carried on.
        device: `"cpu"` or `"gpu"`. A GPU chooses its own number of chains.
        max_seconds: Stop after about this long, with the draws so far. Ctrl-C does the same.

    >>> import ulam
    >>> draws = ulam.sample(lambda x: 2 * np.log(x) - x, ulam.positive(), rng=1)
    >>> mean = draws.expect(lambda x: x)
    >>> abs(mean.value - 3) < 4 * mean.error
    True
    """
    deadline = deadline_after(max_seconds)
    ess = number_between("ess", ess)
    draws = None if draws is None else whole_number("draws", draws)
    saver = None if checkpoint is None else Checkpoint(as_path("checkpoint", checkpoint))
    with held(saver):
        earlier = saver.read() if saver else None
        chains = earlier.setup["chains"] if earlier and chains is None else chains
        job = job_for(
            log_density,
            space_for(log_density, space, method),
            method=method,
            init=init,
            args=args,
            kwargs=kwargs,
            rng=rng,
            workers=workers,
            chains=chains,
            device=device,
        )
        job = replace(
            job,
            warmup=None if warmup is None else whole_number("warmup", warmup, least=0),
            thin=1 if thin is None else whole_number("thin", thin),
            checkpoint=saver,
        )
        check_room(job.caller.user.space, CHAINS if job.has_spare_keys else len(job.keys), draws=draws, ess=ess)
        if isinstance(method, SMC) and warmup is not None:
            raise InputError("SMC takes as long to tune as it needs, so it has no use for warmup. Leave that out.")
        goal = Goal(ess, draws, remedies=warmup is None)
        with Progress(progress) as report, Call(job, goal, report, deadline) as call:
            return Draws(call.run(earlier), call.job)


def space_for(log_density: Any, description: Any, method: Any) -> Space:
    if not (factors := factors_of(log_density)):
        if description is None:
            raise InputError("A function needs a space, such as ulam.real(3) or {'k': ulam.integers(5)}, after it.")
        return Space(description)
    if description is not None:
        raise InputError(f"A MarkovField has its own space, but {description!r:.60} was given too. Leave that out.")
    return field.space_of(factors, is_compact=method in (None, Gibbs()))


def job_for(
    log_density: Callable[..., Any] | MarkovField,
    space: Space,
    *,
    method: Any,
    init: Any,
    args: Any,
    kwargs: Any,
    rng: Any,
    workers: Any,
    device: str | None,
    chains: int | None = None,
) -> Job:
    if not isinstance(method, AnyMethod | None):
        raise InputError(f"method must be None or one such as ulam.NUTS() or ulam.Ensemble(), but is {method!r}.")
    check_workers(workers)
    check_device(device)
    if (factors := factors_of(log_density)) and (args or kwargs):
        raise InputError("A MarkovField takes no args or kwargs. Put the data in its tables, or observe it.")
    caller = Caller.of("log_density", field.as_function(factors) if factors else log_density, space, args, kwargs)
    starts, generated = space.given_starts(init), generator(rng)
    is_open = device == "gpu" and chains is None and len(starts) == 1
    check_room(space, chains := _count_chains(chains, starts))
    return Job(
        caller,
        is_opaque=isinstance(log_density, Opaque),
        method=method,
        init=copy.deepcopy(init),
        keys=random.keys(generated, MOST_CHAINS if is_open else chains),
        is_seeded=rng is not None,
        workers=workers,
        factors=factors,
        device=device or "cpu",
        has_spare_keys=is_open,
    )


def _count_chains(chains: int | None, given: np.ndarray) -> int:
    if chains is None:
        return len(given) if len(given) > 1 else CHAINS
    if len(given) not in (1, whole_number("chains", chains)):
        raise InputError(f"init must be one point or one for each of the {chains} chains, but has {len(given)}.")
    return int(chains)
