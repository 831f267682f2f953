"""Particle filters: track a hidden state through time."""
