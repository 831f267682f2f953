"""`from_numpyro`: a NumPyro model as a density and a space."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.devices import check_xla
from ulam.core.domains import Domain, Several, circle, integers, interval, ordered, real, simplex
from ulam.core.errors import InputError
from ulam.core.matrices import correlation
from ulam.engine import graph
from ulam.targets.function import InJax

_FREE = "_free"


def from_numpyro(
    model: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> tuple[Callable[..., Any], dict[str, Domain]]:
    """The log density and the space of a NumPyro model that is called with these arguments.

    Each latent site is a parameter of the same name and shape, and each deterministic site is a blob. A site whose
    support is none of ulam's domains, or depends on another site, is a blob too. Its parameter is then NumPyro's
    unconstrained form of it, with `_free` after its name.
    """
    if not callable(model):
        raise InputError(f"model must be a function that calls numpyro.sample, but is {model!r:.60}.")
    if not find_spec("numpyro"):
        raise InputError("from_numpyro needs the package numpyro, which is not installed.")
    space, unconstrained = {}, set()
    for name, site in _survey(model, args, kwargs).items():
        if domain := _domain(name, site):
            space[name] = domain
        else:
            space[name + _FREE] = real(*site.free_shape)
            unconstrained.add(name)
    if not space:
        raise InputError("model must have a numpyro.sample site without obs=, but has none.")
    return InJax(_log_density, model, args, kwargs, unconstrained), space


def _log_density(model: Callable[..., Any], args: Any, kwargs: Any, unconstrained: set[str], /, **point: Any) -> Any:
    from numpyro import handlers
    from numpyro.infer.util import potential_energy

    values = {name: jnp.asarray(value) for name, value in point.items()}
    free = {name: values.pop(name + _FREE) for name in unconstrained}
    watched = handlers.trace(handlers.substitute(model, values))
    value = -potential_energy(watched, args, kwargs, free)
    return value, {
        k: site["value"] for k, site in watched.trace.items() if site["type"] == "deterministic" or k in free
    }


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


class _Site(NamedTuple):
    support: Any
    shape: tuple[int, ...]
    free_shape: tuple[int, ...]
    bounds: Any = None  # the lower and the upper, unless they depend on another site


def _survey(model: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, _Site]:
    """The latent sites. The model is only traced, since compiling its operations one by one takes seconds."""
    from numpyro import handlers
    from numpyro.distributions import biject_to, constraints

    sites = dict[str, _Site]()

    def bounds(unknown: Any) -> dict[str, Any]:
        def stand_in(site: dict[str, Any]) -> Any:
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise InputError(f"The model must use all its data, but the plate {site['name']} has a subsample_size.")
            if not _is_latent(site):
                return None
            shape = *site["kwargs"]["sample_shape"], *site["fn"].shape()
            return jnp.full(shape, unknown, int if site["fn"].support.is_discrete else float)

        run, found = handlers.substitute(handlers.seed(model, 0), substitute_fn=stand_in), {}
        for name, site in handlers.trace(run).get_trace(*args, **kwargs).items():
            if _is_latent(site):
                support, shape = site["fn"].support, site["value"].shape
                free_shape = shape if support.is_discrete else biject_to(support).inverse_shape(shape)
                while isinstance(support, constraints.independent):
                    support = support.base_constraint
                sites[name] = _Site(support, shape, free_shape)
                found[name] = getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
        return found

    traced, tree = graph.trace(jitted := jax.jit(bounds), 0.0)
    moving = set(traced.inputs)
    for equation in traced.equations:
        moving.update(() if moving.isdisjoint(equation.inputs) else equation.outputs)
    moves = tree.unflatten([end in moving for end in traced.outputs])
    check_xla()
    with jax.enable_x64(True):
        ends = jitted(0.0)
    return {name: site._replace(bounds=None if any(moves[name]) else ends[name]) for name, site in sites.items()}


def _domain(name: str, site: _Site) -> Domain | None:
    """None if it must be sampled in NumPyro's own coordinates."""
    from numpyro.distributions import constraints

    support, shape, is_steady = site.support, site.shape, site.bounds is not None
    low, high = (np.asarray(end, float) for end in site.bounds or (0, 0))
    if support.is_discrete:
        if support is constraints.boolean:
            return integers(2, *shape)
        if is_steady and (low == 0).all() and high.min() == high.max() < np.inf:
            return integers(int(high.max()) + 1, *shape)
        raise InputError(f"A discrete site must have the values 0 to k − 1, but {name} has {support}. Sum it out.")
    if support is constraints.circular:
        return circle(*shape)
    if support is constraints.real or hasattr(support, "lower_bound") or hasattr(support, "upper_bound"):
        return interval(low, high, *shape) if is_steady else None
    tied: list[tuple[Any, Callable[[int], Domain]]] = [
        (constraints.simplex, simplex),
        (constraints.ordered_vector, ordered),
        (constraints.corr_matrix, correlation),
        (constraints.corr_cholesky, partial(correlation, cholesky=True)),
    ]
    for kind, make in tied:
        if support is kind and shape[-1] > 1:
            return Several(make(shape[-1]), leading) if (leading := shape[: -support.event_dim]) else make(shape[-1])
    return None
