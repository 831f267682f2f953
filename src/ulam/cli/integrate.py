"""`ulam integrate`."""

import keyword
import unicodedata
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

import ulam
from ulam.cli.options import Device, Json, MaxSeconds, Out, Plot, Seed, count, number
from ulam.core.errors import InputError

if TYPE_CHECKING:
    from ulam.core.domains import Domain


def integrate(
    expression: Annotated[str, Argument(help="Arithmetic, comparisons, and functions such as exp, log, sin and sqrt.")],
    over: Annotated[
        list[str], Option(metavar="NAME=LOW:HIGH", help="Once for each variable. A bound may be inf or 2*pi.")
    ],
    rtol: Annotated[float, number("The relative error to reach.")] = 1e-3,
    atol: Annotated[float | None, number("An absolute error that will do.")] = None,
    max_evaluations: Annotated[int | None, count("The most points to use.")] = None,
    max_seconds: MaxSeconds = None,
    out: Out = None,
    plot: Plot = None,
    device: Device = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Integrate an expression, with an error bar.

    \b
    Example:
      ulam integrate "exp(-x^2) * cos(y)" --over x=-inf:inf --over y=0:pi/2
    """
    from ulam.cli.outputs import Outputs, facts_of, row_of
    from ulam.core.sheets import Sheet
    from ulam.io.expressions import formula

    outputs, space = Outputs([], out, plot, as_json), dict(map(_range, over))
    if len(space) < len(over):
        raise InputError(f"Each variable must have one --over, but they are {over}.")
    f = formula(expression, space)
    estimate = ulam.integrate(
        lambda **point: f(point),
        space,
        rtol=rtol,
        atol=atol,
        max_evaluations=max_evaluations,
        max_seconds=max_seconds,
        rng=seed,
        device=device,
    )
    text = Sheet(str(estimate), problems=estimate.problems or None)
    outputs.deliver(text, lambda: facts_of(estimate), estimate.problems, estimate.plot, row_of(estimate))


def _range(text: str) -> tuple[str, Domain]:
    import numpy as np

    from ulam.io.expressions import formula

    name, _, bounds = (part.strip() for part in text.partition("="))
    if not name.isidentifier() or keyword.iskeyword(name) or bounds.count(":") != 1:
        raise InputError(f"--over must be a name and two bounds, as in x=0:1, but is {text!r:.60}.")
    try:
        with np.errstate(all="ignore"):
            low, high = (float(formula(bound)({})) for bound in bounds.split(":"))
    except InputError:
        raise InputError(
            f"The bounds in --over {text:.60} must be constants, such as 0.5, 2*pi or inf. For a bound that varies, "
            "multiply the expression by a comparison, such as (y < x)."
        ) from None
    return unicodedata.normalize("NFKC", name), ulam.interval(low, high)  # as Python's parser spells it
