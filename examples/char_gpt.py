"""Train a character-level GPT on a text file, and sample from it: python examples/char_gpt.py input.txt

Ctrl-C saves a checkpoint, and the same command goes on from there.
"""

import argparse
import codecs
import hashlib
import io
import math
import signal
import sys
import threading
import unicodedata
from dataclasses import dataclass
from pathlib import Path

from jaxtyping import Float, Int
from tqdm import tqdm

import shapegrad as sg
from shapegrad import Tensor, nn, optim
from shapegrad.nn import functional as F

BATCH = 12
WARM_UP_STEPS = 100
STEPS_PER_SAVE = 250


@dataclass(frozen=True)
class Config:
    vocabulary: int
    context: int = 64
    width: int = 128
    heads: int = 4
    layers: int = 4


class Block(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.heads = config.heads
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = nn.Linear(config.width, 3 * config.width)
        self.project = nn.Linear(config.width, config.width)
        self.mlp_norm = nn.LayerNorm(config.width)
        self.expand = nn.Linear(config.width, 4 * config.width)
        self.contract = nn.Linear(4 * config.width, config.width)

    def forward(self, x: Float[Tensor, "b t c"]) -> Float[Tensor, "b t c"]:
        b, t, c = x.shape
        parts = self.qkv(self.attention_norm(x)).split(c, axis=-1)
        q, k, v = (part.reshape(b, t, self.heads, c // self.heads).transpose(1, 2) for part in parts)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.project(mixed.transpose(1, 2).reshape(b, t, c))
        return x + self.contract(F.gelu(self.expand(self.mlp_norm(x))))


class GPT(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(config.context, config.width)
        self.blocks = nn.Sequential(*(Block(config) for _ in range(config.layers)))
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary)
        for table in (self.tokens, self.positions):
            nn.init.normal_(table.weight, std=0.1)

    def forward(self, ids: Int[Tensor, "b t"]) -> Float[Tensor, "b t {self.config.vocabulary}"]:
        x = self.tokens(ids) + self.positions(sg.arange(ids.shape[1]))
        return self.head(self.norm(self.blocks(x)))


def loss_of(model: GPT, windows: Int[Tensor, "b t"]) -> Float[Tensor, ""]:
    """Return the mean cross-entropy of predicting each character of the windows from those before it."""
    return F.cross_entropy(model(windows[:, :-1]).flatten(0, 1), windows[:, 1:].flatten())


def windows_at(ids: Int[Tensor, "n"], starts: Int[Tensor, "b"], context: int) -> Int[Tensor, "b {context}+1"]:
    return ids[starts[:, None] + sg.arange(context + 1)]


@sg.no_grad()
def validation_loss(model: GPT, ids: Int[Tensor, "n"]) -> float:
    """Return the loss over all of `ids`, cut into windows."""
    context = model.config.context
    starts = sg.arange(0, len(ids) - context, context)
    losses = [loss_of(model, windows_at(ids, some, context)).item() * len(some) for some in starts.split(BATCH)]
    return sum(losses) / len(starts)


@sg.no_grad()
def sample(model: GPT, prompt: list[int], count: int, temperature: float = 0.8) -> list[int]:
    """Return `prompt` and `count` more characters."""
    ids = list(prompt)
    for _ in range(count):
        logits = model(sg.tensor([ids[-model.config.context :]]))[0, -1]
        ids.append(int(sg.multinomial(F.softmax(logits / temperature), 1)[0]))
    return ids


def train(
    model: GPT, ids: Int[Tensor, "n"], steps: int, checkpoint: Path, fingerprint: str, device: str = "cpu"
) -> None:
    """Train until `steps` steps are done, counting those in the checkpoint. On Ctrl-C, save and exit."""

    def rate(step: int) -> float:
        return min((step + 1) / WARM_UP_STEPS, 0.55 + 0.45 * math.cos(math.pi * step / steps))

    optimizer = optim.AdamW(model.parameters(), lr=3e-3, betas=(0.9, 0.99), weight_decay=0.1)
    schedule = optim.lr_scheduler.LambdaLR(optimizer, rate)
    done, extra = 0, {"text": fingerprint}
    if checkpoint.exists():
        advice = "delete it, or name another file with --checkpoint"
        try:
            done, saved = sg.load_checkpoint(checkpoint, model, optimizer, schedule)
        except sg.CheckpointError as error:
            sys.exit(f"{error}\nIf it was trained on another text, {advice}")
        if saved != extra:
            sys.exit(f"{checkpoint} was trained on another text: {advice}")

    @sg.compile(device=device)
    def step(starts: Int[Tensor, "b"]) -> Float[Tensor, ""]:
        optimizer.zero_grad()
        loss = loss_of(model, windows_at(ids, starts, model.config.context))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    # Ctrl-C only sets a flag, so that a checkpoint never holds half a step.
    interrupted = threading.Event()
    usual_handler = signal.signal(signal.SIGINT, lambda *_: interrupted.set())
    with tqdm(total=steps, initial=min(done, steps), desc="training", unit="step") as progress:
        while done < steps and not interrupted.is_set():
            loss = step(sg.randint(0, len(ids) - model.config.context, (BATCH,)))
            schedule.step()
            done += 1
            if done % STEPS_PER_SAVE == 0:
                sg.save_checkpoint(checkpoint, model, optimizer, schedule, step=done, extra=extra)
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            progress.update()
    sg.save_checkpoint(checkpoint, model, optimizer, schedule, step=done, extra=extra)
    signal.signal(signal.SIGINT, usual_handler)
    if interrupted.is_set():
        print(f"saved step {done} in {checkpoint}: the same command resumes", file=sys.stderr)
        sys.exit(128 + signal.SIGINT)


def read_text(path: Path, encoding: str) -> str:
    """Return the same text whatever the file's byte order mark, line endings and way of composing accents."""
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8"
    try:
        text = io.TextIOWrapper(io.BytesIO(data), encoding).read()
    except (UnicodeError, LookupError) as error:
        sys.exit(f"{path} is not {encoding} text ({error}): name its encoding, such as --encoding cp1252")
    if "\0" in text:
        sys.exit(f"{path} holds NUL characters: if it is text, name its encoding, such as --encoding utf-16-le")
    return unicodedata.normalize("NFC", text.lstrip("\ufeff"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="its last tenth is kept for validation")
    parser.add_argument("--encoding", default="utf-8", help="of a file without a byte order mark")
    parser.add_argument("--steps", type=int, default=2000)
    parser.add_argument("--checkpoint", type=Path, default=Path("char_gpt.safetensors"))
    parser.add_argument("--prompt", default="", help="how the sample starts; by default, as the text does")
    parser.add_argument("--sample", type=int, default=400, help="how many characters to write")
    parser.add_argument("--device", default="cpu", help="where to train, such as cuda")
    args = parser.parse_args()
    if args.steps < 1:
        parser.error("--steps must be at least 1")

    text = read_text(args.text, args.encoding)
    alphabet = sorted(set(text))
    codes = {character: code for code, character in enumerate(alphabet)}
    config, held_out = Config(vocabulary=len(alphabet)), len(text) // 10
    if held_out <= config.context:
        sys.exit(f"{args.text} has {len(text)} characters, and at least {10 * (config.context + 1)} are needed")
    prompt = unicodedata.normalize("NFC", args.prompt) or text[0]
    if unknown := sorted(set(prompt) - set(alphabet)):
        sys.exit(f"the prompt has characters that the text lacks: {unknown}")
    ids = sg.tensor([codes[character] for character in text])

    sg.manual_seed(0)
    model = GPT(config)
    train(model, ids[:-held_out], args.steps, args.checkpoint, hashlib.sha256(text.encode()).hexdigest(), args.device)
    print(f"validation loss: {validation_loss(model, ids[-held_out:]):.4f}")
    print("".join(alphabet[code] for code in sample(model, [codes[character] for character in prompt], args.sample)))


if __name__ == "__main__":
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # The output's encoding may lack some characters.
    try:
        main()
    except OSError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
