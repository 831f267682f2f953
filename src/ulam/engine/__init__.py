"""Run a JAX function of one chain or point over a batch, fast. The engine knows nothing of statistics."""

from ulam.engine.batch import Batched, subroutine
from ulam.engine.graph import Closure, close

__all__ = ["Batched", "Closure", "close", "subroutine"]
