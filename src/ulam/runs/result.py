"""What a run leaves, as plain data, and its file."""

from __future__ import annotations

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ulam.core.domains import circle, real
from ulam.core.errors import InputError, Problem
from ulam.core.space import Space
from ulam.io import containers, netcdf
from ulam.mcmc.kept import Kept
from ulam.mcmc.methods import NUTS, Ensemble, Method, Metropolis

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
_METHODS: dict[str, Any] = {"NUTS": NUTS, "Ensemble": Ensemble, "Metropolis": Metropolis}


@dataclass(frozen=True)
class Result:
    kept: Kept
    method: Method | str  # only its name, if it holds functions that could not be saved
    engine: str
    heading: str
    problems: tuple[Problem, ...]
    evaluations: int
    setup: dict[str, Any]  # what a call must agree with to carry the run on
    state: dict[str, Any]  # arrays, numbers and strings to carry it on from

    def tree(self) -> xr.DataTree:
        kept = self.kept
        groups = {"posterior": {name: kept.values(name) for name in kept.space.domains}, "sample_stats": kept.stats}
        return containers.data_tree(
            groups | ({"blobs": kept.blobs} if kept.blobs else {}), {"inference_library": "ulam"}
        )

    def save(self, path: Path) -> None:
        if unfit := [name for name, blob in self.kept.blobs.items() if blob.dtype.kind not in "biufcU"]:
            raise InputError(
                f"A file can hold blobs that are numbers or text, but {unfit[0]} is another kind of object."
            )
        arrays = {name: value for name, value in self.state.items() if isinstance(value, np.ndarray)}
        description = {
            "parameters": list(self.kept.space.domains),
            "angles": [name for name, domain in self.kept.space.domains.items() if domain.is_angle],
            "method": describe_method(self.method),
            **{name: getattr(self, name) for name in ("engine", "heading", "problems", "evaluations", "setup")},
            "state": {name: value for name, value in self.state.items() if name not in arrays},
            "arrays": {name: (array.dtype.str, array.shape) for name, array in arrays.items()},
        }
        tree = self.tree()
        tree["ulam"] = containers.packed(list(arrays.values()), {"description": json.dumps(description)})
        tree.attrs["ulam_format"] = FORMAT
        netcdf.write(path, tree)

    @staticmethod
    def load(path: Path) -> Result:
        tree = netcdf.read(path)
        if not isinstance(version := tree.attrs.get("ulam_format"), int | np.integer):
            raise InputError(f"{path} must be a run that ulam saved, but is some other NetCDF file.")
        if version > FORMAT:
            raise InputError(f"{path} has format {version}, and this ulam reads up to {FORMAT}. Upgrade ulam.")
        try:
            return _from_tree(tree)
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            raise InputError(f"{path} was saved by ulam, but has been changed or damaged since: {error!r}.") from None


def describe_method(method: Method | str) -> dict[str, Any]:
    """Its name and its settings, as JSON gives them back."""
    if isinstance(method, str) or str(method) not in _METHODS:
        return {"name": str(method)}
    settings = json.dumps(dataclasses.asdict(method), default=lambda value: np.asarray(value).tolist())
    return {"name": str(method), **json.loads(settings)}


def _from_tree(tree: xr.DataTree) -> Result:
    description = json.loads(tree["ulam"].attrs["description"])
    posterior, stats, blobs = (containers.arrays_of(tree, group) for group in ("posterior", "sample_stats", "blobs"))
    values = {name: posterior[name] for name in description["parameters"]}
    space = Space(
        {name: (circle if name in description["angles"] else real)(*x.shape[2:]) for name, x in values.items()}
    )
    table = np.concatenate([np.moveaxis(x.reshape(*stats["lp"].shape, -1), 2, 0) for x in values.values()])
    name = description["method"].pop("name")
    arrays = containers.unpacked(tree["ulam"], list(description["arrays"].values()))
    return Result(
        Kept(space, np.ascontiguousarray(table), stats, blobs),
        _METHODS[name](**description["method"]) if name in _METHODS else name,
        description["engine"],
        description["heading"],
        tuple(Problem(*problem) for problem in description["problems"]),
        description["evaluations"],
        description["setup"],
        description["state"] | dict(zip(description["arrays"], arrays)),
    )
