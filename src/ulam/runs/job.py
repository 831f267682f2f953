"""What a call of `sample` asks for."""

import hashlib
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ulam.core.space import Space
from ulam.fields.factors import Factors
from ulam.runs.checkpoint import Checkpoint, check_setup
from ulam.runs.choice import AnyMethod
from ulam.runs.result import Result, describe_method
from ulam.targets.calls import Caller


@dataclass(frozen=True)
class Job:
    """The checked options of `sample` that stay the same for as long as its chains go on."""

    caller: Caller
    is_opaque: bool
    method: AnyMethod | None
    init: Any
    keys: np.ndarray  # one for each chain
    is_seeded: bool
    workers: Any
    warmup: int | None = None
    thin: int = 1
    checkpoint: Checkpoint | None = None
    is_thorough: bool = False  # in the search for modes
    factors: Factors | None = None  # if the density is a field
    device: str = "cpu"
    has_spare_keys: bool = False  # whether the device is yet to choose how many of them get a chain

    def setup(self) -> dict[str, Any]:
        method = self.method and describe_method(self.method)
        return {"chains": len(self.keys), "method": method, "warmup": self.warmup, "thin": self.thin}

    def as_it_began(self, earlier: Result, name: str) -> Job:
        """This job with the seed and the starts of the earlier one, if the two are otherwise the same."""
        space = self.caller.user.space
        keys, starts = earlier.state["run.state.keys"], earlier.state["init"]
        check_setup(earlier.setup, self.setup() | {"space": digest(space)}, name)
        check_setup({"rng": keys.tolist()}, {"rng": self.keys.tolist()} if self.is_seeded else {}, name)
        init = {key: starts[:, rows].reshape(-1, *space.domains[key].shape) for key, rows in space.rows.items()}
        return replace(self, keys=keys, init={key: x for key, x in init.items() if not np.isnan(x).any()})


def digest(space: Space) -> str:
    return hashlib.sha256(repr((list(space.domains), space.key)).encode()).hexdigest()
