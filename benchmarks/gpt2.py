"""examples/gpt2.py beside the transformers library, on published weights: python -m benchmarks.gpt2

Prints the largest difference between their logits, and the speed of greedy decoding. Needs `pip install transformers`.
"""

import argparse
import time
from collections.abc import Callable

import numpy as np
import torch
from tokenizers import Tokenizer
from transformers import GPT2LMHeadModel

import shapegrad as sg
from examples import gpt2

PROMPT = "The lighthouse keeper climbed the stairs for the last time, counting each one aloud, and at the top he found"
TOLERANCE = 1e-3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--tokens", type=int, default=64)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=sg.get_num_threads())
    args = parser.parse_args()
    sg.set_num_threads(args.threads)
    torch.set_num_threads(args.threads)
    torch.set_flush_denormal(True)

    folder = gpt2.locate(args.model)
    ours, theirs = gpt2.load(folder), GPT2LMHeadModel.from_pretrained(folder).eval()
    prompt = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(PROMPT).ids

    @torch.inference_mode()
    def their_tokens() -> list[int]:
        ids = torch.tensor([prompt])
        found = theirs.generate(
            ids, attention_mask=torch.ones_like(ids), max_new_tokens=args.tokens, do_sample=False, eos_token_id=None
        )
        return found[0, len(prompt) :].tolist()

    contenders: dict[str, Callable[[], list[int]]] = {
        "shapegrad": lambda: list(gpt2.generate(ours, prompt, args.tokens)),
        "transformers": their_tokens,
    }
    seconds, tokens = dict.fromkeys(contenders, float("inf")), {}
    for _ in range(args.rounds):
        for name, generate in contenders.items():
            start = time.perf_counter()
            tokens[name] = generate()
            seconds[name] = min(seconds[name], time.perf_counter() - start)

    # Ours takes the prompt at once and the rest through the cache. Theirs takes the whole text at once.
    text = prompt + tokens["transformers"]
    cache = gpt2.Cache(ours.config, batch=1, capacity=len(text))
    pieces = [prompt, *([token] for token in tokens["transformers"])]
    logits = ours.logits(sg.concat([ours(sg.tensor([piece]), cache) for piece in pieces], axis=1))
    with torch.inference_mode():
        difference = float(np.abs(logits.numpy() - theirs(torch.tensor([text])).logits.numpy()).max())

    print(f"{args.model}, {len(prompt)} tokens and {args.tokens} more, threads: {args.threads}")
    print(f"largest difference between logits: {difference:.1e}")
    print(f"same greedy text: {tokens['shapegrad'] == tokens['transformers']}")
    for name in contenders:
        print(f"{name}: {len(tokens[name]) / seconds[name]:.1f} tokens per second")
    if not difference <= TOLERANCE:
        raise SystemExit(f"the logits differ by more than {TOLERANCE}")


if __name__ == "__main__":
    main()
