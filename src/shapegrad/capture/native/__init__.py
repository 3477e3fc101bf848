"""Runs a graph on the native back end: gives it buffers, optimises it, and lowers it to one program."""
