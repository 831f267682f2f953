"""Information, entropy and divergence. `base=2` gives bits; the default gives nats."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from ulam.core.errors import InputError, Problem, announce
from ulam.core.estimate import Estimate
from ulam.core.inputs import number_between
from ulam.measures import laws, sums
from ulam.stats.shares import as_shares, as_weights
from ulam.table import Table


def _in_base(nats: Any, base: float, problems: Any = ()) -> Any:
    unit = math.log(number_between("base", base, 1))
    announce(problems)
    return (
        replace(nats, value=nats.value / unit, error=nats.error / unit) if isinstance(nats, Estimate) else nats / unit
    )


def _is_draws(given: Any) -> bool:
    return type(given).__module__ == "ulam.draws"  # To import it would be to import JAX.


def _is_gaussian(given: Any) -> bool:
    return type(given).__name__ == "multivariate_normal_frozen"


def _shares(name: str, given: Any) -> np.ndarray:
    return given.joint(*given.variables) if isinstance(given, Table) else as_shares(name, given)


def information(p: Any, *, base: float = math.e) -> Any:
    """−log p: the surprise in an event of this probability, or in each of an array or a table of them.

    >>> information(1 / 8, base=2)
    3.0
    """
    chances = p.probabilities if isinstance(p, Table) else as_weights("p", p)
    if chances.max() > 1 + 1e-12:
        raise InputError(f"p must be a probability, from 0 to 1, but has {chances.max():g}.")
    with np.errstate(divide="ignore"):
        nats = 0 - np.log(np.minimum(chances, 1))
    return _in_base(nats if nats.ndim else float(nats), base)


def entropy(p: Any, *, base: float = math.e) -> Any:
    """Of probabilities, a `Table`, a law of one variable or a multivariate Gaussian; or estimated, of `Draws`."""
    problems: list[Problem] = []
    if _is_draws(p):
        from ulam import draws_information

        return _in_base(draws_information.entropy(p), base)
    if _is_gaussian(p):
        return _in_base(float(p.entropy()), base)
    nats = laws.entropy(p, problems) if laws.is_law(p) else sums.entropy(_shares("p", p))
    return _in_base(nats, base, problems)


def _pair(p: Any, q: Any) -> tuple[np.ndarray, np.ndarray]:
    if any(laws.is_law(each) or _is_gaussian(each) or _is_draws(each) for each in (p, q)):
        raise InputError(f"p and q must be of one kind, but are a {type(p).__name__} and a {type(q).__name__}.")
    first, second = _shares("p", p), _shares("q", q)
    if isinstance(p, Table) and isinstance(q, Table):
        second = q.aligned(p.variables)
    elif hasattr(p, "reindex") and hasattr(q, "reindex") and first.ndim == second.ndim == 1:  # pandas' labels count
        first, second = (as_shares(name, each) for name, each in zip("pq", p.align(q, fill_value=0)))
    if first.shape != second.shape:
        raise InputError(f"p and q must have the same outcomes, but have shapes {first.shape} and {second.shape}.")
    return first, second


def kl(p: Any, q: Any, *, base: float = math.e) -> Any:
    """The Kullback–Leibler divergence Σ p log(p/q), for two of whatever `entropy` takes.

    With `Draws` for p, q may be other `Draws`, or any law with a `logpdf` of all the numbers of a point.

    >>> round(kl([0.5, 0.5], [0.125, 0.875], base=2), 3)
    0.596
    """
    problems: list[Problem] = []
    if _is_draws(p):
        from ulam import draws_information

        nats: Any = draws_information.kl(p, q)
    elif _is_gaussian(p) and _is_gaussian(q):
        if p.dim != q.dim or min(p.cov_object.rank, q.cov_object.rank) < p.dim:
            raise InputError("Two Gaussians must have the same dimension, and covariances of full rank.")
        nats = sums.gaussian_kl(p.mean - q.mean, p.cov, q.cov)
    elif laws.is_law(p) and laws.is_law(q):
        nats = laws.kl(laws.law_of("p", p), laws.law_of("q", q), problems)
    else:
        nats = sums.kl(*_pair(p, q))
    return _in_base(nats, base, problems)


def cross_entropy(p: Any, q: Any, *, base: float = math.e) -> Any:
    """−Σ p log q, for whatever `kl` takes."""
    if _is_draws(p):
        from ulam import draws_information

        return _in_base(draws_information.cross_entropy(p, q), base)
    if laws.is_law(p) or _is_gaussian(p):
        return kl(p, q, base=base) + entropy(p, base=base)
    return _in_base(sums.cross_entropy(*_pair(p, q)), base)


def _table(given: Any) -> Table:
    if not isinstance(given, Table):
        raise InputError(f"table must be a ulam.Table, but is {given!r:.60}.")
    return given


def conditional_entropy(table: Table, given: Any, *, base: float = math.e) -> float:
    """Of the table's other variables, once `given`, a name or several, is known."""
    known = _table(table)._names(given)
    joint = table.joint(known, [name for name in table.variables if name not in known])
    return _in_base(sums.conditional_entropy(joint), base)


def mutual_information(table: Table, a: Any, b: Any, *, given: Any = (), base: float = math.e) -> float:
    """What `a` tells of `b`, each a name or several, perhaps once `given` is known."""
    joint = _table(table).joint(given, a, b)
    of_a, of_b = joint.sum(axis=2, keepdims=True), joint.sum(axis=1, keepdims=True)
    return _in_base(sums.kl(joint, of_a / np.maximum(of_a.sum(axis=1, keepdims=True), 1e-320) * of_b), base)


def estimate_entropy(samples: Any, *, discrete: bool | None = None, base: float = math.e) -> Estimate:
    """From independent samples `(n,)` or `(n, d)`. They count as discrete if they are text or whole numbers."""
    from ulam.measures import samples as estimators

    rows = estimators.as_samples("samples", samples)
    estimate = (
        estimators.discrete_entropy if estimators.is_discrete(discrete, rows) else estimators.continuous_entropy
    )(rows)
    return _in_base(estimate, base, estimate.problems)


def estimate_kl(samples_p: Any, samples_q: Any, *, discrete: bool | None = None, base: float = math.e) -> Estimate:
    """From independent samples of each law, as `estimate_entropy` takes them. Near 0 it may come out below 0."""
    from ulam.measures import samples as estimators

    pair = estimators.as_samples("samples_p", samples_p), estimators.as_samples("samples_q", samples_q)
    if pair[0].shape[1] != pair[1].shape[1]:
        raise InputError(f"Both samples must have as many columns, but have {pair[0].shape[1]} and {pair[1].shape[1]}.")
    estimate = (estimators.discrete_kl if estimators.is_discrete(discrete, *pair) else estimators.continuous_kl)(*pair)
    return _in_base(estimate, base, estimate.problems)
