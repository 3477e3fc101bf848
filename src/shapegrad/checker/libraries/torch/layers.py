"""`torch.nn.Module`, parameters and initialisers."""

from __future__ import annotations

from shapegrad.checker.interp import attributes, calls, items
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import CALLS, VALUES, stub
from shapegrad.checker.libraries.shapegrad.layers import MODULE, listing
from shapegrad.checker.libraries.torch.tensors import DIALECT, same
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import Table
from shapegrad.checker.values.kinds import (
    FOREIGN,
    OTHER_KEYS,
    SOME_FLOAT,
    SOME_STR,
    TORCH,
    UNKNOWN,
    Maybe,
    OneOf,
    Tensor,
    Value,
)
from shapegrad.checker.values.objects import Class, Descriptor, Instance, Native
from shapegrad.checker.values.walking import in_dialect
from shapegrad.shapes.symbolic.sizes import opaque

_FILLERS = ("constant", "zeros", "ones", "eye", "dirac", "uniform", "normal", "trunc_normal", "orthogonal", "sparse")
_SCALED_FILLERS = ("xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal")
_BACKWARD_HOOKS = ("register_backward_hook", "register_full_backward_hook", "register_full_backward_pre_hook")
_CONVERSIONS = ("cuda", "type", "to_empty", "share_memory", "_apply")


@stub(*[f"{DIALECT}.nn.{name}{end}" for name in (*_FILLERS, *_SCALED_FILLERS) for end in ("", "_")])
def _filled(frame: Frame, tensor: Value, *arguments: Value, **options: Value) -> Value:
    return tensor


stub(f"{DIALECT}.nn.calculate_gain")(lambda frame, *arguments, **options: SOME_FLOAT)
stub(f"{DIALECT}.nn._calculate_correct_fan")(lambda frame, tensor, mode: opaque(least=1))
stub(f"{DIALECT}.nn._calculate_fan_in_and_fan_out")(lambda frame, tensor: (opaque(least=1), opaque(least=1)))


@stub(f"{DIALECT}.nn.Parameter", f"{DIALECT}.nn.Buffer")
def _parameter(frame: Frame, data: Value = UNKNOWN, *flags: Value, **options: Value) -> Value:
    return in_dialect(CALLS["shapegrad.Parameter"].function(frame, data))


def _submodules(frame: Frame, module: Instance) -> Value:
    """Return `_modules`, where it is certain which attributes are modules."""
    if "_items" in module.attributes or "_entries" in module.attributes:
        return _held_by_container(frame, module)
    found = Table()
    for name, value in attributes.read_all(frame, module).items():
        if name is OTHER_KEYS or isinstance(value, (Maybe, OneOf)) or value is UNKNOWN:
            return Table({OTHER_KEYS: UNKNOWN})
        if isinstance(value, Instance) and value.cls.is_network:
            found[name] = value
    return found


def _held_by_container(frame: Frame, module: Instance) -> Value:
    if "_entries" in module.attributes:
        return attributes.read(frame, module, "_entries")
    held = items.entries(frame, attributes.read(frame, module, "_items"))
    labels = {id(value): name for name, value in module.attributes.items()}
    if sequences.has_runs(held) or any(
        isinstance(each, Instance) and each not in held for each in module.attributes.values()
    ):
        return Table({OTHER_KEYS: UNKNOWN})
    return Table({labels.get(id(each), str(index)): each for index, each in enumerate(held)})


def _view(method: str) -> Native:
    return Native(
        lambda frame, module: calls.call(frame, attributes.read(frame, _submodules(frame, module), method), (), {})
    )


_SOME_TENSOR = Tensor(None, library=TORCH)
TORCH_MODULE = VALUES[f"{DIALECT}.nn.Module"] = Class(
    "Module",
    {
        **dict.fromkeys(_CONVERSIONS, Native(same)),
        **dict.fromkeys(("parameters", "buffers"), listing(_SOME_TENSOR)),
        **dict.fromkeys(("named_parameters", "named_buffers"), listing((SOME_STR, _SOME_TENSOR))),
        # Code walks all modules to draw their weights, which changes no shape.
        "modules": listing(FOREIGN),
        "named_modules": listing((SOME_STR, FOREIGN)),
        **dict.fromkeys(_BACKWARD_HOOKS, Native(lambda frame, module, hook, prepend=False: FOREIGN)),
        "_modules": Descriptor("property", Native(_submodules)),
        "children": _view("values"),
        "named_children": _view("items"),
        "register_module": MODULE.members["add_module"],  # type: ignore[index]
    },
)
TORCH_MODULE.lineage.append(MODULE)
TORCH_MODULE.is_network = True
