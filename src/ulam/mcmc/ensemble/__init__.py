"""`Ensemble` and the tuned `Metropolis`, which need no gradient. Their warm-up is `search`, and then `settling`."""
