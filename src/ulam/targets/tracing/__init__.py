"""Record what an ordinary Python function computes, as a JAX program."""

from ulam.targets.tracing.attempts import Trace, trace, trace_at_point

__all__ = ["Trace", "trace", "trace_at_point"]
