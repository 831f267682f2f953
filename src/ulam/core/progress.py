"""A progress bar that appears only once the work has taken a second."""

import sys
import time
from typing import Any

_DELAY = 1.0


class Progress:
    """Call it with a stage's name, the work done and the work expected. Use it in a `with` block.

    `show=None` draws the bar on a terminal or in a notebook, `True` anywhere, and `False` nowhere.
    """

    def __init__(self, show: bool | None) -> None:
        self._show = ("ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())) if show is None else show
        self._began = time.monotonic()
        self._bar: Any = None
        self._stage = ""

    def __call__(self, stage: str, done: float, total: float) -> None:
        if not self._show or time.monotonic() - self._began < _DELAY:
            return
        if self._bar is None:
            self._open()
        (task,) = self._bar.task_ids
        if stage != self._stage:
            self._stage = stage
            self._bar.reset(task, description=stage, completed=done, total=total)
        self._bar.update(task, completed=done, total=total, refresh=True)

    def _open(self) -> None:
        from rich import console, progress

        screen = console.Console(stderr=True)
        self._bar = progress.Progress(console=screen, transient=screen.is_terminal, auto_refresh=False)
        self._bar.add_task("")
        self._bar.start()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.stop()
