"""How often an answer is right, flagged or quietly wrong. See docs/trust.md."""

import argparse
import json
import os
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context
from pathlib import Path
from typing import NamedTuple

import numpy as np
from calibration import easy, hard

import ulam

FAR = 4  # errors


class Outcome(NamedTuple):
    score: float  # errors from the truth
    covers: bool
    is_precise: bool
    flags: list[str]

    @property
    def is_quietly_wrong(self):
        return not (self.flags or abs(self.score) <= FAR)

    @property
    def is_right(self):
        return not self.flags and abs(self.score) <= FAR and self.is_precise


@cache
def questions():
    """By their names, with whether each is hard."""
    return {each.name: (each, module is hard) for module in (easy, hard) for each in module.questions()}


def outcome(question, ask, seed):
    try:
        with warnings.catch_warnings(action="ignore"):
            estimate = ask(seed)
    except ulam.InputError:
        return Outcome(np.nan, False, False, ["error"])
    # The truth has rounding errors too.
    error, (low, high) = max(estimate.error, 1e-12 * abs(question.truth), 1e-300), estimate.interval()
    score = float((estimate.value - question.truth) / error)
    covers, is_precise = low <= question.truth <= high or abs(score) <= 1, estimate.error <= 1.1 * question.tolerance
    return Outcome(score, bool(covers), bool(is_precise), [problem.kind for problem in estimate.problems])


def run(seeds, peer, name):
    question = ask = questions()[name][0]
    if peer:
        from calibration.peers import PEERS

        if not (ask := PEERS[peer](question)):
            return [], 0
    began = time.perf_counter()
    return [outcome(question, ask, seed) for seed in seeds], (time.perf_counter() - began) / len(seeds)


def row(name, outcomes):
    tests = [lambda each: each.covers, lambda each: each.is_right, lambda each: bool(each.flags)]
    shares = "".join(f"{np.mean(list(map(test, outcomes))):8.1%}" for test in tests)
    return f"{name:26}{shares}{sum(each.is_quietly_wrong for each in outcomes):5} of {len(outcomes)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help='"easy", "hard", or parts of the names of problems')
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--peer", choices=["numpyro", "emcee", "vegas", "dynesty"], help="run this in place of ulam")
    parser.add_argument("--out", type=Path, help="a file of JSON for every outcome")
    options = parser.parse_args()
    names = [
        name
        for name, (_, is_hard) in questions().items()
        if not options.names or any(part in name or part == ("easy", "hard")[is_hard] for part in options.names)
    ]
    os.environ |= {"ULAM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}  # Each core has a process.
    work, found = partial(run, range(options.first, options.first + options.seeds), options.peer), {}
    print(f"{'':26}  covers   right flagged quietly wrong")
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name, (outcomes, seconds) in zip(names, pool.map(work, names)):
            if outcomes:
                found[name], scores = outcomes, [each.score for each in outcomes]
                flags = " ".join(sorted({kind for each in outcomes for kind in each.flags}))
                off = f"off by {np.mean(scores):.1f} ± {np.std(scores):.1f}"
                print(f"{row(name, outcomes)}; {off}; {seconds:.2f} s {flags}", flush=True)
    for is_hard, title in enumerate(("all easy", "all hard")):
        if outcomes := [each for name in found if questions()[name][1] == is_hard for each in found[name]]:
            print(row(title, outcomes))
    if options.out:
        options.out.write_text(json.dumps(found))


if __name__ == "__main__":
    main()
