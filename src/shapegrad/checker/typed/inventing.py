"""Symbolic arguments, with which a function is checked by itself for all its callers at once."""

from __future__ import annotations

import ast
import functools
import re
from collections.abc import Iterator

from shapegrad.checker import failures
from shapegrad.checker.models import layers
from shapegrad.checker.path import Frame, RaisedError
from shapegrad.checker.python import calls, classes, functions, loops
from shapegrad.checker.python import names as lookup
from shapegrad.checker.typed import aging, hints, matching
from shapegrad.checker.typed.bindings import Bindings, names_in
from shapegrad.checker.typed.hints import Hint, Shaped
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    SOME_BOOL,
    SOME_FLOAT,
    SOME_INT,
    SOME_STR,
    UNKNOWN,
    DType,
    Flag,
    Maybe,
    OpenOption,
    Option,
    Ratio,
    Run,
    Tensor,
    Value,
    is_constant,
    is_sequence,
)
from shapegrad.checker.values.objects import Class, External, Function, Instance, Native
from shapegrad.shapes import dtypes
from shapegrad.shapes.annotation import Axis, dtype_of
from shapegrad.shapes.symbolic.equalities import BATCH
from shapegrad.shapes.symbolic.sizes import Dim, Kind, Poly, opaque, symbol, symbols_of

_MAX_NESTING = 4
_NO_SIZE = re.compile(r"shape|sizes|dims|_list|mults|widths|depths")
"""A constructor argument without annotation or default is presumed to be a size, unless its name says otherwise."""
_WIDTHS = re.compile(r"hid|units|arch|widths|layer_(sizes|dims)")
"""Lists of this name give a model's inner widths, so their length has little bearing on what it returns."""
_LAYER_SIZES = {"Linear": ("in_features", "out_features"), "Embedding": ("num_embeddings", "embedding_dim")}
"""Our layers whose shapes follow from these arguments alone."""


class Inventor:
    """Invents the arguments of one call.

    `kind` is that of the sizes which int parameters become. `is_free` says that the caller may choose flags and
    optional arguments at will, so each choice gets a path; if not, they are unknown.
    """

    def __init__(self, frame: Frame, owner: str, kind: Kind, *, is_free: bool, builds: bool, prefix: str = "") -> None:
        self.frame = frame
        self.path = frame.path
        self.owner = owner
        self.kind = kind
        self.is_free = is_free
        self.builds = builds
        """Whether these are a constructor's arguments."""
        self.prefix = prefix
        self.bindings = Bindings(frame)
        self._firm: set[str] = set()
        self._loose: set[str] = set()
        self._ragged: set[str] = set()
        """The names that only the items of collections have, and that may differ from one item to the next."""
        self._records = 0

    def fill(self, function: Function, receiver: Value = MISSING) -> None:
        """Give each parameter of the frame's function a value."""
        frame, declared = self.frame, function.node.args
        signature = hints.signature(frame, function)
        names = [parameter.arg for parameter in (*declared.posonlyargs, *declared.args, *declared.kwonlyargs)]
        if receiver is not MISSING and names:
            frame.variables[names.pop(0)] = receiver
        if declared.vararg:
            frame.variables[declared.vararg.arg] = tuple(sequences.any_number_of(UNKNOWN))
            names += [declared.vararg.arg] * hints.is_shaped(signature.parameters.get(declared.vararg.arg))
        if declared.kwarg:
            frame.variables[declared.kwarg.arg] = Table({OTHER_KEYS: UNKNOWN})
        annotations = {name: signature.parameters.get(name, MISSING) for name in names}
        self._ragged = {axis.text for hint in annotations.values() for axis in _axes_in(hint)}
        self._ragged -= {axis.text for hint in annotations.values() for axis in _axes_in(hint, in_items=False)}
        self._ragged -= {axis.text for axis in _axes_in(signature.result)}
        # One item's width may be the next one's height, as in a list of weights. Its batch size is nothing else.
        inner = {axis.text for hint in annotations.values() for axis in _axes_in(hint, start=1)}
        self._ragged = {name for name in self._ragged if name in inner or not BATCH.fullmatch(name)}
        self.fill_variables(annotations, {name: functions.default(frame, function, name) for name in names})
        if signature.is_shaped:
            frame.bindings = self.bindings
            self.bindings.scope = Bindings.of_arguments(frame).scope

    def fill_variables(self, annotations: dict[str, Value], defaults: dict[str, Value]) -> None:
        chosen = {name: self._choose(hint, self.prefix + name, defaults[name]) for name, hint in annotations.items()}
        if absent := set(self._loose):  # Without `past`, a mask's `s` is `t` and not `p + t`.
            optional = {name for name, hint in annotations.items() if chosen[name] is not hint}
            self._loose |= {axis.text for name in optional for axis in _axes_in(chosen[name])}
            self._loose -= {axis.text for name in chosen.keys() - optional for axis in _axes_in(chosen[name])} - absent
            # The same goes for a mask that is not optional: its `s` is a name that no other argument has.
            shaped = [{axis.text for axis in _axes_in(hint)} for hint in annotations.values() if hints.is_shaped(hint)]
            lone = {name for names in shaped[1:] for name in names if sum(name in each for each in shaped) == 1}
            self._loose |= lone if lone & absent else set()
        # Shape strings may mention the other arguments.
        for name in sorted(chosen, key=lambda name: hints.is_shaped(chosen[name])):
            self.frame.variables[name] = self._value(chosen[name], self.prefix + name, defaults[name])

    def _choose(self, hint: Value, name: str, default: Value) -> Value:
        """Return the member of a union that this path takes."""
        if default is None and hint is not MISSING and hint is not None:
            hint = hints.union(self.frame, (hint, None))
        if not (self.is_free and isinstance(hint, Hint) and hint.origin == "union"):
            self._firm.update(axis.text for axis in _axes_in(hint))
            return hint
        options = [each for each in hint.arguments if each is not None] + [None] * (None in hint.arguments)
        taken = options[self.path.decide(f"{self.owner}:type of {name}", range(len(options)), selects=self.builds)]
        for option in options:
            if option is not taken:  # Without `context: "b s d"`, a mask's `s` means the length of something else.
                self._loose.update(axis.text for axis in _axes_in(option) if axis.text not in self._firm)
        return taken

    def _value(self, hint: Value, name: str, default: Value = MISSING) -> Value:
        if hint is None:
            return None
        if isinstance(hint, Shaped):
            return self._tensor(hint, name)
        if isinstance(hint, Hint):
            return self._composite(hint, name, default)
        if isinstance(hint, Class):
            return self._instance(hint, name)
        if hints.is_tensor(hint):
            return Tensor(None)
        if isinstance(hint, External) and hint.name == "shapegrad.DType":
            return DType(dtypes.UNKNOWN)
        kind = type(default).__name__ if hint is MISSING else hints.builtin_name(hint)
        if kind in ("int", "float", "bool", "str"):
            return self._scalar(kind, name, default)
        if hint is MISSING and default is MISSING and self.builds and not _NO_SIZE.search(name):
            loops.settle_depth(self.path, min(symbols_of(size := guessed(name, self.kind, self.owner))))
            return size
        return default if self.is_free and is_sequence(default) and default else UNKNOWN

    def _scalar(self, kind: str, name: str, default: Value) -> Value:
        key = f"{self.owner}:{name}"
        if kind == "int":
            known = default if type(default) is int else None
            if known is not None and known < 0:
                return known if self.is_free else opaque(least=None)  # an axis, or a mark for "none"
            size = symbol(name, self.kind, self.owner, least=0 if known == 0 else 1, default=known)
            loops.settle_depth(self.path, min(symbols_of(size)))
            return size
        if not self.is_free:
            return {"float": SOME_FLOAT, "bool": SOME_BOOL, "str": SOME_STR}[kind]
        if kind == "bool":
            return Flag(key, default=default is not False, selects=self.builds)
        if kind == "float":
            size = symbol(name, self.kind, self.owner, least=None)
            min(symbols_of(size)).is_fraction = True
            return Ratio(size, 1)
        chosen = self.path.choices.get(key, default)
        instance = failures.instance_of(self.frame)
        if self.builds and instance and self.frame.function and self.frame.function.owner is not instance.cls:
            return SOME_STR if default is MISSING else default  # An inherited constructor may serve others too.
        if not isinstance(chosen, str):
            return OpenOption(key, selects=self.builds)
        self.path.decide(key, (chosen,), selects=self.builds)
        option = Option(chosen)
        option.name, option.selects = key, self.builds
        return option

    def _composite(self, hint: Hint, name: str, default: Value) -> Value:
        arguments = hint.arguments
        if hint.origin == "union":
            options = [each for each in arguments if each is not None]
            value = self._value(options[0], name) if len(options) == 1 else UNKNOWN
            return Maybe(value) if len(options) < len(arguments) and value is not UNKNOWN else value
        if hint.origin == "literal" and arguments and is_constant(arguments):
            if not self.is_free:
                return self.path.join.all(arguments)
            options = sorted(arguments, key=lambda option: option != default)
            return self.path.decide(f"{self.owner}:{name}", options, selects=self.builds)
        if hint.origin == "tuple" and Ellipsis not in arguments:
            defaults = (
                default if type(default) is tuple and len(default) == len(arguments) else [MISSING] * len(arguments)
            )
            return tuple([self._value(each, f"{name}[{at}]", defaults[at]) for at, each in enumerate(arguments)])
        if hint.origin in ("tuple", "list") and arguments:
            return (tuple if hint.origin == "tuple" else List)(self._items(arguments[0], name, default))
        if hint.origin == "dict" and hint.is_shaped:
            return Table({OTHER_KEYS: self._value(arguments[-1], f"{name}[...]")})
        if hint.origin in ("type", "callable") and self.is_free and default not in (MISSING, None):
            return default
        if hint.origin == "type" and self.is_free and self.builds and arguments:
            return self._class(arguments[0], name)
        if hint.origin == "callable" and len(arguments) == 2 and hints.is_shaped(arguments[1]):
            return Native(functools.partial(matching.call_declared, name, *arguments))
        return UNKNOWN

    def _class(self, hint: Value, name: str) -> Value:
        """Return one of the user's own modules that `type[...]` admits, as for the blocks of a residual network."""
        options = hint.arguments if isinstance(hint, Hint) and hint.origin == "union" else (hint,)
        for cls in options:
            forward = (
                classes.member(self.frame, cls, "forward") if isinstance(cls, Class) and not cls.is_library else None
            )
            if not isinstance(forward, Function) or hints.signature(self.frame, forward).is_stub:
                return UNKNOWN
        return options[self.path.decide(f"{self.owner}:{name}", range(len(options)), selects=True)]

    def _items(self, hint: Value, name: str, default: Value) -> list[Value]:
        if self.is_free and is_sequence(default) and default:
            return list(default)
        if hints.builtin_name(hint) == "int":
            is_widths = self.kind == "given" and _WIDTHS.search(name.rpartition(".")[2])
            if not (self.builds and (self.is_free or is_widths)):
                return sequences.any_number_of(SOME_INT)
            self.path.variadics.add("...")
            self.path.has_lists = True
            length = self.path.rank_of(name) + 1 + self.is_free
            if self.path.rank == 1 and is_sequence(default) and default:
                length = len(default)
            return [self._scalar("int", f"{name}[{at}]", MISSING) for at in range(length)]
        item = UNKNOWN
        if isinstance(hint, Class):  # Each may have been built with sizes of its own.
            item = self._instance(hint, f"{name}[...]", kind="opaque")
        elif hints.is_shaped(hint) or hints.is_tensor(hint):
            item = self._value(hint, f"{name}[...]")
        return [Run((item,), symbol(f"len({name})", "given", self.owner) if item is not UNKNOWN else opaque())]

    def _tensor(self, hint: Shaped, name: str) -> Tensor:
        shape: list[Dim] = []
        for axis in hint.axes:
            group = self._group(axis, name) if axis.variadic else [self._axis(axis)]
            if group is None:
                return Tensor(None, dtype_of(hint.category))
            shape += group
        self.path.shapes.append(tuple(shape))
        return Tensor(tuple(shape), dtype_of(hint.category))

    def _axis(self, axis: Axis) -> Dim:
        for name in [axis.text] if axis.kind == "named" else names_in(axis) if axis.kind == "symbolic" else []:
            if name in self._ragged and axis.kind == "named":
                min(symbols_of(self.bindings.sizes.setdefault(name, opaque(name, least=1)))).is_ragged = True
            elif name not in self.bindings.sizes:
                self.bindings.sizes[name] = self._size(name, name if name in self._loose else "")
        size = self.bindings.size_of(axis)
        return opaque() if size is None else size

    def _size(self, name: str, scope: str) -> Poly:
        # An axis that is named after one of the module's constants may well be that constant.
        namespace = self.frame.module.namespace
        constant = lookup.member(self.path, namespace, name) if namespace.bindings(name) else None
        kind, owner = self.kind if self.builds else "axis", self.owner + (scope and f":{scope}")
        return symbol(name, kind, owner, default=constant if type(constant) is int else None)

    def _group(self, axis: Axis, parameter: str) -> tuple[Dim, ...] | None:
        if not self.is_free:
            return None
        label = axis.text or "..."
        self.path.variadics.add(label)
        rank = self.path.rank_of(axis.text or parameter)
        names = [f"*{label}" if axis.text else label] if rank == 1 else [f"{label}[{at}]" for at in range(rank)]
        group = tuple([self._size(name, "" if axis.text else parameter) for name in names])
        self.path.stretchy.update(*map(symbols_of, group))
        return self.bindings.groups.setdefault(axis.text, group) if axis.text else group

    def _instance(self, cls: Class, name: str, kind: Kind = "given") -> Value:
        """A config's fields are chosen as freely as the arguments beside it. Any other object was built to fit."""
        if cls is layers.MODULE or name.replace("...", "").count(".") >= _MAX_NESTING:
            return UNKNOWN
        if cls.is_protocol:
            return Instance(cls, None)
        if cls.is_library and cls.name in _LAYER_SIZES and "opaque" not in (kind, self.kind):
            return self._layer(cls, name)
        if cls.choices is not None:
            members = list(cls.choices)
            if not (self.is_free and members):
                return UNKNOWN
            return cls.choices[self.path.decide(f"{self.owner}:{name}", members, selects=self.builds)]
        is_config = classes.is_config(self.frame, cls) and self.is_free and (self.kind, kind) == ("field", "given")
        kind = "field" if is_config else "opaque" if self.kind == "opaque" else kind
        self.path.spend()
        self._records += 1
        has_tensors = any(hints.is_shaped(field.hint(self.frame)) for field in classes.fields(cls).values())
        shares = is_config and self.builds and self._records == 1 and not has_tensors
        owner = self.owner if shares else f"{self.owner}:{name}"
        path, reported, root = self.path, len(self.path.failures), self.path.root
        path.merging += not is_config
        try:
            instance = build(Frame(path, self.frame.module), cls, owner, kind, prefix=f"{name}.")
        except RaisedError:
            if is_config:
                raise
            return UNKNOWN
        finally:
            path.merging -= not is_config
            path.root = root
            del path.failures[reported:]  # They are that class's own.
        if isinstance(instance, Instance):
            aging.age(self.frame, instance, is_argument=not is_config)
        return instance.attributes if cls.record == "dict" else instance

    def _layer(self, cls: Class, name: str) -> Value:
        """A constructor that reads both sizes of a `Linear` adapts to any, so they are as free as its own arguments."""
        function = self.frame.function if self.builds and self.is_free else None
        nodes = ast.walk(function.node) if function else ()
        read = {node.attr for node in nodes if isinstance(node, ast.Attribute) and ast.unparse(node.value) == name}
        kind: Kind = "field" if read.issuperset(_LAYER_SIZES["Linear"]) else "given"
        sizes = [symbol(f"{name}.{size}", kind, self.owner) for size in _LAYER_SIZES[cls.name]]
        layer = calls.call(self.frame, cls, sizes, {})
        if isinstance(layer, Instance):
            layer.origin = None
            attributes = layer.attributes
            for key, value in attributes.items():
                if isinstance(value, Tensor):
                    attributes[key] = Maybe(value) if key == "bias" else value
                elif key not in _LAYER_SIZES[cls.name]:
                    attributes[key] = UNKNOWN
        return layer


def build(frame: Frame, cls: Class, owner: str, kind: Kind = "field", *, prefix: str = "") -> Value:
    """Return an instance made from invented arguments. Its constructor runs as the path's root."""
    instance, initialiser = Instance(cls, None), classes.member(frame, cls, "__init__")
    if initialiser is UNKNOWN:
        return UNKNOWN
    if isinstance(initialiser, Function) and initialiser.module.is_library:
        instance.attributes[OTHER_KEYS] = UNKNOWN  # What the annotations of its `forward` promise still holds.
    elif isinstance(initialiser, Function):
        inner = _enter(frame, initialiser, is_near=not prefix)
        Inventor(inner, owner, kind, is_free=kind == "field", builds=True, prefix=prefix).fill(initialiser, instance)
        functions.run(inner)
    elif cls.record or classes.is_config(frame, cls):
        _fill_record(frame, instance, owner, kind, prefix)
    return instance


def _enter(frame: Frame, constructor: Function, *, is_near: bool) -> Frame:
    frame.path.root = inner = Frame(frame.path, constructor.module, constructor)
    inner.is_near = is_near
    return inner


def _fill_record(frame: Frame, instance: Instance, owner: str, kind: Kind, prefix: str) -> None:
    fields = classes.fields(instance.cls)
    defaults = {name: classes.field_default(frame, field) for name, field in fields.items()}
    annotations = {name: field.hint(frame) for name, field in fields.items() if classes.is_parameter(frame, field)}
    holds_data = bool(prefix) and any(map(hints.is_shaped, annotations.values()))
    frame.variables = instance.attributes
    inventor = Inventor(frame, owner, kind, is_free=kind == "field", builds=not holds_data, prefix=prefix)
    inventor.fill_variables(annotations, defaults)
    for name, default in defaults.items():
        if name not in annotations and default is not MISSING:
            instance.attributes[name] = default
    after = classes.member(frame, instance.cls, "__post_init__")
    if isinstance(after, Function):
        inner = _enter(frame, after, is_near=not prefix)
        inner.variables.update({name: instance.attributes.get(name, UNKNOWN) for name in after.positional[1:]})
        inner.variables.update(dict.fromkeys(after.positional[:1], instance))
        functions.run(inner)


def guessed(name: str, kind: Kind, owner: str) -> Poly:
    size = symbol(name, kind, owner)
    min(symbols_of(size)).is_guessed = True
    return size


def _axes_in(hint: Value, *, in_items: bool = True, start: int = 0) -> Iterator[Axis]:
    if isinstance(hint, Shaped):
        yield from hint.axes[start:]
    elif hints.is_shaped(hint) and (in_items or not (hint.origin in ("list", "dict") or Ellipsis in hint.arguments)):
        for argument in hint.arguments:
            yield from _axes_in(argument, in_items=in_items, start=start)
