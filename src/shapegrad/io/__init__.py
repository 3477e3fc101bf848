"""Weights and checkpoints on disk. Its public names are at the top level: `sg.save`, `sg.load` and so on."""
