"""How often the 95% interval of `log_z` holds the truth."""

import argparse
import warnings

import numpy as np
from evidences import cases

import ulam

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("names", nargs="*", help="only the cases whose names hold one of these")
parser.add_argument("--seeds", type=int, default=100)
parser.add_argument("--opaque", action="store_true")
options = parser.parse_args()
warnings.simplefilter("ignore", ulam.ReliabilityWarning)
for case in cases():
    if options.names and not any(name in case.name for name in options.names):
        continue
    log_density = ulam.opaque(case.log_density, vectorized=True) if options.opaque else case.log_density
    runs = [ulam.log_z(log_density, case.space, rng=seed) for seed in range(options.seeds)]
    share = np.mean([low < case.log_z < high for low, high in (run.interval() for run in runs)])
    scores = np.array([(run.value - case.log_z) / run.error for run in runs])
    print(
        f"{case.name}: {share:.0%};",
        f"errors off {scores.mean():.2f} ± {scores.std():.2f}, at most {abs(scores).max():.1f};",
        f"{sum(bool(run.problems) for run in runs)} with problems",
        flush=True,
    )
