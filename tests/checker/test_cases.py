"""Each file under `cases/` says beside a line what the checker must find there. Any other error fails the test.

`# error: TEXT` expects an error whose message, code or notes hold TEXT. `# is SHAPE` gives what the line binds.
`# gives TYPE` is the type of the line's `item()`. `# proved: TEXT` and `# unchecked: TEXT` give a function's
verdict, with some of its requirements or of its cause. A note ends in how many lines from its error it stands.
"""

import re
from pathlib import Path

import pytest

from shapegrad.checker import Project, search_path

CASES = Path(__file__).parent / "cases"


def describe(error):
    notes = [f"{note.message} ({note.location.line - error.location.line:+})" for note in error.notes]
    return " | ".join([f"{error.message} [{error.code}]", *notes])


def describe_verdict(verdict):
    return verdict.status, verdict.cause or "; ".join(verdict.requires)


@pytest.mark.parametrize("path", sorted(CASES.rglob("[a-z]*.py")), ids=lambda path: path.stem)
def test_the_checker_finds_what_the_comments_say(path):
    name = ".".join(path.relative_to(CASES).with_suffix("").parts)
    report = Project(search_path([str(CASES)]), raise_faults=True).check(str(path), name)
    wrong = []
    for number, line in enumerate(path.read_text().splitlines(), 1):
        errors = [describe(error) for error in report.errors if error.location.line == number]
        expected = re.findall(r"  # error: (.+)", line)
        if len(errors) != len(expected) or any(text not in errors[0] for text in expected):
            wrong.append(f"{number}: {line.strip()}\n    got {errors or 'no error'}")
        shapes = ", ".join(each.shape for each in report.shapes if each.line == number)
        if (shape := re.search(r"  # is (.+)", line)) and shape[1] != (shapes or "?"):
            wrong.append(f"{number}: {line.strip()}\n    got {shapes or '?'}")
        types = [name for at, name in report.whole_items.items() if at.line == number] or ["float"]
        if (given := re.search(r"  # gives (.+)", line)) and types != [given[1]]:
            wrong.append(f"{number}: {line.strip()}\n    got {types}")
        verdicts = [describe_verdict(each) for each in report.verdicts if each.location.line == number]
        if (given := re.search(r"  # (proved|unchecked)(?:: (.+))?$", line)) and not any(
            status == given[1] and (given[2] in details if given[2] else not details) for status, details in verdicts
        ):
            wrong.append(f"{number}: {line.strip()}\n    got {verdicts}")
    assert not wrong, "\n".join(wrong)
