"""The checker reads containers and layers from their source, and must find the shapes that a run gives."""

import os
import runpy

import pytest

import shapegrad as sg
from shapegrad.checker import Project, search_path

PROGRAM = """
import copy
from collections import OrderedDict

import shapegrad as sg
from jaxtyping import Float, Int
from shapegrad import Tensor, distributed, nn
from shapegrad.nn import functional as F


class Stage(nn.Sequential):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(nn.Linear(inputs, outputs), nn.ReLU(inplace=True))


class Parts(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.chain = nn.Sequential(nn.Linear(8, 5), nn.GELU(), nn.Linear(5, 6))
        self.named = nn.Sequential(OrderedDict(first=nn.Linear(8, 2), last=nn.Tanh()))
        self.named.first = nn.Linear(8, 15)
        self.grown = nn.Sequential()
        self.grown.add_module("first", nn.Linear(8, 5))
        self.grown.append(nn.Linear(5, 4))
        self.listed = nn.ModuleList([nn.Linear(8, 3)])
        self.listed += [nn.Linear(8, 4)]
        self.listed.insert(0, nn.Linear(8, 7))
        self.heads = nn.ModuleDict({"a": nn.Linear(8, 2)})
        self.heads["b"] = nn.Linear(8, 9)
        self.weights = nn.ParameterList([sg.randn(8, 3)])
        self.tables = nn.ParameterDict({"w": sg.randn(3, 2)})
        self.register_buffer("registered", sg.ones(8, 4))
        self.assigned = nn.Buffer(sg.ones(4, 6))

    def forward(self, x: Float[Tensor, "b 8"], y: Int[Tensor, "b"], image: Float[Tensor, "b 2 4 5"]) -> object:
        return [
"""
EXPRESSIONS = [
    *("self.chain(x)", "self.chain[0](x)", "self.chain[:2](x)", "self.chain.eval().cpu()(x)", "self.named(x)"),
    *("self.grown(x)", "self.listed[0](x)", "self.listed[-1](x)", "self.heads.b(x)", "Stage(8, 12)(x)"),
    "sg.concat([head(x) for head in self.heads.values()], axis=1)",
    *("x @ self.weights[0] @ self.tables['w']", "x @ self.registered @ self.assigned"),
    *("distributed.DataParallel(self.chain)(x)", "distributed.all_reduce(x)", "copy.deepcopy(self.chain)(x)"),
    *("nn.Bilinear(8, 8, 2)(x, x)", "nn.Flatten()(image)", "nn.Unflatten(1, (2, 4))(x)", "nn.GLU()(x)"),
    *("nn.ZeroPad2d(1)(image)", "nn.ReflectionPad1d((2, 0))(x)", "F.pad(x, (1, -2))", "nn.PReLU(8)(x)"),
    *("nn.CosineSimilarity()(x, x)", "nn.PairwiseDistance()(x, x)", "F.normalize(x)", "F.one_hot(y, 5)"),
    *("nn.NLLLoss(reduction='none')(x, y)", "nn.GaussianNLLLoss()(x, x, x)", "nn.TripletMarginLoss()(x, x, x)"),
    *("nn.CosineEmbeddingLoss()(x, x, y)", "nn.MarginRankingLoss()(x, x, x)", "F.gumbel_softmax(x, hard=True)"),
    *(f"F.{name}(x)" for name in ("celu", "hardswish", "hardtanh", "mish", "selu", "softshrink", "softsign")),
    *(f"F.{name}(x, x, reduction='none')" for name in ("mse_loss", "l1_loss", "smooth_l1_loss", "kl_div")),
    *(f"nn.{name}()(x, x)" for name in ("BCELoss", "BCEWithLogitsLoss", "HuberLoss")),
    *("nn.MaxPool2d(2, return_indices=True)(image)[1]", "nn.AdaptiveMaxPool1d(3, True)(image[:, 0])[1]"),
    "nn.MaxUnpool2d(2)(*F.max_pool2d(image, 2, return_indices=True), output_size=image.shape)",
    "nn.CTCLoss(reduction='none')(image[:, 0].transpose(0, 1), y[:, None], y, y)",
    *("nn.Rearrange('b (h t) -> h b t', h=2)(x)", "nn.Reduce('b c h w -> b w', 'max')(image)"),
    "nn.EinMix('b (h t) -> b (u h)', 't u', 'u', t=4, u=3)(x)",
    *(f"nn.utils.{name}_norm(nn.Linear(8, 3))(x)" for name in ("weight", "spectral", "parametrizations.weight")),
    *("nn.utils.weight_norm(nn.Conv2d(2, 3, 1)).weight_g", "nn.utils.spectral_norm(nn.Conv2d(2, 3, 2)).weight_v"),
    "nn.utils.remove_weight_norm(nn.utils.weight_norm(nn.Linear(8, 3)))(x)",
    *("nn.quantize(nn.Linear(8, 3))(x)", "nn.quantize(model=nn.Embedding(8, 3)).weight"),
]


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    """Each expression's shape as the checker reveals it, and as it is in a run with 97 rows."""
    path = tmp_path_factory.mktemp("static") / "parts.py"
    path.write_text(PROGRAM + "".join(f"sg.reveal_shape({each}),\n" for each in EXPRESSIONS) + "]\n")
    report = Project(search_path([os.fspath(path.parent)])).check(os.fspath(path), "parts")
    assert report.errors == []
    results = runpy.run_path(path)["Parts"]()(sg.rand(97, 8), sg.ones(97, dtype=sg.int64), sg.rand(97, 2, 4, 5))
    return {
        expression: (note.message, f"Revealed shape is {result.shape}".replace("97", "b"))
        for expression, note, result in zip(EXPRESSIONS, report.notes, results, strict=True)
    }


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_checker_finds_the_shape_of_the_run(shapes, expression):
    revealed, actual = shapes[expression]
    assert revealed == actual
