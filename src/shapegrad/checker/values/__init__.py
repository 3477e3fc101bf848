"""What the interpreter computes with: abstract values, their heap, and how two of them are joined."""
