import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn
from shapegrad.nn.utils import rnn
from tests.capture.twins import assert_same
from tests.ops.running import found_in

LENGTHS = [2, 5, 1, 5, 3]
LAYERS = {
    "RNN": lambda: nn.RNN(3, 4),
    "GRU": lambda: nn.GRU(3, 4, 2, batch_first=True, bidirectional=True),
    "LSTM": lambda: nn.LSTM(3, 4, 2, bidirectional=True, proj_size=2),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_packed_batch_equals_its_sequences_one_by_one(name):
    layer, sequences = LAYERS[name](), [sg.randn(length, 3, requires_grad=True) for length in LENGTHS]
    padded = rnn.pad_sequence(sequences, batch_first=True, padding_value=np.nan)
    output, state = layer(rnn.pack_padded_sequence(padded, LENGTHS, batch_first=True))
    together = [
        [each, *(part[:, sample] for part in found_in(sg.Tensor, state))]
        for sample, each in enumerate(rnn.unpack_sequence(output))
    ]

    def outcome(results):
        results = found_in(sg.Tensor, results)
        gradients = sg.gradients(sum(each.sin().sum() for each in results))
        return [*(each.detach() for each in results), *(gradients[leaf] for leaf in (*sequences, *layer.parameters()))]

    for found, expected in zip(outcome(together), outcome([layer(each) for each in sequences]), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-5)


def test_one_compiled_step_serves_and_checks_all_lengths():
    def scenario(compile):
        layer = nn.LSTM(3, 4, bidirectional=True)

        @compile
        def step(x, lengths):
            output, (h, _) = layer(rnn.pack_padded_sequence(x, lengths))
            padded, _ = rnn.pad_packed_sequence(output, total_length=5)
            return padded.detach(), sg.gradients(padded.sum() + h.sum())[layer.weight_ih_l0]

        for _ in range(3):
            yield step(sg.randn(5, 2, 3), sg.randint(1, 6, (2,)))
        with pytest.raises(ValueError, match="from 1 to the 5 steps, not 0"):
            step(sg.randn(5, 2, 3), sg.tensor([3, 0]))

    assert_same(scenario, captures=2)  # The call that fails its check is run again eagerly.


@pytest.mark.parametrize(
    ("kind", "match", "mistake"),
    [
        (ValueError, "not 4", lambda: rnn.pack_padded_sequence(sg.zeros(3, 2), [4, 1])),
        (sg.ShapeError, "the lengths and the batch", lambda: rnn.pack_padded_sequence(sg.zeros(2, 3), [1, 1])),
        (sg.DTypeError, "the lengths", lambda: rnn.pack_padded_sequence(sg.zeros(3, 2), sg.ones(2))),
        (ValueError, "not 3", lambda: rnn.pad_packed_sequence(rnn.pack_sequence([sg.ones(3)]), total_length=2)),
        (sg.ShapeError, "the padded input", lambda: nn.GRU(3, 4)(rnn.pack_sequence([sg.ones(2, 4)]))),
        (ValueError, "at least one", lambda: rnn.pad_sequence([])),
        (ValueError, "padding_side", lambda: rnn.pad_sequence([sg.ones(2)], padding_side="top")),
    ],
)
def test_a_mistake_is_refused_by_name(kind, match, mistake):
    with pytest.raises(kind, match=match):
        mistake()


@pytest.mark.torch
def test_packing_and_padding_match_pytorch():
    torch = pytest.importorskip("torch")

    def outcome(library):
        functions = library.nn.utils.rnn
        sequences = [library.arange(2 * length).reshape(length, 2) + length for length in (2, 5, 1, 3)]
        packed = functions.pack_sequence(sequences, enforce_sorted=False)
        roomy = functions.pack_padded_sequence(library.ones(6, 2), [4, 1])
        return [
            *(packed.data, packed.batch_sizes, packed.sorted_indices, packed.unsorted_indices, roomy.batch_sizes),
            *functions.pad_packed_sequence(roomy),
            *functions.pad_packed_sequence(packed, batch_first=True, padding_value=-1.0, total_length=7),
            functions.pad_sequence(sequences, padding_value=9, padding_side="left"),
            *functions.unpad_sequence(library.ones(2, 3), library.tensor([0, 2]), batch_first=True),
        ]

    for found, expected in zip(outcome(sg), outcome(torch), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected.numpy(), strict=True)
