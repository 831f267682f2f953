"""Monte Carlo for densities written as ordinary Python functions."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from ulam.core.domains import circle, integers, interval, ordered, positive, real, simplex
from ulam.core.errors import InputError, Problem, ReliabilityWarning, WorkerError
from ulam.core.estimate import Estimate
from ulam.filters.model import StateSpace
from ulam.independent.methods import HitOrMiss, Importance, Inversion, MeanValue, Rejection
from ulam.mcmc.methods import NUTS, SMC, Ensemble, Gibbs, Metropolis, MetropolisHastings
from ulam.targets.calls import noisy, opaque

if TYPE_CHECKING:
    from ulam.areas import area
    from ulam.denoising import Denoised, denoise
    from ulam.distribution import Distribution
    from ulam.draws import Draws, load
    from ulam.empirical import ECDF
    from ulam.evidence import log_z
    from ulam.expectation import expect
    from ulam.filtering import Filtered, particle_filter
    from ulam.fitting import Fit, fit
    from ulam.information_theory import (
        conditional_entropy,
        cross_entropy,
        entropy,
        estimate_entropy,
        estimate_kl,
        information,
        kl,
        mutual_information,
    )
    from ulam.integrals import integrate
    from ulam.markov_chain import MarkovChain
    from ulam.markov_field import MarkovField
    from ulam.sampling import sample
    from ulam.table import Table

__all__ = [
    "ECDF",
    "NUTS",
    "SMC",
    "Denoised",
    "Distribution",
    "Draws",
    "Ensemble",
    "Estimate",
    "Filtered",
    "Fit",
    "Gibbs",
    "HitOrMiss",
    "Importance",
    "InputError",
    "Inversion",
    "MarkovChain",
    "MarkovField",
    "MeanValue",
    "Metropolis",
    "MetropolisHastings",
    "Problem",
    "Rejection",
    "ReliabilityWarning",
    "StateSpace",
    "Table",
    "WorkerError",
    "area",
    "circle",
    "conditional_entropy",
    "cross_entropy",
    "denoise",
    "entropy",
    "estimate_entropy",
    "estimate_kl",
    "expect",
    "fit",
    "information",
    "integers",
    "integrate",
    "interval",
    "kl",
    "load",
    "log_z",
    "mutual_information",
    "noisy",
    "opaque",
    "ordered",
    "particle_filter",
    "positive",
    "real",
    "sample",
    "simplex",
]

# Most of these need JAX, which takes a second to import.
_ON_FIRST_USE = {
    "Denoised": "ulam.denoising",
    "Distribution": "ulam.distribution",
    "Draws": "ulam.draws",
    "Filtered": "ulam.filtering",
    "MarkovChain": "ulam.markov_chain",
    "MarkovField": "ulam.markov_field",
    "area": "ulam.areas",
    "ECDF": "ulam.empirical",
    "Fit": "ulam.fitting",
    "fit": "ulam.fitting",
    "Table": "ulam.table",
    "conditional_entropy": "ulam.information_theory",
    "cross_entropy": "ulam.information_theory",
    "entropy": "ulam.information_theory",
    "estimate_entropy": "ulam.information_theory",
    "estimate_kl": "ulam.information_theory",
    "information": "ulam.information_theory",
    "kl": "ulam.information_theory",
    "mutual_information": "ulam.information_theory",
    "denoise": "ulam.denoising",
    "expect": "ulam.expectation",
    "integrate": "ulam.integrals",
    "load": "ulam.draws",
    "log_z": "ulam.evidence",
    "particle_filter": "ulam.filtering",
    "sample": "ulam.sampling",
}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'ulam' has no attribute {name!r}")
    return getattr(import_module(_ON_FIRST_USE[name]), name)


def __dir__() -> list[str]:
    return __all__
