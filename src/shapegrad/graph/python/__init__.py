"""Watches the Python between the ops: what it reads from outside the call, what it changes, and what it calls."""
