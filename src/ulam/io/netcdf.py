"""Trees of arrays to and from NetCDF files."""

from __future__ import annotations

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ulam.core.errors import InputError
from ulam.core.inputs import path_to_read

if TYPE_CHECKING:
    import xarray as xr


def as_path(name: str, path: Any) -> Path:
    resolved = path_to_read(name, path).resolve()
    if resolved.exists() and not resolved.is_file():
        raise InputError(f"{name} must be the path of a file, but {path} is a folder or a device.")
    if not resolved.parent.is_dir():
        raise InputError(f"{name} must lie in a folder that exists, but there is no {resolved.parent}.")
    return resolved


def write(path: Path, tree: xr.DataTree) -> None:
    """The file is replaced whole or not at all, even if the process is killed."""
    content = tree.to_netcdf(engine="h5netcdf")  # In memory, since HDF5 does not recover from a failed write.
    with _beside(path) as temporary:
        with temporary.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)


def check_writable(path: Path) -> None:
    with _beside(path) as temporary:
        temporary.touch()


@contextmanager
def _beside(path: Path) -> Iterator[Path]:
    temporary = path.with_name(f".{path.name:.200}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        yield temporary
    except OSError as error:
        outcome = "The file that was there is unchanged" if path.exists() else "Nothing was saved"
        message = f"Cannot write {path}: {error.strerror}. {outcome}. Free some space, or choose another place."
        raise OSError(error.errno, message) from None
    finally:
        if temporary.exists():
            temporary.unlink()


def read(path: Path) -> xr.DataTree:
    import xarray as xr

    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    try:
        with xr.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()
    except PermissionError:
        raise
    except Exception as error:  # A damaged file can make HDF5 raise nearly anything.
        raise InputError(f"{path} must be a run that ulam saved, but is not a whole NetCDF file ({error}).") from None
