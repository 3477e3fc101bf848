"""The comments with which mypy's users silence errors."""

from __future__ import annotations

import ast
import re
import warnings
from collections.abc import Callable

from shapegrad.checker.report import Diagnostic, Report, Verdict, unproved

_IGNORE = re.compile(r"\s*(?:\[(?P<codes>[^\]]*)\]\s*)?(?:#.*)?")
_DISABLED = re.compile(r"""disable[-_]error[-_]code\s*=\s*(?:"([^"]*)"|([\w-]+))""")
_ALL_IGNORED = re.compile(r"ignore[-_]errors\s*(?:=\s*(?:true|yes|on|1)\s*)?(?:,|$)", re.IGNORECASE)


def unsilenced(
    report: Report, read_text: Callable[[], str], *, requires_proof: bool = False
) -> tuple[list[Diagnostic], list[Verdict]]:
    """Return the errors that no comment in the file silences, and the verdicts that this leaves."""
    if not report.errors and not (requires_proof and unproved(report.verdicts)):
        return [], report.verdicts
    ignores = _Ignores(read_text())
    errors = [error for error in report.errors if not ignores.silence(error)]
    verdicts = report.verdicts_with(errors)
    errors += [error for error in unproved(verdicts) if requires_proof and not ignores.silence(error)]
    return sorted(errors), verdicts


class _Ignores:
    """A file's `# type: ignore[...]` and `# mypy: ...` comments."""

    def __init__(self, source: str) -> None:
        self._by_line: dict[int, list[str]] = {}
        self._disabled: set[str] = set()
        self._everything = False
        for settings in re.findall(r"^# mypy: (.*)", source, re.MULTILINE):
            self._everything |= bool(_ALL_IGNORED.search(settings))
            for quoted, bare in _DISABLED.findall(settings):
                self._disabled.update(_split(quoted or bare))
        if re.search(r"type:\s*ignore", source):
            self._read_comments(source)

    def _read_comments(self, source: str) -> None:
        import io
        import tokenize

        for token in tokenize.generate_tokens(io.StringIO(source, newline=None).readline):
            comment = re.match(r"#\s*type:\s*ignore", token.string) if token.type == tokenize.COMMENT else None
            if comment and (tag := _IGNORE.fullmatch(token.string, comment.end())):
                self._by_line[token.start[0]] = _split(tag["codes"] or "")
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(source).body
        first = min(node.lineno for node in (body[0], *getattr(body[0], "decorator_list", ()))) if body else 0
        self._everything |= any(line < first for line in self._by_line)

    def silence(self, error: Diagnostic) -> bool:
        names = {error.code, "shape"}
        lines = range(error.location.line, error.location.end_line + 1)
        comments = [self._by_line[line] for line in lines if line in self._by_line]
        return (
            self._everything
            or any(not codes or names.intersection(codes) for codes in comments)
            or bool(names & self._disabled)
        )


def _split(codes: str) -> list[str]:
    return [code.strip() for code in codes.split(",") if code.strip()]
