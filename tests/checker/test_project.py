"""Reports, and source that is odd, broken or too much."""

import sys

import pytest

from shapegrad.checker import Project, search_path
from shapegrad.checker.interp import operators

HEADER = "from jaxtyping import Float\nimport shapegrad as sg\nfrom shapegrad import Tensor\n"
WRONG = 'def wrong(x: Float[Tensor, "m n"]):\n    return x @ x\n'
SPENT = "the checker's budget is spent"


@pytest.fixture
def check(tmp_path):
    def run(source, **modules):
        for name, text in {"main": source, **modules}.items():
            (tmp_path / f"{name}.py").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Project(search_path([str(tmp_path)])).check(str(tmp_path / "main.py"), "main")

    return run


def test_an_error_spans_its_expression(check):
    (error,) = check(HEADER + WRONG).errors
    assert error.location[1:] == (5, 11, 5, 16)


def test_user_code_is_never_run(check, tmp_path):
    marker = tmp_path / "ran"
    check(HEADER + f"import other\nopen({str(marker)!r}, 'w')\nother.f()", other=f"def f(): open({str(marker)!r}, 'w')")
    assert not marker.exists()
    assert "other" not in sys.modules


def test_reveal_shape_shows_each_path(check):
    report = check(HEADER + 'def f(x: Float[Tensor, "m n"], turn: bool):\n    sg.reveal_shape(x.T if turn else x)')
    assert [note.message for note in report.notes] == ["Revealed shape is (n, m) or (m, n)"]


def test_a_loss_is_listed_once_where_it_happens(check):
    report = check(HEADER + 'def f(x: Float[Tensor, "n"], g):\n    y = g(x)\n    z = y + 1\n    return x + x')
    assert [loss.location.line for loss in report.losses] == [5]
    assert (report.known_expressions, report.tensor_expressions) == (1, 1)


def test_modules_read_are_those_imported_directly_or_not(check):
    report = check("import first", first="import second", second=HEADER, unrelated=HEADER)
    assert sorted(report.modules_read) == ["first", "second"]


def test_an_installed_package_is_read_when_it_uses_shapegrad_or_is_handed_a_tensor(tmp_path):
    site = tmp_path / "site-packages"
    site.mkdir()
    (site / "ours.py").write_text("import shapegrad\ndef make(): return shapegrad.ones(2)")
    (site / "theirs.py").write_text("def turn(x): return x.T")
    (site / "unrelated.py").write_text("def greet(name): return name")
    main = tmp_path / "main.py"
    calls = "a = ours.make()\nb = theirs.turn(sg.ones(2, 3))\nunrelated.greet('you')"
    main.write_text(f"{HEADER}import ours, theirs, unrelated\n{calls}")
    report = Project(search_path([str(site)])).check(str(main), "main")
    assert [each.shape for each in report.shapes] == ["(2,)", "(3, 2)"]


@pytest.mark.parametrize(
    "encoded",
    [
        b"\xef\xbb\xbf" + (HEADER + WRONG).encode(),
        (HEADER + WRONG).replace("\n", "\r\n").encode(),
        ("# coding: latin-1\n" + HEADER + WRONG.replace("wrong", "größe")).encode("latin-1"),
        (HEADER + WRONG.replace('"m n"', '"高 宽"')).encode(),
    ],
    ids=["bom", "crlf", "coding", "names"],
)
def test_source_is_read_as_python_reads_it(check, encoded):
    assert len(check(encoded).errors) == 1


def test_a_syntax_error_is_raised_only_for_the_file_itself(check):
    with pytest.raises(SyntaxError):
        check(HEADER + "def f(:")
    assert len(check(HEADER + "from broken import f\nf()\n" + WRONG, broken="def f(:").errors) == 1


def test_modules_may_import_each_other(check):
    report = check(HEADER + "from other import A\nB = A\nx = sg.ones(B, 2)", other="from main import B\nA = B")
    assert [each.shape for each in report.shapes] == ["(?, 2)"]


BOMBS = {
    "calls": "".join(f"def f{i}(x): return f{i + 1}(f{i + 1}(x))\n" for i in range(40)) + "f40 = sg.exp\nf0(1)",
    "loops": "for a in range(30):\n for b in range(30):\n  for c in 'abcdefghijklmnopqrstuvwxyz': [a, b, c]",
    "endless": "while True: pass",
    "recursion": "def f(x): return f([x, x])\nf(1)",
    "lists": "x = [1]\n" + "x = [*x, *x]\n" * 60,
    "nesting": "x = (1,)\n" + "x = (x, x)\n" * 60 + "x == x\nsg.ones(x)\n{x: 1}\nsg.reveal_shape(x)",
    "grown lists": "x = [1]\n" + "x += x\n" * 60,
    "chains": "from itertools import chain\nx = [1]\n" + "x = list(chain(x, x))\n" * 60,
    "generators": "def f(x):\n yield from x\n yield from x\nx = [1]\n" + "x = f(x)\n" * 60,
    "lambdas": "".join(f"f{i} = lambda: (f{i + 1}(), f{i + 1}())\n" for i in range(40)) + "f0()",
    "joined dicts": "x, y = 1, 2\n" + "x, y = [{i: z for i in range(20)} for z in (x, y)]\n" * 5 + "x if q else y",
    "nested items": "x = (1,)\n" + "x = (x, x)\n" * 60 + "for each in [x] * len(q): pass",
    "deep runs": "x, y = [1] * len(q), [2] * len(q)\n"
    + "x, y = [x] * len(q), [y] * len(q)\n" * 12
    + "z = [x if q else y]\n"
    + "for _ in z: pass\n"
    + "z = z[0]\n" * 14,
    "gradients": "x = 1.0\n" + "x = [x] * 100\n" * 6 + "sg.grad(sg.sum)(x)",
    "facts": "def f(n: int):\n sg.ones(n)\n for a in range(32):\n  for b in [q] * 128:\n   assert n != len(q)",
    "strings": "x = 'a'\n" + "x = x + f'{x}'\n" * 60,
    "numbers": "x = 9\n" + "x = x**x * x << x\n" * 60 + "sg.ones(x, 10**30).reshape(-1)",
    "algebra": 'def f(x: Float[Tensor, "a b"]):\n a, b = x.shape\n'
    + " a, b = (a * b + 1) // (b + 2), max(a * a - b, b // 3)\n sg.ones(a) + sg.ones(b)\n" * 40,
    "aliases": 'A = list["A"] | Float[Tensor, "n"]\ndef f(x: A, y: "f(1)") -> "A[": return x',
    "wide aliases": 'A0 = Float[Tensor, "n"]\n'
    + "".join(f"A{i + 1} = tuple[A{i}, A{i}]\n" for i in range(40))
    + "def f(x: A40) -> A40: return x",
    "nested loops": "def f(n: int):\n"
    + "".join(f"{' ' * i}for i in range(n):\n" for i in range(1, 19))
    + " " * 19
    + "sg.ones(n)",
    "classes": "class A(B):\n x: 'A'\n def __init__(self, a: 'A'): self.a = A(self)\nclass B(A): pass\nA(1)",
    "branches": 'def f(x: Float[Tensor, "n"]):\n' + "".join(f" if len(x) % {i + 2}: x = x * 2\n" for i in range(20)),
}


@pytest.mark.parametrize("source", BOMBS.values(), ids=BOMBS)
def test_work_is_bounded_and_other_functions_are_still_checked(check, source):
    report = check(HEADER + WRONG + source)
    assert 5 in [error.location.line for error in report.errors]


@pytest.mark.parametrize("bomb", ["calls", "branches"])
def test_a_spent_budget_is_always_shown(check, bomb):
    report = check(HEADER + BOMBS[bomb])
    assert any(SPENT in note.message for note in report.notes)
    assert all(verdict.status == "unchecked" for verdict in report.verdicts if verdict.is_annotated)
    assert report.errors == []


def test_a_rule_may_hand_back_an_unknown_argument_as_a_size(check):
    source = """
from shapegrad.ops.embedding_bag import _BAG_SUMS

def f(table: Float[Tensor, "n d"], ids, bags, *factors: Tensor):
    ids = sg.zeros(3, dtype=sg.int64)
    return _BAG_SUMS(table, ids, ids, *factors, bags=bags, padding_idx=None)
"""
    assert not check(HEADER + source).errors


def test_a_fault_becomes_one_note(check, monkeypatch):
    def broken(*arguments):
        raise KeyError("oops")

    monkeypatch.setattr(operators, "unary", broken)
    source = HEADER + WRONG + "def f(x): return -x\ndef g(x): return -x"
    with pytest.raises(KeyError):
        check(source)
    monkeypatch.delenv("SHAPEGRAD_RAISE_FAULTS")
    report = check(source)
    assert len(report.errors) == 1
    (note,) = report.notes
    assert "KeyError: 'oops'" in note.message
