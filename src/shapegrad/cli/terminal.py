"""Colour, where a person is looking."""

import os
import sys

_STYLES = {"error": "1;31", "success": "1;32", "note": "34", "code": "33", "shape": "36", "dim": "2"}


class UsageError(Exception):
    """The command cannot be run as it was given."""


def paint(text: str, style: str) -> str:
    wanted = os.environ.get("FORCE_COLOR", "0") not in ("", "0") or (
        sys.stdout.isatty() and os.environ.get("TERM") != "dumb"
    )
    return f"\033[{_STYLES[style]}m{text}\033[0m" if wanted and not os.environ.get("NO_COLOR") else text


def inert(text: str) -> str:
    """Return a user's text with its control characters spelled out, so that it cannot drive the terminal."""
    return "".join(repr(letter)[1:-1] if letter < " " or "\x7f" <= letter <= "\x9f" else letter for letter in text)
