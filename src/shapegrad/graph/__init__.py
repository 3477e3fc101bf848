"""One call of a function as a graph of primitives with symbolic sizes. It knows no back end."""
