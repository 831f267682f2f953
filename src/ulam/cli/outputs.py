"""Where a command's result goes. The files are checked before the work, and each is written whole or not at all."""

import json
import math
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import typer

from ulam.core.errors import InputError, Problem
from ulam.core.estimate import Estimate
from ulam.io import files

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_PLOTS = (".png", ".svg", ".pdf", ".jpg", ".jpeg")


class Outputs:
    def __init__(
        self,
        inputs: Iterable[Path | None],
        out: Path | None,
        plot: Path | None,
        as_json: bool,
        kinds: Collection[str] = (".csv",),
    ) -> None:
        self._taken, self._as_json = [path.expanduser() for path in inputs if path], as_json
        self.out = out and self.claim("--out", out, [*kinds, ".json"])
        self._plot = plot and self.claim("--plot", plot, _PLOTS)

    def claim(self, name: str, given: Path, kinds: Collection[str] | None = None) -> Path:
        """A file to write, which is none of the command's other files."""
        path = files.as_path(name, given)
        if any(
            path == other.resolve() or (path.exists() and other.exists() and path.samefile(other))
            for other in self._taken
        ):
            raise InputError(f"{name} must be a file of its own, but this command also reads or writes {given}.")
        if kinds and path.suffix.lower() not in kinds:
            raise InputError(f"{name} must end in {' or '.join(kinds)}, but is {given}.")
        files.check_writable(path)
        self._taken.append(path)
        return path

    def deliver(
        self,
        text: Any,
        facts: Callable[[], dict[str, Any]],
        problems: Sequence[Problem],
        figure: Callable[[], Figure],
        writers: Mapping[str, Callable[[Path], None]],
    ) -> NoReturn:
        """`facts` are for JSON, and `writers` go by the suffix of `--out`. The result is printed even if they fail."""

        def as_json() -> str:
            return json.dumps(_plain(facts() | {"problems": [each._asdict() for each in problems]}), indent=2)

        try:
            if self.out:
                writers = {".json": lambda path: files.write(path, f"{as_json()}\n".encode()), **writers}
                writers[self.out.suffix.lower()](self.out)
            if self._plot:
                from ulam.plots import canvas

                with canvas.off_screen():
                    files.write(self._plot, canvas.rendered(figure(), self._plot.suffix[1:].lower()))
        finally:
            typer.echo(as_json() if self._as_json else str(text))
        raise typer.Exit(3 if problems else 0)


def as_csv(columns: Callable[[], Mapping[str, Any]]) -> dict[str, Callable[[Path], None]]:
    def write(path: Path) -> None:
        table = columns()
        lists = (each.tolist() if isinstance(each, np.ndarray) else each for each in table.values())
        files.write_table(path, [list(table), *zip(*lists)])

    return {".csv": write}


def facts_of(estimate: Estimate) -> dict[str, Any]:
    return {
        "value": estimate.value,
        "error": estimate.error,
        "interval": estimate.interval(),
        "evaluations": estimate.evaluations,
    }


def row_of(estimate: Estimate) -> dict[str, Callable[[Path], None]]:
    return as_csv(lambda: {name: [getattr(estimate, name)] for name in ("value", "error", "evaluations")})


def _plain(value: Any) -> Any:
    """JSON has no NaN and no infinity, so they become null."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if value.dtype.kind != "f" or np.isfinite(value).all() else _plain(value.tolist())
    if isinstance(value, Mapping):
        return {name: _plain(item) for name, item in value.items()}
    if isinstance(value, list | tuple | range):
        return list(map(_plain, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
