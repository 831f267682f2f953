"""`Distribution` beside SciPy's NumericalInversePolynomial: set-up, draws and u-error."""

import math
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
from laws import LAWS, u_error
from scipy.stats.sampling import NumericalInversePolynomial

import ulam

COUNT = 10**7
TIMED = {"normal": 0, "Cauchy": 0, "gamma, 10,000": 1e4, "Laplace": np.pi, "semicircle": 0}
COLD = {
    "ulam": "import ulam; ulam.Distribution(lambda x: -x * x / 2).icdf(0.3)",
    "SciPy": "import math, types; from scipy.stats.sampling import NumericalInversePolynomial as N; "
    "N(types.SimpleNamespace(pdf=lambda x: math.exp(-x * x / 2))).ppf(0.3)",
}


def seconds(work, *arguments, repeats=7, **options):
    def once():
        began = time.perf_counter()
        work(*arguments, **options)
        return time.perf_counter() - began

    return np.median([once() for _ in range(repeats)])


def own(name):
    law = ulam.Distribution(*LAWS[name][:2])
    law.icdf(0.3)  # It builds its table.
    return law


def theirs(name):
    """SciPy is told where the mass is, and is given the density scaled so that it does not overflow."""
    (log_density, domain, _), centre = LAWS[name], TIMED[name]
    top, (low, high) = log_density(centre), domain.limits
    density = SimpleNamespace(pdf=lambda x: math.exp(log_density(x) - top) if low < x < high else 0.0)
    with np.errstate(all="ignore"):
        return NumericalInversePolynomial(
            density, center=centre, domain=domain.limits, random_state=np.random.default_rng(0)
        )


def main():
    tails = np.geomspace(1e-14, 0.1, 1000)
    u = np.concatenate([np.random.default_rng(0).random(10**6), tails, 1 - tails])
    errors = {name: u_error(own(name), LAWS[name][2], u) for name in LAWS}
    print(f"largest u-error of {len(errors)} laws: {max(errors.values()):.1e}, for {max(errors, key=errors.get)}")
    print(f"{'ms':16}{'set-up':>8}{'SciPy':>8}{'draws':>8}{'SciPy':>8}{'ratio':>8}")
    for name in TIMED:
        times = [
            seconds(own, name),
            seconds(theirs, name),
            seconds(own(name).sample, COUNT, rng=0),
            seconds(theirs(name).rvs, COUNT),
        ]
        print(f"{name:16}", *(f"{1e3 * each:7.1f}" for each in times), f"{times[3] / times[2]:7.1f}")
    for name, code in COLD.items():
        taken = seconds(subprocess.run, [sys.executable, "-c", code], check=True, repeats=5)
        print(f"a new process, {name}: {taken:.2f} s")


if __name__ == "__main__":
    main()
