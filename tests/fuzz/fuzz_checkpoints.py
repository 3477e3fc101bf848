"""Fuzzes what reads checkpoints, weights and indexes: python tests/fuzz/fuzz_checkpoints.py -max_total_time=60

An input's first byte chooses what the rest stands for. The only error allowed is `CheckpointError`.
"""

import json
import random
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

import shapegrad as sg

with atheris.instrument_imports(include=["shapegrad.io", "shapegrad.optim", "shapegrad.data"]):
    from shapegrad import data, nn, optim
    from shapegrad.io import archive, shards  # noqa: F401
    from shapegrad.io.format import metadata_of

SAMPLE = Path(__file__).parents[1] / "io" / "version-1.safetensors"
ARRAYS, METADATA = archive.read_archive(SAMPLE)
STATE = METADATA["shapegrad.state"]
ODD_VALUES = [None, True, -1, 0, 2**70, 0.5, "", "x", [], [[]], {"dict": []}, {"tuple": []}, {"float": "nan"}]
ODD_VALUES += [{kind: name} for kind in ("tensor", "array") for name in ARRAYS]


def safetensors_file(header, body):
    return len(header).to_bytes(8, "little") + header + body


def restore(path, state):
    """Load a checkpoint that has a right checksum, so that the damage gets past it. What loads must also train."""
    entries, body = {"__metadata__": metadata_of(state, ARRAYS)}, SAMPLE.read_bytes()
    length = int.from_bytes(body[:8], "little")
    path.write_bytes(
        safetensors_file(json.dumps(json.loads(body[8 : 8 + length]) | entries).encode(), body[8 + length :])
    )
    model = nn.Linear(2, 1)
    optimizer = optim.Adam(model.parameters())
    scheduler = optim.lr_scheduler.StepLR(optimizer, 1)
    batches = data.Batches(np.arange(6), batch_size=2, shuffle=True)
    sg.load_checkpoint(path, model, optimizer, scheduler, batches=batches)
    optimizer.step({parameter: sg.ones_like(parameter) for parameter in model.parameters()})
    list(batches), sg.rand(1), np.random.rand(), random.random()


def with_odd_values(choices):
    """Return the sample's state with some nodes replaced or dropped: valid JSON of the wrong form."""
    provider, document = atheris.FuzzedDataProvider(choices), json.loads(STATE)
    for _ in range(provider.ConsumeIntInRange(1, 3)):
        parent, key = None, None
        node = document
        while isinstance(node, list | dict) and node and (parent is None or provider.ConsumeIntInRange(0, 7)):
            parent, key = node, provider.PickValueInList(list(node if isinstance(node, dict) else range(len(node))))
            node = parent[key]
        if provider.ConsumeIntInRange(0, 5):
            parent[key] = json.loads(json.dumps(provider.PickValueInList(ODD_VALUES)))
        else:
            del parent[key]
    return json.dumps(document)


def read(folder, contents):
    kind, rest = contents[:1], contents[1:]
    path = folder / ("input.json" if kind == b"i" else "input")
    with suppress(sg.CheckpointError):
        if kind == b"s":
            restore(path, rest.decode("latin-1"))
        elif kind in (b"h", b"i", b"f"):
            path.write_bytes(safetensors_file(rest, bytes(16)) if kind == b"h" else rest)
            sg.load(path)
        else:
            restore(path, with_odd_values(rest))


def main():
    header = {
        "__metadata__": {"shapegrad.complex128": '["b"]', "c.weight": "a"},
        "a": {"dtype": "BF16", "shape": [0, 2], "data_offsets": [0, 0]},
        "b": {"dtype": "F64", "shape": [1, 2], "data_offsets": [0, 16]},
    }
    seeds = {
        "s": STATE.encode(),
        "h": json.dumps(header).encode(),
        "f": safetensors_file(json.dumps(header).encode(), bytes(16)),
        "i": json.dumps({"weight_map": {"a": "shard"}}).encode(),
        "o": bytes(range(64)),
    }
    with tempfile.TemporaryDirectory() as name:
        folder, corpus = Path(name), Path(name, "corpus")
        corpus.mkdir()
        sg.save({"a": sg.ones(1)}, folder / "shard")
        for kind, seed in seeds.items():
            (corpus / kind).write_bytes(kind.encode() + seed)
        atheris.Setup([*sys.argv, str(corpus)], lambda contents: read(folder, contents))
        atheris.Fuzz()


if __name__ == "__main__":
    main()
