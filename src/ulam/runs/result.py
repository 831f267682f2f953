"""What a run leaves, as plain data, and its file."""

import dataclasses
import json
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from ulam.core.domains import Domain, Integers, circle, real
from ulam.core.errors import InputError, Problem
from ulam.core.estimate import Estimate
from ulam.core.space import Space
from ulam.independent.given import signature
from ulam.independent.methods import Importance, Inversion, Rejection
from ulam.io import containers, netcdf
from ulam.mcmc.kept import Kept
from ulam.mcmc.methods import NUTS, SMC, Ensemble, Gibbs, Metropolis
from ulam.runs.choice import AnyMethod
from ulam.stats.averages import average, running
from ulam.stats.diagnostics import Diagnostics
from ulam.targets.pointwise import Pointwise, at_each

if TYPE_CHECKING:
    import xarray as xr

FORMAT = 1
_METHODS: dict[str, Any] = {each.__name__: each for each in (NUTS, SMC, Ensemble, Gibbs, Metropolis, Inversion)}


@dataclass(frozen=True)
class Result:
    kept: Kept
    method: AnyMethod | str  # only its name, if it holds functions that could not be saved
    engine: str
    heading: str
    problems: tuple[Problem, ...]
    evaluations: int
    setup: dict[str, Any]  # what a call must agree with to carry the run on
    state: dict[str, Any]  # arrays, numbers and strings to carry it on from
    findings: dict[str, float] = field(default_factory=dict)

    def average(self, g: Callable[..., Any]) -> tuple[Estimate, Any]:
        """The mean of `g`, with the run's problems and then its own; and its deviation, or 0 if it has one sign."""
        kept = self.kept
        points = {name: kept.values(name).reshape(-1, *domain.shape) for name, domain in kept.space.domains.items()}
        values = at_each("g", g, kept.space, points)
        values = values.reshape(*kept.table.shape[1:], *values.shape[1:])
        formula = Pointwise.of("g", g, kept.space, is_density=False, may_take_some=True).closure
        mean, error, sd, problems = average(values, kept.log_weights, bool(formula and formula.may_jump))
        both_signs = (values.min(axis=(0, 1)) < 0) & (values.max(axis=(0, 1)) > 0)
        history = running(values, kept.log_weights, error, self.evaluations)
        return Estimate(mean, error, self.evaluations, (*self.problems, *problems), history), sd * both_signs

    @property
    def constant(self) -> Estimate | None:
        """Its log, if the method gave it."""
        if "log_z" not in self.findings:
            return None
        value, error, freedom = (self.findings.get(f"log_z{name}", np.inf) for name in ("", "_error", "_freedom"))
        return Estimate(value, error, self.evaluations, self.problems, freedom=freedom)

    def tree(self) -> xr.DataTree:
        return containers.data_tree(_groups(self.kept.unweighted), {"inference_library": "ulam"})

    def save(self, path: Path) -> None:
        if unfit := [name for name, blob in self.kept.blobs.items() if blob.dtype.kind not in "biufcU"]:
            raise InputError(
                f"A file can hold blobs that are numbers or text, but {unfit[0]} is another kind of object."
            )
        arrays = {name: value for name, value in self.state.items() if isinstance(value, np.ndarray)}
        if self.kept.found:
            arrays["diagnostics"] = np.array(self.kept.found)
        description = {
            "parameters": list(self.kept.space.domains),
            "by_keyword": self.kept.space.by_keyword,
            "angles": [name for name, domain in self.kept.space.domains.items() if domain.is_angle],
            "fixed": {name: d.is_fixed.tolist() for name, d in self.kept.space.domains.items() if np.any(d.is_fixed)},
            "method": describe_method(self.method),
            **{
                name: getattr(self, name)
                for name in ("engine", "heading", "problems", "evaluations", "setup", "findings")
            },
            "state": {name: value for name, value in self.state.items() if name not in arrays},
            "arrays": {name: (array.dtype.str, array.shape) for name, array in arrays.items()},
        }
        groups = _groups(self.kept.unweighted) | (
            {} if self.kept.unweighted is self.kept else _groups(self.kept, "weighted_")
        )
        tree = containers.data_tree(groups, {"inference_library": "ulam"})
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


def _groups(kept: Kept, prefix: str = "") -> dict[str, dict[str, np.ndarray]]:
    groups = {
        "posterior": {name: kept.values(name) for name in kept.space.domains},
        "sample_stats": kept.stats,
        "blobs": kept.blobs,
    }
    return {prefix + name: group for name, group in groups.items() if group}


def describe_method(method: AnyMethod | str) -> dict[str, Any]:
    """Its name and its settings, as JSON gives them back."""
    if isinstance(method, Rejection | Importance):
        return {
            "name": str(method),
            "proposal": signature(method.proposal),
            "log_bound": getattr(method, "log_bound", None),
        }
    if isinstance(method, Gibbs) and method.conditionals:
        return {"name": "Gibbs with conditionals"}
    if isinstance(method, str) or str(method) not in _METHODS:
        return {"name": str(method)}
    settings = json.dumps(dataclasses.asdict(method), default=lambda value: np.asarray(value).tolist())
    return {"name": str(method), **json.loads(settings)}


def _from_tree(tree: xr.DataTree) -> Result:
    description = json.loads(tree["ulam"].attrs["description"])
    prefix = "weighted_" * ("weighted_posterior" in tree)
    posterior, stats, blobs = (
        containers.arrays_of(tree, prefix + group) for group in ("posterior", "sample_stats", "blobs")
    )
    values = {name: posterior[name] for name in description["parameters"]}
    domains = {name: _domain(x, name in description["angles"]) for name, x in values.items()}
    for name, flags in description.get("fixed", {}).items():
        domains[name].is_fixed = np.array(flags, bool)
    space = Space(domains if description.get("by_keyword", True) else domains["x"])
    table = np.concatenate([np.moveaxis(x.reshape(*stats["lp"].shape, -1), 2, 0) for x in values.values()])
    name = description["method"].pop("name")
    arrays = dict(zip(description["arrays"], containers.unpacked(tree["ulam"], list(description["arrays"].values()))))
    found = Diagnostics(*arrays.pop("diagnostics")) if "diagnostics" in arrays else None
    table = table if space.is_compact else np.ascontiguousarray(table, float)
    began_apart = description["state"].get("run.began_apart", False)
    return Result(
        Kept(space, table, stats, blobs, began_apart, found=found),
        _METHODS[name](**description["method"]) if name in _METHODS else name,
        description["engine"],
        description["heading"],
        tuple(Problem(*problem) for problem in description["problems"]),
        description["evaluations"],
        description["setup"],
        description["state"] | arrays,
        description.get("findings", {}),
    )


def _domain(values: np.ndarray, is_angle: bool) -> Domain:
    if values.dtype.kind == "i":
        return Integers(int(values.max()) + 1, values.shape[2:], "integers", values.dtype)
    return (circle if is_angle else real)(*values.shape[2:])
