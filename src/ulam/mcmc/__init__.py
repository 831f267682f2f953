"""Markov chain Monte Carlo: kernels, their adaptation, and the driver that runs them."""
