"""Run a JAX function of one chain or point over a batch, fast. The engine knows nothing of statistics."""

from ulam.engine.batch import Batched, subroutine
from ulam.engine.closure import Closure, close
from ulam.engine.host import Host, call_host

__all__ = ["Batched", "Closure", "Host", "call_host", "close", "subroutine"]
