"""Gibbs sampling of whole numbers, alone or beside reals.

A `Model` gives the moves of one chain at one temperature: `potts` and `tables` for a field, `formula` for a function.
`ladder` tempers any of them, `tuning` brings in what the chains need, and `estimates` gives marginals and log Z.
"""
