"""A small random model, stored as the published ones are, stands in for them."""

import json
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import shapegrad as sg
from examples import gpt2

WORDS = list("abcdefghijk")
WIDTH, HEADS, LAYERS, CONTEXT = 12, 3, 2, 10


@pytest.fixture
def folder(tmp_path):
    linear = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    block = {"ln_1": (WIDTH,), "ln_2": (WIDTH,)} | {name: (i * WIDTH, o * WIDTH) for name, (i, o) in linear.items()}
    layers = {"ln_f": (WIDTH,)} | {f"h.{n}.{name}": shape for n in range(LAYERS) for name, shape in block.items()}
    shapes = {"wte.weight": (len(WORDS), WIDTH), "wpe.weight": (CONTEXT, WIDTH), "h.0.attn.bias": (CONTEXT, CONTEXT)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    random = np.random.default_rng(0)
    weights = {f"transformer.{name}": random.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    save_file(weights, tmp_path / "model.safetensors")
    sizes = {"vocab_size": len(WORDS), "n_positions": CONTEXT, "n_embd": WIDTH, "n_head": HEADS, "n_layer": LAYERS}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "gpt2", "layer_norm_epsilon": 1e-3, **sizes}))
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def expected_logits(folder, ids):
    """GPT-2 in plain NumPy, with no cache."""
    w = {name.removeprefix("transformer."): x for name, x in load_file(folder / "model.safetensors").items()}

    def norm(x, name):
        unit = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-3)
        return unit * w[f"{name}.weight"] + w[f"{name}.bias"]

    def linear(x, name):
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    x = w["wte.weight"][ids].astype(np.float64) + w["wpe.weight"][: len(ids)]
    for h in (f"h.{n}" for n in range(LAYERS)):
        q, k, v = linear(norm(x, f"{h}.ln_1"), f"{h}.attn.c_attn").reshape(len(ids), 3, HEADS, -1).transpose(1, 2, 0, 3)
        powers = np.tril(np.exp(q @ k.mT / np.sqrt(WIDTH // HEADS)))
        x = x + linear(np.hstack(powers / powers.sum(-1, keepdims=True) @ v), f"{h}.attn.c_proj")
        y = linear(norm(x, f"{h}.ln_2"), f"{h}.mlp.c_fc")
        x = x + linear(y / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * (y + 0.044715 * y**3))), f"{h}.mlp.c_proj")
    return norm(x, "ln_f") @ w["wte.weight"].T


def run(monkeypatch, folder, *arguments):
    monkeypatch.setattr(sys, "argv", ["gpt2.py", "--model", str(folder), *arguments])
    gpt2.main()


@pytest.mark.parametrize("pieces", [[9], [4, 1, 1, 3]])
def test_the_logits_are_the_same_however_the_cache_is_filled(folder, pieces):
    model, ids = gpt2.load(folder), sg.randint(0, len(WORDS), (2, 9))
    cache = gpt2.Cache(model.config, batch=2, capacity=CONTEXT)
    logits = model.logits(sg.concat([model(piece, cache) for piece in ids.split(pieces, axis=1)], axis=1))
    np.testing.assert_allclose(logits, [expected_logits(folder, row) for row in ids.numpy()], atol=1e-4)


def test_at_temperature_zero_it_prints_the_likeliest_words(folder, monkeypatch, capsys):
    ids = [3, 1]
    for _ in range(6):
        ids.append(expected_logits(folder, ids)[-1].argmax())
    run(monkeypatch, folder, "d b", "--tokens", "6", "--temperature", "0")
    assert capsys.readouterr().out.split() == [WORDS[index] for index in ids]


def test_a_text_longer_than_the_context_is_refused(folder, monkeypatch):
    with pytest.raises(SystemExit, match="exceed the model's context of 10"):
        run(monkeypatch, folder, "d b", "--tokens", "9")


def test_a_missing_file_is_named(folder, monkeypatch):
    (folder / "tokenizer.json").unlink()
    with pytest.raises(SystemExit, match=r"has no tokenizer\.json"):
        run(monkeypatch, folder, "d b")


@pytest.mark.filterwarnings("error")
def test_a_compiled_step_fills_the_cache(folder):
    model, ids = gpt2.load(folder), [3, 1, 4, 1, 5, 9, 2, 6, 5, 3]
    cache = gpt2.Cache(model.config, batch=1, capacity=len(ids))
    step = sg.compile(lambda ids: model(ids, cache))
    logits = model.logits(sg.concat([step(sg.tensor([[each]]))[0] for each in ids]))
    assert cache.length == 10
    assert len(step._captures.entries) <= 3
    np.testing.assert_allclose(logits, expected_logits(folder, ids), atol=1e-4)
