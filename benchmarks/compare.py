"""Time ulam beside stanli, NumPyro and nutpie on folders of models. See docs/benchmarks.md for the method."""

import argparse
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

import numpy as np
from samplers import SAMPLERS, read_models


def best_settings(sampler, folder, name, options):
    """For each ESS, the fastest of a sampler's settings that finish in time; and the reason if none did."""
    command = [Path(__file__).with_name("samplers.py"), sampler, folder, name, options.repeats, *options.ess]
    try:
        done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, timeout=options.timeout)
        errors = re.findall(r"^[\w.]*Error\b.{0,90}", done.stderr.decode(), re.MULTILINE)
        output, reason = done.stdout, errors[-1] if errors else f"exit status {done.returncode}"
    except subprocess.TimeoutExpired as late:
        output, reason = late.stdout or b"", f"not finished in {options.timeout:g} s"
    results = [json.loads(line) for line in output.splitlines() if line.startswith(b'{"setting"')]
    return {result["ess"]: result for result in sorted(results, key=lambda result: result["rate"])}, reason


def distance(folder, name, ours, peer):
    """Of ulam's worst mean from the folder's reference, or else from the best peer's, in standard errors."""
    path = folder / "reference.json"
    known = json.loads(path.read_text())[name]["parameters"] if path.exists() else peer["means"]
    return max(
        np.max(abs(mine["mean"] - np.ravel(known[key]["mean"])) / np.hypot(mine["mcse"], np.ravel(known[key]["mcse"])))
        for key, mine in ours["means"].items()
        if key in known
    )


def describe(result):
    text = "{rate:>10,.0f} ESS/s {seconds:8.3f} s, tail {tail:6.0f} of {bulk:6.0f} {megabytes:6.0f} MB  {setting}"
    return (text + ", on {engine}, problems {problems}" * bool(result["engine"])).format(**result)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", type=Path, nargs="+", help="each holds models.py")
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--peers", nargs="+", choices=list(SAMPLERS)[1:], default=list(SAMPLERS)[1:])
    parser.add_argument("--ess", type=float, nargs="+", default=[10_000, 2000])
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one sampler on one model")
    options = parser.parse_args()
    ratios = {ess: {} for ess in options.ess}
    for folder in options.folders:
        for name in filter(lambda name: name in (options.models or [name]), read_models(folder).MODELS):
            runs = {sampler: best_settings(sampler, folder, name, options) for sampler in ["ulam", *options.peers]}
            for ess in options.ess:
                print(f"{name}, ess={ess:g}")
                for sampler, (results, reason) in runs.items():
                    print(f"  {sampler:8}{describe(results[ess]) if ess in results else f'not run: {reason}'}")
                ours, *peers = (results.get(ess) for results, _ in runs.values())
                if ours and (best := max(filter(None, peers), key=lambda result: result["rate"], default=None)):
                    ratios[ess][name] = ratio = ours["rate"] / best["rate"]
                    print(
                        f"  ratio {ratio:.1f}, means within {distance(folder, name, ours, best):.1f} errors", flush=True
                    )
    for ess, found in ratios.items():
        print(f"At ess={ess:g} the geometric mean of {len(found)} is {statistics.geometric_mean(found.values()):.1f}")


if __name__ == "__main__":
    main()
