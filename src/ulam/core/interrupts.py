"""Ctrl-C that a bare `except:` cannot swallow, and that waits for work which must not break off."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_pending = threading.local()  # Only the main thread receives signals.


@contextmanager
def noted() -> Iterator[None]:
    """Within this block, `check` raises again any KeyboardInterrupt that has been raised."""

    def handle(*details: Any) -> None:
        _pending.flag = True
        signal.default_int_handler(*details)

    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _pending.flag = False


@contextmanager
def deferred() -> Iterator[None]:
    """Ctrl-C takes effect once the block is over."""
    handler, signals = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    signal.signal(signal.SIGINT, lambda *details: signals.append(details))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
    if signals:
        handler(*signals[0])


def check() -> None:
    if getattr(_pending, "flag", False):
        raise KeyboardInterrupt
