"""Sample fields whose answers are known: the Ising model, and UAI models with exact answers in a folder."""

import argparse
import json
import time
from pathlib import Path

import lattices

import ulam


def timed(function, *args, **kwargs):
    began = time.perf_counter()
    return function(*args, **kwargs), time.perf_counter() - began


def ising(length, seed):
    for coupling in (0.3, lattices.CRITICAL, 0.6):
        energy, seconds = timed(
            ulam.expect, lattices.energy_of(length), lattices.ferromagnet(length, coupling), rng=seed
        )
        exact = lattices.kaufman_energy(length, coupling)
        print(f"{length}² torus, J = {coupling:.4f}: energy {energy}, exactly {exact:.5f}; {seconds:.1f} s", flush=True)


def competition(folder, seed):
    for name, exact in json.loads((folder / "exact.json").read_text()).items():
        field, options = (
            ulam.MarkovField.read(folder / f"{name}.uai", folder / f"{name}.uai.evid"),
            {"method": ulam.Gibbs(), "rng": seed},
        )
        (marginals, first), (log_z, second) = timed(field.marginals, **options), timed(ulam.log_z, field, **options)
        worst = max(abs(marginals.value[int(k), : len(law)] - law).max() for k, law in exact["marginals"].items())
        miss = log_z.value - exact["log_z"]
        print(
            f"{name}: within {worst:.3f}, {first:.1f} s; log Z {miss:+.3f} ± {log_z.error:.3f}, {second:.1f} s",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="with NAME.uai, NAME.uai.evid and exact.json")
    parser.add_argument("--seed", type=int, default=1)
    asked = parser.parse_args()
    if asked.folder:
        competition(asked.folder, asked.seed)
    for length in (16, 128):
        ising(length, asked.seed)
