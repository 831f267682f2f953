"""What one attempt to trace a function notes on the side, where the function's own `except` cannot swallow it."""

import dis
import linecache
import sys
import traceback
from collections.abc import Hashable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path
from types import CodeType, FrameType, TracebackType
from typing import Any, NoReturn

import numpy as np

from ulam.core.errors import InputError
from ulam.core.origins import is_installed

_PATHS = str(Path(__file__).with_name("paths.py"))
_MOST_FORKS = 400  # on one path
_LONGEST = 50_000
_HARMLESS = (StopIteration, GeneratorExit, ImportError, KeyError)


class Untraceable(Exception):
    """The message completes "The function cannot be traced, because it ..."."""


@dataclass
class Walk:
    """One run through a function. It takes the `planned` outcomes at its first forks, and True at any others."""

    planned: list[bool]
    forks: list[tuple[Any, bool]] = field(default_factory=list)
    known: dict[int, tuple[Any, bool]] = field(default_factory=dict)  # outcomes by the identity of their conditions
    strays: list[Any] = field(default_factory=list)  # whether each computed index is out of range


@dataclass
class Record:
    failures: list[str] = field(default_factory=list)
    snapshots: dict[Hashable, np.ndarray] = field(default_factory=dict)
    is_last_chance: bool = False  # for wrapped tracers
    results: dict[Hashable, Any] | None = None  # of operations, which paths share
    walk: Walk = field(default_factory=lambda: Walk([]))
    walks: int = 0
    operations: int = 0  # on all walks
    new_operations: int = 0
    longest_walk: int = 0
    is_too_large: bool = False  # The next new fork then says so, since it knows its line.
    watched: set[CodeType] = field(default_factory=set)

    def decide(self, condition: Any, identity: Any) -> bool:
        """The outcome of `if condition` on this walk."""
        walk = self.walk
        if id(identity) not in walk.known:
            if len(walk.forks) >= _MOST_FORKS:
                self.is_too_large = True
                escape("loops for as long as a parameter says")
            if self.is_too_large and len(walk.forks) + 1 >= len(walk.planned):
                escape("has too many paths through its branches on parameters")
            outcome = walk.planned[len(walk.forks)] if len(walk.forks) < len(walk.planned) else True
            walk.forks.append((condition, outcome))
            walk.known[id(identity)] = identity, outcome
        return walk.known[id(identity)][1]

    def check_length(self, operations: int) -> None:
        if operations > _LONGEST:
            self.is_too_large = True
            escape(f"has more than {_LONGEST:,} operations, which would take many minutes to compile")

    def watch(self, code: CodeType) -> None:
        """Note the exceptions that reach this code, which has a handler: tracing may be their only cause."""
        self.watched.add(code)
        sys.settrace(self._on_call)

    def _on_call(self, frame: FrameType, *_: Any) -> Any:
        if frame.f_code not in self.watched:
            return None
        frame.f_trace_lines = False
        return self._on_event

    def _on_event(self, frame: FrameType, event: str, details: Any) -> Any:
        if event == "exception" and not isinstance(details[1], _HARMLESS) and not is_deliberate(*details[1:]):
            self.failures.append(explain(details[1], traceback.walk_tb(details[2])))
        return self._on_event


record: ContextVar[Record] = ContextVar("record")


def current() -> Record:
    if (attempt := record.get(None)) is None:
        raise InputError(
            "The function reads a symbolic value that it stored while it was being traced, in an object that could not "
            "be copied. Make that object afresh, and wrap the function in ulam.opaque."
        )
    return attempt


def escape(what: str) -> NoReturn:
    failure = Untraceable(what)
    record.get(Record()).failures.append(explain(failure, reversed([*traceback.walk_stack(sys._getframe())])))
    raise failure


def explain(failure: BaseException, frames: Iterable[tuple[FrameType, int]]) -> str:
    """What went wrong, and on which line of the user's own: the last of the `frames` that is theirs."""
    what = str(failure)
    if not isinstance(failure, Untraceable):
        first_line = what.partition("\n")[0].rstrip(".")
        what = f"raises {type(failure).__name__} on symbolic values ({first_line:.200})"
    places = [(frame.f_code.co_filename, line) for frame, line in frames]
    # Frames from before the walk began are those that called the library.
    first = max((k for k, (file, _) in enumerate(places) if file == _PATHS), default=0)
    for file, line in [place for place in places[first:] if not is_installed(place[0])][-1:]:
        source = linecache.getline(file, line).strip()
        what += f", at {file}, line {line}" + f": `{source}`" * bool(source)
    return what


def is_deliberate(error: BaseException, frames: TracebackType | None) -> bool:
    """Whether the user's own code raises this, and would do so on real numbers that took the same path."""
    while frames and frames.tb_next:
        frames = frames.tb_next
    if frames is None or is_installed((code := frames.tb_frame.f_code).co_filename):
        return False
    return isinstance(error, UnboundLocalError) or dis.opname[code.co_code[frames.tb_lasti]] == "RAISE_VARARGS"


def snapshot(data: Any) -> np.ndarray:
    """An array's present content, for JAX to keep: the function may go on to reuse the array as a buffer.

    Equal content gives the same object, which is how paths come to share their work.
    """
    if isinstance(data, np.ma.MaskedArray):
        escape("combines a parameter with a masked array")
    if hasattr(data, "unit") or hasattr(data, "units"):
        escape("combines a parameter with a quantity that has units")
    array, known = np.asarray(data), record.get(Record()).snapshots
    key = array.shape, array.dtype, array.flat[:: array.size // 16 + 1].tobytes()
    if (kept := known.get(key)) is None or not np.array_equal(kept, array):
        known[key] = kept = array.astype(array.dtype.newbyteorder("="))  # FITS tables are big-endian.
    return kept
