"""`torch.nn.modules.module`."""

from typing import TYPE_CHECKING, Any

from shapegrad.nn import parameter as ours
from shapegrad.torch._calls import publish, publish_class
from shapegrad.torch._tensor import adopt
from shapegrad.torch.nn._module import Module
from shapegrad.torch.nn._state import IncompatibleKeys as _IncompatibleKeys  # noqa: F401
from shapegrad.torch.nn.parameter import Parameter

__all__ = ["Module"]

_OPTIONAL = {
    **dict.fromkeys(("weight", "bias", "bias_ih", "bias_hh", "in_proj_bias"), "parameter"),
    **dict.fromkeys(("running_mean", "running_var", "num_batches_tracked"), "buffer"),
}
"""The members that PyTorch's layers register even where an option makes them None."""


class Layer(Module):
    """The base of the dialect's own layers. Most inherit from one of ours too, whose tensors this takes over."""

    __constants__: list[str] = []
    """The settings that `repr` shows, unless the layer of ours has its own list."""

    def extra_repr(self) -> str:
        settings = [f"{name}={getattr(self, name)!r}" for name in self.__constants__]
        return ", ".join(setting for setting in settings if setting != "inplace=False")

    if not TYPE_CHECKING:

        def __init_subclass__(cls, **kwargs):
            super().__init_subclass__(**kwargs)
            if _is_dialect(cls):
                # Our guards are stricter than PyTorch, and raise other errors.
                while hasattr(cls.forward, "__wrapped__"):
                    cls.forward = cls.forward.__wrapped__
                publish_class(cls)

        def __setattr__(self, name, value):
            if type(value) is ours.Parameter and name not in vars(self):
                value = Parameter(value, value.requires_grad)
            elif type(value) is ours.Buffer and name not in vars(self):
                return self.register_buffer(name, adopt(value.detach()), value.persistent)
            elif value is None and name in _OPTIONAL and name not in vars(self):
                self._note_member(name, _OPTIONAL[name])
            return super().__setattr__(name, value)


def _is_dialect(cls: Any) -> bool:
    return cls.__module__.startswith("shapegrad.torch.")


def _addindent(s_: str, numSpaces: int) -> str:
    return s_.replace("\n", "\n" + " " * numSpaces)


publish(__name__)
