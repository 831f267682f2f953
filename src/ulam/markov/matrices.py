"""Check a transition matrix. It is a NumPy array, or SciPy's compressed rows with no stored zero."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from ulam.core.errors import InputError
from ulam.core.inputs import real_array
from ulam.stats.shares import is_whole_of_one

_SPARSE = 0.02  # the share of nonzero entries under which a large array is worked on as a sparse one


def as_matrix(given: Any) -> Any:
    matrix: Any
    matrix = sparse.csr_array(given, dtype=float, copy=True) if sparse.issparse(given) else real_array("matrix", given)
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or not matrix.shape[0]:
        raise InputError(
            f"matrix must be square, with a row and a column for each state, but has shape {matrix.shape}."
        )
    if sparse.issparse(matrix):
        matrix.sum_duplicates()
        matrix.eliminate_zeros()
    return matrix


def normalised(matrix: Any, name: Callable[[int], str]) -> Any:
    """In place, if its rows sum to 1 as nearly as typed numbers do. `name` words a state."""
    entries = matrix.data if sparse.issparse(matrix) else matrix
    if entries.size and not 0 <= entries.min() <= entries.max() < np.inf:
        table = sparse.coo_array(matrix)
        k = np.argmin((table.data >= 0) & (table.data < np.inf))
        raise InputError(
            f"Probabilities must be finite and at least 0, but the one from {name(table.row[k])} to "
            f"{name(table.col[k])} is {table.data[k]:g}."
        )
    sums = matrix.sum(axis=1)
    for row in np.flatnonzero(abs(sums - 1) > 1e-9).tolist():
        own = matrix.data[slice(*matrix.indptr[row : row + 2])] if sparse.issparse(matrix) else matrix[row]
        if not is_whole_of_one(own):
            advice = "Give an absorbing state a 1 to itself" if not sums[row] else "Check it, or divide it by its sum"
            if np.allclose(matrix.sum(axis=0), 1, atol=2e-3):
                advice = "The columns do, so transpose the matrix: a row holds the chances of leaving one state"
            raise InputError(
                f"Each row must sum to 1, but row {row} (from {name(row)}) sums to {sums[row]:.6g}. {advice}."
            )
    sums[abs(sums - 1) < 1e-15] = 1
    if (sums != 1).any():
        entries /= np.repeat(sums, np.diff(matrix.indptr)) if sparse.issparse(matrix) else sums[:, None]
    return matrix


def for_work(matrix: Any) -> Any:
    """In the form that suits it."""
    count = matrix.shape[0]
    if sparse.issparse(matrix):
        return matrix.toarray() if count <= 256 else matrix
    is_sparse = count > 256 and all(np.count_nonzero(part) < _SPARSE * part.size for part in (matrix[::64], matrix))
    return sparse.csr_array(matrix) if is_sparse else matrix


def part_of(matrix: Any, rows: np.ndarray, columns: np.ndarray) -> Any:
    return matrix[rows][:, columns] if sparse.issparse(matrix) else matrix[np.ix_(rows, columns)]


def off_diagonal(matrix: Any) -> Any:
    """Of a sparse matrix."""
    table = sparse.coo_array(matrix)
    kept = (table.row != table.col) & (table.data > 0)
    return sparse.csr_array((table.data[kept], (table.row[kept], table.col[kept])), shape=matrix.shape)
