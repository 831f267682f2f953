"""Named families of laws, with starts from which a climb is short."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from ulam.core.domains import Domain, positive, real


class Support(NamedTuple):
    name: str
    holds: Callable[[np.ndarray], np.ndarray]


_REALS = Support("real numbers", np.isfinite)
_POSITIVE = Support("numbers above 0", lambda x: x > 0)
_COUNTS = Support("whole numbers from 0 on", lambda x: (x >= 0) & (x == np.floor(x)))


class Family(NamedTuple):
    law: Any  # SciPy's
    space: dict[str, Domain]
    arguments: Callable[..., tuple[Any, ...]]  # SciPy's, from the parameters
    guess: Callable[[np.ndarray], tuple[Any, ...]]
    support: Support = _REALS

    @property
    def is_discrete(self) -> bool:
        return self.support is _COUNTS

    def log_likelihood(self, x: np.ndarray) -> Callable[..., Any]:
        return partial(_total, self.law, "logpmf" if self.is_discrete else "logpdf", self.arguments, x)

    def start(self, x: np.ndarray) -> dict[str, float]:
        with np.errstate(all="ignore"):
            guesses = zip(self.space.items(), self.guess(x))
            return {
                name: each if np.isfinite(each) and domain.holds(np.array(each)) else 1.0
                for (name, domain), each in guesses
            }

    def curves(self, x: np.ndarray, values: dict[str, float]) -> np.ndarray:
        """A grid over the data but for outliers, and the density and the distribution function there."""
        least, low, high, most = np.quantile(x, [0, 0.1, 0.9, 1])
        reach = 3 * (high - low) or np.inf
        grid, law = (
            np.linspace(max(least, low - reach), min(most, high + reach), 400),
            self.law(*self.arguments(**values)),
        )
        grid = (
            np.unique(grid.round())
            if self.is_discrete
            else grid
            if least < most
            else np.linspace(0, 3 * most or 1, 400)
        )
        return np.array([grid, (law.pmf if self.is_discrete else law.pdf)(grid), law.cdf(grid)])


def _total(law: Any, method: str, arguments: Callable[..., Any], x: np.ndarray, /, **values: Any) -> Any:
    return getattr(law, method)(x, *arguments(**values)).sum()


def _robust(x: np.ndarray) -> tuple[Any, Any]:
    return np.median(x), np.median(abs(x - np.median(x))) or x.std()


def _located(law: Any, guess: Callable[[np.ndarray], tuple[Any, ...]]) -> Family:
    return Family(law, {"location": real(), "scale": positive()}, lambda location, scale: (location, scale), guess)


def _shaped(law: Any, guess: Callable[[np.ndarray], tuple[Any, ...]]) -> Family:
    return Family(
        law, {"shape": positive(), "scale": positive()}, lambda shape, scale: (shape, 0, scale), guess, _POSITIVE
    )


FAMILIES = {
    "normal": Family(
        stats.norm, {"mean": real(), "sd": positive()}, lambda mean, sd: (mean, sd), lambda x: (x.mean(), x.std())
    ),
    "lognormal": Family(
        stats.lognorm,
        {"mu": real(), "sigma": positive()},
        lambda mu, sigma: (sigma, 0, np.exp(mu)),
        lambda x: (np.log(x).mean(), np.log(x).std()),
        _POSITIVE,
    ),
    "exponential": Family(
        stats.expon,
        {"scale": positive()},
        lambda scale: (0, scale),
        lambda x: (x.mean(),),
        Support("numbers from 0 on", lambda x: x >= 0),
    ),
    "gamma": _shaped(stats.gamma, lambda x: (x.mean() ** 2 / x.var(), x.var() / x.mean())),
    "weibull": _shaped(stats.weibull_min, lambda x: (1.2 / np.log(x).std(), np.quantile(x, 0.63))),
    "beta": Family(
        stats.beta,
        {"a": positive(), "b": positive()},
        lambda a, b: (a, b),
        lambda x: tuple((x.mean() * (1 - x.mean()) / x.var() - 1) * np.array([x.mean(), 1 - x.mean()])),
        Support("numbers between 0 and 1", lambda x: (x > 0) & (x < 1)),
    ),
    "student-t": Family(
        stats.t,
        {"df": positive(), "location": real(), "scale": positive()},
        lambda df, location, scale: (df, location, scale),
        lambda x: (4.0, *_robust(x)),
    ),
    "cauchy": _located(stats.cauchy, _robust),
    "logistic": _located(stats.logistic, lambda x: (x.mean(), x.std() / 1.8)),
    "gumbel": _located(stats.gumbel_r, lambda x: (x.mean() - 0.45 * x.std(), x.std() / 1.28)),
    "poisson": Family(stats.poisson, {"rate": positive()}, lambda rate: (rate,), lambda x: (x.mean(),), _COUNTS),
    "negative-binomial": Family(
        stats.nbinom,
        {"mean": positive(), "shape": positive()},
        lambda mean, shape: (shape, shape / (shape + mean)),
        lambda x: (x.mean(), x.mean() ** 2 / (x.var() - x.mean())),
        _COUNTS,
    ),
}
