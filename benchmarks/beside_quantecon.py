"""Stationary laws and simulation beside QuantEcon and deeptime, and sparse chains of a million states."""

import resource
import subprocess
import sys
import time
import timeit

import chains
import numpy as np

import ulam


def best_time(call, repeat=5):
    call()
    return min(timeit.repeat(call, number=1, repeat=repeat))


def dense():
    import quantecon
    from deeptime.markov.tools import analysis

    matrix, law = chains.nearly_apart(2000, 8, np.random.default_rng(0))
    for name, solve in {
        "ulam": lambda: ulam.MarkovChain(matrix).stationary(),
        "QuantEcon": lambda: quantecon.gth_solve(matrix),
        "deeptime": lambda: analysis.stationary_distribution(matrix),
    }.items():
        print(
            f"{name}: {best_time(solve, 3):.3f} s, worst relative error {abs(solve() / law - 1).max():.1e}", flush=True
        )


def simulation(steps):
    import quantecon

    rng = np.random.default_rng(0)
    matrices = {f"{n:,} dense": rng.dirichlet(np.ones(n), n) for n in (3, 100, 1000)}
    for name, matrix in (matrices | {"10,000 sparse": chains.random_graph(10_000, rng)[0]}).items():
        own = best_time(lambda m=matrix: ulam.MarkovChain(m).simulate(steps, 0, rng=1), 3)
        peer = best_time(lambda m=matrix: quantecon.MarkovChain(m).simulate(steps, 0, random_state=rng), 2)
        print(
            f"{name}: ulam {own / steps * 1e9:.1f} ns, QuantEcon {peer / steps * 1e9:.1f}: {peer / own:.1f} times",
            flush=True,
        )


def large(name):
    rng = np.random.default_rng(0)
    matrix, law = chains.whirling_grid(1000, rng) if name == "grid" else chains.random_graph(10**6, rng)
    began = time.perf_counter()
    error = abs(ulam.MarkovChain(matrix).stationary() / law - 1).max()
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{name}: {time.perf_counter() - began:.1f} s, {memory:,} MB in all, worst relative error {error:.1e}")


if __name__ == "__main__" and sys.argv[1:]:
    large(sys.argv[1])
elif __name__ == "__main__":
    for kind in ("grid", "graph"):
        subprocess.run([sys.executable, __file__, kind], check=True)
    dense()
    for steps in (10**7, 10**6):
        print(f"{steps:,} steps")
        simulation(steps)
