"""The command line. Exit status: 0 good, 2 bad input, 3 finished with problems."""

import gc
import warnings

import typer

from ulam.cli.sample import sample
from ulam.core.errors import InputError, ReliabilityWarning

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(sample)


@app.callback()
def _commands() -> None:
    """Monte Carlo for densities written as ordinary Python functions."""


def main() -> None:
    warnings.simplefilter("ignore", ReliabilityWarning)  # Each command prints its problems with its result.
    gc.set_threshold(100_000)  # Importing JAX makes so many objects that collecting among them delays the start.
    try:
        app(prog_name="ulam")
    except InputError as error:
        typer.echo(f"Error: {error}", err=True)
        raise SystemExit(2) from None
    finally:
        gc.freeze()  # And likewise the exit.
