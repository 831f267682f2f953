"""How the time and the memory of `sample` grow with rows, dimensions and draws; and that new data leaks nothing."""

import resource
import time
import tracemalloc

import numpy as np

import ulam
from ulam.engine.lanes import native


def logistic(rows, columns, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) * rng.choice([-1, 1], (rows, 1))
    return lambda b: -b @ b / 2 - np.sum(np.logaddexp(0, x @ b))


def measure(name, log_density, size, ess):
    ulam.sample(log_density, ulam.real(size), ess=100, rng=0)
    began = time.perf_counter()
    ulam.sample(log_density, ulam.real(size), ess=ess, rng=1)
    seconds = time.perf_counter() - began
    tracemalloc.start()
    ulam.sample(log_density, ulam.real(size), ess=ess, rng=1)
    print(f"{name:22}{seconds:8.3f} s {tracemalloc.get_traced_memory()[1] / 2**20:8.1f} MB", flush=True)
    tracemalloc.stop()


if __name__ == "__main__":
    for rows in (3000, 30_000):
        measure(f"{rows:,} rows", logistic(rows, 5), 5, 2000)
    for size in (100, 1000):
        measure(f"{size:,} dimensions", lambda x: -np.sum(np.cosh(x)), size, 2000)
    for ess in (20_000, 200_000):
        measure(f"ess={ess:,}", logistic(100, 5), 5, ess)

    compiled, compile_module = [], native._compile
    native._compile = lambda *arguments: compiled.append(1) or compile_module(*arguments)
    for call in range(1001):
        ulam.sample(logistic(40, 3, call), ulam.real(3), ess=400, rng=call)
        if call in (0, 100, 1000):
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
            resident = int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize() >> 20  # noqa: SIM115
            print(f"after call {call + 1}: {len(compiled)} modules compiled, {resident} MB resident, peak {peak} MB")
