"""Fit NIST's reference problems of nonlinear regression, from both of each one's starts, and count the right digits."""

import argparse
import re
import time
import warnings
from pathlib import Path

import numpy as np

import ulam

FUNCTIONS = {"exp": np.exp, "sin": np.sin, "cos": np.cos, "arctan": np.arctan, "pi": np.pi}


def read(path):
    """The residuals as a function of the parameters; and the two starts, the certified values and their deviations."""
    text = path.read_text()
    figures = np.array([line.split() for line in re.findall(r"(?m)^ *b\d+ *= *(.*)$", text)], float).T
    left, right = re.search(r"(?s)\n *(y|log\[y\]) *=(.*?)\+ *e\s", text.partition("Model:")[2]).groups()
    formula = re.sub(r"b(\d)", r"b[\1 - 1]", " ".join(right.split()).replace("[", "(").replace("]", ")"))
    names, *rows = (line.split() for line in text.rpartition("Data:")[2].splitlines() if line.strip())
    columns = dict(zip(names, np.array(rows, float).T))
    columns["y"] = columns["y"] if left == "y" else np.log(columns["y"])
    return eval(f"lambda b: y - ({formula})", FUNCTIONS | columns), figures


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with NIST's .dat files")
    parser.add_argument("--region", default="euclidean")
    parser.add_argument("--opaque", action="store_true", help="use differences for derivatives")
    asked, table = parser.parse_args(), []
    warnings.simplefilter("ignore", ulam.ReliabilityWarning)
    for path in sorted(asked.folder.glob("*.dat")):
        residuals, (*starts, certified, _) = read(path)
        log_likelihood = (ulam.opaque if asked.opaque else lambda f: f)(lambda b, r=residuals: -(r(b) ** 2) / 2)
        began, fits = time.perf_counter(), [ulam.fit(log_likelihood, start, region=asked.region) for start in starts]
        table.append([-np.log10(abs(each.values["x"] / certified - 1).max() + 1e-11) for each in fits])
        notes = [[len(each.path.radius), *dict(each.problems)] for each in fits]
        print(
            f"{path.stem}: {np.round(table[-1], 1)} digits; steps {notes}; {time.perf_counter() - began:.1f} s",
            flush=True,
        )
    print(f"To 6 digits, from the far start and the near one: {np.sum(np.array(table) >= 6, axis=0)} of {len(table)}")


if __name__ == "__main__":
    main()
