"""Sizes as symbols: their algebra, what is known of them, and the solver that applies shape rules to them."""
