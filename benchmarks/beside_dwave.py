"""Site updates a second beside dwave-samplers and THRML, and ulam's time and memory for each site as fields grow."""

import argparse
import subprocess
import sys
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor

import lattices
import numpy as np

import ulam

WORK = 1 << 30  # updates in a call of ulam's. The peers get fewer, but enough to hide their set-up.


def models():
    rng = np.random.default_rng(0)
    cube, sparse = lattices.torus_edges(32, 32, 32), lattices.random_edges(50_000, 6, rng)
    return {
        "256² lattice": (256**2, lattices.torus_edges(256, 256), np.full(2 * 256**2, lattices.CRITICAL)),
        "32³ spin glass": (32**3, cube, 0.8 * rng.choice([-1, 1], len(cube))),
        "random graph": (50_000, sparse, 0.4 * rng.normal(size=len(sparse))),
    }


def seconds(call):
    began = time.perf_counter()
    call()
    return time.perf_counter() - began


def own_rate(build, count, chains=16, work=WORK, thin=None):
    """Building the field counts, and so do the diagnostics. Half of the sweeps are warm-up."""
    sweeps = work // (2 * count * chains) // 16 * 16
    thin = thin or sweeps // 16
    options = {"chains": chains, "warmup": sweeps, "draws": sweeps // thin, "thin": thin, "rng": 1}
    times = [seconds(lambda: ulam.sample(build(), **options)) for _ in range(3)]
    return [2 * sweeps * count * chains / each for each in (times[0], min(times[1:]))]


def dwave_rate(count, edges, couplings):
    """One run on each core, with the faster of its two rules."""
    import dimod
    from dwave.samplers import SimulatedAnnealingSampler

    model, sweeps = dimod.BQM.from_numpy_vectors(np.zeros(count), (*edges.T, -couplings), 0, "SPIN"), WORK // 8 // count
    options = {"beta_schedule_type": "custom", "beta_schedule": [1.0], "num_sweeps_per_beta": sweeps, "num_reads": 1}

    def run(rule):
        return SimulatedAnnealingSampler().sample(model, proposal_acceptance_criteria=rule, **options)

    with ThreadPoolExecutor(2) as pool:
        rules = "Gibbs", "Metropolis"
        return 2 * sweeps * count / min(seconds(lambda rule=rule: list(pool.map(run, [rule] * 2))) for rule in rules)


def colours_of(count, edges):
    neighbours, colours = [[] for _ in range(count)], np.full(count, -1)
    for a, b in edges.tolist():
        neighbours[a].append(b), neighbours[b].append(a)
    for site, near in enumerate(neighbours):
        colours[site] = min(set(range(len(near) + 1)) - set(colours[near].tolist()))
    return colours


def thrml_rate(count, edges, couplings, values=2, work=WORK):
    """Compiled already, in single precision, at its best number of chains: in one call, or in one on each core."""
    import jax
    import jax.numpy as jnp
    import thrml
    from thrml import models

    nodes = [(thrml.SpinNode if values == 2 else thrml.CategoricalNode)() for _ in range(count)]
    colours = colours_of(count, edges)
    blocks = [thrml.Block([nodes[k] for k in np.flatnonzero(colours == colour)]) for colour in np.unique(colours)]
    ends = [thrml.Block([nodes[k] for k in column]) for column in edges.T]
    if values == 2:
        factor, rule = models.SpinEBMFactor(ends, jnp.asarray(couplings)), models.SpinGibbsConditional()
    else:
        factor = models.CategoricalEBMFactor(ends, jnp.asarray(couplings[:, None, None] * np.eye(values)))
        rule = models.CategoricalGibbsConditional(values)
    program = thrml.FactorSamplingProgram(thrml.BlockGibbsSpec(blocks, []), [rule] * len(blocks), [factor], [])
    best, rng = 0.0, np.random.default_rng(0)
    for chains in (1, 4, 16):
        sweeps = max(4, work // 8 // values**2 // (count * chains))
        schedule = thrml.SamplingSchedule(sweeps, 1, 1)
        run = jax.jit(jax.vmap(lambda key, x, s=schedule: thrml.sample_states(key, program, s, x, [], blocks[:1])))
        kind = bool if values == 2 else np.uint8
        starts = [jnp.asarray(rng.integers(values, size=(chains, len(block))).astype(kind)) for block in blocks]

        def call(_=None, run=run, keys=jax.random.split(jax.random.key(0), chains), starts=starts):  # noqa: B008
            return jax.block_until_ready(run(keys, starts))

        call()
        with ThreadPoolExecutor(2) as pool:
            each = min(seconds(call), seconds(lambda call=call: list(pool.map(call, range(2)))) / 2)
        best = max(best, sweeps * count * chains / each)
    return best


def compare():
    for name, (count, edges, couplings) in models().items():

        def build(arguments=(np.zeros(count), edges, couplings)):  # noqa: B008
            return ulam.MarkovField.ising(*arguments)

        first, second = own_rate(build, count)
        peers = dwave_rate(count, edges, couplings), thrml_rate(count, edges, couplings)
        others = (
            own_rate(build, count, thin=1, work=WORK // 2),
            *(own_rate(build, count, k, WORK // 4) for k in (4, 2, 1)),
        )
        ratios = ", ".join(f"{rate / max(peers):.1f}" for rate in (second, first, *(rates[1] for rates in others)))
        print(f"{name}: ulam {second / 1e6:.0f}, dwave {peers[0] / 1e6:.0f}, THRML {peers[1] / 1e6:.0f} million/s")
        print(f"  Ratios for a second call, a first, every sweep kept, and 4, 2 and 1 chains: {ratios}", flush=True)
    edges = lattices.torus_edges(64, 64)
    _, own = own_rate(
        lambda: ulam.MarkovField.pairwise(np.zeros((4096, 50)), edges, 1.5 * np.eye(50)), 4096, work=WORK // 8
    )
    peer = thrml_rate(4096, edges, np.full(len(edges), 1.5), 50)
    print(
        f"64² Potts, 50 values: ulam {own / 1e6:.1f}, THRML {peer / 1e6:.2f} million a second: {own / peer:.0f} times"
    )


def grow(length):
    """In a process of its own. Each size gets 200 sweeps of 16 chains. The memory is the peak of all arrays."""
    count, options = length**2, {"warmup": 100, "draws": 4, "thin": 25, "rng": 1}
    first = seconds(lambda: ulam.sample(lattices.ferromagnet(length, 0.3), **options))
    second = seconds(lambda: ulam.sample(lattices.ferromagnet(length, 0.3), **options))
    tracemalloc.start()
    ulam.sample(lattices.ferromagnet(length, 0.3), **options)
    pace, memory = second / (3200 * count) * 1e9, tracemalloc.get_traced_memory()[1] / count
    print(f"{count:,} sites: {first:.2f} s, then {second:.2f} s: {pace:.2f} ns an update, {memory:.0f} bytes a site")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", action="store_true", help="time fields from 10⁴ to 10⁷ sites instead")
    parser.add_argument("--length", type=int, help="or one square lattice")
    asked = parser.parse_args()
    warnings.simplefilter("ignore", ulam.ReliabilityWarning)  # These runs are far too short to mix.
    if asked.length:
        grow(asked.length)
    elif asked.sizes:
        for length in (100, 316, 1000, 3162):
            subprocess.run([sys.executable, __file__, "--length", str(length)], check=True)
    else:
        compare()
