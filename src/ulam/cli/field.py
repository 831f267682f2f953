"""`ulam field`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import ulam
from ulam.cli.options import Device, Json, MaxSeconds, Out, Plot, Seed, number

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_VALUES = 10  # columns that are printed


def field(
    model: Annotated[Path, Argument(help="A model in the UAI format.")],
    evidence: Annotated[Path | None, Option(metavar="FILE", help="Observed values, in the UAI format.")] = None,
    atol: Annotated[float, number("The error to reach in each marginal.")] = 0.01,
    log_z: Annotated[bool, Option(help="Whether to give the log of the constant.")] = True,
    most_probable: Annotated[bool, Option("--most-probable", help="Also give the most probable state.")] = False,
    max_seconds: MaxSeconds = None,
    out: Out = None,
    plot: Plot = None,
    device: Device = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Find the marginals and log Z of a Markov field.

    A narrow field is solved exactly, and any other is sampled.

    \b
    Example:
      ulam field grid.uai --evidence grid.uai.evid --out marginals.csv
    """
    import numpy as np

    from ulam.cli.outputs import Outputs, as_csv, facts_of
    from ulam.core.sheets import Sheet, abridged

    outputs = Outputs([model, evidence], out, plot, as_json)
    law = ulam.MarkovField.read(model, evidence)
    options: dict[str, Any] = {
        "rng": np.random.default_rng(seed),
        "max_seconds": max_seconds and max_seconds / (1 + log_z + most_probable),
    }
    marginals, sizes = law.marginals(atol=atol, device=device, **options), law.sizes
    facts: dict[str, Any] = {"sizes": sizes, "marginals": {"value": marginals.value, "error": marginals.error}}
    lines, problems = (
        [repr(law), f"No marginal has an error above {marginals.error.max():.2g}."],
        list(marginals.problems),
    )
    if log_z:
        constant = ulam.log_z(law, device=device, **options)
        facts["log_z"] = facts_of(constant)
        lines.append(f"log Z = {constant}")
        problems += constant.problems
    if most_probable:
        best = law.most_probable(**options)
        facts["most_probable"] = {name: value for name, value in best._asdict().items() if name != "problems"}
        title = "The most probable state" if best.is_exact else "The best state found"
        lines.append(f"{title}, of log density {best.log_density:.8g}: {np.array2string(best.state, 100)}")
        problems += best.problems
    shown = range(min(sizes.max(), _MOST_VALUES))
    lines += [f"Of up to {sizes.max()} values, the first {len(shown)} are shown."] * int(len(shown) < sizes.max())

    def row(k: int) -> list[str]:
        return [str(k), *(f"{marginals.value[k, j]:.4f}" if j < sizes[k] else "" for j in shown)]

    def columns() -> dict[str, Any]:
        places = np.nonzero(np.arange(sizes.max()) < sizes[:, None])
        return {
            "variable": places[0],
            "value": places[1],
            "probability": marginals.value[places],
            "error": marginals.error[places],
        }

    def figure() -> Figure:
        from ulam.plots import estimates

        return estimates.heat_map(marginals.value.T, "value", "variable", "probability")

    problems = list(dict.fromkeys(problems))
    text = Sheet("\n".join(lines), abridged(["variable", *(f"P({j})" for j in shown)], len(sizes), row), problems)
    outputs.deliver(text, lambda: facts, problems, figure, as_csv(columns))
