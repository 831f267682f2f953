"""Files that are written whole or not at all."""

import csv
import io
import os
import stat
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from ulam.core.errors import InputError
from ulam.core.inputs import path_to_read

_FORMULAS = ("=", "+", "-", "@")  # how a spreadsheet tells one


def as_path(name: str, path: Any) -> Path:
    resolved = path_to_read(name, path).resolve()
    if resolved.exists() and not resolved.is_file():
        raise InputError(f"{name} must be the path of a file, but {path} is a folder or a device.")
    if not resolved.parent.is_dir():
        raise InputError(f"{name} must lie in a folder that exists, but there is no {resolved.parent}.")
    return resolved


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """The file takes its place once the block is over, so not even a killed process leaves half of it there."""
    with _beside(path) as temporary:
        with temporary.open("xb") as file:
            if path.exists():  # A private file stays private.
                temporary.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)


def write(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def write_table(path: Path, rows: Iterable[Sequence[Any]]) -> None:
    """As CSV. Text is quoted, and gets an apostrophe in front if a spreadsheet would take it for a formula."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(_FORMULAS) else cell

    with replacing(path) as file:
        text = io.TextIOWrapper(file, "utf-8", newline="")
        csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(map(as_text, row) for row in rows)
        text.detach()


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
