"""A run of Markov chains from end to end: the choice of a method, checkpoints, and the result as plain data."""
