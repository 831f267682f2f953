"""Whatever befalls a run, the message is clear and no saved draw is lost. See `test_checkpoints` too."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr

import ulam

pytestmark = pytest.mark.filterwarnings("ignore::ulam.ReliabilityWarning")
SAVED = Path(__file__).with_name("saved")


def normal(x):
    return -x @ x / 2


def run(function=normal, **options):
    return ulam.sample(function, ulam.real(2), rng=1, **options)


@pytest.mark.parametrize(
    ("name", "shape", "total", "mean"),
    [
        ("nuts", (4, 20, 2), 450.0897276607395, 5.626121595759244),
        ("weighted", (2, 20), 0.00783501432018019, 0.024654660062805853),
        ("field", (2, 20, 3), 43, 1.075),
    ],
)
def test_files_of_the_first_format_open_whole(name, shape, total, mean):
    """Never write these files again: every later release must open them as they are."""
    draws = ulam.load(SAVED / f"{name}.nc")
    assert draws["x"].shape == shape
    assert (draws["x"].sum(), draws.expect(lambda x: np.sum(x)).value) == pytest.approx((total, mean))
    assert "low_ess" in dict(draws.problems)


def test_a_checkpoint_of_the_first_format_is_carried_on(tmp_path):
    def log_density(scale, x):
        return 2 * np.log(scale) - scale - np.sum((x - scale) ** 2) / 2, {"total": x.sum()}

    path, space = shutil.copy(SAVED / "nuts.nc", tmp_path), {"scale": ulam.positive(), "x": ulam.real(2)}
    longer = ulam.sample(log_density, space, draws=30, checkpoint=path)
    np.testing.assert_array_equal(longer["total"][:, :20], ulam.load(SAVED / "nuts.nc")["total"])


@pytest.mark.parametrize("padding", [b"", b"\n", bytes(4096)], ids=len)
def test_one_changed_bit_is_noticed_and_the_file_left_alone(padding, tmp_path):
    (draws := run(draws=50)).save(path := tmp_path / "run.nc")
    content = bytearray(path.read_bytes() + padding)
    content[content.index(draws["x"][3, 7].tobytes())] ^= 1
    path.write_bytes(content)
    for act in (ulam.load, lambda path: run(checkpoint=path)):
        with pytest.raises(ulam.InputError, match="damaged"):
            act(path)
    assert path.read_bytes() == content


def test_a_file_that_other_tools_have_added_to_still_opens(tmp_path):
    (draws := run(draws=50)).save(path := tmp_path / "run.nc")
    with h5py.File(path, "r+") as file:
        file.attrs["note"] = 1
    assert str(ulam.load(path)) == str(draws)
    xr.Dataset({"y": ("n", [1.0])}).to_netcdf(path, mode="a", group="observed_data", engine="h5netcdf")
    assert str(ulam.load(path)) == str(draws)


def test_a_second_run_on_a_checkpoint_is_refused(tmp_path):
    path, refusals = tmp_path / "run.nc", []

    def log_density(x):
        if not refusals:
            with pytest.raises(ulam.InputError, match="Another run is using") as caught:
                run(checkpoint=path)
            refusals.append(caught)
        return normal(x)

    draws = run(ulam.opaque(log_density), ess=200, checkpoint=path)
    assert refusals
    assert list(tmp_path.iterdir()) == [path]
    assert str(ulam.load(path)) == str(draws)


@pytest.mark.parametrize("inside", ["fsync", "to_netcdf"])
def test_ctrl_c_while_the_last_checkpoint_is_written_loses_nothing(inside, tmp_path, monkeypatch):
    path, owner = tmp_path / "run.nc", os if inside == "fsync" else xr.DataTree
    original = getattr(owner, inside)

    def interrupted(*arguments, **options):
        if path.exists():
            signal.raise_signal(signal.SIGINT)
        return original(*arguments, **options)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(owner, inside, interrupted)
        patch.setattr("ulam.runs.checkpoint._LEAST_SECONDS", np.inf)
        run(checkpoint=path)
    assert str(ulam.load(path)) == str(run())


FORKS = """
import multiprocessing, numpy as np, ulam

def total(power):
    return ulam.sample(lambda x: -np.sum(x**power), ulam.real(2), rng=1)["x"].sum()

def on_xla(_):
    try:
        ulam.sample(lambda x: -np.sort(x) @ np.sort(x), ulam.real(2), draws=300, rng=1)
    except ulam.InputError as error:
        return str(error)

def in_child(function, argument):
    with multiprocessing.get_context("fork").Pool(1) as pool:
        return pool.apply_async(function, [argument]).get(120)

total(2)
assert in_child(total, 4) == total(4)
assert in_child(on_xla, 0) is None
assert on_xla(0) is None
assert in_child(total, 6) == total(6)
assert "spawn" in in_child(on_xla, 0)
"""


def test_a_fork_after_use_works_or_says_why_not():
    done = subprocess.run([sys.executable, "-c", FORKS], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_extending_old_draws_leaves_a_longer_checkpoint_alone(tmp_path):
    old = run(checkpoint=(path := tmp_path / "run.nc"))
    longer = run(checkpoint=path, ess=20_000)
    assert old.extend(ess=4000)["x"].size < longer["x"].size == ulam.load(path)["x"].size
