"""`sample`: check the options, choose a method, and run it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.core.inputs import generator, number_between, whole_number
from ulam.core.progress import Progress
from ulam.core.space import Space
from ulam.draws import Draws, deadline_after
from ulam.mcmc.driver import Driver, check_room
from ulam.mcmc.hamiltonian import Hamiltonian
from ulam.mcmc.methods import NUTS
from ulam.targets.density import Density
from ulam.targets.function import UserFunction
from ulam.targets.starts import find_starts, scatter

_CHAINS = 16  # Two groups of lanes. It must not depend on the core count, or results would too.


def sample(
    log_density: Callable[..., Any],
    space: Any,
    *,
    method: NUTS | None = None,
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
    device: str | None = None,
    max_seconds: float | None = None,
) -> Draws:
    """Draw from a density that is known up to a constant.

    It runs until every parameter has a bulk ESS of `ess`, a tail ESS of half that, and an R-hat under 1.01. Whatever
    it cannot mend is in the result's `problems`.

    Args:
        log_density: The log of the density at one point, in NumPy, `scipy.special` or `jax.numpy`.
        space: A domain, such as `ulam.real(3)`, which the function takes as its first argument; or a dict of domains,
            which it takes by keyword. A number or an array stands for reals of that shape, starting there.
        method: `ulam.NUTS(...)`, to change its settings.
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
        device: `"cpu"`.
        max_seconds: Stop after about this long, with the draws so far.

    >>> import ulam
    >>> draws = ulam.sample(lambda x: 2 * np.log(x) - x, ulam.positive(), rng=1)
    >>> mean = draws.expect(lambda x: x)
    >>> abs(mean.value - 3) < 4 * mean.error
    True
    """
    deadline = deadline_after(max_seconds)
    method = NUTS() if method is None else method
    if not isinstance(method, NUTS):
        raise InputError(f"method must be None or ulam.NUTS(...), but is {method!r}.")
    if device not in (None, "cpu"):
        raise InputError(f"device must be 'cpu', but is {device!r}.")
    ess = number_between("ess", ess)
    draws = None if draws is None else whole_number("draws", draws)
    warmup = None if warmup is None else whole_number("warmup", warmup, least=0)
    thin = 1 if thin is None else whole_number("thin", thin)
    user = UserFunction("log_density", log_density, Space(space), args, {} if kwargs is None else kwargs)
    given = user.space.given_starts(init)
    chains = _count_chains(chains, given)
    check_room(user.space, chains, draws=draws, ess=ess)

    rng = generator(rng)
    first_try = scatter(given, chains, rng)
    density = Density(user, first_try[0])
    sampler = Hamiltonian(density, method, rng, find_starts(density, given, first_try, rng))
    with Progress(progress) as report:
        driver = Driver(sampler, density, thin, report, deadline)
        driver.start(warmup)
        problems = driver.fixed(draws) if draws else driver.until(ess, remedies=warmup is None)
    return Draws(driver, method, problems)


def _count_chains(chains: int | None, given: np.ndarray) -> int:
    if chains is None:
        return len(given) if len(given) > 1 else _CHAINS
    if len(given) not in (1, whole_number("chains", chains)):
        raise InputError(f"init must be one point or one for each of the {chains} chains, but has {len(given)}.")
    return int(chains)
