"""How often the 95% intervals of `integrate` hold the truth, and how often a run carries a problem."""

import argparse
import warnings

import numpy as np
from integrands import cases

import ulam


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--rtol", type=float, default=1e-3)
    parser.add_argument("--problems", type=int, default=1, help="the seed of the integrands' coefficients")
    options = parser.parse_args()
    warnings.simplefilter("ignore", ulam.ReliabilityWarning)
    covered, flagged = [], {True: [], False: []}
    for case in cases(options.problems):
        space = ulam.interval(0, 1, case.size)
        runs = [ulam.integrate(case.f, space, rtol=options.rtol, rng=seed) for seed in range(options.seeds)]
        quiet = [run for run in runs if not run.problems]
        holds = [run.interval()[0] <= case.truth <= run.interval()[1] for run in quiet]
        worst = max(abs(run.value - case.truth) / run.error for run in quiet)
        covered += holds
        flagged[case.is_smooth] += [bool(run.problems) for run in runs]
        row = f"{case.name:14}{case.size:3} {np.mean(holds):7.1%}"
        print(f"{row}, at worst {worst:.1f} errors; {len(runs) - len(quiet)} flagged")
    smooth, others = np.mean(flagged[True]), np.mean(flagged[False])
    print(f"covered {np.mean(covered):.1%}; flagged {smooth:.1%} of the smooth, {others:.1%} of the others")


if __name__ == "__main__":
    main()
