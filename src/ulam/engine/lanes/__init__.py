"""A small compiler from JAX graphs to native code in which each SIMD lane holds one element of the batch.

The stages, in order: `lower` (with `rules`) turns a graph into a `program`; `passes` tidy it; `schedule` fuses its
statements into loops; `emit` (with `elementwise`, `special` and `routines`) writes LLVM IR through `code`; `native`
compiles it; `runner` lays out the batch and runs it on threads.
"""

from ulam.engine.lanes.program import Unsupported
from ulam.engine.lanes.runner import WIDTH, Runner, aligned

__all__ = ["WIDTH", "Runner", "Unsupported", "aligned"]
