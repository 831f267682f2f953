"""Densities as the users of emcee, dynesty and lmfit write them. Each comes with its start, or its space."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import scipy.linalg
import scipy.stats as st
from scipy.integrate import odeint, quad
from scipy.interpolate import CubicSpline
from scipy.special import gammaln, voigt_profile

import ulam

STYLES = {}
noise = np.random.default_rng(7)


class Style(NamedTuple):
    function: object
    start: np.ndarray
    args: tuple
    obstacle: str  # what the summary must name, if the function cannot be traced


def style(*start, args=(), obstacle=""):
    def register(function):
        name = getattr(function, "__name__", type(function).__name__)
        STYLES[name] = Style(function, np.array(start, float), args, obstacle)
        return function

    return register


t = np.linspace(0.1, 10, 40)
errors = noise.uniform(0.2, 0.5, 40)
straight = 1.5 - 0.7 * t + errors * noise.normal(size=40)
decaying = 1 + 5 * np.exp(-t / 2.5) + errors * noise.normal(size=40)
peaked = 1 + 4 * np.exp(-0.5 * ((t - 5) / 0.8) ** 2) + errors * noise.normal(size=40)
counts = noise.poisson(3 + 20 * np.exp(-t / 3))


def flat_prior(theta):
    slope, intercept, log_jitter = theta
    if -4.0 < slope < 4.0 and -10 < intercept < 10 and -6.0 < log_jitter < 1.0:
        return 0.0
    return -np.inf


def line_likelihood(theta, x, y, sigma):
    slope, intercept, log_jitter = theta
    variance = sigma**2 + np.exp(2 * log_jitter)
    return -0.5 * np.sum((y - slope * x - intercept) ** 2 / variance + np.log(variance))


@style(-0.5, 1, -2, args=(t, straight, errors))
def line_with_jitter(theta, x, y, sigma):
    lp = flat_prior(theta)
    if not np.isfinite(lp):
        return -np.inf
    return lp + line_likelihood(theta, x, y, sigma)


@style(-0.5, 1, -2)
def prior_added_without_a_guard(theta):
    return flat_prior(theta) + line_likelihood(theta, t, straight, errors)


@style(4, 2, 1)
def decay_with_math(p):
    amplitude, lifetime, floor = p
    if amplitude <= 0 or lifetime <= 0 or abs(floor) > 50:
        return -math.inf
    chi2 = (((decaying - floor - amplitude * np.exp(-t / lifetime)) / errors) ** 2).sum()
    return -0.5 * float(chi2) - math.log(lifetime) - 0.5 * (math.log10(amplitude) - 0.5) ** 2


LOWER, UPPER = np.array([0, 3, 0.1, -5]), np.array([20, 7, 3, 5])


def peak(x, height, centre, width, base):
    return base + height * np.exp(-0.5 * ((x - centre) / width) ** 2)


@style(3, 5, 1, 1)
def bounds_as_arrays(p):
    if np.any(p < LOWER) or np.any(p > UPPER):
        return -np.inf
    return -0.5 * np.sum(((peaked - peak(t, *p)) / errors) ** 2)


@style(3, 5, 1, 1)
def bounds_in_a_loop_with_blobs(p):
    for value, (low, high) in zip(p, zip(LOWER, UPPER)):
        if not low <= value <= high:
            return -np.inf, None, None
    chi2 = np.sum(((peaked - peak(t, *p)) / errors) ** 2)
    return -chi2 / 2, chi2, p[0] * p[2] * np.sqrt(2 * np.pi)


@style(-0.5, 1, 0.5)
def scipy_priors(theta):
    slope, intercept, sigma = theta
    lp = st.norm.logpdf(slope, 0, 5) + st.uniform(-10, 20).logpdf(intercept) + st.halfcauchy.logpdf(sigma, scale=2)
    if np.isinf(lp):
        return -np.inf
    return lp + st.t.logpdf(straight, 4, loc=intercept + slope * t, scale=sigma).sum()


PRIORS = {"rate": st.gamma(2, scale=10), "lifetime": st.loguniform(0.5, 30), "background": st.lognorm(1, scale=3)}


@style(15, 3, 3)
def frozen_priors_in_a_dict(theta):
    p = dict(zip(PRIORS, theta))
    lp = sum(prior.logpdf(p[name]) for name, prior in PRIORS.items())
    if lp == -np.inf:
        return lp
    return lp + np.sum(st.poisson.logpmf(counts, p["background"] + p["rate"] * np.exp(-t / p["lifetime"])))


@style(15, 3, 3)
def cash_statistic(theta):
    if min(theta) <= 0 or max(theta) > 100:
        return -1e30
    expected = theta[2] + theta[0] * np.exp(-t / theta[1])
    total = np.sum(counts * np.log(expected) - expected - gammaln(counts + 1))
    return -1e30 if np.isnan(total) else total


pairs = noise.multivariate_normal([1, -1], [[1, 0.9], [0.9, 2]], 30)


@style(1, 1.4, 0.5)
def covariance_written_out(theta):
    sx, sy, rho = theta
    if not (0.1 < sx < 10 and 0.1 < sy < 10 and -1 < rho < 1):
        return -np.inf
    cov = np.array([[sx**2, rho * sx * sy], [rho * sx * sy, sy**2]])
    d = pairs - [1, -1]
    return -0.5 * np.einsum("ij,jk,ik", d, np.linalg.inv(cov), d) - 0.5 * len(d) * np.log(np.linalg.det(cov))


@style(1, -1, 0.5)
def covariance_filled_in(theta):
    if abs(theta[2]) >= 1.4:
        return -np.inf
    cov = np.zeros((2, 2))
    cov[0, 0], cov[1, 1] = 1, 2
    cov[0, 1] = cov[1, 0] = theta[2]
    return st.multivariate_normal(mean=theta[:2], cov=cov).logpdf(pairs).sum()


@style(0.5, 0.5)
def gaussian_process(theta):
    kernel = np.exp(2 * theta[0] - 0.5 * (t[::2, None] - t[::2]) ** 2 / np.exp(2 * theta[1]))
    kernel[np.diag_indices_from(kernel)] += errors[::2] ** 2
    try:
        factor = scipy.linalg.cho_factor(kernel)
    except np.linalg.LinAlgError:
        return -np.inf
    fit = peaked[::2] @ scipy.linalg.cho_solve(factor, peaked[::2])
    return -0.5 * fit - np.sum(np.log(np.diag(factor[0]))) - theta @ theta


grid = np.linspace(-10, 20, 300)
template = np.exp(-0.5 * ((grid - 4) / 0.8) ** 2)


@style(3, 0.8, 1)
def shifted_template(theta):
    scale, shift, base = theta
    if not -3 < shift < 3:
        return -np.inf
    return -0.5 * np.sum(((peaked - base - scale * np.interp(t - shift, grid, template)) / errors) ** 2)


broken = np.where(t < 4, 2 * t, 8 - (t - 4)) + errors * noise.normal(size=40)


@style(2, -1, 4.2)
def broken_line_with_masks(theta):
    rise, fall, knee = theta
    if knee < 1 or knee > 9:
        return -np.inf
    model = np.empty_like(t)
    before = t < knee
    model[before] = rise * t[before]
    model[~before] = rise * knee + fall * (t[~before] - knee)
    return -0.5 * np.sum(((broken - model) / errors) ** 2)


stepped = np.where(t < 6, 0.0, 0.8) + errors * noise.normal(size=40)


@style(6, 0, 1)
def change_point(theta):
    when, before, after = theta
    if not 3 < when < 9:
        return -np.inf
    return -0.5 * np.sum(((stepped - np.where(t < when, before, after)) / errors) ** 2)


def split_normal(x, mode, below, above):
    if x < mode:
        return -0.5 * ((x - mode) / below) ** 2
    return -0.5 * ((x - mode) / above) ** 2


def top_hat(x, low, high):
    return 0.0 if low < x < high else -np.inf


@style(*np.ones(8))
def asymmetric_priors(theta):
    return sum(split_normal(x, 1, 0.5, 1 + k / 4) + top_hat(x, 0, 4) for k, x in enumerate(theta))


@style(-0.5, 1, 0.1)
def outlier_mixture(theta):
    slope, intercept, share = theta
    if not 0 < share < 1:
        return -np.inf
    good = st.norm.pdf(straight, slope * t + intercept, errors)
    return np.sum(np.log((1 - share) * good + share * st.norm.pdf(straight, -2, 4)))


@style(0.3, 0.2)
def limb_darkening_triangle(u):
    if u[0] + u[1] >= 1 or u[0] <= 0 or u[0] + 2 * u[1] <= 0:
        return -np.inf
    return -0.5 * ((u[0] - 0.6) / 0.5) ** 2


@style(1.8, 0.3)
def one_shell(x):
    assert len(x) == 2
    if (abs(x) > 6).any():
        return np.nan_to_num(-np.inf)
    return -0.5 * ((np.linalg.norm(x) - 2) / 0.3) ** 2 + x[0] / 2


@dataclass
class Parameter:
    value: float
    min: float = -np.inf
    max: float = np.inf


class Minimizer:
    """As lmfit has it: named parameters with bounds, and a function that returns residuals."""

    def __init__(self, residual, parameters, frame):
        self.residual, self.parameters, self.frame, self.calls = residual, parameters, frame, 0

    @property
    def values(self):
        return {name: parameter.value for name, parameter in self.parameters.items()}

    def __call__(self, theta):
        self.calls += 1
        for parameter, value in zip(self.parameters.values(), theta):
            if value < parameter.min or value > parameter.max:
                return -np.inf
            parameter.value = float(value)
        return -0.5 * (np.asarray(self.residual(self.values, self.frame)) ** 2).sum()


def damped_residual(v, frame):
    model = v["amp"] * np.exp(-frame["t"].values * v["decay"]) + math.sqrt(v["floor"])
    return (model - frame.y) / frame.sigma


table = pd.DataFrame({"t": t, "y": decaying, "sigma": errors})
named = {"amp": Parameter(4, 0), "decay": Parameter(0.5, 0, 5), "floor": Parameter(1, 0, 9)}
style(4, 0.5, 1)(Minimizer(damped_residual, named, table))


@style(0.5, 1)
def autoregression_in_a_loop(theta):
    phi, sigma = theta
    if not (abs(phi) < 1 and 0 < sigma < 10):
        return -np.inf
    predicted = np.zeros(len(stepped))
    for k in range(1, len(stepped)):
        predicted[k] = phi * stepped[k - 1]
    return -np.sum((stepped - predicted) ** 2) / (2 * sigma**2) - len(stepped) * np.log(sigma)


redshifts = np.array([0.1, 0.4, 0.7, 1.0, 1.5])
distances = np.array([0.107, 0.51, 0.98, 1.56, 2.52])


@style(0.3, 1, obstacle="quad(")
def distance_by_quadrature(theta):
    matter, h = theta
    if not (0 < matter < 1 and 0.5 < h < 2):
        return -np.inf
    model = [(1 + z) * quad(lambda s: (matter * (1 + s) ** 3 + 1 - matter) ** -0.5, 0, z)[0] / h for z in redshifts]
    return -0.5 * np.sum(((model - distances) / (0.05 * distances)) ** 2)


@style(5, 0.4, 1, obstacle="odeint(")
def ode_in_a_try(theta):
    if not 0.01 < theta[1] < 3:
        return -np.inf
    try:
        path = odeint(lambda y, _: -theta[1] * (y - theta[2]), [theta[0]], t[::4], rtol=1e-5)[:, 0]
    except Exception:
        return -np.inf
    return -0.5 * np.sum(((decaying[::4] - path) / errors[::4]) ** 2)


@style(8, 0.6, 0.2, obstacle="voigt_profile")
def voigt_line(theta):
    area, sigma, gamma = theta
    if sigma <= 0 or gamma < 0:
        return -np.inf
    return -0.5 * np.sum(((peaked - 1 - area * voigt_profile(t - 5, sigma, gamma)) / errors) ** 2)


phases = np.linspace(0, 6, 20)
velocities = 3 * np.cos(phases + 0.4 * np.sin(phases)) + 0.4 * noise.normal(size=20)


@style(3, 0.3, obstacle="while")
def kepler_by_iteration(theta):
    amplitude, eccentricity = theta
    if not 0 <= eccentricity < 0.9:
        return -np.inf
    anomaly, change = phases.copy(), np.ones(1)
    while np.max(np.abs(change)) > 1e-9:
        change = (anomaly - eccentricity * np.sin(anomaly) - phases) / (1 - eccentricity * np.cos(anomaly))
        anomaly = anomaly - change
    return -0.5 * np.sum(((velocities - amplitude * np.cos(anomaly)) / 0.4) ** 2)


isochrone = CubicSpline([0, 1, 2, 3, 4], [0.0, 0.8, 2.0, 3.5, 5.5])


@style(2, 0, obstacle="isochrone(")
def interpolated_grid(theta):
    age, reddening = theta
    if not 0 < age < 4:
        return -np.inf
    return -0.5 * ((isochrone(age) + reddening - 2.2) / 0.2) ** 2 - 0.5 * (reddening / 0.5) ** 2


def by_importance(case, x, count):
    """The first two moments and their errors, from the function alone. The draws only say where to look."""
    proposal = st.multivariate_t(x.mean(axis=0), np.cov(x.T) * (1 + 1 / x.shape[1]), df=4, seed=0)
    points = proposal.rvs(count)
    with np.errstate(all="ignore"):
        results = [case.function(point.copy(), *case.args) for point in points]
    logs = np.array([result[0] if isinstance(result, tuple) else result for result in results]) - proposal.logpdf(
        points
    )
    weights = np.exp(logs - logs.max()) / np.exp(logs - logs.max()).sum()
    values = np.hstack([points, (points - x.mean(axis=0)) ** 2])
    return weights @ values, np.sqrt(weights**2 @ (values - weights @ values) ** 2)


@pytest.mark.parametrize("name", STYLES)
def test_the_law_is_right(name):
    case = STYLES[name]
    draws = ulam.sample(case.function, case.start, args=case.args, rng=1)
    assert draws.engine == ("python" if case.obstacle else "lanes")
    assert case.obstacle in str(draws).splitlines()[1]
    flat = draws["x"].reshape(-1, len(case.start))
    centre = flat.mean(axis=0)
    estimate = draws.expect(lambda x: np.concatenate([x, (x - centre) ** 2]))
    truth, error = by_importance(case, flat, 6000)
    assert (abs(estimate.value - truth) < 4.5 * np.hypot(estimate.error, error)).all()
    assert (error[: len(centre)] < 0.1 * flat.std(axis=0)).all()
