"""`Distribution`: a density of one variable, normalised."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ulam.core.domains import Domain, real
from ulam.core.errors import InputError, Problem, announce
from ulam.core.inputs import array_shape, generator, real_array
from ulam.core.sheets import Sheet, Shown
from ulam.core.space import Space
from ulam.exact.law import FiniteLaw, Law
from ulam.exact.search import usable
from ulam.exact.survey import law_of, undefined
from ulam.targets.pointwise import Pointwise, until_matched
from ulam.targets.terrain import Terrain

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHECKED = np.array([1e-6, 0.01, 0.1, 0.3, 0.5, 0.7, 0.9, 0.99, 1 - 1e-6]) * 0.9999997  # off any round number
_BLOCK = 1 << 16


class Distribution(Shown):
    """The law of one variable whose log density is known up to a constant.

    It needs no hint of where the mass is. `log_z` is the log of the constant, and `problems` is empty when all is
    well. Probabilities are right to 1e-10, and far in the tails to about eight digits.

    Args:
        log_density: A function of one number.
        domain: `real()`, `positive()`, `interval(low, high)`, `circle()` or `integers(k)`.
        init: Points at which to look for mass, for a peak so narrow that a search would pass it by.
        args: Further positional arguments for `log_density`.
        kwargs: Further keywords for `log_density`.

    >>> import ulam
    >>> law = Distribution(lambda x: 2 * np.log(x) - x, ulam.positive())
    >>> print(f"{law.mean():.6f} {law.icdf(0.5):.6f} {law.log_z:.6f}")
    3.000000 2.674060 0.693147
    """

    def __init__(
        self,
        log_density: Callable[..., Any],
        domain: Domain = real(),  # noqa: B008
        init: ArrayLike | None = None,
        *,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> None:
        if not isinstance(domain, Domain) or domain.shape:
            raise InputError(
                f"domain must hold one number, as ulam.real() or ulam.interval(0, 1) do, but is {domain!r}. For "
                "several variables, use ulam.sample."
            )
        self._domain, space = domain, Space(domain)
        self._function = Pointwise.of("log_density", log_density, space, args, kwargs, is_density=True)
        hints = np.empty(0) if init is None else space.plain().given_starts(real_array("init", init).ravel())
        self._law, problems = until_matched(lambda: self._survey(space, hints))
        self.is_discrete = bool(space.whole)
        self.log_z, self.problems = self._law.log_z, tuple(problems)
        announce(problems)

    def _survey(self, space: Space, hints: np.ndarray) -> tuple[Law | FiniteLaw, list[Problem]]:
        function = self._function

        def heights(x: np.ndarray) -> np.ndarray:
            return function({"x": x[:, 0]})

        def own(x: Any) -> float:
            function.check(points := {"x": np.array([x])}, function(points), [0])
            return float(function.own({"x": x})[0])

        law = law_of(Terrain("log_density", space, heights, function.means.near(hints)), own)
        with np.errstate(all="ignore"):
            points = {"x": law.rough_quantiles(_CHECKED)}
        function.check(points, values := function(points), np.flatnonzero(np.isfinite(values[:, 0])).tolist())
        return law, law.problems(1e-8) + undefined(law, "log_density", "x", own)

    def __repr__(self) -> str:
        return "\n".join([f"Distribution on {self._domain}", *(f"Problem: {problem}" for problem in self.problems)])

    def _sheet(self) -> Sheet:
        rows = [[f"{p:.0%}", f"{self.icdf(p):.6g}"] for p in (0.01, 0.05, 0.25, 0.5, 0.75, 0.95, 0.99)]
        heading = f"Distribution on {self._domain}, with log Z = {self.log_z:.10g}"
        return Sheet(heading, [["probability", "quantile"], *rows], self.problems)

    def plot(self) -> Figure:
        """The density and the distribution function, over all but the far tails."""
        from ulam.plots import laws

        low, lower, upper, high = self.icdf([1e-4, 0.05, 0.95, 1 - 1e-4])
        ends = max(low, 2 * lower - upper), min(high, 2 * upper - lower)
        x = np.r_[np.linspace(*ends, 500), self.icdf(np.linspace(0.01, 0.99, 500))].clip(*ends)
        x = np.unique(x.round() if self.is_discrete else x)
        return laws.law(x, self.pdf(x), self.cdf(x), self.is_discrete)

    def sample(self, shape: int | Sequence[int] = (), *, rng: Any = None) -> Any:
        """Independent draws."""
        lengths = array_shape(shape)
        return self._law.sample(math.prod(lengths), generator(rng)).reshape(lengths)[()]

    def logpdf(self, x: ArrayLike) -> Any:
        """The log of the normalised density, or on integers, of the probability."""
        low, high = self._domain.limits

        def logs(x: np.ndarray) -> np.ndarray:
            is_whole = self._domain.dtype.kind == "i"
            inside = (x >= low) & (x <= high) & (x == np.floor(x)) if is_whole else (x > low) & (x < high)
            result = np.where(np.isnan(x), np.nan, -np.inf)
            if inside.any():
                raw = self._function({"x": x[inside].astype(self._domain.dtype)})[:, 0]
                result[inside] = np.where(raw == np.inf, raw, usable(raw)) - self.log_z
            return result

        return _elementwise(logs, "x", x)

    def pdf(self, x: ArrayLike) -> Any:
        return np.exp(self.logpdf(x))

    def cdf(self, x: ArrayLike) -> Any:
        """P(X ≤ x)."""
        return _elementwise(self._law.below, "x", x)

    def ccdf(self, x: ArrayLike) -> Any:
        """P(X > x), with the digits that `1 - cdf(x)` loses."""
        return _elementwise(self._law.above, "x", x)

    def icdf(self, p: ArrayLike) -> Any:
        """The least x with P(X ≤ x) ≥ p."""
        return _elementwise(lambda p: self._quantiles(p, p, 1 - p), "p", p)

    def iccdf(self, p: ArrayLike) -> Any:
        """The least x with P(X > x) ≤ p."""
        return _elementwise(lambda p: self._quantiles(p, 1 - p, p), "p", p)

    def _quantiles(self, p: np.ndarray, below: np.ndarray, above: np.ndarray) -> np.ndarray:
        if not (is_valid := (p >= 0) & (p <= 1)).all():
            raise InputError(f"p must be a probability, from 0 to 1, but is {p[np.argmin(is_valid)]}.")
        x, (low, high) = self._law.quantiles(below, above), self.support()
        return x if x.dtype.kind == "i" else np.where(below == 0, low, np.where(above == 0, high, x))

    def support(self) -> tuple[float, float]:
        """The ends of the domain."""
        return self._domain.limits

    def median(self) -> float:
        return float(self.icdf(0.5))

    def mean(self) -> float:
        """With a warning, it is infinite or NaN if the tails are too heavy. So is the variance."""
        return self._moment("mean", 1)

    def variance(self) -> float:
        return self._moment("variance", 2)

    def standard_deviation(self) -> float:
        return math.sqrt(self.variance())

    def _moment(self, name: str, order: int) -> float:
        with np.errstate(all="ignore"):
            median = float(self._law.rough_quantiles(np.array([0.5]))[0])
            value = median + self._law.moment(1, median)
            value = value if order == 1 else self._law.moment(order, value if math.isfinite(value) else median)
        if not math.isfinite(value):
            announce([Problem("heavy_tail", f"The {name} does not exist, as the tails are too heavy. Use quantiles.")])
        return value

    def entropy(self) -> float:
        """In nats."""
        return self._law.entropy()


def _elementwise(function: Callable[[np.ndarray], np.ndarray], name: str, argument: ArrayLike) -> Any:
    array = real_array(name, argument)
    with np.errstate(all="ignore"):
        blocks = [function(array.ravel()[k : k + _BLOCK]) for k in range(0, max(1, array.size), _BLOCK)]
    return np.concatenate(blocks).reshape(array.shape)[()]
