"""One clock orders recorded ops and writes, so that backward can tell whether a saved value has changed."""

from shapegrad.core._dispatch import last_write, mark_written, mark_written_away, tick, written_since

__all__ = ["last_rebinding", "last_write", "mark_written", "mark_written_away", "tick", "written_since"]

last_rebinding = [0]
"""When any tensor was last given other memory."""
