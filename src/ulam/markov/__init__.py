"""Finite Markov chains, as matrices. Only long simulations need JAX."""
