"""The command line. Exit status: 0 good, 2 bad input, 3 finished with problems.

A command imports the library only when it runs, so that `--help` is quick.
"""

import gc
import io
import re
import sys
import warnings

import typer

from ulam.cli import area, chain, denoise, field, fit, integrate, report, sample
from ulam.core.errors import InputError, ReliabilityWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(sample.sample)
app.command()(report.report)
app.command(context_settings={"ignore_unknown_options": True})(integrate.integrate)  # It may begin with a minus.
app.command()(area.area)
app.command()(fit.fit)
app.command()(chain.chain)
app.command()(field.field)
app.command()(denoise.denoise)


@app.callback()
def _commands() -> None:
    """Monte Carlo for densities written as ordinary Python functions.

    Exit status: 0 good, 2 bad input, 3 finished with problems.

    \b
    Example:
      ulam sample model.py --out run.nc
      ulam report run.nc --out run.html
    """


def main() -> None:
    warnings.simplefilter("ignore", ReliabilityWarning)  # Each command prints its problems with its result.
    gc.set_threshold(100_000)  # Importing JAX makes so many objects that collecting among them delays the start.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ulam")
    except (InputError, OSError) as error:
        typer.echo(f"Error: {re.sub(r'^.Errno [0-9]+. ', '', str(error))}", err=True)
        raise SystemExit(2) from None
    finally:
        gc.freeze()  # And likewise the exit.
