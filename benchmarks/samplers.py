"""Time one sampler on one model, in a process of its own. `compare.py` runs this.

Prints a line of JSON for each setting and each ESS. Compiling is not timed; warm-up is.
"""

import importlib.util
import json
import os
import resource
import sys
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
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
    def __init__(self, folder, name):
        self.folder, self.name, self.models = Path(folder), name, read_models(folder)
        self.log_density, self.kinds = self.models.load(name)
        self.space = {key: getattr(ulam, kind)(*arguments) for key, (kind, *arguments) in self.kinds.items()}
        self.can_be_dense = sum(domain.size for domain in self.space.values()) < 300


def lengths(ess):
    """A peer's warm-up and draws, for each chain."""
    draws = int(1.6 * ess / CHAINS)
    return int(np.clip(draws // 8, 300, 1000)), draws


# Each sampler yields its settings: a name, and a function that compiles for an ESS. That gives a function from a seed
# to draws by parameter.


def with_ulam(job):
    def prepare(ess):
        run = partial(ulam.sample, job.log_density, job.space, ess=ess, progress=False)
        run(rng=0)
        return lambda seed: run(rng=seed)

    yield "defaults", prepare


def with_stanli(job):
    import stanli

    if hasattr(job.models, "data"):
        data = {name: array.tolist() for name, array in job.models.data(job.name).items()}
    else:
        data = str(job.folder / "data" / f"{job.name}.json")
    model = stanli.Model(stan_file=str(job.folder / "stan" / f"{job.name}.stan"), data=data, fast_math=True)

    def run(metric, ess, seed):
        warmup, draws = lengths(ess)
        fit = model.sample(chains=CHAINS, seed=seed, warmup=warmup, samples=draws, metric=metric, refresh=0)
        return {name: fit.draws(name) for name in job.space}

    for metric in ["dense_e"] * job.can_be_dense + ["diag_e"]:
        yield metric, partial(partial, run, metric)


def with_numpyro(job):
    """NumPyro's kernel inside one `jit`, with a thread for each chain: faster than its `MCMC`, which compiles again."""
    import jax
    from numpyro.infer.hmc import hmc

    jax.config.update("jax_enable_x64", True)
    space, log_density = in_jax(job)

    def prepare(dense, ess):
        warmup, draws = lengths(ess)

        def chain(key):
            begin, advance = hmc(lambda free: -log_density(free), algo="NUTS")
            start = jax.random.uniform(jax.random.fold_in(key, 1), (space.size,), minval=-2, maxval=2)
            state = begin(start, warmup, dense_mass=dense, rng_key=key)
            return jax.lax.scan(lambda s, _: ((s := advance(s)), s.z), state, length=warmup + draws)[1][warmup:]

        compiled = jax.jit(chain).lower(np.zeros(2, np.uint32)).compile()

        def run(seed):
            keys = np.random.default_rng(seed).integers(2**32, size=(CHAINS, 2), dtype=np.uint32)
            with ThreadPoolExecutor(CORES) as pool:
                return space.constrain(np.stack(list(pool.map(lambda key: np.asarray(compiled(key)), keys))))[0]

        return run

    for dense in [True] * job.can_be_dense + [False]:
        yield "dense" if dense else "diagonal", partial(prepare, dense)


def in_jax(job):
    """The space, and the log density of its free coordinates as ulam traces it."""
    from ulam.core.space import Space
    from ulam.targets.compiled import trace_density
    from ulam.targets.function import UserFunction

    space = Space(job.space)
    closure = trace_density(UserFunction("log_density", job.log_density, space)).closure

    def log_density(free, data=closure.data):
        point, log_jacobian = space.constrain(free)
        return closure.function(data, *point.values())[0] + log_jacobian

    return space, log_density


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
    with pm.Model() as model, mock.patch.dict(job.log_density.__globals__, np=pt, special=pt, linalg=pt.linalg):
        point = {name: flat[kind](name, *arguments) for name, (kind, *arguments) in job.kinds.items()}
        pm.Potential("log_density", job.log_density(**point))
    compiled = nutpie.compile_pymc_model(model)

    def run(adaptation, ess, seed):
        options = {"adaptation": adaptation, "progress_bar": False, "save_warmup": False}
        result = nutpie.sample(compiled, draws=lengths(ess)[1], tune=400, chains=CHAINS, seed=seed, **options)
        return {name: result.posterior[name].values for name in job.space}

    run("diag", 100, 0)
    for adaptation in ("low_rank", "diag"):
        yield adaptation, partial(partial, run, adaptation)


SAMPLERS = {"ulam": with_ulam, "stanli": with_stanli, "NumPyro": with_numpyro, "nutpie": with_nutpie}


def judge(job, draws):
    """By arviz-stats: the worst bulk and tail ESS, and all the means with their errors."""
    from arviz_stats.base import array_stats

    parts = {name: draws[name].reshape(*draws[name].shape[:2], -1) for name in job.space}
    table = np.concatenate(list(parts.values()), axis=2)
    axes = {"chain_axis": 0, "draw_axis": 1}
    return {
        "bulk": array_stats.ess(table, **axes).min(),
        "tail": array_stats.ess(table, method="tail", prob=(0.05, 0.95), **axes).min(),
        "means": {
            name: {"mean": part.mean(axis=(0, 1)).tolist(), "mcse": array_stats.mcse(part, **axes).tolist()}
            for name, part in parts.items()
        },
    }


def measure(job, run, repeats):
    """The run with the median rate. Runs are repeated only until they have taken two seconds."""
    runs = []
    while len(runs) < repeats and sum(each["seconds"] for each in runs) < 2:
        began = time.perf_counter()
        draws = run(1 + len(runs))
        seconds = time.perf_counter() - began
        problems = [problem.kind for problem in getattr(draws, "problems", ())]
        runs.append({"seconds": seconds, "engine": getattr(draws, "engine", ""), "problems": problems, "draws": draws})
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    for each in runs:
        each |= judge(job, each.pop("draws"))
        each |= {"rate": each["bulk"] / each["seconds"], "megabytes": megabytes}
    middle = sorted(runs, key=lambda each: each["rate"])[len(runs) // 2]
    return middle | {"problems": [kind for each in runs for kind in each["problems"]]}


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    sampler, folder, name, repeats, *goals = sys.argv[1:]
    job = Job(folder, name)
    settings = list(SAMPLERS[sampler](job))
    for ess in map(float, goals):
        for setting, prepare in settings:
            print(json.dumps({"setting": setting, "ess": ess, **measure(job, prepare(ess), int(repeats))}), flush=True)
