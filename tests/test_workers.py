"""Workers change the time that a run takes, and nothing else."""

import multiprocessing
import os
import shutil
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import ulam

centre = np.zeros(2)


def log_density(x):
    return -np.sum((x - centre) ** 2) / 2, os.getpid()


def run(function=log_density, **options):
    return ulam.sample(ulam.opaque(function), ulam.real(2), **{"draws": 40, "rng": 1} | options)


@pytest.fixture(scope="module")
def alone():
    return run()


def assert_same(draws, alone):
    np.testing.assert_array_equal(draws["x"], alone["x"])
    assert draws.evaluations == alone.evaluations


def test_processes(alone):
    draws = run(workers=2)
    assert_same(draws, alone)
    assert set(alone.blobs["blob_0"].flat) == {os.getpid()}
    assert os.getpid() not in draws.blobs["blob_0"]
    assert not multiprocessing.active_children()


@pytest.mark.parametrize(
    "make",
    [lambda: ThreadPoolExecutor(3), lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn"))],
    ids=["threads", "processes"],
)
def test_any_executor(make, alone):
    with make() as executor:
        assert_same(run(workers=executor), alone)
        assert executor.submit(abs, -1).result() == 1


def test_dask(alone):
    from distributed import Client, LocalCluster

    with LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster, Client(cluster) as client:
        draws = run(workers=client.get_executor())
    assert_same(draws, alone)
    assert os.getpid() not in draws.blobs["blob_0"]


MPI_SCRIPT = """
import sys
import numpy as np
from mpi4py import MPI
from mpi4py.futures import MPIPoolExecutor
import ulam

def log_density(x):
    from mpi4py import MPI
    return -np.sum(x**2) / 2, MPI.COMM_WORLD.rank

if __name__ == "__main__":
    with MPIPoolExecutor() as pool:
        ulam.sample(ulam.opaque(log_density), ulam.real(2), draws=40, rng=1, workers=pool).save(sys.argv[1])
"""


@pytest.mark.skipif(not shutil.which("mpirun"), reason="MPI is not installed")
def test_mpi(alone, tmp_path):
    (tmp_path / "fit.py").write_text(MPI_SCRIPT)
    allowances = {"OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1"}
    allowances |= {"OMPI_MCA_rmaps_base_oversubscribe": "1", "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe"}
    command = ["mpirun", "-n", "3", sys.executable, "-m", "mpi4py.futures", "fit.py", "run.nc"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | allowances, check=True, timeout=200)
    draws = ulam.load(tmp_path / "run.nc")
    assert_same(draws, alone)
    assert set(draws.blobs["blob_0"].flat) <= {1, 2}


class Counted:
    """Data that leaves a mark each time that it arrives somewhere."""

    def __init__(self, marks):
        self.marks = marks

    def __setstate__(self, state):
        self.marks = state["marks"]
        with self.marks.open("a") as file:
            file.write(f"{os.getpid()}\n")


def test_lambdas_work_data_is_sent_once_and_threads_are_shared_out(tmp_path):
    data = Counted(tmp_path / "marks")
    draws = run(lambda x, _: (-x @ x, os.environ.get("OPENBLAS_NUM_THREADS", "")), args=(data,), workers=2)
    marks = data.marks.read_text().split()
    assert 1 <= len(marks) == len(set(marks)) <= 2
    assert {int(count) for count in draws.blobs["blob_0"].flat} <= set(range(1, max(1, os.cpu_count() // 2) + 1))


def test_workers_see_data_that_was_set_after_the_import(tmp_path, monkeypatch, assert_right):
    (tmp_path / "my_model.py").write_text("centre = 0\ndef log_density(x):\n    return -(x - centre) @ (x - centre)\n")
    monkeypatch.syspath_prepend(tmp_path)
    import my_model

    my_model.centre = 5
    assert_right(run(my_model.log_density, workers=2).expect(lambda x: x), 5, 0.1)


def test_a_setting_that_workers_lack_is_refused(monkeypatch):
    monkeypatch.setattr(time, "centre", 5, raising=False)
    with pytest.raises(ulam.InputError, match="on the workers"):
        run(lambda x: -np.sum((x - getattr(time, "centre", 0)) ** 2), workers=2)


@pytest.mark.parametrize("options", [{}, {"gradient": lambda x: -x}], ids=["values", "gradient"])
def test_the_function_never_runs_in_parallel_unasked(options):
    threads = set()

    def function(x):
        threads.add(threading.get_ident())
        return -x @ x / 2

    ulam.sample(ulam.opaque(function, **options), ulam.real(2), chains=40, draws=50, rng=1)
    assert threads == {threading.get_ident()}


def test_an_exception_on_a_worker_keeps_its_type_and_gains_the_point():
    with pytest.raises(ZeroDivisionError) as caught:
        run(lambda x: -x @ x if x[0] < 2.5 else 1 / 0, workers=2, draws=1000)
    assert caught.value.__notes__[0].startswith("ulam called log_density at x=")


def test_a_dead_worker_is_named_and_the_checkpoint_carries_on(tmp_path):
    flag, path = tmp_path / "flag", tmp_path / "run.nc"

    def fragile(x):
        if x[0] > 2.8 and flag.exists():
            os._exit(1)
        return -x @ x / 2

    with pytest.warns(ulam.ReliabilityWarning):
        run(fragile, checkpoint=path, max_seconds=1e-9, draws=300)
    flag.touch()
    with pytest.raises(ulam.WorkerError, match="A worker died"):
        run(fragile, checkpoint=path, draws=300, workers=2)
    flag.unlink()
    assert_same(run(fragile, checkpoint=path, draws=300), run(fragile, draws=300))


def test_what_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(ulam.InputError, match="picklable"):
        run(lambda x: -x @ x + lock.locked(), workers=2)
