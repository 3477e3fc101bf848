"""A mypy plugin for our own source, which may be handed a tensor of the PyTorch dialect wherever it takes one of ours.

It flags the attributes and keywords that mean something else on that type.
"""

from collections.abc import Callable

from mypy.plugin import AttributeContext, MethodContext, Plugin
from mypy.types import Type

_TABLE = "shapegrad._methods.TensorMethods."
_METHODS = "max min sort median var std nonzero unique take diagonal trace cross".split()
_ATTRIBUTES = {"shapegrad.core.tensor.Tensor.size", *[_TABLE + name for name in _METHODS]}
_KEYWORDS = {"axis", "keepdims", "axis1", "axis2", "k", "start", "end", "shift", "size", "shape", "dy"}


def _is_ours(path: str) -> bool:
    return path.replace("\\", "/").startswith("src/")


def _flag_attribute(ctx: AttributeContext) -> Type:
    if _is_ours(ctx.api.path):
        ctx.api.fail("this means something else on the dialect's tensors: call the op, or `numel()`", ctx.context)
    return ctx.default_attr_type


def _flag_keywords(ctx: MethodContext) -> Type:
    if _is_ours(ctx.api.path) and any(name in _KEYWORDS for names in ctx.arg_names for name in names):
        ctx.api.fail("the dialect's tensors name this differently: pass it by position, or call the op", ctx.context)
    return ctx.default_return_type


class NeutralSpelling(Plugin):
    def get_attribute_hook(self, fullname: str) -> Callable[[AttributeContext], Type] | None:
        return _flag_attribute if fullname in _ATTRIBUTES else None

    def get_method_hook(self, fullname: str) -> Callable[[MethodContext], Type] | None:
        is_method = fullname.startswith(("shapegrad.core.tensor.Tensor.", "shapegrad.nn.parameter.", _TABLE))
        return _flag_keywords if is_method else None


def plugin(version: str) -> type[Plugin]:
    return NeutralSpelling
