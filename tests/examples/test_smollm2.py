"""A small random model, stored as the published one is, stands in for it."""

import json
import subprocess
import sys

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import shapegrad as sg
from examples import smollm2

WORDS = list("abcdefghijk")
WIDTH, HIDDEN, HEADS, KEY_HEADS, SIZE, LAYERS, CONTEXT, THETA = 16, 20, 4, 2, 4, 2, 12, 100


@pytest.fixture
def folder(tmp_path):
    outputs = {"q": WIDTH, "k": KEY_HEADS * SIZE, "v": KEY_HEADS * SIZE, "o": WIDTH}
    block = {f"self_attn.{name}_proj": (size, WIDTH) for name, size in outputs.items()}
    block |= {"mlp.gate_proj": (HIDDEN, WIDTH), "mlp.up_proj": (HIDDEN, WIDTH), "mlp.down_proj": (WIDTH, HIDDEN)}
    block |= {"input_layernorm": (WIDTH,), "post_attention_layernorm": (WIDTH,)}
    shapes = {f"layers.{n}.{name}": shape for n in range(LAYERS) for name, shape in block.items()}
    shapes |= {"embed_tokens": (len(WORDS), WIDTH), "norm": (WIDTH,)}
    random = np.random.default_rng(0)
    weights = {f"model.{name}.weight": random.standard_normal(shape, np.float32) / 2 for name, shape in shapes.items()}
    save_file({name: x.astype(sg.bfloat16) for name, x in weights.items()}, tmp_path / "model.safetensors")
    settings = {"model_type": "llama", "hidden_act": "silu", "tie_word_embeddings": True, "eos_token_id": -1}
    settings |= {"vocab_size": len(WORDS), "max_position_embeddings": CONTEXT, "num_hidden_layers": LAYERS}
    settings |= {"hidden_size": WIDTH, "intermediate_size": HIDDEN, "rms_norm_eps": 1e-3, "rope_theta": THETA}
    settings |= {"num_attention_heads": HEADS, "num_key_value_heads": KEY_HEADS}
    (tmp_path / "config.json").write_text(json.dumps(settings))
    template = "c {{ messages[0]['content'] }}{% if add_generation_prompt %} e{% endif %}"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
    tokenizer = Tokenizer(models.WordLevel({word: index for index, word in enumerate(WORDS)}, unk_token="a"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    return tmp_path


def expected_logits(folder, ids):
    """Llama in plain NumPy, with no cache, and with complex numbers for the rotation."""
    stored = load_file(folder / "model.safetensors")
    w = {name[len("model.") : -len(".weight")]: x.astype(np.float64) for name, x in stored.items()}
    turns = np.exp(1j * np.outer(np.arange(len(ids)), THETA ** -np.linspace(0, 1, SIZE // 2, endpoint=False)))

    def norm(x, name):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-3) * w[name]

    def heads(x, name):
        x = (x @ w[name].T).reshape(len(ids), -1, SIZE).transpose(1, 0, 2)
        return x.repeat(HEADS // len(x), axis=0)

    x = w["embed_tokens"][ids]
    for layer in (f"layers.{n}" for n in range(LAYERS)):
        q, k, v = (heads(norm(x, f"{layer}.input_layernorm"), f"{layer}.self_attn.{each}_proj") for each in "qkv")
        q, k = ((each[..., : SIZE // 2] + 1j * each[..., SIZE // 2 :]) * turns for each in (q, k))
        powers = np.tril(np.exp((q @ k.conj().mT).real / np.sqrt(SIZE)))
        x = x + np.hstack(powers / powers.sum(-1, keepdims=True) @ v) @ w[f"{layer}.self_attn.o_proj"].T
        y = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = (y @ w[f"{layer}.mlp.{each}_proj"].T for each in ("gate", "up"))
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.mlp.down_proj"].T
    return norm(x, "norm") @ w["embed_tokens"].T


def run(monkeypatch, folder, *arguments):
    monkeypatch.setattr(sys, "argv", ["smollm2.py", "--model", str(folder), *arguments])
    smollm2.main()


def likeliest(folder, ids, count):
    for _ in range(count):
        ids = [*ids, expected_logits(folder, ids)[-1].argmax()]
    return [WORDS[index] for index in ids[-count:]]


@pytest.mark.parametrize(("weights", "tolerance"), [("float32", 1e-4), ("bfloat16", 1e-4), ("int8", 0.15)])
def test_the_logits_are_right_in_each_format(folder, weights, tolerance):
    model, ids = smollm2.load(folder, weights), sg.arange(18).reshape(2, 9) * 7 % len(WORDS)
    assert weights in {str(parameter.dtype) for parameter in model.parameters()}
    cache = smollm2.Cache(model.config, batch=2, capacity=CONTEXT)
    pieces = [model(ids[:, start:end], cache, start) for start, end in [(0, 4), (4, 5), (5, 6), (6, 9)]]
    logits = model.logits(sg.concat(pieces, axis=1))
    np.testing.assert_allclose(logits, [expected_logits(folder, row) for row in ids.numpy()], atol=tolerance)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("flags", "prompt"), [([], [2, 3, 1, 4]), (["--raw"], [3, 1])])
def test_at_temperature_zero_it_prints_the_likeliest_words(folder, monkeypatch, capsys, flags, prompt):
    run(monkeypatch, folder, "d b", "--tokens", "6", "--temperature", "0", *flags)
    assert capsys.readouterr().out.split() == likeliest(folder, prompt, 6)


def test_a_text_longer_than_the_context_is_refused(folder, monkeypatch):
    with pytest.raises(SystemExit, match="exceed the model's context of 12"):
        run(monkeypatch, folder, "d b", "--tokens", "9")


def test_the_checker_proves_every_annotated_function():
    command = [sys.executable, "-m", "shapegrad", "check", "--require-proved", smollm2.__file__]
    assert subprocess.run(command, capture_output=True).returncode == 0
