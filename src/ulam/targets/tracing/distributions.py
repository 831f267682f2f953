"""The log densities of `scipy.stats`, as plain formulas that trace. Each is tested against SciPy's own."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from ulam.targets.tracing import randomness
from ulam.targets.tracing.record import escape
from ulam.targets.tracing.traced import forward, is_traced, unwrap, wrap

_LOG_ROOT_TAU = math.log(2 * math.pi) / 2


def _special(name: str) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        from scipy import special  # Whoever uses scipy.stats has it loaded.

        return getattr(special, name)(*args)

    return call


_gammaln, _xlogy, _xlog1py, _log_ndtr = map(_special, ("gammaln", "xlogy", "xlog1py", "log_ndtr"))


def _betaln(a: Any, b: Any) -> Any:
    return _gammaln(a) + _gammaln(b) - _gammaln(a + b)


def _log_choose(n: Any, k: Any) -> Any:
    return _gammaln(n + 1) - _gammaln(k + 1) - _gammaln(n - k + 1)


def _normal(z: Any) -> Any:
    return -0.5 * z**2 - _LOG_ROOT_TAU


def _log_normal_mass(a: Any, b: Any) -> Any:
    """Of the interval (a, b), mirrored to the side on which the distribution function keeps its digits."""
    far, near = _log_ndtr(np.where(a > 0, -b, a)), _log_ndtr(np.where(a > 0, -a, b))
    return near + np.log(-np.expm1(far - near))


def _all_positive(*shapes: Any) -> list[Any]:
    return [shape > 0 for shape in shapes]


def _probability(p: Any) -> list[Any]:
    return [p >= 0, p <= 1]


class _Family(NamedTuple):
    """In standard form: each function takes SciPy's shape parameters, and `log_density` the point before them."""

    log_density: Callable[..., Any]
    support: Callable[..., tuple[Any, Any]] = lambda *_: (None, None)
    valid: Callable[..., list[Any]] = _all_positive


def _half_line(*_: Any) -> tuple[Any, Any]:
    return 0, None


def _unit(*_: Any) -> tuple[Any, Any]:
    return 0, 1


def _up_to(n: Any, *_: Any) -> tuple[Any, Any]:
    return 0, n


_FAMILIES = {
    "norm": _Family(_normal),
    "cauchy": _Family(lambda z: -np.log1p(z**2) - math.log(math.pi)),
    "t": _Family(lambda z, df: -(df + 1) / 2 * np.log1p(z**2 / df) - _betaln(df / 2, 0.5) - np.log(df) / 2),
    "laplace": _Family(lambda z: -abs(z) - math.log(2)),
    "logistic": _Family(lambda z: -z - 2 * np.logaddexp(0, -z)),
    "gumbel_r": _Family(lambda z: -z - np.exp(-z)),
    "gumbel_l": _Family(lambda z: z - np.exp(z)),
    "skewnorm": _Family(lambda z, a: _normal(z) + _log_ndtr(a * z) + math.log(2), valid=lambda a: []),
    "uniform": _Family(lambda z: np.zeros(np.shape(z)), _unit),
    "beta": _Family(lambda z, a, b: _xlogy(a - 1, z) + _xlog1py(b - 1, -z) - _betaln(a, b), _unit),
    "expon": _Family(lambda z: -z, _half_line),
    "halfnorm": _Family(lambda z: _normal(z) + math.log(2), _half_line),
    "halfcauchy": _Family(lambda z: math.log(2 / math.pi) - np.log1p(z**2), _half_line),
    "rayleigh": _Family(lambda z: np.log(z) - z**2 / 2, _half_line),
    "lognorm": _Family(lambda z, s: _normal(np.log(z) / s) - np.log(s * z), _half_line),
    "gamma": _Family(lambda z, a: _xlogy(a - 1, z) - z - _gammaln(a), _half_line),
    "invgamma": _Family(lambda z, a: -(a + 1) * np.log(z) - 1 / z - _gammaln(a), _half_line),
    "chi2": _Family(lambda z, df: _xlogy(df / 2 - 1, z / 2) - z / 2 - _gammaln(df / 2) - math.log(2), _half_line),
    "weibull_min": _Family(lambda z, c: np.log(c) + _xlogy(c - 1, z) - z**c, _half_line),
    "pareto": _Family(lambda z, b: np.log(b) - (b + 1) * np.log(z), lambda b: (1, None)),
    "truncnorm": _Family(
        lambda z, a, b: _normal(z) - _log_normal_mass(a, b), lambda a, b: (a, b), lambda a, b: [a < b]
    ),
    **dict.fromkeys(
        ["loguniform", "reciprocal"],
        _Family(lambda z, a, b: -np.log(z * np.log(b / a)), lambda a, b: (a, b), lambda a, b: [a > 0, a < b]),
    ),
    "poisson": _Family(lambda k, mu: _xlogy(k, mu) - mu - _gammaln(k + 1), _half_line, lambda mu: [mu >= 0]),
    "bernoulli": _Family(lambda k, p: _xlogy(k, p) + _xlog1py(1 - k, -p), _unit, _probability),
    "binom": _Family(
        lambda k, n, p: _log_choose(n, k) + _xlogy(k, p) + _xlog1py(n - k, -p),
        _up_to,
        lambda n, p: [n >= 0, n == np.floor(n), *_probability(p)],
    ),
    "betabinom": _Family(
        lambda k, n, a, b: _log_choose(n, k) + _betaln(k + a, n - k + b) - _betaln(a, b),
        _up_to,
        lambda n, a, b: [n >= 0, n == np.floor(n), a > 0, b > 0],
    ),
    "nbinom": _Family(
        lambda k, n, p: _log_choose(k + n - 1, k) + n * np.log(p) + _xlog1py(k, -p),
        _half_line,
        lambda n, p: [n > 0, p > 0, p <= 1],
    ),
    "geom": _Family(lambda k, p: _xlog1py(k - 1, -p) + np.log(p), lambda p: (1, None), lambda p: [p > 0, p <= 1]),
}
# The log of the chance of a lower value, and of a higher one: for censored data.
_TAILS: dict[str, tuple[Callable[..., Any], Callable[..., Any]]] = {
    "norm": (_log_ndtr, lambda z: _log_ndtr(-z)),
    "logistic": (lambda z: -np.logaddexp(0, -z), lambda z: -np.logaddexp(0, z)),
    "lognorm": (lambda z, s: _log_ndtr(np.log(z) / s), lambda z, s: _log_ndtr(-np.log(z) / s)),
    "expon": (lambda z: np.log(-np.expm1(-z)), lambda z: -z),
    "weibull_min": (lambda z, c: np.log(-np.expm1(-(z**c))), lambda z, c: -(z**c)),
}


def _only_where(conditions: list[Any], value: Any, otherwise: float) -> Any:
    for condition in conditions:
        if is_traced(condition) or not np.all(condition):
            value = np.where(condition, value, otherwise)
    return value


def _univariate(law: Any, method: str, x: Any, *args: Any, **kwargs: Any) -> Any:
    shape_names = law.shapes.split(", ") if law.shapes else []
    given = dict(zip([*shape_names, "loc", "scale"], args)) | kwargs
    loc, scale, shapes = given.get("loc", 0), given.get("scale", 1), [given[name] for name in shape_names]
    family, z = _FAMILIES[law.name], (x - loc) / scale
    if method in ("pdf", "pmf"):
        ends = zip(family.support(*shapes), (np.greater_equal, np.less_equal))
        inside = [within(x, loc + scale * end) for end, within in ends if end is not None]
        inside += [z == np.floor(z)] if method == "pmf" else []
        value = _only_where(family.valid(*shapes), family.log_density(z, *shapes) - np.log(scale), np.nan)
        return _only_where(inside, value, -np.inf)
    z = z if family.support(*shapes)[0] is None else np.maximum(z, 0)
    return _only_where([scale > 0, *family.valid(*shapes)], _TAILS[law.name][method == "sf"](z, *shapes), np.nan)


def _multivariate_normal(x: Any, mean: Any = None, cov: Any = 1) -> Any:
    from scipy.linalg import solve_triangular

    size = np.size(mean) if mean is not None else len(cov) if np.ndim(cov) else 1
    factor = np.linalg.cholesky(cov if np.ndim(cov) == 2 else cov * np.eye(size))
    deviations = np.reshape(x, (-1, size)) - (0 if mean is None else mean)
    if is_traced(factor):
        z = forward(solve_triangular, [factor, deviations.T], {"lower": True})
    else:
        z = solve_triangular(factor, np.eye(size), lower=True) @ deviations.T
    total = _normal(z).sum(axis=0) - np.log(np.diag(factor)).sum()
    return np.squeeze(total.reshape(np.shape(x)[:-1]) if np.ndim(x) > 1 else total)


def _dirichlet(x: Any, alpha: Any) -> Any:
    if np.shape(x) != np.shape(alpha):
        escape("gives scipy.stats.dirichlet other than one whole point")
    value = np.sum(_xlogy(alpha - 1, x) - _gammaln(alpha)) + _gammaln(np.sum(alpha))
    return _only_where([abs(np.sum(x) - 1) < 1e-9, np.all(alpha > 0)], value, np.nan)


_MULTIVARIATE: dict[str, tuple[Callable[..., Any], tuple[str, ...]]] = {
    "multivariate_normal": (_multivariate_normal, ("mean", "cov")),
    "dirichlet": (_dirichlet, ("alpha",)),
}


class Distribution:
    """Stands in for a distribution of `scipy.stats`, frozen or not."""

    def __init__(self, law: Any, wraps: bool, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None) -> None:
        self._law, self._wraps, self._args, self._kwargs = law, wraps, args, kwargs or {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if is_traced([*args, *kwargs.values()]):
            return Distribution(self._law, self._wraps, args, kwargs)
        return Distribution(self._law(*args, **kwargs), self._wraps)

    def __getattr__(self, name: str) -> Any:
        original = getattr(self._law, name)
        if name == "rvs":
            return randomness.refuse
        if not callable(original):
            return original

        def call(*args: Any, **kwargs: Any) -> Any:
            args, kwargs = (*args, *self._args), kwargs | self._kwargs
            if not is_traced([*args, *kwargs.values()]):
                return original(*args, **kwargs)
            result = self._log(name.removeprefix("log"), args, kwargs)
            result = result if name.startswith("log") else np.exp(result)
            return result if self._wraps else unwrap(result)

        return call

    def _log(self, method: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        law, kind = self._law, type(self._law).__name__
        name, _, ending = kind.rpartition("_")
        if name in _MULTIVARIATE and method == "pdf":
            formula, frozen = _MULTIVARIATE[name]
            args += tuple(getattr(law, parameter) for parameter in frozen) if ending == "frozen" else ()
            return formula(*map(_as_array, args), **{key: _as_array(value) for key, value in kwargs.items()})
        if ending == "frozen" and hasattr(law, "dist"):
            law, args, kwargs = law.dist, args + law.args, kwargs | law.kwds
        name = getattr(law, "name", name or kind)
        if name not in (_FAMILIES if method in ("pdf", "pmf") else _TAILS if method in ("cdf", "sf") else ()):
            escape(f"calls the {method} of scipy.stats.{name} on a parameter")
        return _univariate(law, method, *map(_as_array, args), **{k: _as_array(x) for k, x in kwargs.items()})


def _as_array(value: Any) -> Any:
    if not is_traced(value):
        return value if value is None else np.asarray(value, float)[()]
    return forward(np.asarray, [value], {}) if isinstance(value, list | tuple) else wrap(value)
