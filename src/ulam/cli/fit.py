"""`ulam fit`."""

from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

import ulam
from ulam.cli.options import IdleSeed, Json, Out, Plot
from ulam.core.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Name = StrEnum(
    "Name", "normal lognormal exponential gamma weibull beta student-t cauchy logistic gumbel poisson negative-binomial"
)


def fit(
    data: Annotated[Path, Argument(help="A table of text, such as a CSV file.")],
    family: Annotated[Name, Option(case_sensitive=False, metavar="NAME", help=f"One of {', '.join(Name)}.")],
    column: Annotated[
        str | None, Option(metavar="NAME", help="Its heading, unless only one column has numbers.")
    ] = None,
    skip_missing: Annotated[bool, Option("--skip-missing", help="Leave out empty cells, NA and the like.")] = False,
    decimal: Annotated[
        str | None, Option(metavar="SIGN", help="A point or a comma, if the numbers do not show which.")
    ] = None,
    out: Out = None,
    plot: Plot = None,
    seed: IdleSeed = None,
    as_json: Json = False,
) -> None:
    """Fit a law to a column by maximum likelihood.

    It gives each parameter with its standard error and its 95% profile interval.

    \b
    Example:
      ulam fit lamps.csv --column hours --family gamma --plot fit.png
    """
    from ulam.cli.outputs import Outputs, as_csv
    from ulam.core.estimate import rounded
    from ulam.core.sheets import Sheet
    from ulam.io.columns import read_column

    if decimal not in (None, ".", ","):
        raise InputError(f"--decimal must be . or , but is {decimal!r:.20}.")
    outputs, found = Outputs([data], out, plot, as_json), read_column(data, column, decimal, skip_missing)
    from ulam.likelihood.families import FAMILIES  # A bad file is refused before SciPy has loaded.

    law, x = FAMILIES[family], found.values
    if not (is_possible := law.support.holds(x)).all():
        k = is_possible.argmin()
        raise InputError(
            f"{data}, line {found.lines[k]}: the {family} law needs {law.support.name}, but {found.name} is {x[k]:g}."
        )
    if len(law.space) > 1 and x.min() == x.max():
        raise InputError(
            f"The {family} law needs two different values at least, but {found.name} is {x[0]:g} throughout."
        )
    best = ulam.fit(law.log_likelihood(x), law.space, init=law.start(x))
    intervals = {name: (float("nan"),) * 2 if best.problems else best.interval(name) for name in law.space}
    numbers = {name: (best.values[name], best.errors[name], *intervals[name]) for name in law.space}
    head = ["parameter", "value", "error", "2.5%", "97.5%"]
    skipped = f", leaving out {found.skipped:,} missing" * bool(found.skipped)
    skipped += f"\nPassed over as totals or notes: lines {str(found.passed_over)[1:-1]:.60}" * bool(found.passed_over)
    heading = (
        f"The most likely {family} law for {len(x):,} values of {found.name}{skipped}\n"
        f"log-likelihood {best.log_likelihood:.10g}, AIC {best.aic:.10g}"
    )
    rows = [[name, *(rounded(each, row[1] / 10) for each in row)] for name, row in numbers.items()]
    facts: dict[str, Any] = {
        "family": family,
        "column": found.name,
        "count": len(x),
        "skipped": found.skipped,
        "passed_over": found.passed_over,
    }
    facts |= {name: getattr(best, name) for name in ("values", "errors", "log_likelihood", "aic")} | {
        "intervals": intervals
    }

    def figure() -> Figure:
        from ulam.plots import laws

        curves, reach = law.curves(x, best.values), ulam.ECDF(x).band().half_width
        return laws.fitted(x, reach, curves, law.is_discrete, found.name, f"The most likely {family} law")

    table = as_csv(lambda: dict(zip(head, [list(numbers), *zip(*numbers.values())])))
    outputs.deliver(Sheet(heading, [head, *rows], best.problems), lambda: facts, best.problems, figure, table)
