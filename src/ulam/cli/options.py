"""The options that commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Seed = Annotated[int | None, Option(min=0, metavar="N", help="The same seed gives the same result.")]
IdleSeed = Annotated[int | None, Option("--seed", min=0, metavar="N", help="Has no effect: nothing here is random.")]
Plot = Annotated[Path | None, Option(metavar="FILE", help="Draw the result in a .png, .svg or .pdf file.")]
Out = Annotated[Path | None, Option(metavar="FILE", help="Save the result in a .csv or .json file.")]
Device = Annotated[str | None, Option(metavar="cpu|gpu", help="Where to compute.")]
MaxSeconds = Annotated[float | None, Option(metavar="S", help="Stop after about this long.")]


def number(text: str, **options: Any) -> Any:
    return Option(metavar="X", help=text, **options)


def count(text: str, **options: Any) -> Any:
    return Option(metavar="N", help=text, **options)
