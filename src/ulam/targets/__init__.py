"""Turn the user's function and space into something that the algorithms can run."""
