"""Input past each stated limit, in a new process that may take 2 GB: how long its refusal takes."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from scipy import sparse

import ulam
from ulam.io.expressions import formula


def normal(x):
    return -np.sum(x * x) / 2


def vast(value, *shape):
    """It takes no memory."""
    return np.broadcast_to(value, shape)


def reading(read, start, size):
    with tempfile.TemporaryDirectory() as folder:
        with (path := Path(folder, "input")).open("wb") as file:
            file.write(start)
            file.truncate(max(size, len(start)))
        read(path)


def walk(**options):
    model = ulam.StateSpace(
        lambda rng: rng.normal(), lambda rng, x, t: x + rng.normal(), lambda y, x, t: -((y - x) ** 2)
    )
    return ulam.particle_filter(model, np.zeros(options.pop("times", 3)), **options)


def ring(count):
    return ulam.MarkovChain(sparse.eye_array(count, k=1) + sparse.eye_array(count, k=1 - count))


def spins(count):
    return ulam.MarkovField.ising(np.zeros(count), [[0, 1]], 0.1)


CASES = {
    "numbers in a space": lambda: ulam.sample(normal, ulam.real(10**9)),
    "numbers in a start": lambda: ulam.sample(normal, vast(0.0, 10**9)),
    "numbers in an interval": lambda: ulam.integrate(normal, ulam.interval(0, 1, 10**5, 10**5)),
    "numbers of bounds": lambda: ulam.interval(np.zeros((5000, 1)), np.ones(5000)),
    "numbers in a simplex": lambda: ulam.sample(normal, ulam.simplex(10**9)),
    "whole numbers in a space": lambda: ulam.sample(normal, ulam.integers(2, 10**9)),
    "dimensions of a run": lambda: ulam.sample(normal, ulam.real(5 * 10**6)),
    "dimensions of an integral": lambda: ulam.integrate(normal, ulam.interval(0, 1, 10**5)),
    "dimensions without a gradient": lambda: ulam.sample(ulam.opaque(normal), ulam.real(501)),
    "dimensions of a fit": lambda: ulam.fit(normal, ulam.real(501)),
    "draws": lambda: ulam.sample(normal, ulam.real(2), draws=10**9),
    "ess": lambda: ulam.sample(normal, ulam.real(2), ess=1e12),
    "ess of an extension": lambda: ulam.sample(normal, ulam.real(), rng=1).extend(ess=1e12),
    "chains": lambda: ulam.sample(normal, ulam.real(2), chains=10**10),
    "draws of a field": lambda: ulam.sample(spins(1000), draws=10**9),
    "draws of a law": lambda: ulam.Distribution(normal).sample(10**11),
    "draws of an ECDF": lambda: ulam.ECDF([1, 2]).sample(10**11),
    "values of a law": lambda: ulam.Distribution(normal, ulam.integers(10**10)),
    "values of a whole number": lambda: ulam.sample(normal, ulam.integers(10**30, 2)),
    "entries of a Table": lambda: ulam.Table(vast(2.0**-30, 2**15, 2**15), ["a", "b"]),
    "entries of a field": lambda: ulam.MarkovField([10**9, 2], []),
    "variables of a field": lambda: ulam.MarkovField.ising(vast(0.0, 10**9), [[0, 1]], 0.1),
    "variables for tempering": lambda: ulam.log_z(spins(70_000), method=ulam.Gibbs()),
    "pixels": lambda: ulam.denoise(vast(np.uint8(1), 40_000, 40_000)),
    "pixels of an area": lambda: ulam.area(vast(True, 10**6, 10**6)),
    "particles": lambda: walk(particles=10**9),
    "smoothing": lambda: walk(particles=10**6, times=100).smooth(),
    "states of a dense chain": lambda: ulam.MarkovChain(vast(1e-5, 10**5, 10**5)),
    "states for mixing_time": lambda: ring(5000).mixing_time(0.1),
    "steps": lambda: ring(3).simulate(10**10, 0),
    "a table of text": lambda: reading(ulam.MarkovChain.read, b"1", 1 << 30),
    "a UAI file": lambda: reading(ulam.MarkovField.read, b"MARKOV", 1 << 30),
    "a UAI table": lambda: reading(ulam.MarkovField.read, b"MARKOV 2 99999 99999 1 2 0 1", 0),
    "an expression's length": lambda: formula("1+" * 9000 + "1"),
    "an expression's depth": lambda: formula("-" * 300 + "1"),
}


def refusal(name):
    resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
    began = time.perf_counter()
    try:
        CASES[name]()
    except ulam.InputError as error:
        return f"{time.perf_counter() - began:.2f} s  {error}"
    return "NOT REFUSED"


if __name__ == "__main__":
    if sys.argv[1:]:
        print(refusal(sys.argv[1]))
    for name in () if sys.argv[1:] else CASES:
        done = subprocess.run(
            [sys.executable, __file__, name], capture_output=True, text=True, timeout=300, check=False
        )
        print(f"{name:30} {done.stdout.strip() or 'FAILED: ' + done.stderr.strip()[-100:]}", flush=True)
