"""Time to a given true error, beside vegas and SciPy's qmc_quad.

Each peer is given the fewest points, in doublings, at which its root-mean-square error over the seeds meets the target,
so it pays nothing for finding when to stop. ulam is given `rtol`, halved until the same holds.
"""

import argparse
import math
import time

import numpy as np
import vegas
from integrands import cases
from scipy import integrate, stats

import ulam

SEEDS = range(5)


def with_ulam(case, rtol, seed):
    return ulam.integrate(case.f, ulam.interval(0, 1, case.size), rtol=rtol, rng=seed).value


def with_vegas(case, points, seed):
    integrator = vegas.Integrator([[0, 1]] * case.size, ran_array_generator=np.random.default_rng(seed).random)
    f = vegas.lbatchintegrand(case.f)
    integrator(f, nitn=5, neval=min(points // 16, 100_000))
    return integrator(f, nitn=2, neval=points // 3).mean


def with_qmc_quad(case, points, seed):
    def f(x):  # In blocks that fit the cache, which is about twice as fast.
        rows = x.T.reshape(-1, case.size)
        return np.concatenate([case.f(rows[k : k + 8192]) for k in range(0, len(rows), 8192)]).reshape(x.shape[1:])

    engine = stats.qmc.Sobol(case.size, rng=seed)
    return integrate.qmc_quad(f, np.zeros(case.size), np.ones(case.size), n_points=points // 8, qrng=engine).integral


def measure(run, case, setting):
    """The median time, and the root-mean-square relative error. Long runs get only three seeds."""
    seconds, errors = [], []
    for seed in SEEDS:
        began = time.perf_counter()
        errors.append(run(case, setting, seed) / case.truth - 1)
        seconds.append(time.perf_counter() - began)
        if len(seconds) >= 3 and sum(seconds) > 1:
            break
    return np.median(seconds), math.sqrt(np.mean(np.square(errors)))


def peer_times(run, case, targets, patience):
    """For each target, the time, and whether it was reached. If not, the time is that of the longest run."""
    times, points = {}, 512
    while len(times) < len(targets):
        seconds, error = measure(run, case, points)
        times |= {target: (seconds, True) for target in targets if target not in times and error <= target}
        if seconds > patience:
            return {target: times.get(target, (seconds, False)) for target in targets}
        points *= 2
    return times


def own_time(case, target):
    with_ulam(case, target, 0)  # It compiles.
    rtol = target
    while (found := measure(with_ulam, case, rtol))[1] > target:
        rtol /= 2
    return found[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--targets", type=float, nargs="+", default=[1e-3, 1e-4, 1e-5])
    parser.add_argument("--patience", type=float, default=1.0, help="seconds a run, after which a peer is given up")
    parser.add_argument("--problems", type=int, default=1, help="the seed of the integrands' coefficients")
    options = parser.parse_args()
    ratios = {target: [] for target in options.targets}
    print(f"{'ms: ulam, vegas, qmc_quad; ratio':34}", *(f"{target:<38g}" for target in ratios))
    for case in cases(options.problems):
        peers = [peer_times(run, case, options.targets, options.patience) for run in (with_vegas, with_qmc_quad)]
        cells = []
        for target, column in ratios.items():
            own, theirs = own_time(case, target), [peer[target] for peer in peers]
            best, was_reached = min(theirs, key=lambda pair: (not pair[1], pair[0]))
            column.append(best / own)
            times = " ".join(f"{'' if reached else '>'}{1e3 * seconds:.1f}".rjust(8) for seconds, reached in theirs)
            cells.append(f"{1e3 * own:8.1f} {times} {'' if was_reached else '>'}{best / own:.1f}".ljust(38))
        print(f"{case.name:14}{case.size:3}".ljust(28), *cells, flush=True)
    print("geometric mean".ljust(28), *(f"{stats.gmean(column):30.1f}".ljust(38) for column in ratios.values()))


if __name__ == "__main__":
    main()
