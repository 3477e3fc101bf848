"""`torch`, with PyTorch's meanings, on shapegrad's core: `import shapegrad.torch as torch`."""

import importlib as _importlib
from math import e, inf, nan, pi
from typing import TYPE_CHECKING

import shapegrad._einops
import shapegrad.torch._methods
from shapegrad.backends.native import get_num_threads, set_num_threads
from shapegrad.core.default_dtype import get_default_dtype, set_default_dtype
from shapegrad.core.dtypes import (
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
from shapegrad.ops import can_cast, finfo, iinfo, is_complex, is_floating_point, is_tensor
from shapegrad.torch import (
    _calls,
    _creation,
    _elementwise,
    _gradients,
    _indexing,
    _products,
    _reductions,
    _sampling,
    _settings,
    _shapes,
    random,
)
from shapegrad.torch._conversion import (
    BFloat16Tensor,
    BoolTensor,
    ByteTensor,
    CharTensor,
    DoubleTensor,
    FloatTensor,
    HalfTensor,
    IntTensor,
    LongTensor,
    ShortTensor,
)
from shapegrad.torch._creation import *  # noqa: F403
from shapegrad.torch._elementwise import *  # noqa: F403
from shapegrad.torch._gradients import *  # noqa: F403
from shapegrad.torch._indexing import *  # noqa: F403
from shapegrad.torch._products import *  # noqa: F403
from shapegrad.torch._reductions import *  # noqa: F403
from shapegrad.torch._sampling import *  # noqa: F403
from shapegrad.torch._settings import *  # noqa: F403
from shapegrad.torch._shapes import *  # noqa: F403
from shapegrad.torch._tensor import Size, Tensor
from shapegrad.torch._types import complex32, device, dtype, layout, memory_format, qint8, quint8, sparse_coo
from shapegrad.torch.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
)

if TYPE_CHECKING:
    from shapegrad.torch import amp as amp
    from shapegrad.torch import autograd as autograd
    from shapegrad.torch import backends as backends
    from shapegrad.torch import cuda as cuda
    from shapegrad.torch import distributed as distributed
    from shapegrad.torch import distributions as distributions
    from shapegrad.torch import fft as fft
    from shapegrad.torch import func as func
    from shapegrad.torch import jit as jit
    from shapegrad.torch import linalg as linalg
    from shapegrad.torch import multiprocessing as multiprocessing
    from shapegrad.torch import nn as nn
    from shapegrad.torch import optim as optim
    from shapegrad.torch import serialization as serialization
    from shapegrad.torch import special as special
    from shapegrad.torch import testing as testing
    from shapegrad.torch import utils as utils
    from shapegrad.torch.amp import autocast as autocast
    from shapegrad.torch.func import vmap as vmap
    from shapegrad.torch.serialization import load as load
    from shapegrad.torch.serialization import save as save

__version__ = _settings.Version("2.13.0+shapegrad")
"""That of the PyTorch whose meanings these are."""

short, int, long = int16, int32, int64
half, float, double = float16, float32, float64
cfloat, cdouble = complex64, complex128
strided = layout.strided
contiguous_format = legacy_contiguous_format = memory_format.contiguous_format
preserve_format = memory_format.preserve_format
channels_last, channels_last_3d = memory_format.channels_last, memory_format.channels_last_3d
newaxis = None
relu_, sigmoid_, tanh_, exp_, clamp_ = Tensor.relu_, Tensor.sigmoid_, Tensor.tanh_, Tensor.exp_, Tensor.clamp_
detach = _calls.unary(Tensor.detach)

_ALSO_FUNCTIONAL = """
    adaptive_avg_pool1d avg_pool1d bilinear celu channel_shuffle conv1d conv2d conv3d conv_transpose1d conv_transpose2d
    conv_transpose3d cosine_similarity group_norm hardshrink layer_norm max_pool1d max_pool2d max_pool3d
    pairwise_distance pdist pixel_shuffle pixel_unshuffle prelu rms_norm selu threshold
"""
_ELSEWHERE = {
    **dict.fromkeys(_ALSO_FUNCTIONAL.split(), "nn.functional"),
    **{"autocast": "amp", "load": "serialization", "save": "serialization", "vmap": "func"},
}
"""Names with the namespace that has each. Like the namespaces, they load at first use."""

__all__ = [
    "BFloat16Tensor",
    "BoolTensor", "ByteTensor", "CharTensor", "DoubleTensor", "FloatTensor", "Generator", "HalfTensor", "IntTensor",
    "LongTensor", "ShortTensor", "Size", "Tensor", "bfloat16", "bool", "can_cast", "cdouble", "cfloat", "channels_last",
    "channels_last_3d", "clamp_", "complex32", "complex64", "complex128", "contiguous_format", "default_generator",
    "detach", "device", "double", "dtype", "e", "exp_", "finfo", "float", "float16", "float32", "float64",
    "get_default_dtype", "get_num_threads", "get_rng_state", "half", "iinfo", "inf", "initial_seed", "int", "int8",
    "int16", "int32", "int64", "is_complex", "is_floating_point", "is_tensor", "layout", "legacy_contiguous_format",
    "long", "manual_seed", "memory_format", "nan", "newaxis", "pi", "preserve_format", "qint8", "quint8", "random",
    "relu_", "seed", "set_default_dtype", "set_num_threads", "set_rng_state", "short", "sigmoid_", "sparse_coo",
    "strided", "tanh_", "uint8", "uint16", "uint32", "uint64",
]  # fmt: skip

if TYPE_CHECKING:
    bfloat16: dtype
else:
    for _family in (
        _creation,
        _elementwise,
        _gradients,
        _indexing,
        _products,
        _reductions,
        _sampling,
        _settings,
        _shapes,
    ):
        __all__ += _family.__all__

    def __getattr__(name: str) -> object:
        if name == "bfloat16":  # It takes an import that is slow.
            globals()[name] = value = shapegrad.bfloat16
            return value
        if name not in _ELSEWHERE:
            return _calls.submodule(__name__, name)
        globals()[name] = value = getattr(_importlib.import_module(f"{__name__}.{_ELSEWHERE[name]}"), name)
        return value


_calls.publish(__name__)
