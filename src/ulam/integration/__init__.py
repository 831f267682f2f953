"""Integrals by randomised quasi-Monte Carlo.

A chart carries the unit cube onto the space. `pilot` chooses one: a `product` of maps of single axes, a `mixture` about
the `peaks`, or in one dimension a `table`. `samples` and `sums` add up the weights of `sobol` points under it, and
`converge` goes on until the `readings` are good enough. `textbook` has the plain methods.
"""
