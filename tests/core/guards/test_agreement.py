"""Guards, jaxtyping with beartype, and the checker give the same verdicts on generated annotations and calls.

Each case draws sizes, writes annotations that fit them, and then, half of the time, spoils one shape or dtype.
"""

import random
from dataclasses import dataclass, field

import pytest
from beartype import beartype
from jaxtyping import TypeCheckError, jaxtyped

import shapegrad as sg
from shapegrad.checker import Project, search_path

SEEDS, CASES = range(3), 150

PRELUDE = """
from collections import OrderedDict, deque
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, Optional

from jaxtyping import Bool, Float, Float32, Float64, Inexact, Int, Integer, Num, Real, Shaped

import shapegrad as sg
from shapegrad import Tensor

WIDTH = 4
"""
CATEGORIES = {
    "float32": ["Float", "Float", "Float32", "Inexact", "Real", "Num", "Shaped"],
    "float64": ["Float", "Float64", "Inexact"],
    "int64": ["Int", "Integer", "Num", "Shaped"],
    "uint8": ["Integer", "Real"],
    "bool": ["Bool", "Shaped"],
}
CONTAINERS = {
    "Optional[{}]": "{}",
    "{} | None": "{}",
    "Annotated[{}, 'note']": "{}",
    "tuple[int, {}]": "(1, {})",
    "tuple[{}, ...]": "({},)",
    "list[{}]": "[{}]",
    "Sequence[{}]": "({},)",
    "Iterable[{}]": "[{}]",
    "deque[{}]": "deque([{}])",
    "dict[str, {}]": "{{'key': {}}}",
    "Mapping[str, {}]": "{{'key': {}}}",
    "OrderedDict[str, {}]": "OrderedDict(key={})",
}
"""Each holds one item, since beartype looks at only one."""
EXPRESSIONS = ["{0}+1", "2*{0}", "{0}*{1}", "{0}+{1}", "({0}+1)//2", "max({0},{1})", "{0}+{{k}}", "{0}*k"]
SPELT_FOR_JAXTYPING = {"*k": "*{k}", "{WIDTH}": "4"}
"""What jaxtyping refuses to read, with a spelling of the same meaning."""


@dataclass
class Value:
    hint: str
    shape: list[int]
    dtype: str
    container: str = "{}"

    def source(self):
        return self.container.format(f"sg.zeros({tuple(self.shape)}, dtype={self.dtype!r})")


@dataclass
class Case:
    draw: random.Random
    forms: set[str] = field(default_factory=set)
    bound: list[str] = field(default_factory=list)

    def __post_init__(self):
        draw = self.draw
        self.sizes = {name: draw.randint(1, 4) for name in ("a", "b", "len")}
        self.group, self.k = [draw.randint(1, 3) for _ in range(draw.randint(0, 2))], draw.randint(1, 3)
        self.arguments = [self.value() for _ in range(draw.randint(1, 3))]
        known, self.forms = set(self.bound), set()
        self.result = self.value(containers=False)
        self.result_is_settled = set(self.bound) == known and not self.forms & {"#name", "#number", "*s", "*#s", "..."}
        self.spoilt = draw.choice([*self.arguments, self.result]) if draw.random() < 0.5 else None
        if self.spoilt:
            self.spoil(self.spoilt)

    def axis(self):
        draw, name = self.draw, self.draw.choice(list(self.sizes))
        size = self.sizes[name]
        form = draw.choice(["name"] * 4 + ["number", "label", "_", "#name", "#number", "braces", "expression"])
        if form == "expression" and self.bound:
            template = draw.choice(EXPRESSIONS)
            word = template.format(draw.choice(self.bound), draw.choice(self.bound))
            return word, eval(word.replace("{k}", "k"), self.sizes | {"k": self.k})
        self.forms.add(form)
        if form in ("name", "expression"):
            self.bound.append(name)
            return name, size
        return {
            "number": (str(size), size),
            "label": (f"rows={size}", size),
            "_": (draw.choice(["_", f"_{name}"]), draw.randint(1, 4)),
            "#name": (f"#{name}", draw.choice([1, size])),
            "#number": (f"#{size}", draw.choice([1, size])),
            "braces": draw.choice([("{k}", self.k), ("{WIDTH}", 4), ("{k+1}", self.k + 1)]),
        }[form]

    def value(self, containers=True):
        draw = self.draw
        axes = [(word, [size]) for word, size in [self.axis() for _ in range(draw.randint(0, 3))]]
        if draw.random() < 0.4:
            broadcast = [draw.choice([1, size]) for size in self.group[draw.randint(0, 1) :]]
            variadic = draw.choice([("*s", self.group), ("*s", self.group), ("*#s", broadcast), ("...", [2, 1])])
            axes.insert(draw.randint(0, len(axes)), variadic)
            self.forms.add(variadic[0])
        words, dtype = [word for word, _ in axes], draw.choice(["float32"] * 4 + list(CATEGORIES))
        category, cut = draw.choice(CATEGORIES[dtype]), draw.randint(0, len(words))
        hint = f"{category}[Tensor, {' '.join(words)!r}]"
        if draw.random() < 0.15:
            # The dtype goes outside, because beartype takes two hints of one repr for the same.
            hint = f"{category}[Shaped[Tensor, {' '.join(words[cut:])!r}], {' '.join(words[:cut])!r}]"
        value = Value(hint, [size for _, sizes in axes for size in sizes], dtype)
        if containers and draw.random() < 0.35:
            form = draw.choice(list(CONTAINERS))
            value.hint, value.container = form.format(hint), CONTAINERS[form]
        return value

    def spoil(self, value):
        draw = self.draw
        how = draw.choice(["size"] * 4 + ["drop", "add", "dtype"]) if value.shape else "add"
        if how == "size":
            value.shape[draw.randrange(len(value.shape))] += 1
        elif how == "drop":
            value.shape.pop(draw.randrange(len(value.shape)))
        elif how == "add":
            value.shape.insert(0, 2)
        else:
            value.dtype = draw.choice([dtype for dtype in CATEGORIES if dtype != value.dtype])
            self.result_is_settled = False  # The caller's assertion has no dtype.

    def definition(self, name, body):
        parameters = "".join(f"x{index}: {value.hint}, " for index, value in enumerate(self.arguments))
        return f"def {name}({parameters}k: int) -> {self.result.hint}: {body}"

    def call(self, name):
        return f"{name}({''.join(f'{value.source()}, ' for value in self.arguments)}{self.k})"

    def run(self, decorator, spellings=()):
        """Return where the call fails: "arguments", "result" or None. A second call meets the guard's memo."""
        source = self.definition("f", f"entered.append(True); return {self.result.source()}")
        for ours in spellings:
            source = source.replace(ours, spellings[ours])
        exec(PRELUDE + source, namespace := {"entered": []})
        namespace["f"], verdicts = decorator(namespace["f"]), set()
        for _ in range(2):
            try:
                eval(self.call("f"), namespace)
                verdicts.add(None)
            except TypeCheckError:
                verdicts.add("result" if namespace["entered"] else "arguments")
        (verdict,) = verdicts
        return verdict

    def __str__(self):
        return f"{self.definition('f', '...')}\n    {self.call('f')} gives {self.result.source()}"


def cases(seed):
    draw = random.Random(seed)
    return [Case(draw) for _ in range(CASES)]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", SEEDS)
def test_guards_agree_with_jaxtyping(seed):
    verdicts = []
    for case in cases(seed):
        verdicts.append(case.run(sg.checked))
        assert verdicts[-1] == case.run(jaxtyped(typechecker=beartype), SPELT_FOR_JAXTYPING), str(case)
        assert case.spoilt or verdicts[-1] is None, str(case)
    assert set(verdicts) == {None, "arguments", "result"}


@pytest.mark.parametrize("seed", SEEDS)
def test_the_checker_agrees_with_guards(seed, tmp_path):
    """The checker knows the result only by its annotation, so the caller asserts the shape that the body gives."""
    chosen = cases(seed)
    lines = [*PRELUDE.splitlines(), "def unknown(): return eval('0')"]
    places = []
    for index, case in enumerate(chosen):
        lines += [case.definition(f"f{index}", "return unknown()"), f"def call{index}():"]
        lines += [
            f"    y = {case.call(f'f{index}')}",
            f"    sg.assert_shape(y, {' '.join(map(str, case.result.shape))!r})",
        ]
        places.append({len(lines) - 3: "definition", len(lines) - 1: "arguments", len(lines): "result"})
    (path := tmp_path / "generated.py").write_text("\n".join(lines))
    errors = Project(search_path([str(tmp_path)]), raise_faults=True).check(str(path), "generated").errors

    wrong = []
    for case, place in zip(chosen, places, strict=True):
        found = [error for error in errors if error.location.line in place and error.code in ("shape", "shape-dtype")]
        verdict, expected = place[found[0].location.line] if found else None, case.run(sg.checked)
        may_miss = expected == "result" and not case.result_is_settled
        if (verdict is not None and expected is None) or (verdict != expected and not may_miss):
            wrong.append(f"{case}\n    guards: {expected}; checker: {verdict} {[error.message for error in found]}")
    assert not wrong, "\n".join(wrong)
