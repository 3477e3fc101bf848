"""Parts of PyTorch that files import at their top, and seldom reach. They import, and raise only when used."""

import functools
import sys
from contextlib import ContextDecorator
from types import ModuleType, SimpleNamespace
from typing import NoReturn

from shapegrad.torch._calls import lacking, unsupported
from shapegrad.torch._settings import never, without_effect
from shapegrad.torch._types import device, dtype


class record_function(ContextDecorator):
    """Labels a range for a profiler, of which there is none."""

    def __init__(self, name: str, args: object = None) -> None:
        pass

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        pass


def _unchanged(function: object = None, /, **options: object) -> object:
    """A decorator, with or without options, that advises a tracer. Compiled code gives the eager result regardless."""
    return _unchanged if function is None else function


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
    "fx": {"wrap": _unchanged},
    "profiler": {"record_function": record_function},
    "autograd.profiler": {"record_function": record_function},
    "accelerator": {"is_available": never, "current_accelerator": without_effect, "device_count": lambda: 0},
    "mps": {"is_available": never, "manual_seed": without_effect, "empty_cache": without_effect},
    "xpu": {"is_available": never},
    "types": {"Number": int | float, "Device": object, "_device": device, "_dtype": dtype, "_size": tuple},
    "version": {"cuda": None, "hip": None},
    "compiler": {"is_compiling": never, "is_dynamo_compiling": never, "disable": _unchanged, "reset": without_effect},
    "_dynamo": {"is_compiling": never, "disable": _unchanged, "reset": without_effect, "config": SimpleNamespace()},
    "_C": {"_get_tracing_state": without_effect, "_log_api_usage_once": without_effect},
}
"""What holds where there is no accelerator, tracer or profiler."""


class _Lacking:
    """A method that PyTorch's tensors have and these lack. Unlike `__getattr__`, it slows no other attribute."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: object, owner: type | None = None) -> NoReturn:
        lacking("Tensor", self._name)


_METHODS = """
    _version absolute_ acosh_ addbmm_ addmv_ addr_ apply_ arccos_ arccosh_ arcsin_ arcsinh_ arctan2_ arctan_ arctanh_
    as_strided as_strided_ as_subclass asinh_ atan2_ atanh_ bitwise_left_shift_ bitwise_right_shift_ bitwise_xor_
    cholesky_inverse coalesce copysign_ cosh_ cumprod_ deg2rad_ dequantize diagonal_scatter digamma_ divide_ dsplit eig
    erfc_ exp2_ fix_ float_power frexp gcd geometric_ greater_ greater_equal_ hardshrink heaviside_ histogram hypot_
    igamma igammac index_reduce index_reduce_ indices is_conj is_inference is_nonzero is_same_size is_set_to is_shared
    is_signed istft lcm ldexp less_ less_equal_ lgamma_ logical_xor_ logit_ lu lu_solve map_ multiply_ names nanmedian
    nanquantile narrow_copy negative_ new_empty_strided not_equal_ pin_memory polygamma prelu put put_ rad2deg_
    record_stream refine_names register_post_accumulate_grad_hook resize resize_as retains_grad select_scatter set_ sgn_
    share_memory_ sinh_ slice_scatter storage storage_offset subtract_ swapaxes_ swapdims_ triangular_solve
    untyped_storage values volatile xlogy_
"""
METHODS = {name: _Lacking(name) for name in _METHODS.split()}


def _refuse(name: str, /, *args: object, **kwargs: object) -> NoReturn:
    raise unsupported(f"`torch.{name}`")


for _path in _REFUSED.keys() | _HARMLESS.keys():
    _module = sys.modules[f"shapegrad.torch.{_path}"] = ModuleType(f"shapegrad.torch.{_path}")
    _refused = {name: functools.partial(_refuse, f"{_path}.{name}") for name in _REFUSED.get(_path, "").split()}
    vars(_module).update(_refused, **_HARMLESS.get(_path, {}), __getattr__=functools.partial(lacking, _module.__name__))
