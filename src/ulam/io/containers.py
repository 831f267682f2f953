"""Draws in the containers of pandas and xarray."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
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


def data_tree(
    posterior: Mapping[str, np.ndarray], stats: Mapping[str, np.ndarray], attributes: dict[str, Any]
) -> xr.DataTree:
    """From arrays `(chain, draw, ...)`: the groups that ArviZ reads."""
    import xarray as xr

    if clashes := [name for name in posterior if name in _AXES or "/" in name]:
        raise InputError(f"xarray cannot hold a parameter called {clashes[0]!r}. Give it another name in the space.")

    def dataset(arrays: Mapping[str, np.ndarray]) -> xr.Dataset:
        variables, coordinates = {}, {}
        for name, values in arrays.items():
            dimensions = (*_AXES, *(f"{name}_dim_{k}" for k in range(values.ndim - 2)))
            variables[name] = dimensions, values.copy()
            coordinates.update({dimension: np.arange(n) for dimension, n in zip(dimensions, values.shape)})
        return xr.Dataset(variables, coordinates, attributes)

    return xr.DataTree.from_dict({"posterior": dataset(posterior), "sample_stats": dataset(stats)})
