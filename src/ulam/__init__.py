"""Monte Carlo for densities written as ordinary Python functions."""

import lazy_loader

# `__init__.pyi` lists the public names. Each is imported on first use, since NumPy takes 0.1 s to load, and JAX 1 s.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
