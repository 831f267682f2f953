import json
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLE = Path(__file__).parents[2] / "examples" / "eight_schools.py"


def ulam(*arguments):
    return subprocess.run([sys.executable, "-m", "ulam", *map(str, arguments)], capture_output=True, encoding="utf-8")


def test_sample_prints_a_summary():
    done = ulam("sample", EXAMPLE, "--seed", 1)
    assert (done.returncode, done.stderr) == (0, "")
    assert "tau" in done.stdout


def test_a_model_that_python_must_run_on_workers_with_a_checkpoint(tmp_path):
    model, run = tmp_path / "model.py", tmp_path / "run.nc"
    model.write_text(
        "from scipy.integrate import quad\nspace = 0.0\nlog_density = lambda x: -quad(lambda s: s, 0, x)[0]"
    )
    first = ulam("sample", model, "--workers", 2, "--checkpoint", run, "--seed", 1)
    assert (first.returncode, first.stderr) == (0, "")
    assert "model.py, line 3" in first.stdout
    assert ulam("sample", model, "--checkpoint", run).stdout == first.stdout


def test_json_stays_clean_and_problems_give_status_3(tmp_path):
    (tmp_path / "beside.py").write_text("mean = 5.0")
    model = tmp_path / "model.py"
    lines = ["from beside import mean", "import ulam", "print('hello')", "space, method = 0.0, ulam.NUTS()"]
    model.write_text("\n".join([*lines, "log_density = lambda x: -(x - mean) ** 2"]))
    done = ulam("sample", model, "--json", "--draws", 8, "--seed", 1)
    report = json.loads(done.stdout)
    assert (done.returncode, report["draws"], done.stderr) == (3, 8, "hello\n")
    assert report["parameters"]["x"]["mean"] == pytest.approx(5, abs=0.5)
    assert report["problems"][0].keys() == {"kind", "message"}


def test_json_has_null_for_what_cannot_be_computed():
    assert json.loads(ulam("sample", EXAMPLE, "--json", "--draws", 1).stdout)["parameters"]["mu"]["r_hat"] is None


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no file"),
        (b"", "has no log_density and no space"),
        (b"def (", "SyntaxError"),
        (b"\x89PNG\x00\xff", "model.py"),
        (b"\nopen('absent.csv')", "line 2: FileNotFoundError"),
        (b"space = 1.0\ndef log_density(x):\n    return x / y", "line 3: NameError"),
        (b"space = [1.0, 2.0]\nlog_density = lambda x: x", "one number"),
    ],
)
def test_a_bad_model_gives_one_message_and_status_2(content, message, tmp_path):
    model = tmp_path / "model.py"
    if content is not None:
        model.write_bytes(content)
    done = ulam("sample", model)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert "Traceback" not in done.stderr


def test_the_command_line_and_the_spaces_load_without_jax():
    subprocess.run(
        [sys.executable, "-c", "import sys, ulam.cli; ulam.real(); assert 'jax' not in sys.modules"], check=True
    )
