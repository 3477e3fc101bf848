"""The checker against execution, on random programs: a known shape is the actual one, and a witness does fail."""

import os
import random
import re
import warnings

import pytest

import shapegrad as sg
from shapegrad.nn import functional as F
from tests.corpus import programs

PROGRAMS = int(os.environ.get("SHAPEGRAD_RANDOM_PROGRAMS", "200"))
NAMES = ("m", "n", "k")
SIZES = ({"m": 7, "n": 11, "k": 13}, {"m": 12, "n": 6, "k": 8}, {"m": 9, "n": 10, "k": 6}, {"m": 16, "n": 24, "k": 32})

# X and Y are tensors, A and B axes of X, S and T sizes, I a small integer and P a permutation of X's axes.
TEMPLATES = """
X + Y | X * Y | sg.where(X > 0, X, Y) | sg.maximum(X, Y) | X @ Y | X @ Y.mT | X.mT @ Y | sg.tanh(X) | F.linear(X, Y)
X.sum(axis=A) | X.mean(axis=A, keepdims=True) | X.max(axis=(A, B)) | X.argmax(axis=A) * 1.0 | X.softmax(A)
X.var(axis=A) | X.transpose(A, B) | X.permute(P) | X.T | sg.moveaxis(X, A, B) | X.unsqueeze(A) | X.squeeze(A)
x.squeeze() | X.reshape(-1) | X.reshape(S, -1) | X.reshape(-1, S, T) | X.reshape(S * T, -1) | X.reshape(Y.shape)
X.flatten(A) | X.reshape(*X.shape[:-1], 2, -1) | X.unflatten(A, (-1, 2)) | X.expand(S, *X.shape)
sg.broadcast_to(X, Y.shape) | sg.concat([X, Y], axis=A) | sg.concat([X, X], axis=A) | sg.stack([X, Y], axis=A)
sg.stack([X] * S, axis=A) | X[I] | X[:, I] | X[None] | X[..., None, :] | X[I:] | X[:I] | X[..., ::2] | X[..., 1::2]
X[::-1] | X[1:-1] | X[: S // 2] | X[:S] | X[-S:] | X[S // 2 :] | X[sg.zeros(S, dtype=sg.int64)]
X[..., sg.zeros(S, 2, dtype=sg.int64)] | X[[0, -1]] | X[sg.zeros(S, dtype=sg.int64), ..., sg.zeros(T, dtype=sg.int64)]
X.chunk(2, A)[0] | X.chunk(2, A)[-1] | X.split(S, A)[0] | X.unbind(A)[0] | sg.tile(X, (2, 1)) | sg.repeat(X, 2, axis=A)
F.pad(X, (1, 2)) | sg.tril(X) | sg.topk(X, 2, axis=A)[0] | sg.zeros(S, T) | sg.ones(S + T) | sg.ones(S, 1) | sg.eye(S)
sg.arange(1, S, 2) * 1.0 | sg.cumulative_sum(X, axis=A) | sg.einsum("ij,jl->il", X, Y)
sg.einsum("...i,...i->...", X, Y) | F.max_pool2d(X[None], 2) | F.layer_norm(X, (S,))
F.conv1d(X, sg.ones(4, S, 3), stride=2) | F.conv1d(X, sg.ones(4, S, 3), padding=1) | F.mse_loss(X, Y)
X if S > T else Y | X if X.ndim == 2 else Y | X if S % 2 else X[1:] | X if S == T else X[None] | X[:-S] | X[I:S]
X[S:T] | X.split([1, S - 1], A)[1] | X.narrow(A, 1, 2) | X.roll(1, A) | X.flip(A) | X.diagonal() | X.unfold(A, 3, 2)
F.avg_pool1d(X, 3, 2, 1) | F.interpolate(X, scale_factor=2.0)
F.conv_transpose1d(X, sg.ones(S, 2, 4), stride=2, padding=1) | sg.outer(X, Y) | sg.cdist(X, Y)
sg.fft.irfft(sg.fft.rfft(X)) | sg.linalg.qr(X)[0] | sg.diff(X, axis=A) | sg.ones(min(S, T)) | sg.ones(abs(S - T) + 1)
sg.ones(-(-S // 4), S % 4 + 1) | sum(row for row in X) | sg.stack([X[i] for i in range(1, S)])
sg.concat([X[i : i + 4] for i in range(0, S, 4)]) | sg.concat(X.split(4, A), axis=B) | sg.stack(X.unbind(A), axis=B)
"""
EXPRESSIONS = [template.strip() for template in re.split(r"[|\n]", TEMPLATES.strip())]
HEADER = """\
from jaxtyping import Float
import shapegrad as sg
from shapegrad import Tensor
from shapegrad.nn import functional as F
def f({parameters}) -> None:
"""
FIRST_LINE = HEADER.count("\n") + 1


class Program:
    """Each line binds a new name, and runs at the first sizes. Every other program ends in a line that does not."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        axes = [*NAMES, *NAMES, "1", "2", "6"]
        self.inputs = {name: self.random.choices(axes, k=self.random.randint(1, 3)) for name in ("x", "y", "z")}
        self.lines = []
        values = self._bind(SIZES[0])
        while len(self.lines) < 6 + seed % 2:
            expression = self._expression(values)
            value = _evaluate(expression, values)
            if (value is None) if len(self.lines) == 6 else (isinstance(value, sg.Tensor) and 0 < value.size < 20_000):
                values[f"v{len(self.lines)}"] = value
                self.lines.append(expression)

    def _bind(self, sizes):
        return {name: sg.ones([int(sizes.get(axis, axis)) for axis in axes]) for name, axes in self.inputs.items()}

    def _expression(self, values):
        choice, names = self.random.choice, list(values)
        x = choice(names)
        rank = max(values[x].ndim, 1)

        def size():
            name = choice([x, choice(list(self.inputs))])
            return f"{name}.shape[{self.random.randrange(values[name].ndim)}]" if values[name].ndim else "2"

        holes = {"X": x, "Y": choice(names), "S": size(), "T": size(), "I": choice([-2, -1, 1, 2])}
        holes |= {"A": self.random.randrange(-rank, rank), "B": self.random.randrange(-rank, rank)}
        holes["P"] = self.random.sample(range(rank), rank)
        return re.sub(r"(?<![.\w])[XYABSTIP]\b", lambda hole: str(holes[hole[0]]), choice(EXPRESSIONS))

    def source(self):
        parameters = ", ".join(f'{name}: Float[Tensor, "{" ".join(axes)}"]' for name, axes in self.inputs.items())
        return HEADER.format(parameters=parameters) + "".join(f"    v{i} = {e}\n" for i, e in enumerate(self.lines))

    def shapes(self, sizes):
        """Return the shape of each line before the first that fails."""
        values = self._bind(sizes)
        for index, expression in enumerate(self.lines):
            if not isinstance(value := _evaluate(expression, values), sg.Tensor):
                break
            values[f"v{index}"] = value
        return [value.shape for name, value in values.items() if name not in self.inputs]


def _evaluate(expression, values):
    try:
        with warnings.catch_warnings(action="ignore"):
            return eval(expression, {"sg": sg, "F": F, **values})
    except (ValueError, TypeError, IndexError, ZeroDivisionError):
        return None


def _fits(claim, sizes, actual):
    """Return whether a shape as the checker prints it is the actual one, or None if it has an unknown part."""
    try:
        return eval(claim, {}, sizes) == actual
    except (NameError, SyntaxError):
        return None


def _satisfy(sizes, facts):
    """Return whether the sizes take the branches, and meet the requirements, under which a shape is claimed."""
    conditions = [f"{name.name} == {value}" for name, value in facts.solved.items()]
    for group, test in ((facts.zeros, "== 0"), (facts.nonzeros, "!= 0"), (facts.bounds, ">= 0")):
        conditions += [f"{size} {test}" for size in group]
    return all(_fits(condition, sizes, True) is not False for condition in conditions)


def disagreements(program, report):
    for error in report.errors[:1]:
        if error.code == "shape":
            witness = next((note.message for note in error.notes if note.message.startswith("fails when")), "")
            sizes = SIZES[0] | {name: int(size) for name, size in re.findall(r"\b([mnk])=(\d+)", witness)}
            ran = len(program.shapes(sizes))
            if ran > error.location.line - FIRST_LINE:
                yield f"line {error.location.line} runs at {sizes}, but got: {error.message}"
    first_error = min((error.location.line for error in report.errors), default=FIRST_LINE + len(program.lines))
    for sizes in SIZES:
        actual = program.shapes(sizes)
        for line, name, claim, facts in report.shapes:
            is_claimed = 0 <= line - FIRST_LINE < len(actual) and line < first_error and _satisfy(sizes, facts)
            if is_claimed and _fits(claim, sizes, actual[line - FIRST_LINE]) is False:
                yield f"{name} is {actual[line - FIRST_LINE]} at {sizes}, not {claim}"
                return


@pytest.fixture(scope="module")
def verdicts(tmp_path_factory):
    bench = programs.Workbench(tmp_path_factory.mktemp("random"))
    return [(program, *bench.check({"f.py": program.source()})) for program in map(Program, range(PROGRAMS))]


def test_the_checker_agrees_with_execution(verdicts):
    found = [f"{program.source()}{fault}" for program, report in verdicts for fault in disagreements(program, report)]
    assert not found, f"{len(found)} disagreements:\n\n" + "\n\n".join(found[:10])


def test_agreement_does_not_come_from_silence(verdicts):
    claims = [shape for _, report in verdicts for line, _, shape, _ in report.shapes if line >= FIRST_LINE]
    assert sum(_fits(claim, SIZES[0], ()) is not None for claim in claims) >= 0.7 * 6 * PROGRAMS
    assert sum(bool(report.errors) for _, report in verdicts[1::2]) >= 0.7 * (PROGRAMS // 2)


def test_a_proved_function_never_raises_at_sizes_that_meet_its_requirements(verdicts):
    generator, tried, wrong = random.Random(0), 0, []
    for program, report in verdicts:
        (verdict,) = report.verdicts
        for _ in range(30 if verdict.status == "proved" else 0):
            sizes = {name: generator.choice([1, 2, 3, 4, 5, 6, 8, 9, 12]) for name in NAMES}
            if all(_holds(requirement, sizes) for requirement in verdict.requires):
                shapes = program.shapes(sizes)
                tried += 1
                # An index into an axis that a slice has left empty is out of range by its value.
                if len(shapes) < len(program.lines) and not any(0 in shape for shape in shapes):
                    wrong.append(f"{program.source()}v{len(shapes)} raises at {sizes}, which meet {verdict.requires}")
                    break
    assert not wrong, f"{len(wrong)} wrong proofs:\n\n" + "\n\n".join(wrong[:10])
    assert tried >= 3 * PROGRAMS


def _holds(requirement, sizes):
    try:
        return eval(requirement, {}, sizes)
    except ZeroDivisionError:
        return False
