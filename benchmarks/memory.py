"""The peak memory of a process that integrates with ever more evaluations."""

import subprocess
import sys

CODE = """
import resource, sys, time, numpy as np, ulam
f = lambda x: np.sum(x * x, axis=-1) < 1
options = {"default": {}, "MeanValue": {"method": ulam.MeanValue()}, "opaque": {}}[sys.argv[1]]
f = ulam.opaque(f, vectorized=True) if sys.argv[1] == "opaque" else f
began = time.perf_counter()
estimate = ulam.integrate(f, ulam.interval(0, 1, 3), rtol=0, max_evaluations=int(sys.argv[2]), rng=1, **options)
megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
print(f"{sys.argv[1]:10}{estimate.evaluations:14,}{megabytes:6.0f} MB{time.perf_counter() - began:7.1f} s  {estimate}")
"""

if __name__ == "__main__":
    for kind in ("default", "MeanValue", "opaque"):
        for evaluations in (10**6, 10**9):
            subprocess.run([sys.executable, "-c", CODE, kind, str(evaluations)], check=True)
