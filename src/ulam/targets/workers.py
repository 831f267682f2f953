"""Share a batch of points between workers. They load this module, so it needs no JAX."""

import itertools
import math
import os
import pickle
import signal
import sys
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from ulam.core.errors import InputError, WorkerError
from ulam.core.inputs import whole_number
from ulam.core.origins import is_installed
from ulam.core.space import Point, describe
from ulam.core.threads import thread_count
from ulam.targets.calls import SEED, Answers, Caller

_TASK_SECONDS = 0.1  # A task should be long enough to hide what it costs to send.
_THREAD_SETTINGS = ["ULAM_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS"]
_THREAD_SETTINGS += ["VECLIB_MAXIMUM_THREADS", "NUMEXPR_NUM_THREADS", "NUMBA_NUM_THREADS"]
_MOST_HELD = 4

# In a worker, by token: the functions that it was started with, still pickled, and those that it has loaded.
_payloads: dict[str, bytes] = {}
_held: dict[str, Caller] = {}
_pickling = threading.Lock()


def check_workers(workers: Any) -> None:
    if workers is None or callable(getattr(workers, "submit", None)):
        return
    try:
        whole_number("workers", workers)
    except InputError:
        raise InputError(
            f"workers must be a number of processes or a concurrent.futures.Executor, but is {workers!r:.60}. "
            "In place of a multiprocessing.Pool, pass its size."
        ) from None


@contextmanager
def pool(workers: Any, caller: Caller) -> Iterator[Callable[..., Answers]]:
    """Something that answers as `caller` does. Processes started here end here; the user's executor stays open."""
    if workers is None or workers == 1:
        yield caller
    elif isinstance(workers, _Pool):  # It is open already.
        yield workers
    elif hasattr(workers, "submit"):
        # Dask's client is nearly an executor, but only its wrapper keeps no results and gives plain futures.
        executor = workers.get_executor() if hasattr(workers, "get_executor") else workers
        yield _Pool(executor, caller if isinstance(executor, ThreadPoolExecutor) else _pickled(caller))
    else:
        from loky import ProcessPoolExecutor

        count, token = int(workers), uuid.uuid4().hex
        threads = str(max(1, thread_count() // count))
        executor = ProcessPoolExecutor(
            count,
            initializer=_settle_in,
            initargs=(token, _pickled(caller), os.getpid()),
            env={name: "1" if os.environ.get(name) == "1" else threads for name in _THREAD_SETTINGS},
        )
        try:
            yield _Pool(executor, b"", token, count)
        finally:
            executor.shutdown(kill_workers=True)


class _Reply(NamedTuple):
    answers: Answers
    seconds: float


class _Pool:
    """Tasks carry only a token for the function. A worker that does not know the token says so, and is then sent it."""

    def __init__(self, executor: Executor, function: Caller | bytes, token: str = "", workers: int = 0) -> None:
        self._executor, self._function, self._workers = executor, function, workers
        self._token = token or uuid.uuid4().hex
        self._pace = math.inf  # seconds a point
        self._numbers = itertools.count()  # Dask would take two equal tasks for one.

    def __call__(self, points: Point, with_gradients: bool = False) -> Answers:
        count = len(next(iter(points.values())))
        tasks = [{name: values[rows] for name, values in points.items()} for rows in self._cut(count)]
        replies: dict[int, _Reply] = {}
        carriers = len(tasks) if isinstance(self._function, Caller) else 0
        while waiting := [k for k in range(len(tasks)) if k not in replies]:
            sent = self._send([tasks[k] for k in waiting], with_gradients, carriers)
            replies |= {k: reply for k, reply in zip(waiting, sent) if reply}
            carriers = max(1, 2 * carriers)
        self._pace = max(1e-9, sum(reply.seconds for reply in replies.values()) / count)
        return Answers.join([replies[k].answers for k in range(len(tasks))])

    def _cut(self, count: int) -> list[np.ndarray]:
        if self._workers:
            pieces = self._workers * max(1, min(count, count * self._pace / self._workers / _TASK_SECONDS) // 1)
        else:  # It may have any number of workers.
            pieces = 1 + min(count, count * self._pace / (_TASK_SECONDS / 20))
        return np.array_split(np.arange(count), int(min(count, pieces)))

    def _send(self, tasks: list[Point], with_gradients: bool, carriers: int) -> list[_Reply | None]:
        futures = []
        try:
            for k, task in enumerate(tasks):
                function = self._function if k < carriers else None
                arguments = self._token, function, task, with_gradients, next(self._numbers)
                futures.append(self._executor.submit(_answer, *arguments))
            return [future.result() for future in futures]
        except Exception as error:
            if isinstance(error, InputError | WorkerError) or getattr(error, "__notes__", None):
                raise  # It is the user's function that raised it.
            first = describe({name: values[0] for name, values in tasks[0].items() if name != SEED})
            cause = str(error).strip().partition("\n")[0]
            raise WorkerError(
                f"A worker died, or the executor failed, on a batch of points that began with {first}. "
                f"{type(error).__name__}: {cause} The function may crash or run out of memory: try it without "
                "workers=. With checkpoint=, calling sample again resumes the run."
            ) from error
        finally:
            for future in futures:
                future.done() or future.cancel()


def _pickled(caller: Caller) -> bytes:
    """The user's own scripts go by value if they can. Imported afresh, they would lack whatever data was set since."""
    import cloudpickle

    home = getattr(caller.noisy or caller.user.function, "__module__", None)
    with _pickling:
        scripts = [
            module
            for name, module in list(sys.modules.items())
            if (file := str(getattr(module, "__dict__", {}).get("__file__"))).endswith(".py")
            and (name == home or ("." not in name and not file.endswith("__init__.py")))
            and name == module.__name__
            and not is_installed(file)
            and name not in cloudpickle.list_registry_pickle_by_value()
        ]
        try:
            for module in scripts:
                cloudpickle.register_pickle_by_value(module)
            with suppress(Exception):
                return cloudpickle.dumps(caller)
        finally:
            for module in scripts:
                cloudpickle.unregister_pickle_by_value(module)
    try:
        return cloudpickle.dumps(caller)
    except Exception as error:
        raise InputError(
            f"For workers, {caller.user.name} and its data must be picklable, but: {error}. Put the function in a "
            "module that makes such objects when it is imported, or pass a ThreadPoolExecutor."
        ) from None


def _settle_in(token: str, payload: bytes, parent: int) -> None:
    def follow_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    # Ctrl-C reaches the whole process group, and is the parent's business.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    _payloads[token] = payload


def _answer(token: str, function: Caller | bytes | None, points: Point, with_gradients: bool, _: int) -> _Reply | None:
    payload, caller = (b"", function) if isinstance(function, Caller) else (function, _held.get(token))
    if caller is None:
        if not (payload := payload or _payloads.pop(token, None)):
            return None
        try:
            _held[token] = caller = pickle.loads(payload)
        except Exception as error:
            raise WorkerError(
                f"A worker could not load the function: {error!r}. Install what it needs there."
            ) from None
        for old in list(_held)[:-_MOST_HELD]:
            _held.pop(old, None)
    began = time.perf_counter()
    return _Reply(caller(points, with_gradients), time.perf_counter() - began)
