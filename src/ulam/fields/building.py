"""Check what users give for a field, and copy it into `Factors`."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from ulam.core.errors import InputError
from ulam.core.inputs import real_array
from ulam.fields.factors import MOST_ENTRIES, Factors, Group

_AGREEMENT = np.array([[[1.0, -1.0], [-1.0, 1.0]]])
_LARGEST_LOG = 1e15  # Beyond this, a sum loses every term of ordinary size.


def from_factors(sizes: Any, factors: Iterable[Any]) -> Factors:
    sizes = _whole("sizes", sizes)
    if sizes.ndim != 1 or not sizes.size or sizes.min() < 1:
        raise InputError(f"sizes must list each variable's number of values, at least 1, but is {_brief(sizes)}.")
    _check_room(len(sizes), int(sizes.max()))
    if not isinstance(factors, Iterable) or isinstance(factors, Mapping):
        raise InputError(f"factors must be a list of pairs (variables, log_table), but is {factors!r:.60}.")
    by_shape: dict[tuple[int, ...], list[tuple[int, np.ndarray, Any]]] = defaultdict(list)
    for number, factor in enumerate(factors):
        try:
            scope, table = factor
            scope, shape = np.array(scope, ndmin=1), np.shape(table)
        except TypeError, ValueError:
            raise InputError(f"Factor {number} must be a pair (variables, log_table), but is {factor!r:.60}.") from None
        if scope.shape != (len(shape),):
            raise InputError(
                f"The table of factor {number} must have an axis for each of its variables {scope.tolist()}, but has "
                f"shape {shape}."
            )
        by_shape[shape].append((number, scope, table))

    unary, groups, constant = np.where(np.arange(sizes.max()) < sizes[:, None], 0.0, -np.inf), [], 0.0
    for shape, members in by_shape.items():
        numbers, listed_scopes, listed_tables = zip(*members)

        def name(k: int, numbers: tuple[int, ...] = numbers) -> str:
            return f"factor {numbers[k]}"

        scopes = _scopes(np.array(listed_scopes), len(sizes), name)
        if (is_unfit := (sizes[scopes] != shape).any(axis=1)).any():
            k = int(is_unfit.argmax())
            raise InputError(
                f"The table of {name(k)} must have the shape {tuple(sizes[scopes[k]].tolist())} of its variables "
                f"{scopes[k].tolist()}, but has shape {shape}."
            )
        is_shared = len(shape) > 1 and all(table is listed_tables[0] for table in listed_tables)
        tables = _logs("A factor's table", listed_tables[:1] if is_shared else listed_tables, name)
        if len(shape) > 1:
            groups.append(Group(scopes, tables))
        elif shape:
            np.add.at(unary[:, : shape[0]], scopes[:, 0], tables)
        else:
            constant += float(tables.sum())
    if constant == -np.inf:
        unary[0] = constant
    return Factors(sizes, unary, tuple(groups), constant)


def pairwise(unary: Any, edges: Any, tables: Any) -> Factors:
    if len(shape := _shape("unary", unary)) != 2 or not min(shape):
        raise InputError(f"unary must have shape (variables, values), but has shape {shape}.")
    count, k = shape
    _check_room(count, k)
    unary, edges = _logs("unary", unary, "row {} of unary".format), _edges(edges, count)
    if (shape := _shape("tables", tables)) not in ((k, k), (len(edges), k, k)) and (len(edges) or np.size(tables)):
        raise InputError(f"tables must have shape {(k, k)} or {(len(edges), k, k)}, but has shape {shape}.")
    tables = _logs("tables", np.reshape(tables, (-1, k, k)), "the table of edge {}".format)
    return Factors(np.full(count, k), unary, (Group(edges, tables),) if len(edges) else ())


def ising(h: Any, edges: Any, couplings: Any) -> Factors:
    if len(shape := _shape("h", h)) != 1 or not min(shape):
        raise InputError(f"h must be a vector with a number for each spin, but has shape {shape}. Flatten it.")
    _check_room(shape[0], 2)
    h, edges = _logs("h", h, "h[{}]".format, may_forbid=False), _edges(edges, shape[0])
    if (shape := _shape("couplings", couplings)) not in ((), (len(edges),)):
        raise InputError(
            f"couplings must be one number, or one for each of the {len(edges)} edges, but has shape {shape}."
        )
    scales = _logs("couplings", np.ravel(couplings), "the coupling of edge {}".format, may_forbid=False)
    groups = (Group(edges, _AGREEMENT, scales),) if len(edges) else ()
    return Factors(np.full(len(h), 2), np.stack([-h, h], axis=1), groups)


def evidence_for(sizes: np.ndarray, evidence: Any, name: str = "the evidence") -> dict[int, int]:
    if not isinstance(evidence, Mapping):
        raise InputError(f"Evidence must be a dict from variables to their values, but is {evidence!r:.60}.")
    variables, values = (_whole("Evidence", list(part)).tolist() for part in (evidence, evidence.values()))
    for variable, value in zip(variables, values):
        if np.ndim(variable) or not 0 <= variable < len(sizes):
            raise InputError(f"Evidence must name variables from 0 to {len(sizes) - 1}, but names {variable}.")
        if np.ndim(value) or not 0 <= value < sizes[variable]:
            spins = " A spin of -1 is value 0." * (value == -1)
            raise InputError(
                f"Variable {variable} has values from 0 to {sizes[variable] - 1}, but {name} gives {value}.{spins}"
            )
    return dict(zip(variables, values))


def states_for(factors: Factors, states: Any) -> np.ndarray:
    array = _whole("A state", states)
    if array.shape[-1:] != factors.sizes.shape:
        raise InputError(
            f"A state must have {len(factors.sizes):,} values along its last axis, but has shape {array.shape}."
        )
    if (is_outside := (array < 0) | (array >= factors.sizes)).any():
        place = np.unravel_index(is_outside.argmax(), array.shape)
        evidence_for(factors.sizes, {place[-1]: array[place]}, "the state")
    return array


def _check_room(count: int, largest: int) -> None:
    if count * largest > MOST_ENTRIES:
        raise InputError(
            f"A field's variables times its largest number of values may be at most {MOST_ENTRIES:,}, but this has "
            f"{count:,} × {largest:,}."
        )


def _shape(name: str, value: Any) -> tuple[int, ...]:
    try:
        return np.shape(value)
    except ValueError:
        raise InputError(f"{name} must be an array, but has rows of different lengths.") from None


def _brief(array: np.ndarray) -> str:
    return np.array2string(array, threshold=8, separator=", ")


def _whole(name: str, value: Any) -> np.ndarray:
    _shape(name, value)
    array = np.asarray(value)
    is_whole = array.dtype.kind == "f" and ((abs(array) < 2**53) & (array == np.floor(array))).all()
    if not (array.dtype.kind in "biu" or is_whole):
        raise InputError(f"{name} must be given in whole numbers, but is {_brief(array):.60}.")
    return array.astype(np.int64)


def _edges(edges: Any, count: int) -> np.ndarray:
    edges = list(edges) if isinstance(edges, Iterator | Set) else edges
    if (shape := _shape("edges", edges))[1:] != (2,) and shape != (0,):
        raise InputError(f"edges must be an array of pairs, with shape (edges, 2), but has shape {shape}.")
    return _scopes(np.reshape(edges, (-1, 2)), count, "edge {}".format)


def _scopes(scopes: np.ndarray, count: int, name: Callable[[int], str]) -> np.ndarray:
    scopes = scopes if scopes.dtype.kind in "iu" else _whole("Variables", scopes)
    if scopes.size and not 0 <= scopes.min() <= scopes.max() < count:
        k = int(((scopes < 0) | (scopes >= count)).any(axis=1).argmax())
        raise InputError(f"Variables are numbered from 0 to {count - 1}, but {name(k)} has {scopes[k].tolist()}.")
    for position in range(scopes.shape[1]):
        if (repeats := scopes[:, :position] == scopes[:, position, None]).any():
            k = int(repeats.any(axis=1).argmax())
            raise InputError(f"The variables of {name(k)} must differ, but are {scopes[k].tolist()}.")
    return scopes.astype(np.int32)


def _logs(what: str, value: Any, name: Callable[[int], str], may_forbid: bool = True) -> np.ndarray:
    """`name` words a place on the first axis."""
    logs = real_array(what, value)
    if logs.size and not -_LARGEST_LOG <= logs.min() <= logs.max() <= _LARGEST_LOG:
        if may_forbid:  # People write −1e30 for it too.
            logs[logs < -_LARGEST_LOG] = -np.inf
        if (is_bad := ~(abs(logs) <= _LARGEST_LOG) & ~(may_forbid & (logs == -np.inf))).any():
            place = np.unravel_index(is_bad.argmax(), logs.shape)
            raise InputError(
                f"Log potentials must be numbers within ±{_LARGEST_LOG:g}{', or -inf' * may_forbid}, but "
                f"{name(int(place[0]))} has {logs[place]}."
            )
    return logs
