"""`torch.backends`: switches for libraries that are absent. They can be set, and as in PyTorch then do nothing."""

import sys
from contextlib import nullcontext
from types import ModuleType, SimpleNamespace
from typing import Any

from shapegrad.torch._calls import publish
from shapegrad.torch._settings import never, without_effect


def _absent(name: str, **switches: object) -> Any:
    module = sys.modules[f"{__name__}.{name}"] = ModuleType(f"{__name__}.{name}")
    vars(module).update(switches, is_available=never, is_built=never)
    return module


def _unchanged(*args: object, **kwargs: object) -> nullcontext[None]:
    return nullcontext()


cudnn = _absent(
    "cudnn",
    enabled=True,
    benchmark=False,
    deterministic=False,
    allow_tf32=True,
    flags=_unchanged,
    version=without_effect,
)
cuda = _absent(
    "cuda",
    matmul=SimpleNamespace(allow_tf32=False),
    sdp_kernel=_unchanged,
    **dict.fromkeys(("enable_flash_sdp", "enable_math_sdp", "enable_mem_efficient_sdp"), without_effect),
)
mps, mkl, mkldnn, openmp = _absent("mps"), _absent("mkl"), _absent("mkldnn", enabled=True), _absent("openmp")

__all__ = ["cuda", "cudnn", "mkl", "mkldnn", "mps", "openmp"]
publish(__name__)
