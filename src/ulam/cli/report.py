"""`ulam report`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ulam
from ulam.cli.options import IdleSeed, Json, Plot
from ulam.core.errors import InputError


def report(
    run: Annotated[Path, Argument(help="A run that ulam saved.")],
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The .html page, by default beside the run; or the draws as .csv, or the summary as .json.",
        ),
    ] = None,
    plot: Plot = None,
    seed: IdleSeed = None,
    as_json: Json = False,
) -> None:
    """Make one HTML page of a saved run.

    It has the verdict, any problems with their remedies, the summary and the plots.

    \b
    Example:
      ulam report run.nc --out run.html
    """
    from ulam.cli import runs
    from ulam.cli.outputs import Outputs
    from ulam.io.report import OPENING

    draws = ulam.load(run)
    if out is None:
        out = run.with_suffix(".html")
        if out.is_file() and not out.read_bytes().startswith(OPENING.encode()):
            raise InputError(f"There is a file {out} that is no report of ulam's. Name the page with --out.")
    runs.deliver(Outputs([run], out, plot, as_json, [".html", ".csv"]), draws, f"{draws}\n\nWrote {out}.")
