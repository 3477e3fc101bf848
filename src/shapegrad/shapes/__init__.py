"""Sizes, dtypes, each op's shape rule and the error text. Standard library only."""
