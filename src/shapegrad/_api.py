"""The top-level names. `shapegrad/__init__.py` loads them at first use."""

from typing import TYPE_CHECKING

import shapegrad._einops
import shapegrad._methods  # noqa: F401
from shapegrad import ops
from shapegrad.autograd.anomaly import AnomalyError, detect_anomaly
from shapegrad.autograd.batchcheck import BatchcheckError, batchcheck
from shapegrad.autograd.checkpoint import checkpoint
from shapegrad.autograd.custom import custom_op
from shapegrad.autograd.engine import gradients, iter_gradients
from shapegrad.autograd.gradcheck import GradcheckError, gradcheck
from shapegrad.autograd.transforms import grad, hessian, jacobian, jvp, value_and_grad, vjp
from shapegrad.autograd.vmap import vmap
from shapegrad.backends.native import get_num_threads, set_num_threads
from shapegrad.batching.loops import VmapWarning
from shapegrad.capture.compiled import Compiled, compile
from shapegrad.capture.errors import CaptureError, CaptureWarning
from shapegrad.core import spelling as _spelling
from shapegrad.core.context import GradContext
from shapegrad.core.creation import from_dlpack, from_numpy, tensor
from shapegrad.core.default_dtype import get_default_dtype, set_default_dtype
from shapegrad.core.dtypes import (
    DType,
    as_dtype,
    bool,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from shapegrad.core.guards import assert_shape, checked, reveal_shape
from shapegrad.core.mode import enable_grad, is_grad_enabled, no_grad, set_grad_enabled, use_backend
from shapegrad.core.tensor import Tensor
from shapegrad.export.errors import ExportError
from shapegrad.export.onnx_file import export_onnx
from shapegrad.export.summary import Summary, summary
from shapegrad.io.checkpoints import load_checkpoint, save_checkpoint
from shapegrad.io.errors import CheckpointError
from shapegrad.io.weights import load, save
from shapegrad.ops import *  # noqa: F403
from shapegrad.ops.inspection import API_VERSIONS, NamespaceInfo
from shapegrad.shapes.errors import DTypeError, ShapeError

__array_api_version__ = API_VERSIONS[-1]
__array_namespace_info__ = NamespaceInfo

# PyTorch's names for the same things.
long = int64
int = int32
half = float16
float = float32
double = float64
cfloat = complex64
cdouble = complex128
inference_mode = no_grad

if TYPE_CHECKING:
    bfloat16: DType
else:

    def __getattr__(name: str) -> DType:
        if name != "bfloat16":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return as_dtype(name)


__all__ = [
    "AnomalyError",
    "BatchcheckError",
    "CaptureError",
    "CaptureWarning",
    "CheckpointError",
    "Compiled",
    "DType",
    "DTypeError",
    "ExportError",
    "GradContext",
    "GradcheckError",
    "ShapeError",
    "Summary",
    "Tensor",
    "VmapWarning",
    "assert_shape",
    "batchcheck",
    "bfloat16",
    "bool",
    "cdouble",
    "cfloat",
    "checked",
    "checkpoint",
    "compile",
    "complex64",
    "complex128",
    "custom_op",
    "detect_anomaly",
    "double",
    "enable_grad",
    "export_onnx",
    "float",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "from_numpy",
    "get_default_dtype",
    "get_num_threads",
    "grad",
    "gradcheck",
    "gradients",
    "half",
    "hessian",
    "inference_mode",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_grad_enabled",
    "iter_gradients",
    "jacobian",
    "jvp",
    "load",
    "load_checkpoint",
    "long",
    "no_grad",
    "reveal_shape",
    "save",
    "save_checkpoint",
    "set_default_dtype",
    "set_grad_enabled",
    "set_num_threads",
    "summary",
    "tensor",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use_backend",
    "value_and_grad",
    "vjp",
    "vmap",
]
__all__ += ops.__all__

_spelling.add_hints(__name__)
