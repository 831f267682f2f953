"""Discrete fields as plain arrays: their factors, and what elimination can tell of them exactly. It needs no JAX."""
