"""Separate modes and the normalising constant: fit a law to each mode, and temper or bridge from it to the density."""
