"""Save a run as it goes, and tell whether a saved run is the one that a call asks for."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.io import files
from ulam.mcmc.driver import Run
from ulam.runs.result import Result
from ulam.targets.black_box import BlackBox
from ulam.targets.density import Density

_LEAST_SECONDS = 0.5  # between two writes
_WORK_A_WRITE = 20  # Writing takes at most one part in so many of the time.


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path, self._due = path, 0.0
        files.check_writable(path)

    def read(self) -> Result | None:
        """An empty file, such as `tempfile` makes, is no run yet."""
        return Result.load(self.path) if self.path.exists() and self.path.stat().st_size else None

    def write_if_due(self, result: Callable[[], Result]) -> None:
        if (began := time.monotonic()) >= self._due:
            is_first = not self._due  # It loads the libraries.
            result().save(self.path)
            now = time.monotonic()
            self._due = now + max(_LEAST_SECONDS, 0 if is_first else _WORK_A_WRITE * (now - began))


@contextmanager
def held(checkpoint: Checkpoint | None) -> Iterator[None]:
    """One run at a time. The system drops the lock of a process that is killed."""
    if not checkpoint:
        yield
        return
    from filelock import FileLock, Timeout

    path = checkpoint.path.with_name(f".{checkpoint.path.name:.200}.lock")
    try:
        lock = FileLock(path).acquire(blocking=False)
    except Timeout:
        raise InputError(
            f"Another run is using the checkpoint {checkpoint.path}. Wait for it to end, or name another file."
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):
                path.unlink()


def check_setup(saved: dict[str, Any], asked: dict[str, Any], where: str) -> None:
    for name, value in asked.items():
        if saved.get(name) != value:
            what = f"another {name}" if name in ("space", "rng") else f"{name}={saved.get(name)}, not {value}"
            raise InputError(
                f"The options must be those of {where}, which has {what}. To start afresh, name another file."
            )


def is_unchanged(density: Density, run: Run, fingerprint: np.ndarray) -> bool:
    """Whether the density still gives what it gave at the chains' present points and at the most extreme draws."""
    assert run.latest
    if density.is_noisy:  # There is no telling.
        return True
    free = run.latest.positions[:, 0]
    if not np.allclose(density.values(free), run.latest.stats["lp"][:, 0], rtol=1e-11, atol=1e-7):
        return False
    witnesses = run.kept[0].telling() if run.kept else []
    if not density.matches(fingerprint) or (witnesses and density.disagreement(witnesses)):
        return False
    if not (isinstance(density, BlackBox) and witnesses):
        return True
    # A blob that differs counts as a change, unless it is random.
    first, second = density.answers([witnesses[0].point] * 2)
    return not first.differing_blob(witnesses[0]) or bool(first.differing_blob(second))
