"""The same questions put to other tools, at their usual settings. Each gets the formula as ulam compiles it.

For a question each returns a function of the seed, or None if it does not apply. Its own warnings count as problems.
"""

import warnings

import jax
import numpy as np

import ulam
from calibration.questions import Constant, Integral, Sampled
from ulam.core.space import Space
from ulam.targets.calls import Noisy, Opaque
from ulam.targets.compiled import Compiled, trace_density
from ulam.targets.function import UserFunction
from ulam.targets.pointwise import at_each


def answer(value, error, flags):
    problems = tuple(ulam.Problem(kind, "") for kind, is_raised in flags.items() if is_raised)
    return ulam.Estimate(float(value), float(np.nan_to_num(error)), 0, problems)


def compiled(function, space):
    user = UserFunction("f", function.function if isinstance(function, Opaque) else function, Space(space))
    return Compiled(user, user.space, trace_density(user))


def is_for_chains(question):
    is_plain = type(question) is Sampled and question.space is not None and not isinstance(question.log_density, Noisy)
    return is_plain and not Space(question.space).whole and not {"method", "chains"} & question.options.keys()


def starts(space, count, seed):
    """Within 2 of the origin, or close around a start that is given."""
    given, noise = space.given_starts(None), np.random.default_rng(seed).uniform(-2, 2, (count, space.size))
    return np.where(np.isnan(given), noise, given + 0.01 * noise * np.where(given, given, 1))


def values_of(question, space, free):
    points = space.constrain(free.reshape(-1, space.size))[0]
    return at_each("g", question.g, space, points).reshape(free.shape[:2])


def with_numpyro(question):
    """Four chains of 1,000 draws after as many of warm-up. A divergence, an R-hat of 1.01 or an ESS under 400 flags."""
    from numpyro import diagnostics
    from numpyro.infer.hmc import hmc

    if not is_for_chains(question) or isinstance(question.log_density, Opaque):
        return None
    density = compiled(question.log_density, question.space)

    def chain(own):
        begin, advance = hmc(lambda free: -density.model.log_density(density.data, free), algo="NUTS")
        state = begin(own[0], 1000, rng_key=own[1])
        return jax.lax.scan(lambda s, _: ((s := advance(s)), (s.z, s.diverging)), state, length=2000)[1]

    run = jax.jit(lambda *own: jax.lax.map(chain, own))

    def ask(seed):
        with jax.enable_x64(True):
            results = run(starts(density.space, 4, seed), jax.random.split(jax.random.PRNGKey(seed), 4))
        free, diverging = (np.asarray(each)[:, 1000:] for each in results)
        values, ess = values_of(question, density.space, free), diagnostics.effective_sample_size
        flags = {"divergences": diverging.any(), "r_hat": not diagnostics.split_gelman_rubin(free).max() < 1.01}
        return answer(values.mean(), values.std() / np.sqrt(ess(values)), flags | {"ess": not ess(free).min() > 400})

    return ask


def with_emcee(question):
    """32 walkers for 5,000 steps, of which 1,000 are dropped. Chains under 50 correlation times long flag."""
    import emcee

    if not is_for_chains(question):
        return None
    density = compiled(question.log_density, question.space)

    def ask(seed):
        sampler = emcee.EnsembleSampler(
            32,
            density.space.size,
            lambda x: np.nan_to_num(density.values(x), nan=-np.inf, neginf=-np.inf),
            vectorize=True,
        )
        state = emcee.State(starts(density.space, 32, seed), random_state=np.random.RandomState(seed).get_state())
        sampler.run_mcmc(state, 5000)
        values = values_of(question, density.space, sampler.get_chain(discard=1000))
        # A walker on which g is constant has no autocorrelation of its own, so this takes that of their mean.
        time = emcee.autocorr.integrated_time(values.mean(axis=1), tol=0)[0]
        is_short = not 50 * sampler.get_autocorr_time(discard=1000, tol=0).max() < len(values)
        return answer(values.mean(), values.mean(axis=1).std() * np.sqrt(time / len(values)), {"short": is_short})

    return ask


def with_vegas(question):
    """Ten iterations of 20,000 points after ten that adapt. A Q under 0.05 flags. Infinite ranges are mapped."""
    import vegas

    if not isinstance(question, Integral) or question.options.get("method"):
        return None
    space = Space(question.space)
    low, high = question.space.ends
    is_open = np.isinf(high)

    @vegas.lbatchintegrand
    def f(u):
        x = np.where(is_open, np.where(np.isinf(low), 0, low) + np.tan(u), u)
        return at_each("f", question.f, space, {"x": x}) / np.where(is_open, np.cos(u) ** 2, 1).prod(axis=1)

    def ask(seed):
        box = np.where(is_open, [np.where(np.isinf(low), -np.pi / 2, 0), np.full(len(low), np.pi / 2)], [low, high])
        integrator = vegas.Integrator(box.T, ran_array_generator=np.random.default_rng(seed).random)
        integrator(f, nitn=10, neval=20_000)
        result = integrator(f, nitn=10, neval=20_000)
        return answer(result.mean, result.sdev, {"Q": not result.Q > 0.05})

    return ask


def with_dynesty(question):
    """200 live points, on a box. Any warning flags."""
    import dynesty

    if not isinstance(question, Constant) or question.space is None or (box := Space(question.space).box) is None:
        return None
    function, (low, high) = getattr(question.log_density, "function", question.log_density), box

    def ask(seed):
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            sampler = dynesty.NestedSampler(
                function, lambda u: low + (high - low) * u, len(low), nlive=200, rstate=np.random.default_rng(seed)
            )
            sampler.run_nested(print_progress=False)
        results = sampler.results
        return answer(results.logz[-1] + np.log(high - low).sum(), results.logzerr[-1], {"warning": caught})

    return ask


PEERS = {"numpyro": with_numpyro, "emcee": with_emcee, "vegas": with_vegas, "dynesty": with_dynesty}
