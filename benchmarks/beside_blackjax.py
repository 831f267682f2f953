"""Time `device="gpu"` beside NumPyro, BlackJAX and THRML on the same card. See docs/benchmarks.md for the method."""

import argparse
import json
import os
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax
import lattices
import numpy as np
import state_spaces
from beside_dwave import thrml_rate
from samplers import Job, in_jax, read_models

import ulam
from ulam.stats.diagnostics import diagnose, mean_error

WARMUP, LONGEST = 300, 128  # transitions, and steps in one


def timed(call):
    began = time.perf_counter()
    return call(), time.perf_counter() - began


def numpyro_chains(log_density, starts, key, draws):
    """Vectorised NUTS. Every chain waits for the deepest tree, so the depth is limited."""
    from numpyro.infer.hmc import hmc

    def chain(start, key):
        begin, advance = hmc(lambda free: -log_density(free), algo="NUTS")
        depths = LONGEST.bit_length() - 2, LONGEST.bit_length() - 1
        state = begin(start, WARMUP, dense_mass=len(start) < 30, max_tree_depth=depths, rng_key=key)
        return jax.lax.scan(lambda s, _: ((s := advance(s)), s.z), state, length=WARMUP + draws)[1][WARMUP:]

    return jax.vmap(chain)(starts, jax.random.split(key, len(starts)))


def chees_chains(log_density, starts, key, draws):
    import blackjax
    import optax

    options = {"mass_matrix_estimation": "diagonal", "max_leapfrog_steps": LONGEST, "adaptation_info_fn": lambda *_: ()}
    tuning, sampling = jax.random.split(key)
    warmup = blackjax.chees_adaptation(log_density, len(starts), **options)
    (states, parameters), _ = warmup.run(tuning, starts, 0.1, optax.adam(0.1, b1=0, b2=0.95), WARMUP)
    step = jax.vmap(blackjax.dhmc(log_density, **parameters).step)

    def advance(states, key):
        states, _ = step(jax.random.split(key, len(starts)), states)
        return states, states.position

    return jax.lax.scan(advance, states, jax.random.split(sampling, draws))[1].swapaxes(0, 1)


def prepared(job, peer, chains, ess):
    """A compiled run, which ends with the draws on the host."""
    with jax.enable_x64(True):
        space, log_density = in_jax(job)
        starts, draws = np.random.default_rng(0).uniform(-2, 2, (chains, space.size)), max(32, int(2 * ess / chains))
        arguments = jax.device_put(log_density.__defaults__[0]), starts, np.array([0, 1], np.uint32)
        whole = jax.jit(lambda data, starts, key: peer(lambda free: log_density(free, data), starts, key, draws))
        compiled = whole.lower(*arguments).compile()

    def run():
        with jax.enable_x64(True):
            return np.asarray(compiled(*arguments))

    return space, run


def judged(point, seconds):
    """The rate of the worst bulk ESS, the worst R-hat, and the means with their errors."""
    table = np.vstack([np.moveaxis(x.reshape(*x.shape[:2], -1), 2, 0) for x in point.values()])
    bulk, _, r_hat = diagnose(table)
    return np.nan_to_num(bulk.min()) / seconds, r_hat.max(), mean_error(table)[::2]


def posteriors(folder, options):
    path, ratios = folder / "reference.json", []
    jobs = [Job(folder, name) for name in options.models or read_models(folder).MODELS]
    peers = [(numpyro_chains, n) for n in options.chains[:2]] + [(chees_chains, n) for n in options.chains]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = [[pool.submit(prepared, job, *peer, options.ess) for peer in peers * options.peers] for job in jobs]
    for job, futures in zip(jobs, runs):

        def ours(job=job):
            return timed(lambda: ulam.sample(job.log_density, job.space, ess=options.ess, device="gpu", rng=1))

        (_, first), (draws, seconds) = ours(), ours()
        rate, _, (means, errors) = judged(draws, seconds)
        print(f"{job.name}: {str(draws).splitlines()[0]}; {[each.kind for each in draws.problems]}")
        print(f"  ulam {rate:,.0f} ESS/s, {seconds:.2f} s; the first call {first:.1f} s", flush=True)
        best, known = 0, None
        for (peer, chains), future in zip(peers, futures):
            space, run = future.result()
            free, seconds = timed(run)
            theirs, r_hat, moments = judged(space.constrain(free)[0], seconds)
            print(f"  {peer.__name__} {chains}: {theirs:,.0f} ESS/s, {seconds:.2f} s, R-hat {r_hat:.3f}", flush=True)
            best, known = (theirs, moments) if theirs > best else (best, known)
        if path.exists():
            reference = json.loads(path.read_text())[job.name]["parameters"]
            blanks = {key: dict.fromkeys(("mean", "mcse"), np.nan * draws[key][0, 0]) for key in job.space}
            rows = (blanks | reference).values()
            known = [np.concatenate([np.ravel(row[k]) for row in rows]) for k in ("mean", "mcse")]
        if known is not None:
            print(f"  means within {np.nanmax(abs(means - known[0]) / np.hypot(errors, known[1])):.1f} errors")
        if best:
            ratios.append(rate / best)
            print(f"  ratio {ratios[-1]:.1f}; geometric mean so far {np.exp(np.log(ratios).mean()):.1f}", flush=True)


def lattice(options):
    field, sweeps = lattices.ferromagnet(options.side, lattices.CRITICAL), 2000

    def run(sweeps):
        return timed(lambda: ulam.sample(field, draws=4, thin=sweeps // 4, warmup=0, device="gpu", rng=1))[1]

    first, rate = run(4), 16 * sweeps * options.side**2 / run(sweeps)
    print(f"{options.side}² spins: ulam {rate / 1e9:.1f} updates a ns, after a first call of {first:.0f} s", flush=True)
    if options.peers:
        edges = lattices.torus_edges(options.side, options.side)
        rate = thrml_rate(options.side**2, edges, np.full(len(edges), lattices.CRITICAL), work=options.side**2 << 14)
        print(f"  THRML {rate / 1e9:.1f}")


def filters():
    model, y = state_spaces.volatility(), state_spaces.returns(50, np.random.default_rng(0))
    for particles in 10 ** np.arange(4, 8):
        for device in ("gpu", "cpu"):
            for _ in range(2):
                result, seconds = timed(
                    lambda n=particles, d=device: ulam.particle_filter(model, y, particles=n, device=d, rng=1)
                )
            print(f"{particles:,} particles, {device}: {seconds:.3f} s, {result.log_likelihood}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", help='a folder of models, "lattice" or "filter"')
    parser.add_argument("--models", nargs="+", help="only these")
    parser.add_argument("--ess", type=float, default=1e6)
    parser.add_argument(
        "--chains", type=int, nargs="+", default=[4096, 16384, 1024], help="the peers'; NumPyro's are the first two"
    )
    parser.add_argument("--side", type=int, default=4096)
    parser.add_argument("--alone", dest="peers", action="store_false", help="leave out the peers")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(jax.devices()[0].device_kind, "with JAX", jax.__version__)
    if options.what == "lattice":
        lattice(options)
    elif options.what == "filter":
        filters()
    else:
        posteriors(Path(options.what), options)
