"""Runs the inference models on onnxruntime, with all its optimisations, from PyTorch's export."""

import hashlib
import tempfile
from pathlib import Path
from unittest import mock

import numpy as np
import onnxruntime
import torch
from torch import Tensor
from torch.nn import functional as F

from benchmarks.real import models, workloads
from benchmarks.real.session import Runner

_attention = F.scaled_dot_product_attention


def _ungrouped(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None = None, *, is_causal: bool, enable_gqa: bool = False
) -> Tensor:
    """The exporter refuses `enable_gqa`. A single position's group becomes rows, so that the cache is not repeated."""
    if not enable_gqa:
        return _attention(q, k, v, mask, is_causal=is_causal)
    b, heads, length, size = map(int, q.shape)
    shared = int(k.shape[1])
    if length == 1:
        return _attention(q.reshape(b, shared, -1, size), k, v).reshape(b, heads, 1, size)
    return _attention(q, *(x.repeat_interleave(heads // shared, 1) for x in (k, v)), is_causal=is_causal)


def _exported(workload: workloads.Workload, example: workloads.Arrays) -> Path:
    """Exporting takes longer than measuring, so the file is kept for the next run."""
    sources = "".join(Path(module.__file__).read_text() for module in (models, workloads))
    key = hashlib.sha256(f"{workload}{len(example)}{sources}{torch.__version__}".encode()).hexdigest()[:16]
    path = Path(tempfile.gettempdir(), "shapegrad-benchmarks", f"{key}.onnx")
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        names = [f"input{index}" for index in range(len(example))]
        with torch.no_grad(), mock.patch.object(F, "scaled_dot_product_attention", _ungrouped):
            torch.onnx.export(
                models.build(workload),
                tuple(map(torch.tensor, example)),
                path.with_suffix(".part"),
                input_names=names,
                dynamic_axes={name: {2: "past"} for name in names[2:]},
                opset_version=20,
                dynamo=False,
            )
        path.with_suffix(".part").rename(path)
    return path


def runner(contender: str, workload: workloads.Workload, threads: int) -> Runner:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    options.add_session_config_entry("session.set_denormal_as_zero", "1")
    sessions, cache = {}, []

    def step(*inputs: np.ndarray) -> np.ndarray:
        inputs = (*inputs, *cache)
        if len(inputs) not in sessions:  # The prompt has no cache, and so a graph of its own.
            sessions.clear()
            sessions[len(inputs)] = onnxruntime.InferenceSession(_exported(workload, inputs), options)
        result, *others = sessions[len(inputs)].run(None, {f"input{i}": array for i, array in enumerate(inputs)})
        if isinstance(workload, workloads.Decode):
            cache[:] = others
        return result

    return Runner(step, tuple)
