"""Annotations: reading them, holding values to them, and making the most general value that fits one."""
