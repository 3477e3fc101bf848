"""Python's own semantics on abstract values. The files call one another, as expressions, statements and calls do."""
