"""Time one sampler on one model, in a process of its own. `compare.py` runs this.

Prints a line of JSON for each setting tried. Compiling is not timed; warm-up is.
"""

import importlib.util
import json
import os
import resource
import statistics
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import numpy as np

import ulam

CORES = os.cpu_count()
# The peers run a chain on each core, which spends the least on warm-up.
CHAINS = max(2, CORES)


def read_models(folder):
    specification = importlib.util.spec_from_file_location("models", Path(folder) / "models.py")
    module = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module


class Job:
    def __init__(self, folder, name, ess):
        self.folder, self.name, self.ess = Path(folder), name, ess
        self.log_density, self.kinds = read_models(folder).load(name)
        self.space = {key: getattr(ulam, kind)(*arguments) for key, (kind, *arguments) in self.kinds.items()}
        self.draws = int(1.6 * ess / CHAINS)
        self.warmup = int(np.clip(self.draws // 8, 300, 1000))
        self.can_be_dense = sum(domain.size for domain in self.space.values()) < self.warmup


# Each sampler yields its settings: a name, and a function from a seed to draws by parameter.


def with_ulam(job):
    yield "defaults", lambda seed: ulam.sample(job.log_density, job.space, ess=job.ess, rng=seed, progress=False)


def with_stanli(job):
    import stanli

    files = job.folder / "stan" / f"{job.name}.stan", job.folder / "data" / f"{job.name}.json"
    model = stanli.Model(stan_file=str(files[0]), data=str(files[1]), fast_math=True)
    for metric in ["dense_e"] * job.can_be_dense + ["diag_e"]:

        def run(seed, metric=metric):
            fit = model.sample(chains=CHAINS, seed=seed, warmup=job.warmup, samples=job.draws, metric=metric, refresh=0)
            return {name: fit.draws(name) for name in job.space}

        yield metric, run


def with_numpyro(job):
    """NumPyro's kernel inside one `jit`, with a thread for each chain: faster than its `MCMC`, which compiles again."""
    import jax
    from numpyro.infer.hmc import hmc

    from ulam.core.space import Space
    from ulam.targets.compiled import trace_density
    from ulam.targets.function import UserFunction

    jax.config.update("jax_enable_x64", True)
    space = Space(job.space)
    closure = trace_density(UserFunction("log_density", job.log_density, space)).closure

    def potential(free):
        point, log_jacobian = space.constrain(free)
        return -closure.function(closure.data, *point.values())[0] - log_jacobian

    for dense in [True] * job.can_be_dense + [False]:

        @jax.jit
        def chain(key, dense=dense):
            begin, advance = hmc(potential, algo="NUTS")
            start = jax.random.uniform(jax.random.fold_in(key, 1), (space.size,), minval=-2, maxval=2)
            state = begin(start, job.warmup, dense_mass=dense, rng_key=key)
            _, free = jax.lax.scan(lambda s, _: ((s := advance(s)), s.z), state, length=job.warmup + job.draws)
            return free[job.warmup :]

        def run(seed, chain=chain):
            with ThreadPoolExecutor(CORES) as pool:
                keys = jax.random.split(jax.random.PRNGKey(seed), CHAINS)
                return space.constrain(np.stack(list(pool.map(lambda key: np.asarray(chain(key)), keys))))[0]

        yield "dense" if dense else "diagonal", run


def with_nutpie(job):
    """The same formula as a PyMC model, compiled by Numba, with PyTensor standing in for NumPy."""
    import nutpie
    import pymc as pm
    import pytensor.tensor as pt

    ordered = pm.distributions.transforms.ordered
    flat = {
        "real": lambda name, *shape: pm.Flat(name, shape=shape),
        "positive": lambda name, *shape: pm.HalfFlat(name, shape=shape),
        "interval": lambda name, low, high, *shape: pm.Uniform(name, low, high, shape=shape),
        "simplex": lambda name, k: pm.Dirichlet(name, np.ones(k)),
        "ordered": lambda name, k: pm.Flat(name, shape=k, transform=ordered, initval=np.arange(k, dtype=float)),
    }
    with pm.Model() as model, mock.patch.dict(job.log_density.__globals__, np=pt):
        point = {name: flat[kind](name, *arguments) for name, (kind, *arguments) in job.kinds.items()}
        pm.Potential("log_density", job.log_density(**point))
    compiled = nutpie.compile_pymc_model(model)
    for low_rank in (True, False):

        def run(seed, low_rank=low_rank):
            options = {"low_rank_modified_mass_matrix": low_rank, "progress_bar": False, "save_warmup": False}
            result = nutpie.sample(compiled, draws=job.draws, tune=400, chains=CHAINS, seed=seed, **options)
            return {name: result.posterior[name].values for name in job.space}

        yield "low-rank" if low_rank else "diagonal", run


SAMPLERS = {"ulam": with_ulam, "stanli": with_stanli, "NumPyro": with_numpyro, "nutpie": with_nutpie}


def judge(job, draws):
    """The worst bulk ESS, by arviz-stats, and the worst distance of a mean from the reference, in standard errors."""
    from arviz_stats.base import array_stats

    path, axes = job.folder / "reference.json", {"chain_axis": 0, "draw_axis": 1}
    reference = json.loads(path.read_text()).get(job.name, {}).get("parameters", {}) if path.exists() else {}
    ess = min(np.min(array_stats.ess(draws[name], **axes)) for name in job.space)
    distances = [
        np.max(
            abs(draws[name].mean((0, 1)) - known["mean"])
            / np.hypot(known["mcse"], array_stats.mcse(draws[name], **axes))
        )
        for name, known in reference.items()
    ]
    return float(ess), float(max(distances, default=np.nan))


def measure(job, run, repeats):
    runs = []
    for seed in range(1, repeats + 2):
        began = time.perf_counter()
        draws = run(seed)
        seconds = time.perf_counter() - began
        runs.append((seconds, draws))
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    judged = [(seconds, *judge(job, draws)) for seconds, draws in runs[1:]]  # The first call compiles.
    return {
        "rate": statistics.median(ess / seconds for seconds, ess, _ in judged),
        "seconds": statistics.median(seconds for seconds, _, _ in judged),
        "distance": max(distance for _, _, distance in judged),
        "megabytes": megabytes,
        "engine": getattr(draws, "engine", ""),
        "problems": sum(len(getattr(draws, "problems", ())) for _, draws in runs),
    }


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sampler, folder, name, ess, repeats = sys.argv[1:]
    job = Job(folder, name, float(ess))
    for setting, run in SAMPLERS[sampler](job):
        print(json.dumps({"setting": setting, **measure(job, run, int(repeats))}), flush=True)
