"""Time to an error of 0.05 in log Z, beside dynesty and nautilus; and calls, when the density is opaque.

dynesty's time goes as one over its error squared, so it is run with few live points and scaled. nautilus reports no
error: it is asked for the 400 effective points that 0.05 takes, with the fewest live points at which it is right.
"""

import argparse
import math
import statistics
import time

import dynesty
import nautilus
from evidences import cases

import ulam

ERROR = 0.05


def timed(work):
    began = time.perf_counter()
    result = work()
    return time.perf_counter() - began, result


def with_dynesty(case, patience):
    def run():
        sampler.run_nested(dlogz=0.5, print_progress=False, maxcall=int(patience * 3e4))
        return sampler.results

    live = max(100, 5 * case.size)
    sampler = dynesty.NestedSampler(case.log_density, lambda u: (2 * u - 1) * case.reach, case.size, nlive=live)
    seconds, results = timed(run)
    if results.ncall.sum() >= patience * 3e4:
        return math.inf
    return seconds * results.information[-1] / live / ERROR**2


def with_nautilus(case, patience):
    """Seconds, calls, and whether it got there. If not, the figures are those of its longest run."""
    for live in (200, 500, 2000):
        if live < 10 * case.size:
            continue
        sampler = nautilus.Sampler(
            lambda u: (2 * u - 1) * case.reach, case.log_density, case.size, live, n_networks=1, vectorized=True, seed=0
        )
        seconds, is_finished = timed(
            lambda sampler=sampler: sampler.run(n_eff=ERROR**-2, f_live=0.05, timeout=patience)
        )
        if not is_finished:
            break
        if abs(sampler.log_z + case.size * math.log(2 * case.reach) - case.log_z) < 3 * ERROR:
            return seconds, sampler.n_like, True
    return seconds, sampler.n_like, False


def with_ulam(case, log_density):
    """The time of a first call, and the median time and calls of five more."""
    runs = [timed(lambda seed=seed: ulam.log_z(log_density, case.space, atol=ERROR, rng=seed)) for seed in range(6)]
    return runs[0][0], statistics.median(s for s, _ in runs[1:]), statistics.median(z.evaluations for _, z in runs[1:])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only the cases whose names hold one of these")
    parser.add_argument("--patience", type=float, default=120, help="seconds a run, after which a peer is given up")
    options = parser.parse_args()
    for case in cases():
        if options.names and not any(name in case.name for name in options.names):
            continue
        first, own, _ = with_ulam(case, case.log_density)
        _, _, calls = with_ulam(case, ulam.opaque(case.log_density, vectorized=True))
        scaled, (seconds, their_calls, is_right) = (
            with_dynesty(case, options.patience),
            with_nautilus(case, options.patience),
        )
        bound = "" if is_right else ">"
        print(
            f"{case.name}: ulam {own:.3f} s (first {first:.1f}), dynesty {scaled:.0f}, nautilus {bound}{seconds:.1f}:",
            f"{min(scaled, seconds) / own:.0f} times;",
            f"calls {calls:,} and {bound}{their_calls:,}: {calls / their_calls:.2f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
