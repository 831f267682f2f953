"""Time a new process from its start to a printed summary of the eight schools, for ulam and for NumPyro."""

import statistics
import subprocess
import sys
import time
from pathlib import Path

MODEL = Path(__file__).parent.parent / "examples" / "eight_schools.py"

NUMPYRO = """
import numpyro
numpyro.set_host_device_count({devices})
import jax, numpy as np, numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

y, s = np.array([28., 8, -3, 7, -1, 1, 18, 12]), np.array([15., 10, 16, 11, 9, 11, 10, 18])

def model():
    mu, tau = numpyro.sample("mu", dist.Normal(0, 5)), numpyro.sample("tau", dist.HalfCauchy(5))
    z = numpyro.sample("z", dist.Normal().expand([8]))
    numpyro.sample("y", dist.Normal(mu + tau * z, s), obs=y)

mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=4000 // {devices}, num_chains={devices}, progress_bar=False)
mcmc.run(jax.random.PRNGKey(1))
mcmc.print_summary()
"""

COMMANDS = {
    "ulam sample": ["-m", "ulam", "sample", str(MODEL), "--seed", "1"],
    "ulam from Python": [str(MODEL)],
    "NumPyro, 1 chain": ["-c", NUMPYRO.format(devices=1)],
    "NumPyro, 4 chains": ["-c", NUMPYRO.format(devices=4)],
}


def seconds(arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


if __name__ == "__main__":
    rounds = [[seconds(arguments) for arguments in COMMANDS.values()] for _ in range(5)]
    medians = dict(zip(COMMANDS, map(statistics.median, zip(*rounds))))
    peer = min(value for name, value in medians.items() if name.startswith("NumPyro"))
    for name, value in medians.items():
        print(f"{name:20}{value:6.2f} s {value / peer:6.2f} of the faster NumPyro")
