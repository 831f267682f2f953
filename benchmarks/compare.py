"""Time ulam beside stanli, NumPyro and nutpie on a folder of models. See docs/benchmarks.md for the method."""

import argparse
import json
import re
import statistics
import subprocess
import sys
from pathlib import Path

from samplers import SAMPLERS, read_models


def best_setting(sampler, name, options):
    """The fastest of a sampler's settings that finish in time, or else the reason why none ran."""
    command = [Path(__file__).with_name("samplers.py"), sampler, options.folder, name, options.ess, options.repeats]
    try:
        done = subprocess.run([sys.executable, *map(str, command)], capture_output=True, timeout=options.timeout)
        errors = re.findall(r"^[\w.]*Error\b.{0,90}", done.stderr.decode(), re.MULTILINE)
        output, reason = done.stdout, errors[-1] if errors else f"exit status {done.returncode}"
    except subprocess.TimeoutExpired as late:
        output, reason = late.stdout or b"", f"not finished in {options.timeout:g} s"
    results = [json.loads(line) for line in output.splitlines() if line.startswith(b'{"setting"')]
    return max(results, key=lambda result: result["rate"], default=reason)


def describe(result):
    if isinstance(result, str):
        return f"not run: {result}"
    text = "{rate:>10,.0f} ESS/s {seconds:8.3f} s {megabytes:6.0f} MB  {setting}".format(**result)
    if result["engine"]:
        text += ", on {engine}, {problems} problems".format(**result)
    return text + (", means within {distance:.1f} errors".format(**result) if result["distance"] >= 0 else "")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds models.py, and optionally stan/, data/ and reference.json")
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--peers", nargs="+", choices=list(SAMPLERS)[1:], default=list(SAMPLERS)[1:])
    parser.add_argument("--ess", type=float, default=10_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one sampler on one model")
    options = parser.parse_args()
    if not (options.folder / "models.py").is_file():
        parser.error(f"{options.folder} has no models.py")

    ratios = {}
    for name in options.models or read_models(options.folder).MODELS:
        print(name)
        rates = {}
        for sampler in ["ulam", *options.peers]:
            result = best_setting(sampler, name, options)
            print(f"  {sampler:8}{describe(result)}", flush=True)
            if not isinstance(result, str):
                rates[sampler] = result["rate"]
        if "ulam" in rates and len(rates) > 1:
            ratios[name] = rates.pop("ulam") / max(rates.values())

    print("\nulam's effective draws a second, over the best peer's")
    if ratios:
        for name, ratio in (ratios | {"geometric mean": statistics.geometric_mean(ratios.values())}).items():
            print(f"  {name:20}{ratio:6.1f}")


if __name__ == "__main__":
    main()
