"""Draws in the containers of pandas and xarray."""

import math
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ulam.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_AXES = ("chain", "draw")


def data_frame(table: np.ndarray, labels: Sequence[str]) -> pd.DataFrame:
    """From a table `(label, chain, draw)`: a column for each label, indexed by chain and draw."""
    import pandas as pd

    index = pd.MultiIndex.from_product([range(length) for length in table.shape[1:]], names=_AXES)
    return pd.DataFrame(table.reshape(len(labels), -1).T, index, list(labels), copy=True)


def summary_frame(columns: Mapping[str, np.ndarray], labels: Sequence[str]) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame(dict(columns), list(labels), copy=True)


def data_tree(groups: Mapping[str, Mapping[str, np.ndarray]], attributes: dict[str, Any]) -> xr.DataTree:
    """From groups of arrays `(chain, draw, ...)`, as ArviZ reads them."""
    import xarray as xr

    def dataset(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
        variables, coordinates = {}, {}
        for name, values in arrays.items():
            dimensions = (*_AXES, *(f"{name}_dim_{k}" for k in range(values.ndim - 2)))
            variables[name] = dimensions, values.copy()
            coordinates.update({dimension: np.arange(n) for dimension, n in zip(dimensions, values.shape)})
        check_names(arrays, coordinates)
        return xr.Dataset(variables, coordinates, attributes)

    return xr.DataTree.from_dict({name: dataset(arrays) for name, arrays in groups.items()})


def check_names(names: Iterable[str], axes: Container[str] = _AXES) -> None:
    if clashes := [name for name in names if name in axes or "/" in name or name in ("", ".")]:
        raise InputError(f"xarray cannot hold a parameter or blob called {clashes[0]!r}. Give it another name.")


def arrays_of(tree: xr.DataTree, group: str) -> dict[str, np.ndarray]:
    variables = tree[group].data_vars if group in tree.children else {}
    return {str(name): x.values.astype(str) if x.dtype == object else x.values for name, x in variables.items()}


def packed(arrays: Sequence[np.ndarray], attributes: dict[str, Any]) -> xr.DataTree:
    """Many small arrays end to end, as floats: each variable of a file takes milliseconds to write."""
    import xarray as xr

    numbers = np.concatenate([array.ravel() for array in arrays], dtype=float)
    return xr.DataTree(xr.Dataset({"numbers": ("number", numbers)}, attrs=attributes))


def unpacked(group: Any, layouts: Sequence[tuple[str, Sequence[int]]]) -> list[np.ndarray]:
    """The inverse, given each array's type and shape."""
    parts = np.split(group["numbers"].values, np.cumsum([math.prod(shape) for _, shape in layouts])[:-1])
    return [part.reshape(shape).astype(dtype) for part, (dtype, shape) in zip(parts, layouts)]
