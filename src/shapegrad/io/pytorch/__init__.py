"""The files of `torch.save`, read and written without PyTorch, and without running anything that they name."""
