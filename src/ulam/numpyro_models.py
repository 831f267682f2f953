"""`from_numpyro`: a NumPyro model as a density and a space."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from ulam.core.domains import Domain, Several, circle, integers, interval, ordered, real, simplex
from ulam.core.errors import InputError
from ulam.core.matrices import correlation
from ulam.targets.function import InJax

_FREE = "_free"
_STRETCHES = (-3.0, -0.3, 0.5, 3.0)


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
    from numpyro.distributions import biject_to
    from numpyro.handlers import substitute
    from numpyro.infer.util import log_density

    log_jacobians = []

    def value_of(site: dict[str, Any]) -> Any:
        if not _is_latent(site):
            return None
        if site["name"] not in unconstrained:
            return jnp.asarray(point[site["name"]])
        free, transform = jnp.asarray(point[site["name"] + _FREE]), biject_to(site["fn"].support)
        log_jacobians.append(jnp.sum(transform.log_abs_det_jacobian(free, value := transform(free))))
        return value

    total, sites = log_density(substitute(model, substitute_fn=value_of), args, kwargs, {})
    blobs = {k: site["value"] for k, site in sites.items() if site["type"] == "deterministic" or k in unconstrained}
    return total + sum(log_jacobians), blobs


def _is_latent(site: dict[str, Any]) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


class _Site(NamedTuple):
    support: Any
    shape: tuple[int, ...]
    free_shape: tuple[int, ...] = ()
    bounds: Sequence[Any] = ()  # the lower and the upper, at each of a few points


def _survey(model: Callable[..., Any], args: Any, kwargs: Any) -> dict[str, _Site]:
    """The latent sites. The model runs under `jit`, since compiling its operations one by one takes seconds."""
    from numpyro import handlers
    from numpyro.distributions import biject_to, constraints

    sites, rng = dict[str, _Site](), np.random.default_rng(0)

    def bounds(stretch: Any) -> dict[str, Any]:
        def somewhere(site: dict[str, Any]) -> Any:
            if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
                raise InputError(f"The model must use all its data, but the plate {site['name']} has a subsample_size.")
            if not _is_latent(site):
                return None
            support, shape = site["fn"].support, (*site["kwargs"]["sample_shape"], *site["fn"].shape())
            transform = None if support.is_discrete else biject_to(support)
            while isinstance(support, constraints.independent):
                support = support.base_constraint
            sites[site["name"]] = found = _Site(support, shape, transform.inverse_shape(shape) if transform else ())
            if transform is None:
                return jnp.full(shape, stretch > 0, int)
            return transform(stretch * rng.uniform(0.5, 1, found.free_shape))

        handlers.substitute(handlers.seed(model, 0), substitute_fn=somewhere)(*args, **kwargs)
        return {
            name: (getattr(site.support, "lower_bound", -np.inf), getattr(site.support, "upper_bound", np.inf))
            for name, site in sites.items()
        }

    with jax.enable_x64(True):
        tries = list(map(jax.jit(bounds), _STRETCHES))
    return {name: site._replace(bounds=[each[name] for each in tries]) for name, site in sites.items()}


def _domain(name: str, site: _Site) -> Domain | None:
    """None if it must be sampled in NumPyro's own coordinates."""
    from numpyro.distributions import constraints

    support, shape, (low, high) = site.support, site.shape, (np.asarray(end, float) for end in site.bounds[0])
    is_steady = all(np.array_equal(a, low) and np.array_equal(b, high) for a, b in site.bounds)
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
