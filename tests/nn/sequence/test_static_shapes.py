"""The checker reads these layers from their source, so an edit to one can lose a shape."""

import re
import subprocess
import sys

MODEL = """\
import shapegrad as sg
from jaxtyping import Bool, Float, Int
from shapegrad import Tensor, nn
from shapegrad.nn.utils import rnn

def use(x: Float[Tensor, "b t d"], z: Float[Tensor, "b s d"], pad: Bool[Tensor, "b t"], n: Int[Tensor, "b"], h: int):
    d = x.shape[2]
"""
SHAPES = {
    "nn.LSTM(d, h, batch_first=True, bidirectional=True)(x)[0]": "(b, t, 2*h)",
    "nn.GRU(d, h, 3)(x.transpose(0, 1))[1]": "(3, b, h)",
    "nn.GRU(d, h)(rnn.pack_padded_sequence(x, n, batch_first=True))[1]": "(1, b, h)",
    "nn.LSTMCell(d, h)(x[:, 0])[1]": "(b, h)",
    "nn.MultiheadAttention(d, 2, batch_first=True)(z, x, x, pad)[1]": "(b, s, t)",
    "nn.Transformer(d, 2, 1, 1, batch_first=True)(x, z, src_key_padding_mask=pad)": "(b, s, d)",
    "nn.RMSNorm(d)(nn.Embedding(9, d)(n))": "(b, d)",
    "nn.EmbeddingBag(9, h)(x.argmax(axis=2))": "(b, h)",
    "nn.CrossEntropyLoss(reduction='none')(x[:, 0], n)": "(b,)",
}


def test_shapes_survive_the_layers(tmp_path):
    path = tmp_path / "model.py"
    path.write_text(MODEL + "".join(f"    sg.reveal_shape({expression})\n" for expression in SHAPES))
    done = subprocess.run([sys.executable, "-m", "shapegrad", "check", path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.findall("Revealed shape is (.*)", done.stdout) == list(SHAPES.values())
