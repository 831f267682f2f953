"""Time the filter beside the `particles` package, which needs NumPy 1, and so runs in an environment of its own."""

import argparse
import subprocess
import sys
import timeit
import warnings
from pathlib import Path

import numpy as np

SIZES = (1000, 100), (1000, 1000), (10**6, 30)  # particles and steps
HOME = Path(__file__).parent.parent / ".venv-particles"


def best_time(run, count):
    run()
    return min(timeit.repeat(run, number=1, repeat=7 if count < 10**6 else 2))


def time_peer(name, count, observations):
    """Without and then with the means and variances, which ulam always gives."""
    import particles
    from particles import collectors, kalman, state_space_models

    if name == "volatility":
        model = state_space_models.StochVol(mu=-1.0, rho=0.97, sigma=0.18)
    else:
        noise = np.kron([[1 / 3, 0.5], [0.5, 1]], np.eye(2)) / 10
        move, look = np.eye(4) + np.eye(4, k=2), np.eye(2, 4)
        model = kalman.MVLinearGauss(F=move, G=look, covX=noise, covY=np.eye(2), mu0=np.zeros(4), cov0=np.eye(4))
    bootstrap = state_space_models.Bootstrap(ssm=model, data=observations)
    for extras in (list, lambda: [collectors.Moments()]):
        print(best_time(lambda extras=extras: particles.SMC(fk=bootstrap, N=count, collect=extras()).run(), count))


def main():
    import state_spaces

    import ulam

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", type=Path, default=HOME / "bin" / "python", help="one that has particles")
    python, rng = parser.parse_args().python, np.random.default_rng(0)
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", HOME], check=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "particles"], check=True)
    warnings.simplefilter("ignore", ulam.ReliabilityWarning)  # A thousand particles are too few for tracking.
    models = {
        "volatility": (state_spaces.volatility(), state_spaces.returns(1000, rng)),
        "tracking": (state_spaces.TRACKING.model(), state_spaces.TRACKING.simulate(1000, rng)),
    }
    for name, (model, series) in models.items():
        for count, steps in SIZES:
            y = series[:steps]
            own = best_time(lambda m=model, y=y, n=count: ulam.particle_filter(m, y, particles=n, rng=1), count)
            command = [python, __file__, "peer", name, str(count)]
            output = subprocess.run(command, input=y.tobytes(), stdout=subprocess.PIPE, check=True).stdout
            peers = (f"{float(each) * 1e3:.1f} ({float(each) / own:.1f} times)" for each in output.split())
            print(f"{name}, {count:,} × {steps}: ulam {own * 1e3:.1f} ms, particles", " or with moments ".join(peers))


if __name__ == "__main__" and sys.argv[1:2] == ["peer"]:
    data = np.frombuffer(sys.stdin.buffer.read())
    time_peer(sys.argv[2], int(sys.argv[3]), data if sys.argv[2] == "volatility" else data.reshape(-1, 2))
elif __name__ == "__main__":
    main()
