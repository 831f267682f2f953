"""Saved runs open whole, and interrupted ones carry on to the very draws of an unbroken run."""

import errno
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import numpy as np
import pytest
import xarray as xr

import ulam
from ulam.mcmc import driver
from ulam.runs import checkpoint

pytestmark = pytest.mark.filterwarnings("ignore::ulam.ReliabilityWarning")

SPACE = {"a": ulam.real(2), "b": ulam.positive(), "angle": ulam.circle()}
centre = np.zeros(2)


def log_density(a, b, angle):
    ridge = a[1] - centre[1] - (a[0] - centre[0]) ** 2 / 2
    return -((a[0] - centre[0]) ** 2) / 2 - ridge**2 + 2 * np.log(b) - b + np.cos(angle), {"ridge": ridge}


def step(rng, x):
    return {"a": x["a"] + rng.normal(size=2), "b": x["b"] + rng.normal(), "angle": x["angle"] + rng.normal()}


def stairs(a, b, angle):
    return -np.floor(abs(a)).sum() - b


KINDS = {
    "NUTS": (log_density, {}),
    "NUTS, thinned": (log_density, {"draws": 50, "thin": 3, "warmup": 70}),
    "Ensemble": (ulam.opaque(log_density), {"ess": 500}),
    "Metropolis": (log_density, {"method": ulam.Metropolis(), "draws": 300}),
    "Hastings": (log_density, {"method": ulam.MetropolisHastings(step), "draws": 300}),
    "from NUTS to Ensemble": (stairs, {}),
}


def run(function=log_density, **options):
    return ulam.sample(function, SPACE, **{"rng": 1} | options)


def assert_same(got, wanted):
    xr.testing.assert_identical(got.to_datatree(), wanted.to_datatree())
    assert str(got) == str(wanted)


@pytest.mark.parametrize("kind", KINDS)
def test_save_and_load(kind, tmp_path):
    draws = run(KINDS[kind][0], **KINDS[kind][1])
    draws.save(tmp_path / "run.nc")
    loaded = ulam.load(str(tmp_path / "run.nc"))
    assert_same(loaded, draws)
    assert (loaded.engine, loaded.problems, loaded.evaluations) == (draws.engine, draws.problems, draws.evaluations)
    assert loaded.method in (draws.method, "MetropolisHastings")
    assert loaded.expect(lambda b: b).value == draws.expect(lambda b: b).value
    assert [path.name for path in tmp_path.iterdir()] == ["run.nc"]


def test_arviz_opens_the_file(tmp_path):
    import arviz_stats

    draws = run()
    draws.save(tmp_path / "run.nc")
    with xr.open_datatree(tmp_path / "run.nc") as tree:
        assert tree.attrs["ulam_format"] == 1
        assert arviz_stats.ess(tree)["b"].item() == pytest.approx(draws.summary()["ess_bulk"]["b"], rel=1e-4)
        assert tree["sample_stats"]["diverging"].dtype == bool


@pytest.mark.parametrize("kind", KINDS)
def test_a_run_stopped_again_and_again_ends_as_an_unbroken_one(kind, tmp_path, monkeypatch):
    function, options = KINDS[kind]
    unbroken, advance, stops = run(function, **options), driver.Driver._advance, 0

    def a_little(self, most):
        nonlocal left
        if not left:
            raise KeyboardInterrupt
        state, chunk = advance(self, min(most, left))
        left -= chunk.positions.shape[1]
        return state, chunk

    monkeypatch.setattr(driver.Driver, "_advance", a_little)
    while True:
        left = 5 + 2 * stops**2
        with suppress(KeyboardInterrupt):  # Between two methods there is nothing to return.
            draws = run(function, checkpoint=tmp_path / "run.nc", **options | {"rng": None if stops else 1})
            if "interrupted" not in dict(draws.problems):
                break
        stops += 1
    assert stops > 4
    assert_same(draws, unbroken)
    assert_same(run(function, checkpoint=tmp_path / "run.nc", **options), unbroken)


SCRIPT = """
import sys, time, ulam

def log_density(x):
    time.sleep(float(sys.argv[2]))
    return -x @ x / 2

ulam.sample(ulam.opaque(log_density), ulam.real(2), rng=1, checkpoint=sys.argv[1])
"""


def test_a_killed_process(tmp_path):
    path = tmp_path / "run.nc"
    with subprocess.Popen([sys.executable, "-c", SCRIPT, path, "0.01"]) as process:
        while not path.exists():
            assert process.poll() is None
            time.sleep(0.05)
        time.sleep(1.5)
        process.kill()
    assert ulam.load(path).problems[0].kind == "unfinished"
    resumed, unbroken = (
        ulam.sample(ulam.opaque(lambda x: -x @ x / 2), ulam.real(2), rng=1, checkpoint=file) for file in (path, None)
    )
    assert_same(resumed, unbroken)


@pytest.mark.parametrize("gradient", [None, lambda x: -x], ids=["Ensemble", "NUTS"])
def test_ctrl_c_keeps_the_draws_even_if_the_function_swallows_it(gradient, monkeypatch):
    monkeypatch.setattr(driver, "_CHUNK_SECONDS", 0)
    calls = []

    def swallows(x):
        calls.append(x)
        try:
            if len(calls) == 10_000:
                signal.raise_signal(signal.SIGINT)
            return -x @ x / 2
        except BaseException:
            return -np.inf

    function = ulam.opaque(swallows, gradient=gradient)
    draws = ulam.sample(function, ulam.real(2), ess=30_000, rng=1)
    assert draws.problems[0].kind == "interrupted"
    assert draws["x"].shape[1] > 20
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    longer = draws.extend(ess=30_000)
    np.testing.assert_array_equal(longer["x"], ulam.sample(function, ulam.real(2), ess=30_000, rng=1)["x"])


def test_a_larger_goal_carries_on_a_saved_run(tmp_path):
    short = run()
    short.save(tmp_path / "run.nc")
    longer = run(ess=6000, checkpoint=tmp_path / "run.nc")
    assert longer.summary()["ess_bulk"].min() >= 6000
    np.testing.assert_array_equal(longer["b"][:, : short["b"].shape[1]], short["b"])


@pytest.mark.parametrize("wrap", [lambda f: f, ulam.opaque], ids=["traced", "opaque"])
@pytest.mark.parametrize("change", [{"mean": 1e-4}, {"wall": 5.0}, {"wall": 0.9}], ids=str)
def test_a_changed_density_is_refused(wrap, change, tmp_path):
    def model(x, mean=0.0, wall=1.0):
        return -np.sum((x - mean) ** 2) if x.sum() < wall else -np.inf

    path = tmp_path / "run.nc"
    ulam.sample(wrap(model), ulam.real(2), rng=1, checkpoint=path)
    before = path.read_bytes()
    with pytest.raises(ulam.InputError, match="density or its data has changed"):
        ulam.sample(wrap(model), ulam.real(2), rng=1, checkpoint=path, kwargs=change)
    assert path.read_bytes() == before


@pytest.mark.parametrize(
    "change",
    [{"rng": 2}, {"chains": 4}, {"thin": 2}, {"warmup": 9}, {"method": ulam.Ensemble()}, {"draws": 5}],
    ids=str,
)
def test_other_options_are_refused(change, tmp_path):
    run(checkpoint=tmp_path / "run.nc")
    with pytest.raises(ulam.InputError, match=next(iter(change))):
        run(checkpoint=tmp_path / "run.nc", **change)


def test_a_changed_proposal_or_blob_is_refused(tmp_path):
    run(method=ulam.MetropolisHastings(step), draws=50, checkpoint=tmp_path / "a.nc")
    with pytest.raises(ulam.InputError, match="log_q has changed"):
        run(method=ulam.MetropolisHastings(step, lambda to, origin: to["b"]), draws=50, checkpoint=tmp_path / "a.nc")
    function, options = ulam.opaque(lambda x, unit: (-x * x, unit * x)), {"rng": 1, "checkpoint": tmp_path / "b.nc"}
    ulam.sample(function, 0.0, args=(1,), **options)
    with pytest.raises(ulam.InputError, match="has changed"):
        ulam.sample(function, 0.0, args=(100,), **options)


def test_the_starts_are_not_needed_again(tmp_path):
    def walled(x):
        return -x @ x if x[0] >= 0 else -np.inf

    first = ulam.sample(walled, ulam.real(2), init=np.eye(2)[np.arange(24) % 2], rng=1, checkpoint=tmp_path / "run.nc")
    assert_same(ulam.sample(walled, ulam.real(2), checkpoint=tmp_path / "run.nc"), first)


def test_another_file_is_never_overwritten(tmp_path):
    run().save(tmp_path / "whole.nc")
    (tmp_path / "cut.nc").write_bytes((tmp_path / "whole.nc").read_bytes()[:9000])
    (tmp_path / "notes.txt").write_text("my notes")
    xr.Dataset({"x": ("n", [1.0])}).to_netcdf(tmp_path / "other.nc", engine="h5netcdf")
    xr.Dataset(attrs={"ulam_format": 2}).to_netcdf(tmp_path / "newer.nc", engine="h5netcdf")
    causes = {"cut.nc": "not a whole", "notes.txt": "not a whole", "other.nc": "some other", "newer.nc": "Upgrade"}
    for name, cause in causes.items():
        before = (tmp_path / name).read_bytes()
        for act in (ulam.load, lambda path: run(checkpoint=path)):
            with pytest.raises(ulam.InputError, match=cause):
                act(tmp_path / name)
        assert (tmp_path / name).read_bytes() == before
    for path in (tmp_path, tmp_path / "missing" / "run.nc", 3):
        with pytest.raises(ulam.InputError, match="checkpoint must"):
            run(checkpoint=path)


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    path, writes = tmp_path / "run.nc", []

    def fills_up(descriptor):
        writes.append(descriptor)
        if len(writes) > 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        patch.setattr(checkpoint, "_LEAST_SECONDS", 0)
        patch.setattr(checkpoint, "_WORK_A_WRITE", 0)
        with pytest.raises(OSError, match=r"No space left on device\. The file that was there is unchanged"):
            run(checkpoint=path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same(run(checkpoint=path), run())


def test_blobs_of_text_are_saved_and_other_objects_are_refused(tmp_path):
    draws = ulam.sample(lambda x: (-x * x, "süd" if x < 0 else "north"), 0.0, rng=1)
    draws.save(tmp_path / "run.nc")
    np.testing.assert_array_equal(ulam.load(tmp_path / "run.nc").blobs["blob_0"] == "süd", draws["x"] < 0)
    draws = ulam.sample(lambda x: (-x * x, {x}), 0.0, rng=1)
    assert draws.blobs["blob_0"][0, 0] == {draws["x"][0, 0]}
    with pytest.raises(ulam.InputError, match="blob_0"):
        draws.save(tmp_path / "run.nc")
