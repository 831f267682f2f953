"""Trees of arrays to and from NetCDF files."""

import mmap
import subprocess
import sys
import zlib
from pathlib import Path
from typing import TYPE_CHECKING

from ulam.core import interrupts
from ulam.core.errors import InputError
from ulam.io import files

if TYPE_CHECKING:
    import xarray as xr


_MARK = b"ulam crc32 "
_PADDING = 1 << 16  # bytes that a copy may have gained
_TRIAL = """
import contextlib, sys, h5py
def visit(_, item):
    for read in (*(lambda k=k: item.attrs[k] for k in item.attrs), lambda: item[()]):
        with contextlib.suppress(Exception):
            read()
visit("", file := h5py.File(sys.argv[1], locking=False))
file.visititems(visit)
"""


def _seal(content: bytes | memoryview) -> bytes:
    """It follows the end of the file as HDF5 sees it. Readers ignore it there, and writers drop it."""
    return b"%s%08x" % (_MARK, zlib.crc32(content))


def write(path: Path, tree: xr.DataTree) -> None:
    """It is put together in memory, as HDF5 does not recover from a write that fails or is interrupted."""
    with interrupts.deferred(), files.replacing(path) as file:
        content = tree.to_netcdf(engine="h5netcdf")
        file.writelines([content, _seal(content)])


def _is_damaged(path: Path) -> bool:
    """Damage can make HDF5 crash, or loop for ever. So a file without a checksum is tried in another process first."""
    with path.open("rb") as file:
        if file.read(4) != b"\x89HDF":
            return False
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            size, start = len(content), content.rfind(_MARK, max(0, len(content) - _PADDING))
            if start >= 0:
                return not _seal(content[:start]).startswith(content[start:][: len(_seal(b""))])
    try:
        trial = subprocess.run([sys.executable, "-P", "-c", _TRIAL, path], capture_output=True, timeout=15 + size / 1e7)
    except subprocess.TimeoutExpired:
        return True
    return trial.returncode < 0


def read(path: Path) -> xr.DataTree:
    import xarray as xr

    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    if _is_damaged(path):
        raise InputError(f"{path} must be a run that ulam saved, but is damaged. Restore a copy.")
    try:
        with interrupts.deferred(), xr.open_datatree(path, engine="h5netcdf") as tree:
            return tree.load()
    except PermissionError:
        raise
    except Exception as error:  # A damaged file can make HDF5 raise nearly anything.
        raise InputError(f"{path} must be a run that ulam saved, but is not a whole NetCDF file ({error}).") from None
