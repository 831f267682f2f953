"""What all commands share."""

import csv
import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import ulam

MODEL = "import ulam\nspace = {'x': ulam.real(2)}\nlog_density = lambda x: -(x @ x) / 2\n"
FIELD = "MARKOV\n2\n2 2\n2\n1 0\n2 0 1\n2\n1 3\n4\n3 1 1 3\n"
COMMANDS = {
    "sample": ["model.py"],
    "report": ["run.nc"],
    "integrate": ["x", "--over", "x=0:1"],
    "chain": ["moves.csv"],
    "field": ["pair.uai"],
    "denoise": ["disc.png", "clean.png"],
    "area": ["disc.png"],
    "fit": ["lamps.csv", "--column", "hours", "--family", "gamma"],
}
READERS = [name for name in COMMANDS if name != "integrate"]


@pytest.fixture(scope="module")
def saved_run(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "run.nc"
    ulam.sample(lambda x: -(x @ x) / 2, {"x": ulam.real(2)}, rng=1).save(path)
    return path.read_bytes()


@pytest.fixture(autouse=True)
def inputs(ulam_, saved_run):
    Path("model.py").write_text(MODEL)
    Path("run.nc").write_bytes(saved_run)
    Path("moves.csv").write_text(",sun,=1+1\nsun,0.9,0.1\n=1+1,0.5,0.5\n")
    Path("pair.uai").write_text(FIELD)
    Path("lamps.csv").write_text("lamp,hours\nfirst lamp,310\nsecond lamp,1250\nthird,720\n")
    Image.fromarray(np.hypot(*np.mgrid[-20:20, -20:20]) < 12).save("disc.png")


@pytest.mark.parametrize("command", COMMANDS)
def test_help_has_an_example_and_the_common_options(ulam_, command):
    text = ulam_(command, "--help").out
    assert all(words in text for words in (f"Example:\n    ulam {command} ", "--json", "--seed", "--out", "--plot"))


@pytest.mark.parametrize("command", COMMANDS)
def test_json_out_plot_and_seed(ulam_, command):
    done = ulam_(command, *COMMANDS[command], "--json", "--seed", 1, "--out", "r.json", "--plot", "p.png")
    assert (done.status, done.err, done.json["problems"]) == (0, "", [])
    assert (
        json.loads(Path("r.json").read_text())
        == done.json
        == ulam_(command, *COMMANDS[command], "--json", "--seed", 1).json
    )
    assert np.asarray(Image.open("p.png")).std() > 10
    assert ulam_(command, *COMMANDS[command], "--out", "r.csv").status == 0
    head, *rows = csv.reader(Path("r.csv").read_text().splitlines())
    assert rows and all(len(row) == len(head) and not row[0].startswith("=") for row in rows)


@pytest.mark.parametrize("damage", ["missing", "empty", "truncated", "binary", "prose", "folder"])
@pytest.mark.parametrize("command", READERS)
def test_a_bad_file_gives_one_message_and_leaves_nothing(ulam_, command, damage):
    path = Path(COMMANDS[command][0])
    content = path.read_bytes()
    path.unlink()
    if damage == "folder":
        path.mkdir()
    elif damage != "missing":
        contents = {"empty": b"", "truncated": content[: len(content) * 5 // 9], "binary": b"PK\3\4\0\xff" * 9}
        path.write_bytes(contents.get(damage, b"Dear all,\nhere is the file.\n"))
    before = set(Path().iterdir())
    done = ulam_(command, *COMMANDS[command], "--out", "r.json", "--plot", "p.png")
    assert done.is_refusal(path.name), done
    assert done.err.count("\n") == 1
    assert set(Path().iterdir()) == before


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--out", "moves.csv"], "also reads"),
        (["--out", "link.csv"], "also reads"),
        (["--out", "absent/r.csv"], "folder that exists"),
        (["--out", "r.xlsx"], "must end in .csv or .json"),
        (["--plot", "p.doc"], "must end in .png"),
    ],
)
def test_outputs_are_checked_first(ulam_, options, words):
    os.link("moves.csv", "link.csv")
    assert ulam_("chain", "moves.csv", *options).is_refusal(words)


def test_a_full_disk_keeps_the_old_file_and_prints_the_result(ulam_, monkeypatch):
    Path("r.csv").write_text("old")
    before = set(Path().iterdir())

    def fail(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    done = ulam_("chain", "moves.csv", "--out", "r.csv")
    assert (done.status, Path("r.csv").read_text(), set(Path().iterdir())) == (2, "old", before)
    assert "0.833333" in done.out and done.err.startswith("Error: Cannot write")


def test_a_report_goes_beside_its_run_but_over_no_other_page(ulam_):
    Path("run.html").write_text("mine")
    assert ulam_("report", "run.nc").is_refusal("--out")
    Path("run.html").unlink()
    assert [ulam_("report", "run.nc").status for _ in range(2)] == [0, 0]
    assert "No problems found" in Path("run.html").read_text()


def test_chain(ulam_):
    facts = ulam_(
        "chain", "moves.csv", "--start", "sun", "--steps", 2, "--simulate", 5, "--target", "=1+1", "--json"
    ).json
    assert facts["stationary"] == pytest.approx([5 / 6, 1 / 6])
    assert facts["distribution"] + facts["hitting_time"] == pytest.approx([0.86, 0.14, 10, 0])
    assert (len(facts["path"]), facts["path"][0]) == (6, "sun")
    Path("ruin.csv").write_text("1,0,0\n.3,0,.7\n0,0,1\n")
    facts = ulam_("chain", "ruin.csv", "--target", 2, "--json").json
    assert (facts["stationary"], facts["transient_states"], facts["hitting_time"]) == (None, [1], [None, None, 0])


def test_field(ulam_):
    facts = ulam_("field", "pair.uai", "--most-probable", "--json").json
    assert facts["marginals"]["value"] == pytest.approx(np.array([[0.25, 0.75], [0.375, 0.625]]))
    assert (facts["log_z"]["value"], facts["most_probable"]["state"]) == (pytest.approx(np.log(16)), [1, 1])


def test_a_terminal_gets_a_bar_and_a_pipe_does_not():
    Path("slow.py").write_text(
        "import time, ulam\nspace = 0.0\nlog_density = ulam.opaque(lambda x: time.sleep(1e-3) or -x * x)"
    )
    command = [sys.executable, "-m", "ulam", "sample", "slow.py", "--max-seconds", "3"]
    screen, terminal = pty.openpty()
    shown = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, env=os.environ | {"TERM": "xterm"})
    assert b"%" in os.read(screen, 1 << 16) and b"\x1b" not in shown.stdout
    assert subprocess.run(command, capture_output=True).stderr == b""


@pytest.mark.parametrize(
    ("arguments", "heavy"), [(["--help"], {"numpy"}), (["chain", "moves.csv"], {"jax", "pandas", "matplotlib"})]
)
def test_light_commands_stay_light(arguments, heavy):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ulam", *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert not heavy & {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
