"""Runs ops that are written for one sample on a batch. docs/transforms.md says how."""
