"""Two checks on a density that takes its time: the gain from two workers, and resuming after SIGKILL."""

import random
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import ulam

SPACE = ulam.real(4)


def log_density(x, seconds):
    """It keeps a core busy for that long."""
    began = time.thread_time()
    while time.thread_time() - began < seconds:
        pass
    return -(x[0] ** 2 + (x[1] - x[0] ** 2 / 2) ** 2 + x[2:] @ x[2:]) / 2, x.sum()


def sample(seconds, **options):
    return ulam.sample(ulam.opaque(log_density), SPACE, args=(seconds,), rng=1, progress=False, **options)


def workers():
    from distributed import Client, LocalCluster

    def timed(name, workers):
        began = time.perf_counter()
        draws = sample(0.02, workers=workers)
        seconds = time.perf_counter() - began
        print(f"{name}: {seconds:.1f} s for {draws.evaluations:,} calls; same draws: {same(draws, quick)}", flush=True)
        return seconds

    quick = sample(0)
    print(f"two workers are {timed('no workers', None) / timed('two processes', 2):.2f} times as fast")
    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        timed("Dask", client.get_executor())


def same(draws, other):
    return np.array_equal(draws["x"], other["x"]) and np.array_equal(draws.blobs["blob_0"], other.blobs["blob_0"])


def kills():
    """Each run is killed once, at a random moment after its first checkpoint, and then run again."""
    unbroken, moments, seconds = sample(0), random.Random(0), 0.006
    with tempfile.TemporaryDirectory() as folder:
        for k in range(20):
            path, moment = Path(folder) / f"{k}.nc", moments.uniform(0, unbroken.evaluations * seconds)
            with subprocess.Popen([sys.executable, __file__, "run", str(seconds), path]) as process:
                while not path.exists():
                    time.sleep(0.01)
                time.sleep(moment)
                process.kill()
            with warnings.catch_warnings(action="ignore", category=ulam.ReliabilityWarning):
                saved = ulam.load(path).evaluations
            resumed = sample(0, checkpoint=path)
            print(f"killed after {moment:4.1f} s with {saved:5,} calls saved; same draws: {same(resumed, unbroken)}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["run"]:
        sample(float(sys.argv[2]), checkpoint=sys.argv[3])
    else:
        for part in sys.argv[1:] or ("workers", "kills"):
            {"workers": workers, "kills": kills}[part]()
