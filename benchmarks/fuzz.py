"""Feed a reader changed copies of sound inputs. It must take each, or raise `InputError`. See docs/trust.md."""

import argparse
import faulthandler
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from pathlib import Path

import h5py
import numpy as np

import ulam
from ulam.io.columns import read_column
from ulam.io.expressions import formula

SIGNS = """0 1 -1 2 0.5 1e308 1e999 1e-999 nan inf 1/0 50% 1,5 1.234,5 99999999999 ² ٣ − π x y null true Total from
( ) [ ] { } ^ < , ; | " ' # - . : if lambda max( sin( 1j 0x10 1_0 MARKOV"""
WORDS = [*SIGNS.split(), "", " ", "\t", "\n", "\r", "\0", "\ufeff", "9" * 5000, "(" * 300, "-" * 3000]
SAVED = Path(__file__).parent.parent / "tests" / "saved"
MODEL = b"MARKOV\n3\n2 2 3\n3\n1 0\n2 0 1\n2 1 2\n\n2\n0.4 0.6\n4\n1 2\n0 4\n6\n1 1 1 2 2 2\n"


def field(path):
    """After an ampersand comes the evidence."""
    model, _, evidence = path.read_bytes().partition(b"&")
    path.write_bytes(model)
    path.with_suffix(".evid").write_bytes(evidence)
    repr(ulam.MarkovField.read(path, path.with_suffix(".evid") if evidence else None))


def table(path):
    for read in (ulam.MarkovChain.read, lambda p: read_column(p, None), lambda p: read_column(p, "x", None, True)):
        try:
            repr(read(path))
        except ulam.InputError:
            continue


def expression(path):
    with np.errstate(all="ignore"):
        float(
            formula(path.read_text(errors="surrogateescape"), ["x", "y"])({"x": np.float64(0.5), "y": np.float64(-2)})
        )


def load(path):
    """An input that is JSON takes the place of a sound file's description."""
    if (content := path.read_bytes()).startswith(b"{"):
        path.write_bytes((SAVED / "nuts.nc").read_bytes())
        with h5py.File(path, "r+") as file:
            file["ulam"].attrs["description"] = content.decode(errors="replace").replace("\0", "")
    draws = ulam.load(path)
    str(draws), draws.summary(), draws.to_datatree()


def saved_runs():
    with h5py.File(SAVED / "nuts.nc") as file:
        description = file["ulam"].attrs["description"]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
        ulam.load(SAVED / "nuts.nc").save(sealed := Path(folder, "run.nc"))
        return [description.encode(), *(path.read_bytes() for path in [sealed, *sorted(SAVED.glob("*.nc"))])]


READERS = {
    "field": (field, lambda: [MODEL, MODEL + b"&1 2 1", MODEL.replace(b"MARKOV", b"BAYES") + b"&1\n2 0 1 1 0"]),
    "table": (
        table,
        lambda: [
            b"0.9,0.1\n0.5,0.5\n",
            b"Weather\n\n;sun;rain;Total\nsun;0,9;0,1;1\nrain;50%;1/2;1\n",
            b"from,to,p\n1,2,1\n2,1,0.5\n2,2,0.5\n",
            b"| | a | b |\n|--|--|--|\n| a | 0 | 1 |\n| b | 1 | 0 |\n",
            b'id,x\n1,"1,234.5"\n2,NA\n3,7\nTotal,1241.5\n\nSource: none\n',
            b"x\n1.5\n2\n-3e2\n",
        ],
    ),
    "expression": (expression, lambda: [b"exp(-x^2) * cos(y)", b"max(x, y, 1) % 2 + (0 < x <= pi) / gamma(3 - y)"]),
    "load": (load, saved_runs),
}


def changed(content, others, rng):
    is_binary = content.startswith(b"\x89HDF")
    for _ in range(rng.choice([1, 1, 2, 3, 8])):
        start, kind = rng.randint(0, len(content)), rng.random()
        end, donor = start + rng.choice([0, 1, 1, 2, 8, 40]), rng.choice(others)
        if kind < 0.03:
            new, end = b"", len(content)
        elif is_binary or kind < 0.15:
            new = rng.choice([rng.randbytes(end - start), bytes(end - start), b"\xff" * (end - start)])
        elif kind < 0.35:
            new = donor[(first := rng.randint(0, len(donor))) : first + rng.randint(0, 40)] * rng.choice([1, 1, 2, 50])
        else:
            new, word = rng.choice(WORDS).encode(), re.compile(rb"[\w.]+").search(content, start)
            start, end = word.span() if word and kind < 0.75 else (start, end)
        content = content[:start] + new + content[end:]
    return content


def faults(reader, path, rng, goes_on):
    """Each input that makes it raise something else, with the error. One that reaches a new line is built on."""
    (read, sound), monitoring, reached = READERS[reader], sys.monitoring, []
    inputs = sound()

    def note(code, _):
        reached.extend([code] * ("ulam" in code.co_filename))
        return monitoring.DISABLE

    monitoring.use_tool_id(tool := 4, "fuzz")
    monitoring.register_callback(tool, monitoring.events.LINE, note)
    monitoring.set_events(tool, monitoring.events.LINE)
    try:
        while goes_on():
            path.write_bytes(content := changed(rng.choice(inputs), inputs, rng))
            try:
                with warnings.catch_warnings(action="ignore"):
                    read(path)
            except ulam.InputError:
                pass
            except Exception as error:
                yield content, error
            inputs += [content] * bool(reached)
            reached.clear()
    finally:
        monitoring.free_tool_id(tool)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--seconds", type=float, default=600)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    path, end, tries, places = Path(tempfile.mkdtemp(), "input"), time.monotonic() + options.seconds, 0, set()
    print(f"After a crash or a hang, the input is in {path}.", flush=True)
    faulthandler.enable()

    def goes_on():
        nonlocal tries
        tries += 1
        faulthandler.dump_traceback_later(60, exit=True)
        return time.monotonic() < end

    for content, error in faults(options.reader, path, random.Random(options.seed), goes_on):
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if "ulam" in frame.filename]
        if (place := f"{frames[-1].filename}:{frames[-1].lineno}" if frames else "") not in places:
            places.add(place)
            print(f"{place}: {error!r:.150} on {content!r:.200}", flush=True)
    print(f"{options.reader}: {tries:,} inputs, {len(places)} faults")
    return bool(places)


if __name__ == "__main__":
    raise SystemExit(main())
