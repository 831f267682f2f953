"""Which device a call runs on."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

from ulam.core.errors import InputError
from ulam.core.inputs import check_device

CROWD = 256  # From so many chains on, they are judged as many short ones.

_device = ContextVar("device", default="cpu")
_xla_process: dict[str, int] = {}


def is_on_gpu() -> bool:
    return _device.get() == "gpu"


@contextmanager
def on_device(name: Any) -> Iterator[None]:
    """Whatever is compiled within the block is for that device."""
    check_device(name)
    if name == "gpu":
        gpu_device()
    token = _device.set(name or "cpu")
    try:
        yield
    except RuntimeError as error:
        if name != "gpu" or not any(words in str(error) for words in ("RESOURCE_EXHAUSTED", "OUT_OF_MEMORY")):
            raise
        raise InputError(
            "The GPU has too little free memory for this. Use fewer chains or particles, or less data; or end other "
            f"programs on the GPU. It said: {str(error).splitlines()[0]:.200}"
        ) from None
    finally:
        _device.reset(token)


def check_xla() -> None:
    """Call this before XLA is used. Its threads do not survive a fork, and it would wait for them for ever."""
    if _xla_process.setdefault("id", os.getpid()) != os.getpid():
        raise InputError(
            "This call needs XLA, which cannot run in a process that was forked after it had been used. Start the "
            "processes with multiprocessing.get_context('spawn') or 'forkserver'."
        )


def gpu_device() -> Any:
    """`ULAM_GPU=cpu` lets the processor stand in, to test this path where there is no GPU."""
    check_xla()
    jax = import_module("jax")
    try:
        return jax.local_devices(backend="cpu" if os.environ.get("ULAM_GPU") == "cpu" else "cuda")[0]
    except RuntimeError:
        raise InputError(
            "device='gpu' needs an NVIDIA GPU and JAX's CUDA plugin, but JAX finds none. Install the plugin with "
            "pip install '.[cuda]' in ulam's folder, and check the driver with nvidia-smi; or leave device out."
        ) from None
