"""Maximum likelihood: the surface and its derivatives, the climb by trust region, and what to make of where it ends."""
