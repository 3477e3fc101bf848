import numpy as np
import pytest

import shapegrad as sg
from shapegrad.nn import functional as F
from tests.capture.twins import assert_same, lowered

WIDTH = 24


def spread(index):
    return index[:, None].expand(-1, WIDTH)


def added(x, index, rows):
    return sg.zeros_like(x).index_add(0, index, rows)


def attention(x, w, i, j):
    heads = x.reshape(-1, 3, 8)
    scores = F.leaky_relu(heads.sum(-1)[i] + w[:, None])
    peaks = sg.zeros((x.shape[0], 3), dtype=x.dtype).scatter_reduce(0, spread(j)[:, :3], scores, "amax")
    shares = (scores - peaks[j]).exp()
    shares = shares / added(peaks, j, shares)[j]
    return added(heads, j, heads[i] * shares[..., None])


def changed_meanwhile(x, w, i, j):
    table, j = x.detach() * 2, j.clone()
    rows, first = table[i], added(table, j, x.detach()[i])
    table[0] += 1
    j[:9] = 0
    return added(x, j, rows) * first * table * x


# Each with whether no tensor is left that has a row for each edge.
FORMS = {
    "indexed": (True, lambda x, w, i, j: x.index_add(0, j, x[i])),
    "scaled": (True, lambda x, w, i, j: x.scatter_add(0, spread(j), w[:, None] * x.index_select(0, i))),
    "scaled twice": (True, lambda x, w, i, j: added(x, j, x[i, :] * w.detach()[:, None] * 0.3)),
    "gathered": (True, lambda x, w, i, j: sg.zeros_like(x).scatter_add_(0, spread(j), x.gather(0, spread(i)))),
    "scored": (True, lambda x, w, i, j: (F.embedding(i, x) * x.sin()[j.int() - 1]).sum(-1)),
    "attention": (True, attention),
    "scaled thrice": (False, lambda x, w, i, j: added(x, j, x[i] * w[:, None] * w[:, None] * 3)),
    "scaled by column": (False, lambda x, w, i, j: added(x, j, x[i] * x[0])),
    "used again": (False, lambda x, w, i, j: added(x, j, x[i]) * x[i].sin().sum()),
    "transposed": (False, lambda x, w, i, j: added(x, j, x[i].T.reshape(-1, WIDTH))),
    "summed over edges": (False, lambda x, w, i, j: (x[i] * x[j]).sum(0)),
    "changed meanwhile": (False, changed_meanwhile),
}


@pytest.mark.parametrize("form", FORMS)
def test_fused_messages_have_eagers_bits(form):
    is_fused, function = FORMS[form]
    dtype, compiled = "float64" if form == "scaled" else "float32", []

    def scenario(compile):
        compiled.append(compile(sg.value_and_grad(lambda *inputs: function(*inputs).sin().sum(), (0, 1))))
        for nodes, edges in [(7, 300), (7, 300), (9, 200), (12, 251), (11, 401)]:
            x, w = sg.randn(nodes, WIDTH, dtype=dtype), sg.randn(edges, dtype=dtype)
            yield compiled[-1](x, w, *sg.randint(nodes, (2, edges)))

    assert_same(scenario, captures=2)
    sizes = [int(view.size) for call in lowered(compiled[-1]).schedule.calls for view in call.outputs]
    assert (max(sizes) < 401 * WIDTH) == is_fused


@pytest.mark.parametrize("side", [0, 1])
@pytest.mark.parametrize("form", ["indexed", "scored"])
def test_a_replay_checks_both_ends(form, side):
    compiled = sg.compile(FORMS[form][1])
    x, w, ends = sg.randn(7, WIDTH), sg.randn(30), np.zeros((2, 30), np.int64)
    compiled(x, w, *sg.tensor(ends))
    ends[side, 20] = 99
    with pytest.raises(IndexError, match=r"index 9\d is out of range"):
        compiled(x, w, *sg.tensor(ends))
