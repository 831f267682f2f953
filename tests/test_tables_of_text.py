"""Transition matrices in files, as people save them."""

import numpy as np
import pytest

import ulam

MARKET = [[0.9, 0.075, 0.025], [0.15, 0.8, 0.05], [0.25, 0.25, 0.5]]
NAMES = ("bull", "bear", "flat")
PLAIN = "0.9,0.075,0.025\n0.15,0.8,0.05\n0.25,0.25,0.5\n"
SIDE = "".join(f"{name},{line}\n" for name, line in zip(NAMES, PLAIN.split()))
BOTH = ",bull,bear,flat\n" + SIDE
MOVES = "".join(f"{a},{b},{MARKET[i][j]}\n" for i, a in enumerate(NAMES) for j, b in enumerate(NAMES))


def numbered(text):
    return text.replace("bull", "1").replace("bear", "2").replace("flat", "3")


LAYOUTS = {
    "plain": (PLAIN, (0, 1, 2)),
    "side": (SIDE, NAMES),
    "top": ("bull,bear,flat\n" + PLAIN, NAMES),
    "both": (BOTH, NAMES),
    "corner": ("from/to" + BOTH, NAMES),
    "no corner": (BOTH[1:], NAMES),
    "numbered": (numbered(BOTH), (1, 2, 3)),
    "numbered top": ("1,2,3\n" + PLAIN, (1, 2, 3)),
    "moves": (MOVES, NAMES),
    "named moves": ("from,to,p\n" + MOVES, NAMES),
    "numbered moves": (numbered(MOVES), (1, 2, 3)),
}
HABITS = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "german": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "padded": lambda text: text.replace(",", " , "),
    "spaces": lambda text: text.replace(",", "   "),
    "spaces and decimal commas": lambda text: text.replace(",", " ").replace(".", ","),
    "pipes": lambda text: "".join(f"| {line.replace(',', ' | ')} |\n" for line in text.split()),
    "quoted": lambda text: "".join('"' + line.replace(",", '","').replace(".", ",") + '"\n' for line in text.split()),
    "shares": lambda text: text.replace("0.075", "7.5%").replace("0.25", "1/4").replace("0.05", "5e-2"),
    "title": lambda text: "Markets in 2024\n\n" + text.replace("\n", "\n,,\n", 1) + "\nSource: a bank\n",
    "spreadsheet": lambda text: "Markets,,,,,\n,,,,,\n" + "".join(f",{line},\n" for line in text.split()),
    "notes": lambda text: "# weekly, 3 states\n" + text,
}


@pytest.fixture
def read(tmp_path):
    def read(text):
        (tmp_path / "chain.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return ulam.MarkovChain.read(tmp_path / "chain.csv")

    return read


@pytest.mark.parametrize("habit", HABITS)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_variant_reads_like_the_clean_one(read, layout, habit):
    text, states = LAYOUTS[layout]
    chain = read(HABITS[habit](text))
    assert tuple(chain.states) == states
    assert np.allclose(chain.matrix @ np.eye(3), MARKET)


@pytest.mark.parametrize(
    ("text", "states", "matrix"),
    [
        (",b,a\na,0.25,0.75\nb,1,\n", ("a", "b"), [[0.75, 0.25], [0, 1]]),
        (",0,1\n0,0.5,0.5\n1,1,0\n", (0, 1), [[0.5, 0.5], [1, 0]]),
        ("0,1,0\n1,0,0\n0,0,1\n", (0, 1, 2), np.eye(3)[[1, 0, 2]]),
        ("0,1,0.5\n0,0,0.5\n1,0,1\n", (0, 1), [[0.5, 0.5], [1, 0]]),
        ("a,b,1\nb,a,1\n", ("a", "b"), [[0, 1], [1, 0]]),
        ("0,1\n1,0\n", (0, 1), [[0, 1], [1, 0]]),
        ("30;70\n100;-\n", (0, 1), [[0.3, 0.7], [1, 0]]),
        (",a,b,Total\na,0.5,0.5,1\nb,1,0,1\n", ("a", "b"), [[0.5, 0.5], [1, 0]]),
        ("1\n", (0,), [[1]]),
        ("1,,\n,1,\n,,1", (0, 1, 2), np.eye(3)),
        ("a,b,c\n1,,\n,.5,.5\n,,1", ("a", "b", "c"), [[1, 0, 0], [0, 0.5, 0.5], [0, 0, 1]]),
        (",,1\n1,,\n,1,", (0, 1, 2), np.eye(3)[[2, 0, 1]]),
        ("-,1,-\n-,-,1\n1,-,-", (0, 1, 2), np.eye(3)[[1, 2, 0]]),
        ("0,100,0\n0,0,100\n100,0,0", (0, 1, 2), np.eye(3)[[1, 2, 0]]),
        ("0,1,1\n1,0,0.5\n1,1,0.5", (0, 1), [[0, 1], [0.5, 0.5]]),
        (",none,total\nnone,1,0\ntotal,.5,.5", ("none", "total"), [[1, 0], [0.5, 0.5]]),
        ("from,to,p\na,sum,1\nsum,a,1", ("a", "sum"), [[0, 1], [1, 0]]),
        ("p,note,to,from\n1,x,b,a\n1,y,b,b\n", ("a", "b"), [[0, 1], [0, 1]]),
        (",,A,B\na,,0,1\nb,,1,0\n", ("a", "b"), [[0, 1], [1, 0]]),
    ],
)
def test_small_tables_that_could_be_read_two_ways(read, text, states, matrix):
    chain = read(text)
    assert tuple(chain.states) == states
    assert np.allclose(chain.matrix @ np.eye(len(states)), matrix)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        (PLAIN.encode("utf-16"), "UTF-8"),
        (PLAIN.replace("0.8", "O.8"), "line 2: .*'O.8'"),
        (BOTH.replace("0.8,", ""), "line 3: a matrix of 3 rows"),
        (BOTH[:-10], "line 4"),
        (PLAIN.replace(".", ","), "semicolons"),
        (PLAIN.replace("0.8", "0.7"), "row 1 .* sums to 0.9"),
        (BOTH.replace("flat", "calm", 1), "same states"),
        (MOVES + "bull,bear,0\n", "line 10: .* on line 2 too"),
        ("from,to,p\n" + MOVES.replace("0.9", "n/a"), "line 2: .*'n/a'"),
        (MOVES.replace("0.5", "n/a"), "line 9: .*'n/a'"),
        ("from,to,p\nc,a,oops\nd,a,NA\na,b,1\nb,a,1", "line 2"),
        ("from,to,p\na,b,1\nb,a,1\nc,a,", "line 4"),
        ("just some words\n", "chain.csv"),
    ],
)
def test_a_fault_is_named(read, text, message):
    with pytest.raises(ulam.InputError, match=message):
        read(text)
