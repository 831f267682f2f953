"""Trees of arrays to and from NetCDF files."""

from pathlib import Path
from typing import TYPE_CHECKING

from ulam.core.errors import InputError
from ulam.io import files

if TYPE_CHECKING:
    import xarray as xr


def write(path: Path, tree: xr.DataTree) -> None:
    files.write(
        path, bytes(tree.to_netcdf(engine="h5netcdf"))
    )  # In memory, as HDF5 does not recover from a failed write.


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
