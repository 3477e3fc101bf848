"""`nn.Module`, and the parts of our layers that have no bearing on shapes."""

from __future__ import annotations

from shapegrad.checker.interp import attributes, calls, items
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.interp.stubs import VALUES, replaces, stub
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import FOREIGN, OTHER_KEYS, SOME_BOOL, SOME_STR, UNKNOWN, Flag, Tensor, Value
from shapegrad.checker.values.objects import Class, Descriptor, Instance, Native

_FILLERS = ("constant", "zeros", "ones", "eye", "uniform", "normal", "trunc_normal", "orthogonal", "dirac", "sparse")
_SCALED_FILLERS = ("xavier_uniform", "xavier_normal", "kaiming_uniform", "kaiming_normal")
_HOOKED = "<hooked>"


def _is_training(frame: Frame, module: Instance) -> Value:
    if frame.is_library:
        # Our layers give the same shapes either way, but only training refuses a batch of one.
        return not frame.path.mode_was_set
    if frame.path.mode_is_free:
        return Flag("self.training", default=True, selects=False)
    # A module starts in training mode, and in an example nothing is hidden that could change that.
    return True if frame.is_example and not frame.path.mode_was_set and not frame.path.losses else SOME_BOOL


def _call(frame: Frame, module: Instance, /, *arguments: Value, **keywords: Value) -> Value:
    frame.path.built.pop(module, None)
    frame.path.reads.add((id(module), _HOOKED))
    if _HOOKED in module.attributes:  # A hook may replace the arguments or the result.
        return calls.unfollowed(frame.user() or frame, arguments)
    return calls.call(frame, attributes.read(frame, module, "forward"), arguments, keywords)


def _add_hook(frame: Frame, module: Instance, hook: Value, **options: Value) -> Value:
    frame.path.heap.store(module.attributes, _HOOKED, True)
    calls.unfollowed(frame, [hook])
    return FOREIGN


def _set_mode(frame: Frame, module: Instance, mode: Value = True) -> Value:
    frame.path.mode_is_free, frame.path.mode_was_set = False, True
    return module


def _register(frame: Frame, module: Instance, name: Value, *values: Value, **keywords: Value) -> None:
    value = [*values, *[each for key, each in keywords.items() if key != "persistent"], UNKNOWN][0]
    if isinstance(value, Tensor):
        value = Tensor(value.shape, value.dtype, value.origin or frame.site(), value.library)
    attributes.write(frame, module, name if isinstance(name, str) else OTHER_KEYS, value)


@stub(*[f"shapegrad.{name}_" for name in (*_FILLERS, *_SCALED_FILLERS)])
@stub("shapegrad.all_reduce", "shapegrad.broadcast")
@replaces("shapegrad.ops.creation.created", "shapegrad.nn.utils.parametrize.remove_parametrizations")
@replaces(*[f"shapegrad.nn.utils.parametrizations.{name}_norm" for name in ("weight", "spectral")])
def _first_argument(frame: Frame, first: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return first


@stub("shapegrad.require_member")
@replaces("*.reset_parameters", "*._initialize", "shapegrad.ops.arguments.require_cpu", takes_runs=True)
@replaces(*[f"shapegrad.nn.containers._require_{name}" for name in ("module", "modules", "entries")])
@replaces(*[f"shapegrad.nn.utils.weight_norms.{name}" for name in ("_compute_at_each_call", "_stop_computing")])
@replaces("shapegrad.nn.einops._validate")
def _nothing(frame: Frame, /, *arguments: Value, **keywords: Value) -> None:
    return None


@replaces("shapegrad.nn.utils.parametrize.register_parametrization")
def _parametrize(
    frame: Frame, module: Value, tensor_name: Value, parametrization: Value, *, unsafe: Value = False
) -> Value:
    """A parametrization is refused at run time unless it keeps the tensor's shape, or is `unsafe`."""
    if unsafe is not False:
        attributes.write(frame, module, tensor_name if isinstance(tensor_name, str) else OTHER_KEYS, Tensor(None))
    return module


@replaces("shapegrad.nn.quantization.quantize")
def _quantize(frame: Frame, model: Value) -> Value:
    """Each weight keeps its shape and its dtype."""
    return model


@stub("shapegrad.skip_init", takes_runs=True)
def _skip_init(frame: Frame, cls: Value, /, *arguments: Value, **keywords: Value) -> Value:
    return calls.call(frame, cls, arguments, keywords)


@replaces("shapegrad.ops.random.next_key")
def _next_key(frame: Frame, generator: Value = None) -> Value:
    return Tensor((2,), "uint64")


@replaces("shapegrad.ops.random._draw")
def _draw(frame: Frame, primitive: Value, generator: Value, **arguments: Value) -> Value:
    return calls.call(frame, primitive, [_next_key(frame)], arguments)


@replaces("Labelled.add_module")
def _add_layer(frame: Frame, layers: Instance, name: Value, module: Value) -> None:
    """Named layers are kept as attributes too, which is how they are found and replaced."""
    heap, entries = frame.path.heap, items.entries(frame, attributes.read(frame, layers, "_items"))
    old = layers.attributes.get(name) if isinstance(name, str) else None
    if any(entry is old for entry in entries):
        entries = [module if entry is old else entry for entry in entries]
    else:
        entries = [*entries, module]
    heap.store(layers.attributes, "_items", tuple(entries))
    if isinstance(name, str):
        heap.store(layers.attributes, name, module)


@replaces("Labelled.__setattr__")
def _set_layer(frame: Frame, layers: Instance, name: Value, value: Value) -> None:
    if isinstance(value, Instance):
        _add_layer(frame, layers, name, value)


@replaces("_Dict.__setattr__")
def _set_entry(frame: Frame, entries: Instance, name: Value, value: Value) -> None:
    if isinstance(value, (Instance, Tensor)):
        items.write(frame, entries, name, value)


@replaces("Labelled._names", "Labelled._all_labels")
def _labels(frame: Frame, layers: Instance) -> Value:
    return List(sequences.any_number_of(SOME_STR))


@replaces("_List.__getattr__")
def _unknown(frame: Frame, /, *arguments: Value, **keywords: Value) -> Value:
    return UNKNOWN


def listing(item: Value) -> Native:
    """Return a method that gives any number of such items."""
    return Native(lambda *arguments, **keywords: List(sequences.any_number_of(item)))


MODULE = VALUES["shapegrad.Module"] = Class(
    "Module",
    {
        "__init__": Native(_nothing, takes_runs=True),
        "__call__": Native(_call, takes_runs=True),
        "training": Descriptor("property", Native(_is_training)),
        "state_dict": Native(lambda frame, module: Table({OTHER_KEYS: Tensor(None)})),
        **dict.fromkeys(("train", "eval"), Native(_set_mode)),
        **dict.fromkeys(("register_buffer", "register_parameter", "add_module"), Native(_register)),
        **dict.fromkeys(("register_forward_hook", "register_forward_pre_hook"), Native(_add_hook)),
        **dict.fromkeys(
            ("apply", "to", "cpu", "half", "bfloat16", "float", "double", "requires_grad_"), Native(_first_argument)
        ),
        **dict.fromkeys(("zero_grad", "load_state_dict"), Native(_nothing)),
        **dict.fromkeys(("parameters", "buffers"), listing(Tensor(None))),
        **dict.fromkeys(("named_parameters", "named_buffers"), listing((SOME_STR, Tensor(None)))),
    },
)
MODULE.is_network = True
