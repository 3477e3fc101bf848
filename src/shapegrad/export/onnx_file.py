"""`sg.export_onnx`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from shapegrad.core import trees
from shapegrad.core.creation import from_numpy
from shapegrad.core.tensor import Tensor
from shapegrad.export.evaluation import evaluating, unwrapped
from shapegrad.io.atomic import replacing


def export_onnx(model: Callable[..., object], example: object, path: str | os.PathLike[str]) -> None:
    """Write what `model` computes in evaluation mode to an ONNX file.

    `example` is a tensor, or a tuple of `forward`'s arguments. The names in their annotations become dynamic axes;
    without an annotation, the first axis does, as `batch`. Arithmetic on their sizes, and branches on it, go into the
    file. An op that the file cannot hold raises `ExportError`, which names it, and nothing is written.
    """
    if find_spec("onnx") is None:
        raise ImportError("export_onnx needs the onnx package: pip install onnx", name="onnx")
    model, path = unwrapped(model), Path(path)
    given = tuple(example) if type(example) in (tuple, list) else (example,)  # type: ignore[arg-type]
    arguments = trees.map_leaves(lambda leaf: from_numpy(leaf) if isinstance(leaf, np.ndarray) else leaf, given)
    if not any(isinstance(leaf, Tensor) for leaf in trees.leaves(arguments)):
        raise TypeError(f"export_onnx: the example is a tensor or a tuple of arguments that holds one, not {example!r}")
    from shapegrad.export.exporter import Exporter

    with evaluating(model):
        message, notes = Exporter(model, arguments).export()
    for note in notes:
        warnings.warn(f"export_onnx: {note}", stacklevel=2)
    with replacing(path) as draft:
        draft.write_bytes(message.SerializeToString())
