"""Trees of arrays to and from NetCDF files."""

import io
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from ulam.core import interrupts
from ulam.core.errors import InputError
from ulam.io import files

if TYPE_CHECKING:
    import xarray as xr


_MARK = b"ulam crc32 "


def _seal(content: bytes | memoryview) -> bytes:
    """It follows the end of the file as HDF5 sees it. Readers ignore it there, and writers drop it."""
    return b"%s%08x" % (_MARK, zlib.crc32(content))


def write(path: Path, tree: xr.DataTree) -> None:
    """It is put together in memory, as HDF5 does not recover from a write that fails or is interrupted."""
    with interrupts.deferred(), files.replacing(path) as file:
        content = tree.to_netcdf(engine="h5netcdf")
        file.writelines([content, _seal(content)])


def read(path: Path) -> xr.DataTree:
    import xarray as xr

    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    content, length = path.read_bytes(), len(_seal(b""))
    if content[-length:].startswith(_MARK) and content[-length:] != _seal(memoryview(content)[:-length]):
        raise InputError(
            f"{path} was saved by ulam, but has been damaged since: its checksum is wrong. Restore a copy."
        )
    try:
        with interrupts.deferred(), xr.open_datatree(io.BytesIO(content), engine="h5netcdf") as tree:
            return tree.load()
    except Exception as error:  # A damaged file can make HDF5 raise nearly anything.
        raise InputError(f"{path} must be a run that ulam saved, but is not a whole NetCDF file ({error}).") from None
