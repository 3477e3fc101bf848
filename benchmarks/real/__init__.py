"""Workloads that people run on a CPU, timed beside PyTorch, onnxruntime and JAX."""
