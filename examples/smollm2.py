"""Ask the published SmolLM2, in float32, bfloat16 or int8: python examples/smollm2.py "Why is the sky blue?"

Needs `pip install huggingface_hub "tokenizers<1" jinja2`.
"""

import argparse
import io
import itertools
import json
import statistics
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import snapshot_download
from jaxtyping import Bool, Float, Int
from jinja2.sandbox import ImmutableSandboxedEnvironment
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import shapegrad as sg
from shapegrad import Tensor, nn
from shapegrad.nn import functional as F

FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
FORMATS = ["float32", "bfloat16", "int8"]


@dataclass(frozen=True)
class Config:
    vocabulary: int
    context: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    layers: int
    epsilon: float
    theta: float
    last_token: int


class Cache:
    """Every layer's keys and values, with room for `capacity` tokens."""

    def __init__(self, config: Config, batch: int, capacity: int) -> None:
        shape = (batch, config.key_heads, capacity, config.width // config.heads)
        self.layers = [(sg.zeros(shape), sg.zeros(shape)) for _ in range(config.layers)]


def rotate(
    x: Float[Tensor, "b heads t 2*half"], cos: Float[Tensor, "t half"], sin: Float[Tensor, "t half"]
) -> Float[Tensor, "b heads t 2*half"]:
    """Turn each pair of features by an angle that grows with the position."""
    first, second = x[..., : cos.shape[1]], x[..., cos.shape[1] :]
    return sg.concat([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Attention(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads, self.key_heads, self.size = config.heads, config.key_heads, config.width // config.heads
        self.q_proj = nn.Linear(config.width, self.heads * self.size, bias=False)
        self.k_proj = nn.Linear(config.width, self.key_heads * self.size, bias=False)
        self.v_proj = nn.Linear(config.width, self.key_heads * self.size, bias=False)
        self.o_proj = nn.Linear(self.heads * self.size, config.width, bias=False)

    def forward(
        self,
        x: Float[Tensor, "b t c"],
        keys: Float[Tensor, "b key_heads capacity size"],
        values: Float[Tensor, "b key_heads capacity size"],
        cos: Float[Tensor, "t half"],
        sin: Float[Tensor, "t half"],
        visible: Bool[Tensor, "t seen"],
    ) -> Float[Tensor, "b t c"]:
        (b, t, _), seen = x.shape, visible.shape[1]
        q = self.q_proj(x).reshape(b, t, self.heads, self.size).transpose(1, 2)
        k = self.k_proj(x).reshape(b, t, self.key_heads, self.size).transpose(1, 2)
        v = self.v_proj(x).reshape(b, t, self.key_heads, self.size).transpose(1, 2)
        keys[:, :, seen - t : seen], values[:, :, seen - t : seen] = rotate(k, cos, sin), v
        mixed = F.scaled_dot_product_attention(
            rotate(q, cos, sin), keys[:, :, :seen], values[:, :, :seen], visible, enable_gqa=True
        )
        return self.o_proj(mixed.transpose(1, 2).reshape(b, t, self.heads * self.size))


class MLP(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate_proj = nn.Linear(config.width, config.hidden, bias=False)
        self.up_proj = nn.Linear(config.width, config.hidden, bias=False)
        self.down_proj = nn.Linear(config.hidden, config.width, bias=False)

    def forward(self, x: Float[Tensor, "b t c"]) -> Float[Tensor, "b t c"]:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.input_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = nn.RMSNorm(config.width, config.epsilon)
        self.mlp = MLP(config)

    def forward(
        self,
        x: Float[Tensor, "b t c"],
        memory: tuple[Float[Tensor, "b key_heads capacity size"], Float[Tensor, "b key_heads capacity size"]],
        cos: Float[Tensor, "t half"],
        sin: Float[Tensor, "t half"],
        visible: Bool[Tensor, "t seen"],
    ) -> Float[Tensor, "b t c"]:
        x = x + self.self_attn(self.input_layernorm(x), *memory, cos, sin, visible)
        return x + self.mlp(self.post_attention_layernorm(x))


class Llama(nn.Module):
    """The attributes are named as the published weights are."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.embed_tokens = nn.Embedding(config.vocabulary, config.width)
        self.layers = nn.ModuleList([Block(config) for _ in range(config.layers)])
        self.norm = nn.RMSNorm(config.width, config.epsilon)

    def forward(self, ids: Int[Tensor, "b t"], cache: Cache, start: int) -> Float[Tensor, "b t {self.config.width}"]:
        """Return the features of tokens that follow the first `start` in the cache, and add them to it."""
        positions = sg.arange(ids.shape[1]) + start
        visible = sg.arange(start + ids.shape[1]) <= positions[:, None]
        half = self.config.width // self.config.heads // 2
        angles = positions[:, None] * self.config.theta ** (-sg.arange(half) / half)
        x, cos, sin = self.embed_tokens(ids).float(), angles.cos(), angles.sin()
        for block, memory in zip(self.layers, cache.layers, strict=True):
            x = block(x, memory, cos, sin, visible)
        return self.norm(x)

    def logits(self, features: Float[Tensor, "*b c"]) -> Float[Tensor, "*b {self.config.vocabulary}"]:
        return F.linear(features, self.embed_tokens.weight)


def locate(model: str) -> Path:
    """Return `model` if it is a folder, and otherwise the folder that it is downloaded to."""
    folder = Path(model if Path(model).is_dir() else snapshot_download(model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        sys.exit(f"{model} has no {' and no '.join(missing)}")
    return folder


def load(folder: Path, weights: str = "float32") -> Llama:
    """Return the model in `folder`, with its weights in one of `FORMATS` and gradients switched off."""
    settings = json.loads((folder / "config.json").read_bytes())
    kind = {"model_type": "llama", "hidden_act": "silu", "tie_word_embeddings": True, "rope_scaling": None}
    if any(settings.get(name) != value for name, value in kind.items()):
        sys.exit(f"{folder} holds another kind of model than SmolLM2")
    sizes = ("vocab_size", "max_position_embeddings", "hidden_size", "intermediate_size", "num_attention_heads")
    names = (*sizes, "num_key_value_heads", "num_hidden_layers", "rms_norm_eps", "rope_theta", "eos_token_id")
    model = nn.init.skip_init(Llama, Config(*(settings[name] for name in names))).requires_grad_(False)
    for layer in model.modules():
        if weights == "bfloat16" and isinstance(layer, nn.Linear | nn.Embedding):
            layer.to(sg.bfloat16)  # The activations stay float32, which costs no time and is more accurate.
    published = sg.load(folder / "model.safetensors", widen=False)
    model.load_state_dict({name.removeprefix("model."): x for name, x in published.items()})
    return nn.quantize(model) if weights == "int8" else model


def chat(folder: Path, question: str) -> str:
    """Return the question in the markup that the model was tuned on."""
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    if "chat_template" not in settings:
        sys.exit(f"{folder} has no chat template; --raw continues the text as it is")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
        settings["chat_template"]
    )
    return template.render(messages=[{"role": "user", "content": question}], add_generation_prompt=True)


def next_logits(
    model: Llama, ids: Int[Tensor, "1 t"], cache: Cache, start: int
) -> Float[Tensor, "{model.config.vocabulary}"]:
    return model.logits(model(ids, cache, start)[0, -1])


def generate(model: Llama, prompt: Int[Tensor, "1 t"], count: int, temperature: float = 0.0) -> Iterator[int]:
    """Yield `count` tokens that follow `prompt`: at temperature 0, always the likeliest."""
    length = prompt.shape[1] + count
    cache = Cache(model.config, batch=1, capacity=length)
    logits, step = next_logits(model, prompt, cache, 0), sg.compile(next_logits)
    for position in range(prompt.shape[1], length):
        token = int(sg.multinomial(F.softmax(logits / temperature), 1)[0] if temperature else logits.argmax())
        yield token
        if position + 1 < length:
            logits = step(model, sg.tensor([[token]]), cache, position)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a name on the Hub, or a folder")
    parser.add_argument("--weights", choices=FORMATS, default="float32")
    parser.add_argument("--raw", action="store_true", help="continue the prompt, instead of answering it")
    parser.add_argument("--tokens", type=int, default=256, help="the most to write")
    parser.add_argument("--temperature", type=float, default=0.2, help="0 always takes the likeliest token")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    if not (args.prompt and args.tokens > 0 and args.temperature >= 0):
        parser.error("the prompt must not be empty, --tokens must be positive, and --temperature must not be negative")

    folder = locate(args.model)
    model, tokenizer = load(folder, args.weights), Tokenizer.from_file(str(folder / "tokenizer.json"))
    prompt = tokenizer.encode(args.prompt if args.raw else chat(folder, args.prompt)).ids
    if len(prompt) + args.tokens > model.config.context:
        sys.exit(f"{len(prompt)} tokens and {args.tokens} more exceed the model's context of {model.config.context}")

    sg.manual_seed(args.seed)
    stream, times = DecodeStream(skip_special_tokens=True), []
    for token in generate(model, sg.tensor([prompt]), args.tokens, args.temperature):
        times.append(time.perf_counter())
        if token == model.config.last_token:
            break
        print(stream.step(tokenizer, token) or "", end="", flush=True)
    print()
    if len(times) > 1:
        # The first few tokens take longer, while the step is recorded.
        typical = statistics.median(later - earlier for earlier, later in itertools.pairwise(times))
        print(
            f"{len(times)} tokens in {times[-1] - times[0]:.1f} s, most at {1 / typical:.1f} a second", file=sys.stderr
        )


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The output's encoding may lack some characters.
    try:
        main()
    except (OSError, sg.CheckpointError) as error:
        sys.exit(str(error))
