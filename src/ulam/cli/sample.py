"""`ulam sample`."""

import json
import math
import runpy
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import ulam
from ulam.core.errors import InputError, WorkerError


def sample(
    model: Annotated[Path, Argument(help="A Python file that defines log_density and space.")],
    ess: Annotated[float, Option(help="Effective draws to reach for every parameter.")] = 2000,
    draws: Annotated[int | None, Option(help="Keep exactly this many draws a chain instead.")] = None,
    warmup: Annotated[int | None, Option(help="Transitions a chain to discard first.")] = None,
    thin: Annotated[int | None, Option(help="Keep every k-th transition.")] = None,
    chains: Annotated[int | None, Option(help="The number of chains; 16 by default.")] = None,
    max_seconds: Annotated[float | None, Option(help="Stop after about this long.")] = None,
    workers: Annotated[
        int | None, Option(help="Processes to share the calls of a density that cannot be traced.")
    ] = None,
    checkpoint: Annotated[Path | None, Option(help="A NetCDF file to keep the run in, or to carry it on from.")] = None,
    seed: Annotated[int | None, Option(min=0, help="The same seed gives the same draws.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the summary as JSON.")] = False,
) -> None:
    """Draw from the density in a Python file, and print a summary.

    The file may also define init, args, kwargs and method.

    Example: ulam sample examples/eight_schools.py --seed 1
    """
    if not model.is_file():
        raise InputError(f"The model must be a Python file, but there is no file {model}.")
    sys.path.insert(0, str(model.resolve().parent))  # as `python model.py` would, for its own modules
    with _faults_of(model), redirect_stdout(sys.stderr):  # What the model prints must not spoil the result.
        names = runpy.run_path(str(model), run_name="__model__")
        if missing := [name for name in ("log_density", "space") if name not in names]:
            raise InputError(f"{model} must define log_density and space, but has no {' and no '.join(missing)}.")
        result = ulam.sample(
            names["log_density"],
            names["space"],
            ess=ess,
            draws=draws,
            warmup=warmup,
            thin=thin,
            chains=chains,
            max_seconds=max_seconds,
            workers=workers,
            checkpoint=checkpoint,
            rng=seed,
            **{name: names[name] for name in ("init", "args", "kwargs", "method") if name in names},
        )
    if as_json:
        report = {
            "method": str(result.method),
            "engine": result.engine,
            **dict(zip(("chains", "draws"), result.stats["lp"].shape)),
            "evaluations": result.evaluations,
            "parameters": result.summary().replace([math.nan, math.inf, -math.inf], None).to_dict("index"),
            "problems": [problem._asdict() for problem in result.problems],
        }
        typer.echo(json.dumps(report, indent=2, allow_nan=False))
    else:
        typer.echo(result)
    raise typer.Exit(3 if result.problems else 0)


@contextmanager
def _faults_of(model: Path) -> Iterator[None]:
    """Turn an exception from the model's own code into one message. A fault of ulam's keeps its traceback."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(model)]
        notes = getattr(error, "__notes__", [])
        if not (lines or notes or isinstance(error, SyntaxError | OSError | WorkerError)):
            raise
        place = f"{model}, line {lines[-1]}" if lines else model
        raise InputError("\n".join([f"{place}: {type(error).__name__}: {error}", *notes])) from None
