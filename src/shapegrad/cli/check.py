"""`shapegrad check`: the plugin's verdicts, without mypy."""

from __future__ import annotations

import argparse
import json
import os
import re
from collections.abc import Sequence
from typing import TextIO

from shapegrad.checker import Diagnostic, Location, Note, Report, Verdict
from shapegrad.checker.columns import Columns
from shapegrad.checker.frontend.notebooks import Notebook, is_notebook
from shapegrad.cli.files import UNREADABLE, Checked, Checker, python_files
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
        raise UsageError(f"there are no .py files or notebooks in {', '.join(options.paths)}")
    if options.call and len(files) > 1:
        raise UsageError(f"--call takes one file, not {len(files)}")

    checker = Checker(files, options.call, caches=not options.no_cache)
    requires_proof = options.require_proved or checker.settings.require_proved
    results: list[Checked] = []
    recount = Columns(checker.text_of)
    named = {*map(os.path.abspath, options.paths)}
    for path in files:
        checked = checker.check(path, requires_proof=requires_proof)
        # Notebooks are saved with unfinished cells, and the rest of them runs.
        is_draft = is_notebook(path) and os.path.abspath(path) not in named
        report, errors, verdicts, notebook = checked.lenient() if is_draft else checked
        errors, notes = [*map(recount, errors)], [*report.notes, *(report.losses if options.strict else ())]
        results.append(Checked(Report(), errors, verdicts, notebook))
        messages: list[Diagnostic | Note] = [*errors, *map(recount, notes)]
        for message in () if options.json else sorted(messages, key=lambda message: message.location[1:3]):
            print_message(message, notebook, columns=options.show_column_numbers)

    if options.json:
        rows = {
            "errors": [_error_row(error, each.notebook) for each in results for error in each.errors],
            "functions": [_function_row(verdict, each.notebook) for each in results for verdict in each.verdicts],
        }
        print(json.dumps(rows))
    else:
        print(_summary([len(each.errors) for each in results]))
        print(_tally([verdict for each in results for verdict in each.verdicts]))
    return max(each.exit_code for each in results)


def _error_row(error: Diagnostic, notebook: Notebook | None) -> dict[str, object]:
    return {
        **_place_row(error.location, notebook),
        "column": error.location.column + 1,
        "code": error.code,
        "message": worded(error.message, notebook),
        "notes": [{**_place_row(at, notebook), "message": worded(message, notebook)} for at, message in error.notes],
    }


def _function_row(verdict: Verdict, notebook: Notebook | None) -> dict[str, object]:
    return {
        **_place_row(verdict.location, notebook),
        "name": verdict.name,
        "status": verdict.status,
        "requires": [worded(each, notebook) for each in verdict.requires],
        "cause": verdict.cause and worded(verdict.cause, notebook),
    }


def _place_row(location: Location, notebook: Notebook | None) -> dict[str, object]:
    if notebook is None or location.path != notebook.path:
        return {"file": _shown(location.path), "line": location.line}
    cell, line = notebook.place(location.line)
    return {"file": _shown(location.path), "cell": cell, "line": line}


def worded(message: str, notebook: Notebook | None) -> str:
    return message if notebook is None else notebook.reword(message)


def _tally(verdicts: Sequence[Verdict]) -> str:
    proved, unchecked, wrong = (
        sum(each.status == status for each in verdicts) for status in ("proved", "unchecked", "error")
    )
    text = f"{_count(len(verdicts), 'function')}: {proved} proved, {unchecked} unchecked, {wrong} in error"
    return f"{text} (--strict gives the causes)" if unchecked else text


def _shown(path: str) -> str:
    return os.path.normpath(path).removeprefix(os.path.join(os.getcwd(), ""))


def print_message(
    message: Diagnostic | Note, notebook: Notebook | None, *, columns: bool, file: TextIO | None = None
) -> None:
    place, text = _place(message.location, notebook, columns=columns), inert(worded(message.message, notebook))
    if isinstance(message, Note):
        print(f"{place}: {paint('note:', 'note')} {text}", file=file)
        return
    code = f"  {paint(f'[{message.code}]', 'code')}" * (message.code != UNREADABLE)
    print(f"{place}: {paint('error:', 'error')} {text}{code}", file=file)
    for note in message.notes:
        print_message(note, notebook, columns=columns, file=file)


def _place(location: Location, notebook: Notebook | None, *, columns: bool) -> str:
    path = inert(_shown(location.path))
    if not location.line:
        return path
    line = notebook.spell(location.line) if notebook and location.path == notebook.path else location.line
    return f"{path}:{line}:{location.column + 1}" if columns else f"{path}:{line}"


def _summary(errors_by_file: list[int]) -> str:
    checked = _count(len(errors_by_file), "source file")
    if not any(errors_by_file):
        return paint(f"Success: no issues found in {checked}", "success")
    files = _count(sum(map(bool, errors_by_file)), "file")
    return paint(f"Found {_count(sum(errors_by_file), 'error')} in {files} (checked {checked})", "error")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
