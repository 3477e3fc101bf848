"""`shapegrad check`: the plugin's verdicts, without mypy."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Sequence

from shapegrad.checker import Diagnostic, Location, Note, Report
from shapegrad.cli.files import Checker, describe_failure, python_files, read_text
from shapegrad.cli.terminal import inert, paint


def check(paths: Sequence[str], exclude: Sequence[str], *, strict: bool, columns: bool) -> int:
    try:
        patterns = [re.compile(pattern) for pattern in exclude]
    except re.error as error:
        print(f"shapegrad: error: --exclude takes a regular expression: {error}", file=sys.stderr)
        return 2
    files = list({os.path.abspath(file): file for path in paths for file in python_files(path, patterns)}.values())
    if not files:
        print(f"shapegrad: error: there are no .py files in {', '.join(paths)}", file=sys.stderr)
        return 2

    checker = Checker(files)
    errors_by_file, unreadable, known, total = [], False, 0, 0
    for path in files:
        try:
            report = checker.check(path)
            errors = unsilenced(path, report)
        except (SyntaxError, OSError) as failure:
            print(describe_failure(path, failure))
            errors_by_file.append(1)
            unreadable = True
            continue
        messages: list[Diagnostic | Note] = [*errors, *report.notes, *(report.losses if strict else ())]
        for message in sorted(messages, key=lambda message: message.location[1:3]):
            _print_message(message, columns=columns)
        errors_by_file.append(len(errors))
        known, total = known + report.known_expressions, total + report.tensor_expressions

    print(_summary(errors_by_file))
    share = f" ({100 * known // total}%)" if total else ""
    print(f"Shapes known for {known} of {_count(total, 'tensor expression')}{share}")
    return 2 if unreadable else int(any(errors_by_file))


def unsilenced(path: str, report: Report) -> list[Diagnostic]:
    """Return the errors that no comment in the file silences."""
    if not report.errors:
        return []
    from shapegrad.cli.ignores import Ignores

    ignores = Ignores(read_text(path))
    return [error for error in report.errors if not ignores.silence(error)]


def _print_message(message: Diagnostic | Note, *, columns: bool) -> None:
    place = _place(message.location, columns=columns)
    if isinstance(message, Note):
        print(f"{place}: {paint('note:', 'note')} {inert(message.message)}")
        return
    print(f"{place}: {paint('error:', 'error')} {inert(message.message)}  {paint(f'[{message.code}]', 'code')}")
    for note in message.notes:
        _print_message(note, columns=columns)


def _place(location: Location, *, columns: bool) -> str:
    path = inert(os.path.normpath(location.path).removeprefix(os.path.join(os.getcwd(), "")))
    return f"{path}:{location.line}:{location.column + 1}" if columns else f"{path}:{location.line}"


def _summary(errors_by_file: list[int]) -> str:
    checked = _count(len(errors_by_file), "source file")
    if not any(errors_by_file):
        return paint(f"Success: no issues found in {checked}", "success")
    files = _count(sum(map(bool, errors_by_file)), "file")
    return paint(f"Found {_count(sum(errors_by_file), 'error')} in {files} (checked {checked})", "error")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
