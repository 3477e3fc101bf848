"""Parts of PyTorch that files import at their top, and seldom reach. They import, and raise only when used."""

import functools
import sys
from contextlib import ContextDecorator
from types import ModuleType
from typing import NoReturn

from shapegrad.torch._calls import lacking, unsupported
from shapegrad.torch._settings import never, without_effect


class record_function(ContextDecorator):
    """Labels a range for a profiler, of which there is none."""

    def __init__(self, name: str, args: object = None) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


_REFUSED = {
    "hub": "download_url_to_file get_dir load load_state_dict_from_url",
    "utils.model_zoo": "load_url",
    "utils.cpp_extension": "BuildExtension CppExtension CUDAExtension load load_inline",
    "utils.mobile_optimizer": "optimize_for_mobile",
    "onnx": "export",
    "fx": "GraphModule Node Proxy Tracer symbolic_trace",
    "sparse": "FloatTensor addmm mm softmax sum",
    "profiler": "profile schedule tensorboard_trace_handler",
    "autograd.profiler": "emit_nvtx profile",
    "cuda.comm": "broadcast gather reduce_add scatter",
}
_HARMLESS: dict[str, dict[str, object]] = {
    "onnx": {"is_in_onnx_export": never},
    "fx": {"wrap": lambda function: function},
    "profiler": {"record_function": record_function},
    "autograd.profiler": {"record_function": record_function},
    "accelerator": {"is_available": never, "current_accelerator": without_effect, "device_count": lambda: 0},
    "mps": {"is_available": never, "manual_seed": without_effect, "empty_cache": without_effect},
    "xpu": {"is_available": never},
    "version": {"cuda": None, "hip": None},
    "compiler": {"is_compiling": never, "is_dynamo_compiling": never},
    "_C": {"_get_tracing_state": without_effect, "_log_api_usage_once": without_effect},
}
"""What holds where there is no accelerator, tracer or profiler."""


def _refuse(name: str, /, *args: object, **kwargs: object) -> NoReturn:
    raise unsupported(f"`torch.{name}`")


for _path in _REFUSED.keys() | _HARMLESS.keys():
    _module = sys.modules[f"shapegrad.torch.{_path}"] = ModuleType(f"shapegrad.torch.{_path}")
    _refused = {name: functools.partial(_refuse, f"{_path}.{name}") for name in _REFUSED.get(_path, "").split()}
    vars(_module).update(_refused, **_HARMLESS.get(_path, {}), __getattr__=functools.partial(lacking, _module.__name__))
