"""What `ulam sample` and `ulam report` say of a run."""

from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ulam.cli.outputs import Outputs
from ulam.draws import Draws


def deliver(outputs: Outputs, draws: Draws, text: str) -> NoReturn:
    def facts() -> dict[str, object]:
        return {
            "method": str(draws.method),
            "engine": draws.engine,
            **dict(zip(("chains", "draws"), draws.stats["lp"].shape)),
            "evaluations": draws.evaluations,
            "parameters": draws.summary().to_dict("index"),
        }

    writers: dict[str, Callable[[Path], None]] = {".nc": draws.save, ".csv": draws.to_csv, ".html": draws.report}
    outputs.deliver(text, facts, draws.problems, draws.plot, writers)
