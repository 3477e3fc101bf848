"""examples/smollm2.py in each format of its weights: python -m benchmarks.decoding text.txt

Prints the speed of greedy decoding beside the memory's bandwidth, the perplexity on each text, and how far the logits
are from those of the transformers library in float32. Needs `pip install torch transformers`, and a C compiler.
"""

import argparse
import ctypes
import itertools
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

import shapegrad as sg
from benchmarks.training import machine
from examples import smollm2
from shapegrad.nn import functional as F

QUESTION = "Tell me a story about a lighthouse keeper."
TOLERANCE = 1e-3
WINDOW = 512
BURST = 8


def bandwidth(threads: int) -> float:
    """Return the most bytes a second that so many threads read, from far more memory than a cache holds."""
    read_all = machine.compiled(Path(__file__).with_name("bandwidth.c")).read_all
    read_all.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.c_long]
    parts = np.ones((threads, (500_000_000 // threads)), np.uint8)
    with ThreadPoolExecutor(threads) as pool:

        def rate(streams: int) -> float:
            start = time.perf_counter()
            list(pool.map(lambda part: read_all(part.ctypes.data, part.nbytes, streams), parts))
            return parts.nbytes / (time.perf_counter() - start)

        return max(map(rate, [1, 2, 4, 8] * 5))


def speeds(models: dict[str, smollm2.Llama], prompt: list[int], count: int) -> dict[str, float]:
    """Return each model's median tokens a second. They take turns, so that a slow spell meets them all."""
    turns = -(-count // BURST)
    texts = {name: smollm2.generate(model, sg.tensor([prompt]), BURST * (turns + 1)) for name, model in models.items()}
    seconds: dict[str, list[float]] = {name: [] for name in models}
    for turn, (name, text) in itertools.product(range(turns + 1), texts.items()):
        for _ in range(BURST):
            start = time.perf_counter()
            next(text)
            if turn:  # The first one reads the prompt, and records the step.
                seconds[name].append(time.perf_counter() - start)
    return {name: 1 / statistics.median(each) for name, each in seconds.items()}


def logits(model: smollm2.Llama, ids: list[int], at_once: int) -> sg.Tensor:
    """The first tokens are read together, and the others one by one through the cache."""
    cache = smollm2.Cache(model.config, batch=1, capacity=len(ids))
    bounds = itertools.pairwise([0, *range(at_once, len(ids)), len(ids)])
    return sg.concat([model.logits(model(sg.tensor([ids[start:end]]), cache, start))[0] for start, end in bounds])


def perplexity(model: smollm2.Llama, ids: list[int], at_once: int) -> float:
    """Each window of the text is read without those before it."""
    windows = [ids[start : start + WINDOW + 1] for start in range(0, len(ids) - 1, WINDOW)]
    losses = [
        F.cross_entropy(logits(model, window[:-1], at_once), sg.tensor(window[1:]), reduction="sum").item()
        for window in windows
    ]
    return math.exp(sum(losses) / (len(ids) - 1))


def their_logits(folder: Path, ids: list[int]) -> np.ndarray:
    import torch
    from transformers import AutoModelForCausalLM

    with torch.inference_mode():
        return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor([ids])).logits[0].numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", nargs="*", type=Path, help="files in UTF-8, for the perplexity")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=128, help="how many to time")
    parser.add_argument("--text-tokens", type=int, default=2048, help="how many to score, from the start of each text")
    parser.add_argument("--one-by-one", action="store_true", help="score the texts through the cache, as in decoding")
    parser.add_argument("--threads", type=int, default=sg.get_num_threads())
    args = parser.parse_args()
    sg.set_num_threads(args.threads)

    folder = smollm2.locate(args.model)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    # No token is as long as 100 characters.
    texts = {path: tokenizer.encode(path.read_text("utf-8")[: 100 * args.text_tokens]).ids for path in args.texts}
    if args.tokens < 1 or args.text_tokens < 1 or any(len(ids) < 2 for ids in texts.values()):
        parser.error("the counts must be positive, and each text must have two tokens")
    prompt = tokenizer.encode(smollm2.chat(folder, QUESTION)).ids
    models = {name: smollm2.load(folder, name) for name in smollm2.FORMATS}

    rates, most = speeds(models, prompt, args.tokens), bandwidth(args.threads)
    print(f"{args.model} on {machine.processor()}, threads: {args.threads}, memory: {most / 1e9:.1f} GB/s")
    print(f"{'':10}{'MB':>6}{'tokens/s':>10}{'speed-up':>10}{'GB/s':>7}{'of memory':>11}")
    for name, rate in rates.items():
        size = sum(parameter.nbytes for parameter in models[name].parameters())
        speed = f"{rate:10.1f}{rate / rates['float32']:10.2f}{rate * size / 1e9:7.1f}{rate * size / most:11.0%}"
        print(f"{name:10}{size / 1e6:6.0f}{speed}", flush=True)

    for path, ids in texts.items():
        ids = ids[: args.text_tokens + 1]
        found = {name: perplexity(model, ids, 1 if args.one_by_one else WINDOW) for name, model in models.items()}
        cells = (f"{name} {each:.3f} ({each / found['float32'] - 1:+.2%})" for name, each in found.items())
        print(f"perplexity on {len(ids) - 1} tokens of {path.name}: {', '.join(cells)}", flush=True)

    ids = [*prompt, *smollm2.generate(models["float32"], sg.tensor([prompt]), 32)]
    theirs = their_logits(folder, ids)
    gaps = {name: np.abs(logits(model, ids, len(prompt)).numpy() - theirs).max() for name, model in models.items()}
    print("largest difference from transformers' logits:", ", ".join(f"{name} {gap:.1e}" for name, gap in gaps.items()))
    if not gaps["float32"] <= TOLERANCE:
        raise SystemExit(f"the logits in float32 differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
