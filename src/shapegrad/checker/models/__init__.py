"""What is not read from source: builtins, a little of the standard library, and the core of shapegrad."""
