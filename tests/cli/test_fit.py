from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from ulam import InputError
from ulam.cli.fit import Name
from ulam.io.columns import read_column

LAWS = {
    "normal": (stats.norm(1e6, 3), {}),
    "lognormal": (stats.lognorm(0.5, scale=1e-4), {"floc": 0}),
    "exponential": (stats.expon(scale=7), {"floc": 0}),
    "gamma": (stats.gamma(3, scale=200), {"floc": 0}),
    "weibull": (stats.weibull_min(0.7, scale=5), {"floc": 0}),
    "beta": (stats.beta(0.5, 4), {"floc": 0, "fscale": 1}),
    "student-t": (stats.t(3, 5, 2), {}),
    "cauchy": (stats.cauchy(5, 2), {}),
    "logistic": (stats.logistic(5, 2), {}),
    "gumbel": (stats.gumbel_r(5, 2), {}),
    "poisson": (stats.poisson(4), [(1, 9)]),
    "negative-binomial": (stats.nbinom(3, 0.3), [(1, 9), (0.1, 0.9)]),
}


@pytest.mark.parametrize("family", Name)
def test_each_family_reaches_scipys_maximum(ulam_, family):
    law, options = LAWS[family]
    x = law.rvs(300, random_state=1)
    Path("data.csv").write_text("\n".join(["x", *map(repr, x.tolist())]))
    facts = ulam_("fit", "data.csv", "--family", family, "--json").json
    if isinstance(options, dict):
        theirs = law.dist.logpdf(x, *law.dist.fit(x, **options)).sum()
    else:
        theirs = -stats.fit(law.dist, x, options).nllf()
    assert theirs - 1e-6 <= facts["log_likelihood"] < theirs + (1e-3 if isinstance(options, dict) else 1)
    assert all(low < facts["values"][name] < high for name, (low, high) in facts["intervals"].items())
    assert facts["problems"] == []


def test_a_value_outside_the_support_is_named(ulam_):
    Path("data.csv").write_text("x\n1\n-2\n3\n")
    assert ulam_("fit", "data.csv", "--family", "gamma").is_refusal("line 3")


def column(tmp_path, text, name="hours", **options):
    (path := tmp_path / "data.csv").write_text(text, encoding="utf-8")
    return read_column(path, name, **options).values


@pytest.mark.parametrize(
    "text",
    [
        "id,hours\n1,1.5\n2,1200\n3,-7\n",
        "\ufeffLamps, 2024\r\n\r\nid;Hours\r\n1;1,5\r\n2;1.200,0\r\n3;-7\r\n;\r\nSource: our lab\r\n",
        "hours\n1,5\n1200\n−7\n",
        'name,hours\n"a, b",1.5\nc,"1,200"\nd,-7\nTotal,1194.5\n',
        "id\thours\t\na b\t1.5\t\nc\t1.2e3\t\n\n\t-7\t\n",
        "| id | hours |\n|---|---|\n| 1 | 1.5 |\n| 2 | 1 200 |\n| 3 | -7 |\n",
        "id,hours,note\na,1.5,\n\naverage,1200,\n\nc,-7,\n",
        "id,hours\na,1.5\nb,1200\nSubtotal,1201.5\nc,-7\nTotal hours,1194.5\nSD,694\n",
        "id,hours\na,1.5\nb,1200\nc,-7\n\n,1194.5\n",
        "# made on Monday\n id   hours\n 1      1.5\n 2   1200\n 3     -7\n",
    ],
)
def test_a_column_as_people_save_it(tmp_path, text):
    assert column(tmp_path, text).tolist() == [1.5, 1200, -7]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('hours\n"1,200"\n"3,400"\n', "--decimal"),
        ("hours\n1.5\n2,5\n", "--decimal"),
        ("id,hours\n1,1,5\n2,2,5\n", "line 2: a row must have 2 cells"),
        ("id,hours\n1,5\n2", "line 3.*cut short"),
        ("id,hours\n1,5\n2,\n3,4\n", "line 3: hours is missing"),
        ("hours\n5\n#N/A\n4\n", "line 3: hours is missing"),
        ("hours\n5\n4\n3.x\n", "line 4"),
        ("hours\n5\n4\n3 h\n", "line 4"),
        ("w;hours\n1,5;1.234\n2,5;987\n", "--decimal"),
        ("town,hours\nLima,5\nSan Jose,\n", "line 3: hours is missing"),
        ("hours\n5\nnot measured\n", "line 3"),
        ("hours,hours\n5,4\n", "has 2"),
        ("id,days\n1,5\n", "has the columns .'id', 'days'"),
        ("id,hours\n", "has none"),
    ],
)
def test_a_doubtful_column_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        column(tmp_path, text)


def test_options_settle_the_doubts(tmp_path):
    assert column(tmp_path, "hours\n1,200\n", decimal=",").tolist() == [1.2]
    assert column(tmp_path, "hours\n1,200\n", decimal=".").tolist() == [1200]
    assert column(tmp_path, "a,hours\nx,NA\ny,2\n", None, skip_missing=True) == np.array([2])
