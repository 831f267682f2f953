"""The reader of UAI model and evidence files."""

import gzip

import numpy as np
import pytest

import ulam
from ulam import MarkovField

MODEL = """BAYES
3
2 2 3
3
1 0
2 0 1
2 1 2

2
0.25 0.75

4
0.9 0.1
0 1

6
0.2 0.3 0.5
0.6 0.3 1e-1
"""
JOINT = np.einsum("a,ab,bc->abc", [0.25, 0.75], [[0.9, 0.1], [0, 1]], [[0.2, 0.3, 0.5], [0.6, 0.3, 0.1]])


@pytest.fixture
def read(tmp_path):
    def read(model, evidence=None):
        for name, content in (("model.uai", model), ("model.uai.evid", evidence or "")):
            (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return MarkovField.read(tmp_path / "model.uai", None if evidence is None else str(tmp_path / "model.uai.evid"))

    return read


@pytest.mark.parametrize(
    "text",
    [
        MODEL,
        " ".join(MODEL.split()),
        "\ufeff" + MODEL.replace("\n", "\r\n"),
        MODEL.replace(" ", "\t").replace("\n", "\r"),
        "# a note\n" + MODEL.replace("BAYES", "markov  # another"),
    ],
)
def test_a_model_as_people_save_it(read, text):
    states = np.moveaxis(np.indices(JOINT.shape), 0, -1)
    assert np.allclose(np.exp(read(text).log_density(states)), JOINT)


@pytest.mark.parametrize(
    ("evidence", "chance"),
    [
        ("0\n", 1),
        ("1 2 1", JOINT[..., 1].sum()),
        ("2\n2 2\n0 0", JOINT[0, :, 2].sum()),
        ("1\n1 2 0", JOINT[..., 0].sum()),
    ],
)
def test_the_constant_is_the_chance_of_the_evidence(read, evidence, chance):
    assert ulam.log_z(read(MODEL, evidence)).value == pytest.approx(np.log(chance))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (MODEL, "", "line 1: the file ends before the word MARKOV"),
        ("BAYES", "a,b,c", "line 1: a UAI model must begin with MARKOV or BAYES"),
        ("2 2 3\n", "2 0 3\n", "line 3: the size of variable 1 must be"),
        ("2 2 3\n", "2 2.0 3\n", "line 3: the size of variable 1 must be a whole number"),
        ("2 1 2\n", "2 1 3\n", "line 7: a variable of factor 2 must be a whole number from 0 to 2"),
        ("2 1 2\n", "2 1 1\n", "line 7: the variables of factor 2 must differ"),
        ("\n4\n", "\n5\n", "line 12: the table of factor 1 must have 4 entries"),
        (
            "0 1\n\n6",
            "-2.3 1\n\n6",
            r"line 14: the table of factor 1 must hold finite weights of at least 0 \(not logs\)",
        ),
        ("0.25", "0,25", "line 10: .* not a comma"),
        ("0.3 0.5", "0.3 nan", "line 17: .* has 'nan'"),
        ("0.6 0.3 1e-1", "0.6", "line 18: the file ends after 4 of the 6 numbers of the table of factor 2"),
        ("1e-1", "1e-1\n7", "line 19: the file should end"),
        ("BAYES\n3", "BAYES\n" + "9" * 17, "line 3: the size of variable 0|line 2"),
    ],
)
def test_a_fault_in_a_model_is_placed(read, old, new, message):
    with pytest.raises(ulam.InputError, match=f"model.uai, ({message})"):
        read(MODEL.replace(old, new))


@pytest.mark.parametrize(
    ("evidence", "message"),
    [
        ("", "ends before the number of observed"),
        ("1 3 0", "an observed variable must be a whole number from 0 to 2"),
        ("1\n0\n2", "line 3: the value of variable 0"),
        ("2 0 1", "ends before an observed variable"),
        ("2 0 1 0 0", "both the values 1 and 0"),
        ("1 0 1 1 1", "should end"),
    ],
)
def test_a_fault_in_the_evidence_is_placed(read, evidence, message):
    with pytest.raises(ulam.InputError, match=f"model.uai.evid, .*{message}"):
        read(MODEL, evidence)


def test_a_vast_table_is_refused_before_it_is_read(read):
    with pytest.raises(ulam.InputError, match="line 1: the table of factor 0 would have 1,099,511,627,776 entries"):
        read(f"MARKOV 40 {'2 ' * 40} 1 40 {' '.join(map(str, range(40)))} {2**40} 1 1")


def test_other_kinds_of_file(read, tmp_path):
    for content in (gzip.compress(MODEL.encode()), MODEL.encode("utf-16")):
        with pytest.raises(ulam.InputError, match="plain text in UTF-8"):
            read(content)
    for path, message in ((tmp_path / "none.uai", "No such file"), (tmp_path, "directory"), (3, "path of a file")):
        with pytest.raises(ulam.InputError, match=message):
            MarkovField.read(path)
