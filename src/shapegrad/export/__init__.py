"""Describes a model to people and to other programs: `summary` and `export_onnx`."""
