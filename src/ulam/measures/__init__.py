"""Entropy and divergence, in nats: by sums, by integrals, and from samples."""
