import pickle
import sys
from collections import OrderedDict
from xml.etree import ElementTree

import pytest
from jaxtyping import Float, Int

import shapegrad as sg
from shapegrad import Tensor, nn


def cells(report, label):
    return next(line for line in report.splitlines() if line.strip().startswith(label)).split("  ")[1:]


def test_figures_of_a_small_cnn():
    model = nn.Sequential(nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(128, 10))
    model[0].requires_grad_(False)
    report = sg.summary(model, (2, 3, 6, 6))
    convolution, linear = 2 * (2 * 8 * 4 * 4) * 27, 2 * 2 * 128 * 10
    assert (report.parameters, report.trainable) == (224 + 16 + 1290, 16 + 1290)
    assert report.parameter_bytes == 4 * 1530
    assert report.flops == convolution + 256 + linear
    assert [cell.strip() for cell in cells(report, "0 (Conv2d)") if cell][1:] == [
        "(2, 8, 4, 4)",
        "224",
        "13,824",
        "1.0 kB",
    ]
    assert repr(report) == str(report) and "1,530" in report


def test_the_model_is_left_as_it_was():
    model = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout().eval())
    sg.summary(model, (1, 3))
    assert [module.training for module in model.modules()] == [True, True, False]
    assert model[0].running_var.tolist() == [1, 1, 1]
    assert not any(module._hook_chain for module in model.modules())


def test_tied_weights_count_once_and_each_call_counts():
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head, self.unused = nn.Embedding(5, 4), nn.Linear(4, 5, bias=False), nn.Linear(1, 1)
            self.head.weight = self.table.weight

        def forward(self, ids: Int[Tensor, "b t"], extra: Float[Tensor, "b t 4"]):
            return self.head(self.table(ids)), self.head(extra)

    report = sg.summary(Tied(), (2, 3), (2, 3, 4))
    assert (report.parameters, report.flops) == (22, 2 * (2 * 6 * 4 * 5))
    assert report.count("head (Linear)") == 2 and "unused (Linear)" in report


def test_the_dtype_is_found_without_an_annotation():
    assert "(2, 3, 4)" in sg.summary(nn.Sequential(nn.Embedding(5, 4)), (2, 3))
    assert sg.summary(nn.Sequential(nn.Linear(2, 3)).double(), (1, 2)).activation_bytes == 24


def test_a_name_cannot_break_the_table():
    model = nn.Sequential()
    model.add_module("a\nb\x1b[0m", nn.Linear(1, 1))
    assert r"a\nb\x1b[0m (Linear)" in sg.summary(model, (1, 1))


def test_bad_arguments():
    with pytest.raises(sg.ShapeError):
        sg.summary(nn.Linear(3, 1), (2, 4))
    with pytest.raises(TypeError, match="tuple of integers"):
        sg.summary(nn.Linear(3, 1), 3)
    with pytest.raises(TypeError, match="takes a module"):
        sg.summary(sg.exp, (3,))


@pytest.mark.skipif(sys.version_info < (3, 14), reason="older Pythons evaluate an annotation at once")
def test_an_annotation_may_name_what_only_type_checkers_import():
    class Lookup(nn.Module):
        def __init__(self):
            super().__init__()
            self.table = nn.Embedding(5, 3)

        def forward(self, ids: Int[Tensor, "b"], cache: OnlyForTypeCheckers | None = None) -> OnlyForTypeCheckers:
            return self.table(ids)

    assert sg.summary(Lookup(), (2,)).parameters == 15


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.wide, self.narrow = nn.Linear(4, 8), nn.Linear(8, 4)

    def forward(self, x: Float[sg.Tensor, "b t 4"]):
        return (x + self.narrow(self.wide(x).relu())).reshape(x.shape[0] * x.shape[1], 4)


def texts(markup, tag):
    return ["".join(each.itertext()) for each in ElementTree.fromstring(markup).iterfind(f".//{{*}}{tag}")]


def test_the_drawing_has_each_layer_in_order_and_symbolic_shapes_on_its_edges():
    svg = sg.summary(Residual(), (1, 5, 4), draw=True).svg
    assert texts(svg, "text") == [
        *("x", "(b, t, 4)", "(b, t, 4)"),
        *("wide (Linear)", "(b, t, 8)", "relu", "(b, t, 8)", "narrow (Linear)", "(b, t, 4)"),
        *("add, reshape", "(b*t, 4)", "output"),
    ]
    assert len(texts(svg, "path")) == 6


def test_a_model_that_reads_values_is_drawn_with_numbers_and_says_so():
    class Branching(nn.Module):
        def forward(self, x):
            return x[:, 1:] if x.sum().item() == 0 else x

    labels = texts(sg.summary(Branching(), (2, 3), draw=True).svg, "text")
    assert "(2, 2)" in labels and labels[-1].startswith("Sizes are those of the given input: item()")


def test_a_notebook_gets_tables_in_which_names_stay_text():
    name = '</td><script>alert("$x$")</script>&\0'
    model = nn.Sequential(OrderedDict({name: type(name[:-1], (nn.Linear,), {})(2, 3)}))
    report, shown = sg.summary(model, (4, 2), draw=True), f"{name[:-1]}\\x00 ({name[:-1]})"
    page = f"<p>{pickle.loads(pickle.dumps(report))._repr_html_()}</p>"
    assert texts(page, "td")[5:8] == [f"  {shown}", "(4, 3)", "9"]
    assert texts(page, "text")[2:4] == [shown, "(batch, 3)"]

    def step(x):
        return (x @ x).relu()

    step.__name__ = name[:-1]
    compiled = sg.compile(step)
    profile, explanation = compiled.profile(sg.ones(3, 3)), compiled.explain()
    assert texts(profile._repr_html_(), "th")[-2:] == ["µs", "GFLOP/s"]
    assert texts(explanation._repr_html_(), "div")[0] == explanation.splitlines()[0]
    assert texts(explanation._repr_html_(), "td") == ["matmul + relu", "3x3", "3x3", "63"]
