"""The driver's record of a run to and from a flat dict of arrays, numbers and strings."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from ulam.mcmc.driver import Run
from ulam.mcmc.kept import Kept
from ulam.mcmc.sampler import Chunk

_APART = {"latest": None, "window": None, "kept": None}


def flatten(run: Run) -> dict[str, Any]:
    """All but the kept draws."""
    chunks = {"latest": run.latest, "window": Chunk.join(run.window) if run.window else None}
    return dict(_leaves("run", run._replace(**_APART | chunks))) | {"has_draws": bool(run.kept)}  # type: ignore[arg-type]


def restore(flat: dict[str, Any], blank_state: Any, kept: Kept, space: Any) -> Run:
    """The inverse, given a state of the same form. It raises KeyError if the form differs."""
    latest, window = (_chunk(flat, f"run.{name}") for name in ("latest", "window"))
    run = _filled("run", Run(blank_state)._replace(**_APART), flat)  # type: ignore[arg-type]
    parts = (replace(kept, space=space),) if flat["has_draws"] else ()
    return run._replace(latest=latest, window=(window,) if window else (), kept=parts)


def _leaves(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, tuple | dict):
        for field, item in (value if isinstance(value, dict) else value._asdict()).items():  # type: ignore[attr-defined]
            yield from _leaves(f"{name}.{field}", item)
    elif value is not None:
        yield name, value.item() if isinstance(value, np.generic) else value


def _filled(name: str, form: Any, flat: dict[str, Any]) -> Any:
    if isinstance(form, tuple):
        # A field that was added since the file was saved has a default.
        fields, defaults = form._asdict(), form._field_defaults  # type: ignore[attr-defined]
        new = {
            field for field in defaults if not isinstance(fields[field], tuple | None) and f"{name}.{field}" not in flat
        }
        return type(form)(**{k: _filled(f"{name}.{k}", item, flat) for k, item in fields.items() if k not in new})
    return None if form is None else flat[name] if isinstance(form, np.ndarray) else type(form)(flat[name])


def _chunk(flat: dict[str, Any], name: str) -> Chunk | None:
    stats = {key.removeprefix(f"{name}.stats."): x for key, x in flat.items() if key.startswith(f"{name}.stats.")}
    return Chunk(flat[f"{name}.positions"], stats) if stats else None
