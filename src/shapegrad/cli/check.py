"""`shapegrad check`: the plugin's verdicts, without mypy."""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Sequence
from typing import TextIO

from shapegrad.checker import Diagnostic, Location, Note, Report, Verdict
from shapegrad.checker.report import unproved
from shapegrad.cli.files import UNREADABLE, Checker, as_diagnostic, python_files, read_text
from shapegrad.cli.terminal import UsageError, inert, paint


def check(options: argparse.Namespace) -> int:
    try:
        patterns = [re.compile(pattern) for pattern in options.exclude]
    except re.error as error:
        raise UsageError(f"--exclude takes a regular expression: {error}") from None
    files = list(
        {os.path.abspath(file): file for path in options.paths for file in python_files(path, patterns)}.values()
    )
    if not files:
        raise UsageError(f"there are no .py files in {', '.join(options.paths)}")
    if options.call and len(files) > 1:
        raise UsageError(f"--call takes one file, not {len(files)}")

    checker = Checker(files, options.call, caches=not options.no_cache)
    requires_proof = options.require_proved or checker.settings.require_proved
    errors_by_file: list[list[Diagnostic]] = []
    verdicts: list[Verdict] = []
    unreadable = False
    for path in files:
        try:
            report = checker.check(path)
            errors, own = unsilenced(path, report, requires_proof=requires_proof)
        except (SyntaxError, OSError) as failure:
            report, errors, own, unreadable = Report(), [as_diagnostic(path, failure)], [], True
        errors_by_file.append(errors)
        verdicts += own
        messages: list[Diagnostic | Note] = [*errors, *report.notes, *(report.losses if options.strict else ())]
        for message in () if options.json else sorted(messages, key=lambda message: message.location[1:3]):
            print_message(message, columns=options.show_column_numbers)

    if options.json:
        print(
            json.dumps(
                {
                    "errors": [_error_row(each) for errors in errors_by_file for each in errors],
                    "functions": [*map(_function_row, verdicts)],
                }
            )
        )
    else:
        print(_summary([*map(len, errors_by_file)]))
        print(_tally(verdicts))
    return 2 if unreadable else int(any(errors_by_file))


def unsilenced(path: str, report: Report, *, requires_proof: bool = False) -> tuple[list[Diagnostic], list[Verdict]]:
    """Return the errors that no comment in the file silences, and the verdicts that this leaves."""
    if not report.errors and not (requires_proof and unproved(report.verdicts)):
        return [], report.verdicts
    from shapegrad.cli.ignores import Ignores

    ignores = Ignores(read_text(path))
    errors = [error for error in report.errors if not ignores.silence(error)]
    verdicts = report.verdicts_with(errors)
    errors += [error for error in unproved(verdicts) if requires_proof and not ignores.silence(error)]
    return sorted(errors), verdicts


def _error_row(error: Diagnostic) -> dict[str, object]:
    notes = [
        {"file": _shown(note.location.path), "line": note.location.line, "message": note.message}
        for note in error.notes
    ]
    location = error.location
    return {
        "file": _shown(location.path),
        "line": location.line,
        "column": location.column + 1,
        "code": error.code,
        "message": error.message,
        "notes": notes,
    }


def _function_row(verdict: Verdict) -> dict[str, object]:
    location = verdict.location
    return {
        "file": _shown(location.path),
        "line": location.line,
        "name": verdict.name,
        "status": verdict.status,
        "requires": verdict.requires,
        "cause": verdict.cause,
    }


def _tally(verdicts: Sequence[Verdict]) -> str:
    proved, unchecked, wrong = (
        sum(each.status == status for each in verdicts) for status in ("proved", "unchecked", "error")
    )
    text = f"{_count(len(verdicts), 'function')}: {proved} proved, {unchecked} unchecked, {wrong} in error"
    return f"{text} (--strict gives the causes)" if unchecked else text


def _shown(path: str) -> str:
    return os.path.normpath(path).removeprefix(os.path.join(os.getcwd(), ""))


def print_message(message: Diagnostic | Note, *, columns: bool, file: TextIO | None = None) -> None:
    place = _place(message.location, columns=columns)
    if isinstance(message, Note):
        print(f"{place}: {paint('note:', 'note')} {inert(message.message)}", file=file)
        return
    code = f"  {paint(f'[{message.code}]', 'code')}" * (message.code != UNREADABLE)
    print(f"{place}: {paint('error:', 'error')} {inert(message.message)}{code}", file=file)
    for note in message.notes:
        print_message(note, columns=columns, file=file)


def _place(location: Location, *, columns: bool) -> str:
    path = inert(_shown(location.path))
    if not location.line:
        return path
    return f"{path}:{location.line}:{location.column + 1}" if columns else f"{path}:{location.line}"


def _summary(errors_by_file: list[int]) -> str:
    checked = _count(len(errors_by_file), "source file")
    if not any(errors_by_file):
        return paint(f"Success: no issues found in {checked}", "success")
    files = _count(sum(map(bool, errors_by_file)), "file")
    return paint(f"Found {_count(sum(errors_by_file), 'error')} in {files} (checked {checked})", "error")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
