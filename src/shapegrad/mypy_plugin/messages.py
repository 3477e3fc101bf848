"""A report as mypy messages."""

from __future__ import annotations

import os

from mypy.errorcodes import ErrorCode
from mypy.errors import Errors

from shapegrad.checker import CODES, Diagnostic, Location, Note, Report
from shapegrad.checker.columns import Columns
from shapegrad.checker.report import UNPROVED, unproved

_SHAPE = ErrorCode("shape", CODES["shape"], "Shapes")
_ERROR_CODES = {
    code: _SHAPE if code == "shape" else ErrorCode(code, description, "Shapes", sub_code_of=_SHAPE)
    for code, description in CODES.items()
}


UNCHECKED = ErrorCode(
    UNPROVED, "A function with a shape string that is not proved", "Shapes", default_enabled=False, sub_code_of=_SHAPE
)


def show(errors: Errors, path: str, report: Report, recount: Columns) -> None:
    for error in map(recount, (*report.errors, *unproved(report.verdicts))):
        code = _ERROR_CODES.get(error.code, UNCHECKED)
        _add(errors, error.location, error.message, "error", code, error.location)
        for note in error.notes:
            location, message = _place(errors, path, error, note)
            _add(errors, location, message, "note", code, error.location)
    for note in map(recount, report.notes):
        _add(errors, note.location, note.message, "note", None, note.location)


def show_unreadable(errors: Errors, cause: SyntaxError | OSError) -> None:
    line = getattr(cause, "lineno", None) or 1
    errors.report(line, 0, f"shapes are not checked, as this Python cannot read the file: {cause}", severity="note")


def _place(errors: Errors, path: str, error: Diagnostic, note: Note) -> tuple[Location, str]:
    """mypy keeps messages by file and sorts them by line, so a note that stands apart has to say where it belongs."""
    if os.path.abspath(note.location.path) != os.path.abspath(path):
        return error.location, f"{errors.simplify_path(note.location.path)}:{note.location.line}: {note.message}"
    if note.location.line == error.location.line:
        return error.location, note.message
    return note.location, f"{note.message} (see the error on line {error.location.line})"


def _add(errors: Errors, at: Location, message: str, severity: str, code: ErrorCode | None, origin: Location) -> None:
    """Add a message that a `# type: ignore` on any line of `origin` silences."""
    errors.report(
        at.line,
        at.column,
        message,
        code,
        severity=severity,
        origin_span=list(range(origin.line, origin.end_line + 1)),
        end_line=at.end_line,
        end_column=at.end_column,
    )
