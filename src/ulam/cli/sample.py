"""`ulam sample`."""

import runpy
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import ulam
from ulam.cli.options import Device, Json, MaxSeconds, Plot, Seed, count
from ulam.core.errors import InputError, WorkerError


def sample(
    model: Annotated[Path, Argument(help="A Python file that defines log_density and space.")],
    ess: Annotated[float, count("Effective draws to reach for every parameter.")] = 2000,
    draws: Annotated[int | None, count("Keep exactly this many draws a chain instead.")] = None,
    warmup: Annotated[int | None, count("Transitions a chain to discard first.")] = None,
    thin: Annotated[int | None, count("Keep every N-th transition.")] = None,
    chains: Annotated[int | None, count("The number of chains; 16 by default.")] = None,
    max_seconds: MaxSeconds = None,
    workers: Annotated[int | None, count("Processes to share the calls of a density that cannot be traced.")] = None,
    checkpoint: Annotated[
        Path | None, Option(metavar="FILE", help="A NetCDF file to keep the run in, or to carry it on from.")
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="Save the run (.nc), its draws (.csv), its report (.html) or its summary (.json)."),
    ] = None,
    plot: Plot = None,
    device: Device = None,
    seed: Seed = None,
    as_json: Json = False,
) -> None:
    """Draw from the density in a Python file.

    The file may also define init, args, kwargs and method.

    \b
    Example:
      ulam sample examples/eight_schools.py --seed 1 --out run.nc
    """
    from ulam.cli import runs
    from ulam.cli.outputs import Outputs
    from ulam.io.containers import check_names

    is_same = out and checkpoint and out.suffix == ".nc" and out.resolve() == checkpoint.resolve()
    outputs = Outputs([model, None if is_same else checkpoint], out, plot, as_json, [".nc", ".csv", ".html"])
    if not model.is_file():
        raise InputError(f"The model must be a Python file, but there is no file {model}.")
    sys.path.insert(0, str(model.resolve().parent))  # as `python model.py` would, for its own modules
    with _faults_of(model), redirect_stdout(sys.stderr):  # What the model prints must not spoil the result.
        names = runpy.run_path(str(model), run_name="__model__")
        if missing := [name for name in ("log_density", "space") if name not in names]:
            raise InputError(f"{model} must define log_density and space, but has no {' and no '.join(missing)}.")
        if out and out.suffix.lower() == ".nc" and isinstance(names["space"], Mapping):
            check_names(map(str, names["space"]))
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
            device=device,
            **{name: names[name] for name in ("init", "args", "kwargs", "method") if name in names},
        )
    runs.deliver(outputs, result, str(result))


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
