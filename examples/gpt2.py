"""Continue a text with published GPT-2 weights and a key-value cache: python examples/gpt2.py "Once upon a time"

Needs `pip install huggingface_hub "tokenizers<1"`.
"""

import argparse
import io
import json
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from jaxtyping import Bool, Float, Int
from tokenizers import Tokenizer
from tqdm import tqdm

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

FILES = ["config.json", "model.safetensors", "tokenizer.json"]


@dataclass(frozen=True)
class Config:
    vocabulary: int
    context: int
    width: int
    heads: int
    layers: int
    epsilon: float


class Cache:
    """Every layer's keys and values for the `length` tokens seen so far."""

    def __init__(self, config: Config, batch: int, capacity: int) -> None:
        shape = (batch, config.heads, capacity, config.width // config.heads)
        self.layers = [(sg.zeros(shape), sg.zeros(shape)) for _ in range(config.layers)]
        self.length = 0


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.c_attn = nn.Linear(config.width, 3 * config.width)
        self.c_proj = nn.Linear(config.width, config.width)

    def forward(
        self,
        x: Float[Tensor, "b t c"],
        keys: Float[Tensor, "b heads capacity size"],
        values: Float[Tensor, "b heads capacity size"],
        visible: Bool[Tensor, "t seen"],
    ) -> Float[Tensor, "b t c"]:
        (b, t, c), seen = x.shape, visible.shape[1]
        q, k, v = (part.reshape(b, t, self.heads, -1).transpose(1, 2) for part in self.c_attn(x).split(c, axis=-1))
        keys[:, :, seen - t : seen], values[:, :, seen - t : seen] = k, v
        mixed = F.scaled_dot_product_attention(q, keys[:, :, :seen], values[:, :, :seen], visible)
        return self.c_proj(mixed.transpose(1, 2).reshape(b, t, c))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.c_fc = nn.Linear(config.width, 4 * config.width)
        self.c_proj = nn.Linear(4 * config.width, config.width)

    def forward(self, x: Float[Tensor, "b t c"]) -> Float[Tensor, "b t c"]:
        return self.c_proj(F.gelu(self.c_fc(x), approximate="tanh"))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.ln_1 = nn.LayerNorm(config.width, config.epsilon)
        self.attn = Attention(config)
        self.ln_2 = nn.LayerNorm(config.width, config.epsilon)
        self.mlp = MLP(config)

    def forward(
        self, x: Float[Tensor, "b t c"], memory: tuple[Tensor, Tensor], visible: Bool[Tensor, "t seen"]
    ) -> Float[Tensor, "b t c"]:
        x = x + self.attn(self.ln_1(x), *memory, visible)
        return x + self.mlp(self.ln_2(x))


class GPT2(nn.Module):
    """The attributes are named as the published weights are."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.wte = nn.Embedding(config.vocabulary, config.width)
        self.wpe = nn.Embedding(config.context, config.width)
        self.h = nn.ModuleList([Block(config) for _ in range(config.layers)])
        self.ln_f = nn.LayerNorm(config.width, config.epsilon)

    def forward(self, ids: Int[Tensor, "b t"], cache: Cache) -> Float[Tensor, "b t {self.config.width}"]:
        """Return the features of tokens that follow those in the cache, and add them to it."""
        positions = sg.arange(ids.shape[1]) + cache.length
        cache.length += ids.shape[1]
        visible = sg.arange(cache.length) <= positions[:, None]
        x = self.wte(ids) + self.wpe(positions)
        for block, memory in zip(self.h, cache.layers, strict=True):
            x = block(x, memory, visible)
        return self.ln_f(x)

    def logits(self, features: Float[Tensor, "*b c"]) -> Float[Tensor, "*b {self.config.vocabulary}"]:
        return F.linear(features, self.wte.weight)


def locate(model: str) -> Path:
    """Return `model` if it is a folder, and otherwise the folder that it is downloaded to."""
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"{model} has no {' and no '.join(missing)}")
    return folder


def load(folder: Path) -> GPT2:
    """Return the model in `folder`, with gradients switched off."""
    settings = json.loads((folder / "config.json").read_bytes())
    if (settings.get("model_type"), settings.get("activation_function", "gelu_new")) != ("gpt2", "gelu_new"):
        sys.exit(f"{folder} holds another kind of model than GPT-2")
    names = ("vocab_size", "n_positions", "n_embd", "n_head", "n_layer", "layer_norm_epsilon")
    model = GPT2(Config(*(settings[name] for name in names)))
    published = {name.removeprefix("transformer."): x for name, x in sg.load(folder / "model.safetensors").items()}
    # The file also holds causal masks, and its linear layers are (inputs, outputs).
    wanted = published.keys() & model.state_dict().keys()
    model.load_state_dict({name: published[name].T if is_linear(name) else published[name] for name in wanted})
    return model.requires_grad_(False)


def is_linear(name: str) -> bool:
    return ".c_" in name and name.endswith(".weight")


def generate(model: GPT2, prompt: list[int], count: int, temperature: float = 0.0) -> Iterator[int]:
    """Yield `count` tokens that follow `prompt`: at temperature 0, always the likeliest."""
    cache, ids = Cache(model.config, batch=1, capacity=len(prompt) + count), prompt
    for _ in range(count):
        logits = model.logits(model(sg.tensor([ids]), cache)[0, -1])
        token = int(sg.multinomial(F.softmax(logits / temperature), 1)[0] if temperature else logits.argmax())
        yield token
        ids = [token]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="distilbert/distilgpt2", help="a name on the Hugging Face Hub, or a folder")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--temperature", type=float, default=0.8, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not (args.prompt and args.tokens > 0 and args.temperature >= 0):
        parser.error("the prompt must not be empty, --tokens must be positive, and --temperature must not be negative")

    folder = locate(args.model)
    model, tokenizer = load(folder), Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(args.prompt).ids
    if len(prompt) + args.tokens > model.config.context:
        sys.exit(f"{len(prompt)} tokens and {args.tokens} more exceed the model's context of {model.config.context}")

    sg.manual_seed(args.seed)
    start = time.perf_counter()
    tokens = list(tqdm(generate(model, prompt, args.tokens, args.temperature), total=args.tokens, unit="token"))
    print(tokenizer.decode(prompt + tokens))
    print(f"{args.tokens / (time.perf_counter() - start):.1f} tokens per second", file=sys.stderr)


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The output's encoding may lack some characters.
    try:
        main()
    except (OSError, sg.CheckpointError) as error:
        sys.exit(str(error))
