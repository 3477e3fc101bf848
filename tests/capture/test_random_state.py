"""Random steps that read and change Python state, which also changes between calls: compiled code equals eager code."""

import random
import warnings

from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from tests.capture.twins import assert_same

PRELUDE = """
import collections, functools, math, types
import numpy as np
import shapegrad as sg

class Base:
    shared = 1
    def __init__(self): self.n, self.t = 2, sg.ones(3)
    @property
    def half(self): return self.n / 2
    def scaled(self, x, by=2): return x * by

class Derived(Base): pass
class Slotted: __slots__ = ("n", "t")

def closure():
    n = 3
    def get(): return n
    def put(value):
        nonlocal n
        n = value
    return get, put

get, put = closure()
thing, other, slotted, module = Derived(), Derived(), Slotted(), types.ModuleType("settings")
slotted.n, slotted.t, module.n = 1, sg.ones(3), 2
count, rate, flag, state = 0, 0.5, False, sg.zeros(3)
numbers, tensors = [1, 2, 3], [sg.ones(3), sg.zeros(3)]
table = {"a": 1, "b": 2.5, "t": sg.ones(3), "inner": {"n": 1}}
recent, seen, tally = collections.deque([1], 3), {1}, collections.defaultdict(int)
array, rows, alias, log = np.arange(4.0), sg.arange(18.0).reshape(6, 3), numbers, []

def everything():
    attributes = [dict(vars(each)) for each in (thing, other)], slotted.n, slotted.t, Base.shared, Derived.shared
    containers = numbers, tensors, table, list(recent), sorted(seen), dict(tally), array.copy(), rows, alias, log
    return count, rate, flag, state, get(), module.n, attributes, containers, type(count), type(numbers[0])
"""
NUMBER_PLACES = """count rate thing.n other.n slotted.n module.n Base.shared Derived.shared numbers[0] numbers[-1]
alias[1] table["a"] table["b"] table["inner"]["n"] tally["k"] tally[count%2] numbers[count%2] recent[-1]""".split()
TENSOR_PLACES = 'state thing.t other.t slotted.t tensors[0] tensors[-1] table["t"] rows[count%6] tensors[n%2]'.split()
NUMBERS = [
    *NUMBER_PLACES,
    *"n 2 0.5 get() thing.half thing.shared len(numbers) len(table) len(log) len(y) sum(numbers) max(recent)".split(),
    *'array[n%4] array.sum() table.get("c",0) getattr(thing,"extra",1) len(seen) sum(tally.values())'.split(),
    *["({number} + {number})", "{number} % 3", "min({number}, {number})", "{number} / 4", "math.cos({number})"],
    *["int({number})", "abs({number} - 2)", "({number} if {test} else {number})", "sorted(numbers)[1]"],
]
TENSORS = [
    *TENSOR_PLACES,
    *["x", "x", "y.mean(0)", "y[-1]", "thing.scaled(x)", "sg.stack(tensors).sum(0)", "rows[: n % 6 + 1].sum(0)"],
    *["({tensor} + {tensor})", "{tensor} * {number}", "({tensor}).sin()", "sg.tensor([{number}, 1, 0.5], 'float32')"],
]
TESTS = [
    *["flag", "{number} > {number}", "n % 3 == 0", "'c' in table", "hasattr(thing, 'extra')", "2 in seen", "log"],
    *["thing is other", "alias is numbers", "thing.t is state", "isinstance({number}, int)", "3 in numbers"],
]
STATEMENTS = [
    *[f"{place} = {{number}}" for place in NUMBER_PLACES if place != "count"],
    *[f"{place} = {{tensor}}" for place in TENSOR_PLACES],
    *["count += 1", "rate *= 0.9", "flag = not flag", "put({number})", "state += {tensor}", "thing.n += 1"] * 3,
    *["numbers.append({number})", "numbers.reverse()", "len(numbers) > 3 and numbers.pop()", "recent.append({number})"],
    *["tensors.reverse()", "log.append(({number}, {tensor}))", "log.clear()", "seen.add(n % 3)", "seen.discard(2)"],
    *['table["c"] = {number}', 'table.pop("c", None)', 'table.setdefault("c", 7)', "table.update(a={number})"],
    *['table["inner"] = dict(n={number})', "thing.extra = {number}", 'vars(thing).pop("extra", None)', "tally.clear()"],
    *["thing, other = other, thing", "other = thing", "other = Derived()", "alias = list(numbers)", "alias = numbers"],
    *["thing.shared = {number}", "Derived.scaled = lambda self, x: x - 1", "array[1] = {number}", "log.extend(recent)"],
]
GLOBALS = "global count, rate, flag, state, thing, other, alias"


def program(seed):
    generator = random.Random(seed)

    class Blanks:
        def __getitem__(self, kind):
            return generator.choice({"number": NUMBERS, "tensor": TENSORS, "test": TESTS}[kind]).format_map(self)

    def statement(choices):
        text = generator.choice(choices)
        return (f"if {{test}}: {text}" if generator.random() < 0.15 else text).format_map(Blanks())

    inside = STATEMENTS + ["x = x + {tensor}", "x = x * math.cos({number})"] * 20
    step = ["def step(x, y, n):", GLOBALS, *(statement(inside) for _ in range(generator.randint(2, 12)))]
    step.append(statement(["return {tensor}"]))
    between = ["def between(x, y, n):", GLOBALS]
    for _ in range(generator.randint(1, 8)):
        between += [f"if n % {generator.choice((1, 1, 2, 5))} == 0:", f"    {statement(STATEMENTS)}"]
    return "\n".join("\n    ".join(lines) for lines in (step, between))


def assert_agrees(seed):
    def scenario(compile):
        names = {"__name__": "generated"}
        exec(PRELUDE + program(seed), names)
        step, sg = compile(names["step"]), names["sg"]
        for n in range(12):
            x, y = sg.randn(3), sg.randn(2 + n % 3, 3)
            yield step(x, y, n), x, names["everything"]()
            names["between"](x, y, n)

    with warnings.catch_warnings(record=True, action="always") as caught:
        runs = assert_same(scenario)
    assert not any("could not be followed" in str(warning.message) for warning in caught)
    return runs


@settings(max_examples=30, phases=[Phase.generate])
@given(st.integers(0, 2**32))
def test_compiled_equals_eager(seed):
    assert_agrees(seed)
