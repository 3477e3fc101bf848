"""`sg.export_onnx`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shapegrad.capture import trees
from shapegrad.core.creation import from_numpy
from shapegrad.core.tensor import Tensor
from shapegrad.export.errors import CannotVary, ExportError
from shapegrad.export.evaluation import evaluating, unwrapped
from shapegrad.export.signature import declared
from shapegrad.io.atomic import replacing
from shapegrad.nn.module import Module

if TYPE_CHECKING:
    import onnx


def export_onnx(model: Callable[..., object], example: object, path: str | os.PathLike[str]) -> None:
    """Write what `model` computes in evaluation mode to an ONNX file.

    `example` is a tensor, or a tuple of `forward`'s arguments. The names in their annotations become dynamic axes;
    without an annotation, the first axis does, as `batch`. The model is run at several sizes to find out what depends
    on them. An op that the file cannot hold raises `ExportError`, which names it, and nothing is written.
    """
    if find_spec("onnx") is None:
        raise ImportError("export_onnx needs the onnx package: pip install onnx", name="onnx")
    model, path = unwrapped(model), Path(path)
    given = tuple(example) if type(example) in (tuple, list) else (example,)  # type: ignore[arg-type]
    arguments = trees.map_leaves(lambda leaf: from_numpy(leaf) if isinstance(leaf, np.ndarray) else leaf, given)
    if not any(isinstance(leaf, Tensor) for leaf in trees.leaves(arguments)):
        raise TypeError(f"export_onnx: the example is a tensor or a tuple of arguments that holds one, not {example!r}")
    with evaluating(model):
        message = _export(model, arguments)
    with replacing(path) as draft:
        draft.write_bytes(message.SerializeToString())


def _export(model: Callable[..., Any], arguments: tuple[Any, ...]) -> onnx.ModelProto:
    from shapegrad.export.probing import Prober, causes, is_free
    from shapegrad.export.rules import RULES
    from shapegrad.export.translation import translate

    prober = Prober(model, arguments, RULES)
    tensors = [*model.named_parameters(), *model.named_buffers()] if isinstance(model, Module) else []
    parameters = {id(tensor._data): name for name, tensor in tensors}
    title = getattr(model, "__name__", type(model).__name__)
    output_axes = [axis.text or None for axis in declared(model, 0)[1].axes or ()]
    while True:
        probes = prober.probe()
        unvaried = {name for name in prober.guessed if len({probe.sizes[name] for probe in probes}) == 1}
        fixed = unvaried | prober.pinned.keys()
        inputs = [
            (
                name,
                [
                    label if label and is_free(label, fixed) else size
                    for label, size in zip(labels, tensor.shape, strict=True)
                ],
            )
            for name, tensor, labels in prober.inputs
        ]
        try:
            message = translate(title, [probe.trace for probe in probes], inputs, output_axes, parameters)
        except CannotVary as error:
            names = causes(probes, error.values) - prober.pinned.keys()
            if not names:
                raise ExportError(f"export_onnx: the model differs from call to call: {error}") from None
            prober.pinned |= dict.fromkeys(names, str(error))
        else:
            for name, reason in prober.pinned.items():
                warnings.warn(
                    f"export_onnx: axis `{name}` is fixed at {prober.example[name]}, because {reason}", stacklevel=3
                )
            return message
