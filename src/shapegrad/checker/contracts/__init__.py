"""Checking each function by itself, and the contract that this gives: inferred once, and applied at calls."""
