"""Split the time of `sample` into its stages, for each model of some folders. See docs/benchmarks.md."""

import argparse
import time
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
from samplers import Job, read_models

import ulam
from ulam.mcmc import driver
from ulam.runs import choice

STAGES = "tracing", "warm-up", "gradients", "transition", "diagnostics", "other"
spent = Counter()
seen = {}


def timed(owner, name, stage):
    function = getattr(owner, name)

    def wrapper(*args, **kwargs):
        seen[stage], began = args[0], time.perf_counter()
        density = getattr(getattr(args[0], "sampler", None), "density", None)
        before = density.evaluations if density else 0
        result = function(*args, **kwargs)
        spent[stage] += time.perf_counter() - began
        spent[stage, "evaluations"] += density.evaluations - before if density else 0
        return result

    setattr(owner, name, wrapper)


def gradient_seconds(run):
    """For each gradient, with all lanes and cores busy."""
    density, times = run.sampler.density, []
    rows = np.tile(run.run.state.position, (int(np.clip(3e6 / density.work, 2, 1000)), 1))
    for _ in range(3):
        began = time.perf_counter()
        density.evaluate(rows)
        times.append(time.perf_counter() - began)
    return min(times) / len(rows)


def profile(job, ess, repeats):
    runs = []
    for seed in range(1 + repeats):
        spent.clear()
        began = time.perf_counter()
        draws = ulam.sample(job.log_density, job.space, ess=ess, rng=seed, progress=False)
        runs.append((time.perf_counter() - began, spent.copy(), draws))
    (first, *_), (whole, times, draws) = runs[0], sorted(runs[1:], key=lambda run: run[0])[repeats // 2]
    each, summary = gradient_seconds(seen["sampling"]), draws.summary()
    times["gradients"] = min(times["sampling"], each * times["sampling", "evaluations"])
    times["transition"] = times["sampling"] - times["gradients"]
    times["other"] = whole - sum(times[stage] for stage in STAGES)
    columns = "".join(f"{1e3 * times[stage]:12.1f}" for stage in STAGES)
    ess = summary["ess_bulk"].min()
    shape = f"{each * 1e9:9.0f}{draws.stats['n_steps'].mean():7.1f}{draws.stats['lp'].size / ess:7.2f}"
    notes = f"{draws.engine} {' '.join(problem.kind for problem in draws.problems)}"
    return f"{job.name:18}{first - whole:8.2f}{1e3 * whole:9.1f}{columns}{shape}{ess / whole:10,.0f} {notes}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+")
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--ess", type=float, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    timed(choice, "trace_density", "tracing")
    timed(driver.Driver, "_tune", "warm-up")
    timed(driver.Driver, "_keep", "sampling")
    timed(driver, "_look", "diagnostics")
    print(f"{'':16}compile, s whole, ms{''.join(f'{x:>12}' for x in STAGES)}  ns/grad  steps draws/ESS   ESS/s")
    for folder in options.folders:
        for name in read_models(folder).MODELS:
            if not options.models or name in options.models:
                print(profile(Job(folder, name), options.ess, options.repeats), flush=True)
