"""What an editor is shown, and what its quick fixes do."""

import pytest
from lsprotocol import types

pytestmark = pytest.mark.asyncio(loop_scope="module")

HEADER = "from jaxtyping import Float\nimport shapegrad as sg\nfrom shapegrad import Tensor, nn\n"
PROJECT = f"""{HEADER}
def project(x: Float[Tensor, "b i"], w: Float[Tensor, "o i"]) -> Float[Tensor, "b o"]:
    hidden = x.relu()
    out = hidden @ w.T
    return out
"""
USER = f"""{HEADER}from layers import turned
def gram(x: Float[Tensor, "m n"]) -> Float[Tensor, "m m"]:
    return x @ turned(x)
"""
LAYERS = "def turned(x):\n    return x.T\n"


async def test_an_error_comes_and_goes_with_unsaved_text(edit):
    model = edit(PROJECT)
    assert not await model.diagnostics()
    model.replace("w.T", "w")
    (error,) = await model.unasked_diagnostics(1)
    assert (error.code, error.severity, model.at(error.range)) == (
        "shape",
        types.DiagnosticSeverity.Error,
        "hidden @ w",
    )
    assert error.message.startswith("matmul: inner sizes differ: (b, i) @ (o, i)")
    assert error.related_information[0].message == "fails when i=2, o=3"
    model.replace("@ w", "@ w.T")
    await model.unasked_diagnostics(0)


async def test_an_edit_refreshes_the_open_files_that_depend_on_it(edit, tmp_path):
    (tmp_path / "layers.py").write_text(LAYERS)
    user, layers = edit(USER), edit(LAYERS, "layers.py")
    assert not await user.diagnostics()
    layers.replace("x.T", '("é😀", x @ x)[1]')
    (error,) = await user.unasked_diagnostics(1)
    (inside,) = [each.location for each in error.related_information if each.message == "in `turned`"]
    assert (inside.uri, layers.at(inside.range)) == (layers.uri, "x @ x")
    layers.replace("[1]", "[1")
    layers.replace("def turned", "\ndef turned")
    (error,) = await user.diagnostics()
    assert "x @ x" in [
        layers.at(each.location.range) for each in error.related_information if each.location.uri == layers.uri
    ]
    layers.close()
    await user.unasked_diagnostics(0)


async def test_a_change_on_disk_is_seen(edit, client, tmp_path):
    user = edit(USER)
    assert (await user.hover("gram")).startswith("gram: unchecked")
    for source, status in (LAYERS, "proved"), (LAYERS.replace(".T", ""), "error"):
        (tmp_path / "layers.py").write_text(source)
        event = types.FileEvent((tmp_path / "layers.py").as_uri(), types.FileChangeType.Changed)
        client.workspace_did_change_watched_files(types.DidChangeWatchedFilesParams([event]))
        assert (await user.hover("gram")).startswith(f"gram: {status}")


async def test_only_installed_packages_are_left_alone(edit):
    wrong = PROJECT.replace("w.T", "w")
    assert await edit(wrong, "my-packages/model.py").diagnostics()
    assert not await edit(wrong, "site-packages/model.py").diagnostics()


async def test_each_assignment_shows_its_shape(edit):
    body = """
class Net(nn.Module):
    def __init__(self, d: int) -> None:
        self.w<: (d, 4*d)> = sg.zeros(d, 4 * d)
    def forward(self, x: Float[Tensor, "b d"]) -> Tensor:
        b, d = x.shape
        y: Tensor<(b, 4*d)> = x @ self.w
        left<: (b, 2*d)>, right<: (b, 2*d)> = y.chunk(2, 1)
        left<: (b, 2*d)> += (total<: ()> := right.sum())
        lost = eval("x")
        return left
"""
    plain = "".join(piece.partition("<")[0] for piece in body.replace("->", "→").split(">")).replace("→", "->")
    assert await edit(HEADER + plain).hinted() == HEADER + body


async def test_numpy_code_is_served_without_any_annotation(edit):
    script = edit("import numpy as np\na = np.zeros((2, 3))\nb = a.sum(axis=0)\nc = a @ a\n")
    assert "a<: (2, 3)> = np.zeros((2, 3))\nb<: (3,)> =" in await script.hinted()
    assert [script.at(each.range) for each in await script.diagnostics()] == ["a @ a"]
    assert await script.hover("a.sum") == "(2, 3) float64"


async def test_pytorch_code_is_served_with_pytorchs_meanings(edit):
    model = edit("""import torch
from jaxtyping import Float
def best(x: Float[torch.Tensor, "b t c"], w: Float[torch.Tensor, "o c"]) -> Float[torch.Tensor, "b o"]:
    values, indices = x.max(dim=1)
    return torch.matmul(values, w)
""")
    assert "values<: (b, c)>, indices<: (b, c)> =" in await model.hinted()
    assert await model.hover("indices") == "(b, c) int64"
    (fix,) = await model.fixes("torch.matmul")
    model.apply(*fix.edit.changes[model.uri])
    assert "(values, w.T)" in model.text and await model.hover("best") == "best: proved"


async def test_hover_gives_shapes_sizes_and_verdicts(edit):
    model = edit(f"""{HEADER}
def pairs(x: Float[Tensor, "b h"], other) -> Float[Tensor, "b h//2 2"]:
    count = len(x) * 2
    return (x > 0).float().reshape(len(x), -1, 2)
def lost(y: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    return sg.relu(eval("y"))
""")
    assert await model.hover("pairs") == "pairs: proved\nrequires h % 2 == 0"
    assert (await model.hover("def lost")).startswith("lost: unchecked\nline 9: the shape of an operand")
    assert await model.hover("x: Float") == "(b, h) float"
    assert await model.hover("> 0") == "(b, h) bool"
    assert await model.hover("reshape") == "(b, h//2, 2) float32"
    assert await model.hover("count") == "2*b"
    assert [await model.hover(each) for each in ("other", "import", "-1")] == [None, None, "-1"]


async def test_half_typed_code_keeps_the_last_findings_where_their_code_stands(edit):
    model = edit(PROJECT + "def wrong(x: Float[Tensor, 'm n']):\n    return x @ x\n")
    await model.diagnostics()
    model.replace("    hidden =", "    if (\n\n    hidden =")
    model.replace("@ w.T", "@ w.")
    assert "    if (\n\n    hidden<: (b, i)> = x.relu()\n    out<: (b, o)> = hidden @ w.\n" in await model.hinted()
    assert [model.at(each.range) for each in await model.diagnostics()] == ["x @ x"]
    assert await model.hover("relu") == "(b, i) float"
    assert not await model.fixes("x @ x")


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
async def test_positions_are_right_on_any_line(edit, newline):
    source = PROJECT.replace("    out =", "    é = '😀\u2028𝒳'; out =").replace("def", "\f# \x85\ndef")  # noqa: RUF001
    model = edit("\ufeff" + source.replace("\n", newline))
    assert "; out<: (b, o)> = hidden" in await model.hinted()
    assert await model.hover("T" + newline) == "(i, o) float"
    model.replace("w.T", "w")
    assert [model.at(each.range) for each in await model.diagnostics()] == ["hidden @ w"]


async def test_settings_and_comments_count_as_they_do_for_the_command(edit, client, tmp_path):
    model = edit(f"""{HEADER}
def f(x: Float[Tensor, "rows d"]) -> Float[Tensor, "rows d"]:
    return x.softmax(0)
def g(x: Float[Tensor, "n"]) -> Float[Tensor, "n"]:
    return eval("x")
def h(x: Float[Tensor, "m n"]) -> Tensor:  # type: ignore[shape-unchecked]
    return sg.reveal_shape(x) @ x  # type: ignore[shape]
""")
    assert [each.message for each in await model.diagnostics()] == ["Revealed shape is (m, n)"]
    (tmp_path / "pyproject.toml").write_text('[tool.shapegrad]\nrequire-proved = true\nbatch-names = ["rows"]\n')
    client.text_document_did_save(types.DidSaveTextDocumentParams(model.id))
    found = [(each.code, model.at(each.range)) for each in await model.diagnostics() if each.code]
    assert found == [("shape-batch", "x.softmax(0)"), ("shape-unchecked", "def g")]
    (tmp_path / "pyproject.toml").write_text("[tool.shapegrad]\nrequire-proofs = true\n")
    client.text_document_did_save(types.DidSaveTextDocumentParams(model.id))
    await model.diagnostics()
    assert "no setting `require-proofs`" in client.messages[-1].message


def function(parameters, result, body):
    shapes = ", ".join(f'{name}: Float[Tensor, "{shape}"]' for name, shape in parameters.items())
    return f"{HEADER}def f({shapes}){result and f' -> {result}'}:\n    {body}\n"


MATRICES = {"x": "b i", "w": "o i"}


@pytest.mark.parametrize(
    ("source", "cured"),
    [
        (function(MATRICES, 'Float[Tensor, "b o"]', "return x @ w"), "x @ w.T"),
        (function(MATRICES, 'Float[Tensor, "b o"]', "return sg.matmul(x, 2 * w)"), "(x, (2 * w).T)"),
        (function(MATRICES, 'Float[Tensor, "b o"]', "return x @ (2 * w)"), "x @ (2 * w).T"),
        (function({"x": "b i", "w": "i o"}, 'Float[Tensor, "b o"]', "return x @ w.T"), "x @ w\n"),
        (function({"x": "n", "w": ""}, 'Float[Tensor, "n"]', "return x @ w"), "x * w"),
        (function({"x": "n 1", "y": "n"}, "Tensor", "return (x - y).mean()"), "x.squeeze(-1) - y"),
        (function({"x": "n c"}, "Tensor", "return x.max(1)[0]"), "x.max(1)\n"),
        (function({"x": "b h t d"}, "Tensor", "return x.reshape(len(x), x.shape[2], -1)"), "x.transpose(1, 2).reshape"),
        (
            function({"x": "b 8 8 3", "w": "4 3 1 1"}, "Tensor", "return nn.functional.conv2d(x, w)"),
            "x.permute(0, 3, 1, 2), w",
        ),
        (function({"x": "seq d"}, 'Float[Tensor, "sqe-1 d"]', "return x[1:]"), '"seq-1 d"'),
        (function({"x": "n dim"}, 'Float[Tensor, "n dim"]', "return x @ sg.eye(3)"), '"n 3"]) -> Float[Tensor, "n 3"]'),
        (function({"x": "*n d"}, 'Float[Tensor, "d *n"]', "return x.permute(1, 0)"), '"n d"]) -> Float[Tensor, "d n"]'),
        (function(MATRICES, 'Float[Tensor, "o b"]', "return x @ w.T"), '-> Float[Tensor, "b o"]'),
        (function({"x": "*n d"}, 'Float[Tensor, "*n"]', "return sg.concat([x, x], axis=-1)"), '"*n 2*d"]:'),
        (function(MATRICES, 'Float[Tensor, "b"]', "return x.argmax(1)"), '-> Int[Tensor, "b"]'),
        (function(MATRICES, "None", 'y: Float[Tensor, "b"] = x.sum(0)'), 'y: Float[Tensor, "i"]'),
    ],
)
async def test_a_quick_fix_cures_its_error(edit, source, cured):
    model = edit(source)
    (error,) = await model.diagnostics()
    (fix,) = [each for each in await model.fixes(model.at(error.range)) if each.diagnostics]
    model.apply(*fix.edit.changes[model.uri])
    assert cured in model.text
    assert not await model.diagnostics()


async def test_a_cure_that_only_leads_to_another_error_is_not_offered(edit):
    model = edit(function(MATRICES, 'Float[Tensor, "b i"]', "return x @ w"))
    (error,) = await model.diagnostics()
    assert "`.T`" in error.related_information[-1].message
    assert not await model.fixes("x @ w")


@pytest.mark.parametrize(
    ("source", "written"),
    [
        (function(MATRICES, "", "return x @ w.T"), ') -> Float[Tensor, "b o"]:'),
        (function(MATRICES, "Tensor", "return x.flatten()"), ') -> Float[Tensor, "b*i"]:'),
        (function({"x": "... d"}, "", "return x.sum(-1)"), '-> Float[Tensor, "..."]:'),
        (function(MATRICES, "", "return x.sum(), x > 0"), 'tuple[Float[Tensor, ""], Bool[Tensor, "b i"]]:'),
        (function(MATRICES, "", "return x[x > 0]"), '-> Float[Tensor, "count"]:'),
        (HEADER + "def f(n: int,  # (rows):\n) -> Tensor:\n    return sg.zeros(n, n + 1)\n", '"n {n}+1"]:'),
        (HEADER + 'def f(x: Float[Tensor, "n"], k=(1),  # (a):\n):\n    return x\n', '\n) -> Float[Tensor, "n"]:'),
        (
            "import numpy as np\ndef f() -> np.ndarray:\n    return np.eye(2)\n",
            'from jaxtyping import Float\nimport numpy as np\ndef f() -> Float[np.ndarray, "2 2"]:',
        ),
        (function(MATRICES, "", "if x.sum() > 0:\n        return x\n    return w"), None),
        (function(MATRICES, "Tensor | None", "return x"), None),
        (function(MATRICES, "", "yield w\n    return x"), None),
        (HEADER + "def f(x: Tensor) -> Tensor:\n    return x.T\nf(sg.ones(2, 3))\nf(sg.ones(4, 5))\n", None),
        (function(MATRICES, "", "return eval('x')"), None),
    ],
)
async def test_the_inferred_result_is_written_on_request(edit, source, written):
    model = edit(source)
    fixes = await model.fixes("def f")
    assert len(fixes) == (written is not None)
    for fix in fixes:
        model.apply(*fix.edit.changes[model.uri])
        assert written in model.text
        assert (await model.hover("def f")).startswith("f: proved")
