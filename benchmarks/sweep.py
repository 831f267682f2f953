"""Time every public function and every command, cold and warm, small and large, beside a peer where there is one."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).resolve().parent.parent / "examples" / "eight_schools.py"
GAMMA = "f = lambda x: 2 * np.log(x) - x"
CHAIN = "P = rng.random((n, n)); P /= P.sum(1)[:, None]"
RING = "field = ulam.MarkovField.ising(rng.normal(size=n), np.c_[np.arange(n), np.roll(np.arange(n), 1)], 0.3)"

# A name, the small and the large n, the set-up, ulam's call, and the peer's.
CASES = [
    ("Distribution, draws", 1000, 10**7, GAMMA, "ulam.Distribution(f, ulam.positive()).sample(n)",
     "law = type('Law', (), {'pdf': staticmethod(lambda x: x * x * np.exp(-x))});"
     "stats.sampling.NumericalInversePolynomial(law, center=2, domain=(0, np.inf)).rvs(n)"),
    ("sample, one variable", 2000, 10**6, GAMMA, "ulam.sample(f, ulam.positive(), ess=n)", ""),
    ("sample, opaque", 3, 20, "f = lambda x: -x @ x / 2", "ulam.sample(ulam.opaque(f), ulam.real(n))", ""),
    ("sample, whole numbers", 5, 100, "f = lambda x: -abs(np.diff(x)).sum() / 3", "ulam.sample(f, ulam.integers(9, n))", ""),
    ("integrate", 2, 10, "f = lambda x: np.exp(-np.sum(x * x, axis=0))", "ulam.integrate(f, ulam.interval(0, 1, n), rtol=1e-5)",
     "scipy.integrate.qmc_quad(f, np.zeros(n), np.ones(n), n_points=2**13 if n < 5 else 2**16, qrng=stats.qmc.Sobol(n))"),
    ("expect", 2, 50, "", "ulam.expect(lambda x: x @ x, lambda x: -x @ x / 2, ulam.real(n))", ""),
    ("log_z", 2, 50, "", "ulam.log_z(lambda x: -x @ x / 2, ulam.real(n))", ""),
    ("area", 100, 5000, "mask = np.hypot(*np.ogrid[:n, :n]) < n", "ulam.area(mask)", "np.count_nonzero(mask)"),
    ("marginals", 10, 10**5, RING, "field.observe({0: 1}).marginals()", ""),
    ("denoise, binary", 64, 1024, "x = (np.hypot(*np.ogrid[:n, :n]) < n) ^ (rng.random((n, n)) < 0.1)", "ulam.denoise(x)", ""),
    ("denoise, grey", 64, 512, "x = (np.hypot(*np.ogrid[:n, :n]) < n) + rng.normal(0, 0.1, (n, n))", "ulam.denoise(x)",
     "skimage.restoration.denoise_nl_means(x, sigma=0.1)"),
    ("particle_filter", 1000, 10**5, "y = rng.normal(size=100); m = ulam.StateSpace(lambda r: r.normal(), "
     "lambda r, x, t: x + r.normal(), lambda y, x, t: -(y - x)**2)", "ulam.particle_filter(m, y, particles=n)", ""),
    ("stationary", 5, 1500, CHAIN, "ulam.MarkovChain(P).stationary()", "np.linalg.solve(np.eye(n) - P.T + 1, np.ones(n))"),
    ("hitting_time", 5, 1500, CHAIN, "ulam.MarkovChain(P).hitting_time(0)", "np.linalg.solve(np.eye(n - 1) - P[1:, 1:], np.ones(n - 1))"),
    ("simulate", 5, 1000, CHAIN, "ulam.MarkovChain(P).simulate(10**6, 0)", ""),
    ("MarkovChain.fit", 1000, 10**7, "x = rng.integers(9, size=n)", "ulam.MarkovChain.fit(x)", "np.bincount(9 * x[1:] + x[:-1])"),
    ("Table.from_data", 1000, 10**6, "x = dict(zip('ab', rng.integers(9, size=(2, n))))",
     "ulam.mutual_information(ulam.Table.from_data(x), 'a', 'b')", "stats.contingency.crosstab(*x.values())"),
    ("entropy, kl", 10, 10**7, "p, q = rng.dirichlet(np.ones(n), 2)", "ulam.entropy(p), ulam.kl(p, q)", "stats.entropy(p), stats.entropy(p, q)"),
    ("estimate_entropy", 1000, 10**6, "x = rng.normal(size=n)", "ulam.estimate_entropy(x)", "stats.differential_entropy(x)"),
    ("estimate_kl", 1000, 10**5, "x, y = rng.normal(size=(2, n, 2))", "ulam.estimate_kl(x, y)", ""),
    ("ECDF", 1000, 10**6, "x = rng.normal(size=n)", "ulam.ECDF(x)(x)", "stats.ecdf(x).cdf.evaluate(x)"),
    ("fit", 100, 10**5, "x = 3 * rng.weibull(2, n); f = lambda k, s: stats.weibull_min.logpdf(x, k, scale=s)",
     "ulam.fit(f, dict.fromkeys('ks', ulam.positive()))", "stats.weibull_min.fit(x, floc=0)"),
]  # fmt: skip

PROGRAM = """
import time, warnings, numpy as np, scipy, skimage, ulam
warnings.simplefilter("ignore")
if "stats." in {all!r}: from scipy import stats; import scipy.stats.sampling
for n in {sizes}:
    rng = np.random.default_rng(0)
    {setup}
    for call in filter(None, {calls!r}):
        for repeat in range(2):
            began = time.perf_counter()
            exec(call)
            print(time.perf_counter() - began)
"""


def commands(folder):
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(0)
    for n, side in ((5, 64), (500, 1024)):
        chances = rng.dirichlet(np.ones(n), n)
        np.savetxt(folder / "chain.csv", chances, delimiter=",")
        np.savetxt(folder / "data.csv", rng.gamma(3, size=n**2 * 4), header="x", comments="")
        Image.fromarray((np.hypot(*np.ogrid[:side, :side]) < side) ^ (rng.random((side, side)) < 0.1)).save(
            folder / "a.png"
        )
        pairs = "".join(f"2 {k} {k + 1}\n" for k in range(side))
        (folder / "a.uai").write_text(
            f"MARKOV\n{side + 1}\n{'2 ' * (side + 1)}\n{side}\n{pairs}" + "4 2 1 1 2\n" * side
        )
        for line in (
            f"sample {EXAMPLE} --ess {100 * side} --out run.nc",
            "report run.nc",
            f"integrate exp(-x*y) --over x=0:1 --over y=0:1 --rtol {1 / side**2}",
            "chain chain.csv",
            "field a.uai",
            "denoise a.png b.png",
            "area a.png",
            "fit data.csv --family gamma",
        ):
            began = time.perf_counter()
            subprocess.run([sys.executable, "-m", "ulam", *line.split()], cwd=folder, capture_output=True, check=True)
            print(
                f"ulam {line.split()[0]:10}{'small' if n == 5 else 'large'}{time.perf_counter() - began:8.2f} s",
                flush=True,
            )


if __name__ == "__main__":
    print("ms: ulam cold, ulam warm and the peer warm, for the small input and then the large one")
    for name, small, large, setup, *calls in CASES:
        if not sys.argv[1:] or name in sys.argv[1:]:
            program = PROGRAM.format(sizes=(small, large), setup=setup, calls=calls, all=setup + calls[1])
            times = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, text=True).stdout.split()
            cells = [f"{1e3 * float(x):9.1f}" for k, x in enumerate(times) if not calls[1] or k % 4 != 2]
            cells = cells if calls[1] else [*cells[:2], " " * 9, *cells[2:]]
            print(f"{name:24}{''.join(cells)}", flush=True)
    if not sys.argv[1:] or "commands" in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder:
            commands(Path(folder))
