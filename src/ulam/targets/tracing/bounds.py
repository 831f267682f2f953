"""Prove that a density is zero outside a box, as `if not 0 < a < 1: return -np.inf` says.

A sampler that knows the box starts inside it, and never meets its walls. While a function is traced, each value carries
a `Note` for as long as it bears on this.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

# {(place, side): limit} says that side * point[place] >= limit, where side is 1 or -1.
Box = dict[tuple[int, int], float]
_ANYWHERE: Box = {}
_NOTHING = np.float64(-1e20)  # Many write −1e30 or the like for −inf.


class Note(NamedTuple):
    places: Any = None  # which numbers of the point the elements are
    magnitudes: Any = None  # which numbers of the point they are the absolute values of
    if_true: Box = _ANYWHERE  # where the point lies if all elements are true
    if_false: Box = _ANYWHERE  # and if all are false
    support: Box = _ANYWHERE  # and if none is −inf or NaN


BLANK = Note()


def _both(first: Box, second: Box) -> Box:
    return first | {key: max(limit, first.get(key, limit)) for key, limit in second.items()} if second else first


def _either(first: Box, second: Box) -> Box:
    return {key: min(limit, second[key]) for key, limit in first.items() if key in second}


def _is_data(x: Any) -> bool:
    return all(map(_is_data, x)) if isinstance(x, list | tuple) else isinstance(x, np.ndarray | np.number | int | float)


def _box(places: np.ndarray, side: int, limits: Any) -> Box:
    places, limits = np.broadcast_arrays(places, side * np.asarray(limits, float))
    box: Box = {}
    for place, limit in zip(places.ravel().tolist(), limits.ravel().tolist()):
        if limit > box.get((int(place), side), -np.inf):
            box[int(place), side] = limit
    return box


def _less(operands: Sequence[Any], notes: Sequence[Note]) -> Note:
    for k, side in ((0, -1), (1, 1)):
        note, limits = notes[k], operands[1 - k]
        if note.places is not None and _is_data(limits):
            return Note(if_true=_box(note.places, side, limits), if_false=_box(note.places, -side, limits))
        if note.magnitudes is not None and _is_data(limits):
            near = _box(note.magnitudes, -1, limits) | _box(note.magnitudes, 1, -np.asarray(limits, float))
            return Note(if_true=near) if k == 0 else Note(if_false=near)
    return BLANK


def _where(operands: Sequence[Any], notes: Sequence[Note]) -> Note:
    if len(operands) != 3:
        return BLANK
    sides = zip(operands[1:], notes[1:], (notes[0].if_true, notes[0].if_false))
    live = [
        _both(box, note.support) for x, note, box in sides if not (_is_data(x) and np.all(np.less_equal(x, _NOTHING)))
    ]
    # Elements of an array may each take their own side.
    return Note(support=reduce(_either, live)) if len(live) == 1 or (live and not np.ndim(operands[0])) else BLANK


def _scaled(operands: Sequence[Any], notes: Sequence[Note]) -> Note:
    support = notes[0].support
    return Note(support=support) if support and _is_data(operands[1]) and np.all(np.greater(operands[1], 0)) else BLANK


def _reversed(rule: Callable[..., Note]) -> Callable[..., Note]:
    return lambda operands, notes: rule(operands[::-1], notes[::-1])


def _multiply(operands: Sequence[Any], notes: Sequence[Note]) -> Note:
    return (_reversed(_scaled) if _is_data(operands[0]) else _scaled)(operands, notes)


_RULES: dict[str, Callable[[Sequence[Any], Sequence[Note]], Note]] = {
    **dict.fromkeys(["less", "less_equal"], _less),
    **dict.fromkeys(["greater", "greater_equal"], _reversed(_less)),
    **dict.fromkeys(["absolute", "fabs"], lambda _, notes: Note(magnitudes=notes[0].places)),
    **dict.fromkeys(["bitwise_and", "logical_and"], lambda _, n: Note(if_true=_both(n[0].if_true, n[1].if_true))),
    **dict.fromkeys(["bitwise_or", "logical_or"], lambda _, n: Note(if_false=_both(n[0].if_false, n[1].if_false))),
    **dict.fromkeys(["invert", "logical_not"], lambda _, n: Note(if_true=n[0].if_false, if_false=n[0].if_true)),
    "all": lambda _, notes: Note(if_true=notes[0].if_true),
    "any": lambda _, notes: Note(if_false=notes[0].if_false),
    "where": _where,
    "add": lambda _, notes: Note(support=_both(notes[0].support, notes[1].support)),
    **dict.fromkeys(["subtract", "sum"], lambda _, notes: Note(support=notes[0].support)),
    "multiply": _multiply,
    "divide": _scaled,
}
_KEEP_ALL = {"asarray", "asanyarray", "array", "copy", "astype", "reshape", "ravel", "flatten", "squeeze", "atleast_1d"}


def of_list(notes: Sequence[Note]) -> Note:
    """For a list that NumPy will make an array of."""
    boxes = (reduce(_both, boxes, _ANYWHERE) for boxes in zip(*(note[2:] for note in notes)))
    is_point = notes and all(note.places is not None and np.ndim(note.places) == 0 for note in notes)
    return Note(np.array([note.places for note in notes]) if is_point else None, None, *boxes)


def follow(operation: str, operands: Sequence[Any], notes: Sequence[Note], result: Any) -> Note:
    """The note for the `result` of a NumPy operation that was given no options."""
    if not result.size or all(note is BLANK for note in notes):
        return BLANK
    first = notes[0]
    if operation == "index":
        parts = operands[1] if isinstance(operands[1], tuple) else operands[1:]
        is_fixed = all(_is_data(part) or isinstance(part, slice) for part in parts)
        return Note(first.places[operands[1]]) if first.places is not None and is_fixed else BLANK
    if operation in _KEEP_ALL and result.dtype == np.float64:
        return Note(None if first.places is None else np.reshape(first.places, result.shape), support=first.support)
    is_logical = operation.startswith(("bitwise", "invert"))
    return (
        _RULES[operation](operands, notes)
        if operation in _RULES and (not is_logical or result.dtype == bool)
        else BLANK
    )


def limits(box: Box, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and highest value of each number in a point."""
    ends = np.full((2, size), -np.inf)
    for (place, side), limit in box.items():
        ends[int(side < 0), place] = limit
    return ends[0], -ends[1]
