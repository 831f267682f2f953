"""Run a JAX function of one chain or point over a batch, fast. The engine knows nothing of statistics."""

from ulam.engine.batch import Batched, subroutine
from ulam.engine.closure import Closure, close
from ulam.engine.host import Host, call_host
from ulam.engine.lanes.rules import LARGEST_MATRIX

__all__ = ["LARGEST_MATRIX", "Batched", "Closure", "Host", "call_host", "close", "subroutine"]
