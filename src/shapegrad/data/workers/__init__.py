"""A loader's worker processes."""
