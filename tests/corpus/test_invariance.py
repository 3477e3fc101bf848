"""What must not change a verdict: the spelling of names, comments, the order of files, and the cache."""

import ast
import builtins
import io
import keyword
import random
import re
import shutil
import tokenize
from pathlib import Path

import pytest

from shapegrad.checker import Project, search_path
from shapegrad.checker.contracts.store import Store
from tests.corpus import mutator, programs

SEED = 0
SINGLE_FILES = [name for name in programs.NAMES if len(programs.read(name)) == 1]
TEMPTING = ("batch", "input_dim", "n_pixels", "seq_len", "hidden", "num_classes", "size", "x", "height", "Z")
COMMENTS = ("# assert d == k", "# n = 784", "# shape: (b, t, d)", "# import einops", "# self.width = 3", '# "a b"')


def variants(name, count):
    """Return a correct program, and mutants of it."""
    sources = programs.without_main(programs.read(name))
    return [sources, *[mutant.apply(sources) for mutant in mutator.sample(sources, count, SEED)]]


def own_names(source):
    """Return the names that a program chooses freely: it binds them, and never hands them to a library."""
    tree = ast.parse(source)
    nodes = list(ast.walk(tree))
    bound = {node.id for node in nodes if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)}
    bound |= {node.arg for node in nodes if isinstance(node, ast.arg)}
    bound |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    bound |= {word for text in re.findall(r"Tensor, '([^'{]*)'", source) for word in re.findall(r"[A-Za-z]\w*", text)}
    fixed = {node.arg for node in nodes if isinstance(node, ast.keyword)}
    fixed |= {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) != "self"}
    stored = {node.attr for node in nodes if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)}
    fixed |= set(re.findall(r"self\.(\w+)", source)) - stored  # inherited from one of our layers
    fixed |= {node.asname or node.name for node in nodes if isinstance(node, ast.alias)}
    fixed |= {word for text in re.findall(r"'([^'\n]*->[^'\n]*)'", source) for word in re.findall(r"\w+", text)}
    fixed |= {*dir(builtins), *keyword.kwlist, "self", "training", "forward", "f", "_"}
    return sorted(bound - fixed)


def renamed(source, generator):
    names = own_names(source)
    new = {
        name: f"{generator.choice(TEMPTING)}_{number}"
        for number, name in enumerate(generator.sample(names, len(names)))
    }
    assert len(new) > 10
    return re.sub(r"(?<![\\\w])[A-Za-z_]\w*", lambda word: new.get(word[0], word[0]), source)


def commented(source, generator):
    lines = source.split("\n")
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type == tokenize.NEWLINE:
            lines[token.start[0] - 1] += f"  {generator.choice(COMMENTS)}"
    return "\n".join(lines)


@pytest.mark.parametrize("name", SINGLE_FILES)
def test_neither_renaming_nor_comments_change_a_verdict(tmp_path, name):
    bench, generator = programs.Workbench(tmp_path), random.Random(f"{SEED} {name}")

    def verdicts(path, source):
        (report,) = bench.check({path: source})
        errors = [(each.location.line, each.code) for each in report.errors if each.code != "shape-batch"]
        is_spelled = any(each.code == "shape-batch" for each in report.errors)
        return errors, None if is_spelled else [(each.location.line, each.status) for each in report.verdicts]

    for sources in variants(name, 1):
        ((path, source),) = sources.items()
        source = ast.unparse(ast.parse(source))
        errors, statuses = verdicts(path, source)
        assert verdicts(path, commented(source, generator)) == (errors, statuses)
        others, other_statuses = verdicts(path, renamed(source, generator))
        assert others == errors
        assert None in (statuses, other_statuses) or other_statuses == statuses


class Folder:
    def __init__(self, path):
        self.path = path

    def write(self, sources):
        self.files = list(sources)
        for name, source in sources.items():
            (self.path / name).parent.mkdir(exist_ok=True)
            (self.path / name).write_text(source)

    def check(self, files, *, cached):
        cache = str(self.path / "cache") if cached else None
        project = Project(search_path([str(self.path)]), raise_faults=True, cache_folder=cache)
        found = {}
        for name in files:
            module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
            report = project.check(str(self.path / name), module)
            found[name] = report.errors, report.verdicts, report.notes, report.losses
        return found

    def each_alone(self):
        return {name: self.check([name], cached=False)[name] for name in self.files}


@pytest.mark.parametrize("name", ["detection", "speech", "llama"])
def test_a_cached_verdict_equals_a_cold_one_after_any_edit_and_in_any_order(tmp_path, monkeypatch, name):
    folder, generator = Folder(tmp_path), random.Random(f"{SEED} {name}")
    for sources in variants(name, 3):
        folder.write(sources)
        cold = folder.each_alone()
        assert folder.check(generator.sample(folder.files, len(folder.files)), cached=True) == cold
        with monkeypatch.context() as patch:
            patch.delattr(Store, "explore")
            assert folder.check(folder.files, cached=True) == cold


def flip_a_bit(data, generator):
    at = generator.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << generator.randrange(8)]) + data[at + 1 :]


DAMAGE = {
    "cut short": lambda data, generator: data[: generator.randrange(len(data))],
    "a bit flipped": flip_a_bit,
    "noise": lambda data, generator: generator.randbytes(len(data)),
    "a verdict forged": lambda data, generator: data.replace(b'"error"', b'"proved"'),
}


@pytest.mark.parametrize("damage", DAMAGE.values(), ids=DAMAGE)
def test_a_damaged_cache_is_ignored(tmp_path, damage):
    folder, generator = Folder(tmp_path), random.Random(SEED)
    folder.write(
        {**programs.read("detection"), "rules.py": (Path(__file__).parents[1] / "checker/cases/rules.py").read_text()}
    )
    cold = folder.check(folder.files, cached=True)
    for _ in range(3):
        for entry in (tmp_path / "cache").iterdir():
            entry.write_bytes(damage(entry.read_bytes() or b" ", generator) or b" ")
        assert folder.check(folder.files, cached=True) == cold


def test_a_cache_that_cannot_be_written_is_no_error(tmp_path):
    folder = Folder(tmp_path)
    folder.write(programs.read("detection"))
    cold = folder.check(folder.files, cached=True)
    shutil.rmtree(tmp_path / "cache")
    (tmp_path / "cache").write_text("a file stands in the folder's place")
    assert folder.check(folder.files, cached=True) == cold
