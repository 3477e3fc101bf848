"""Layers for sequences: embeddings, attention, transformers and recurrent layers."""
