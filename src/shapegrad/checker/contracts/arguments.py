"""Symbolic arguments, with which a function is checked by itself for all its callers at once."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from shapegrad.checker.contracts import given, havoc, ties
from shapegrad.checker.contracts.axes import SymbolicAxes
from shapegrad.checker.interp import (
    attributes,
    calls,
    classes,
    comparisons,
    declarations,
    functions,
    hints,
    losses,
    matching,
)
from shapegrad.checker.interp.bindings import Bindings
from shapegrad.checker.interp.path import Frame, Path, RaisedError
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import Hint, Shaped, is_shaped
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    SOME_FLOAT,
    SOME_INT,
    SOME_NUMBER,
    UNKNOWN,
    Choice,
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
from shapegrad.checker.values.objects import Class, External, Function, Instance, Native, Partial
from shapegrad.shapes import dtypes
from shapegrad.shapes.symbolic.sizes import Kind, Poly, of_atom, opaque, symbol, symbols_of

_MAX_NESTING = 4
_LIST_LENGTH = 3
"""The shortest list of widths that has a layer on either side of one."""
_LEAST_DEPTH = 2
_MAX_DEPTH = 12
_LOOSE_CONFIGS = ("builtins.dict", "argparse.Namespace", "types.SimpleNamespace", "typing.Any")
_LAYER_SIZES = {"Linear": ("in_features", "out_features"), "Embedding": ("num_embeddings", "embedding_dim")}
"""Our layers whose shapes follow from these arguments alone."""


class SymbolicArguments:
    """Makes the arguments of one call.

    `kind` is that of the sizes which int parameters become. Where that is "field", the caller may choose flags and
    optional arguments at will, so each choice gets a path; elsewhere they are unknown.
    """

    def __init__(self, frame: Frame, owner: str, kind: Kind, *, builds: bool, prefix: str = "") -> None:
        self.frame = frame
        self.path = frame.path
        self.owner = owner
        self.kind = kind
        self.is_free = kind == "field"
        self.builds = builds
        """Whether these are a constructor's arguments."""
        self.prefix = prefix
        self.cls: Class | None = None
        self.axes = SymbolicAxes(frame, owner, kind if builds or not self.is_free else "axis", is_free=self.is_free)
        self._has_config = False

    def fill(self, function: Function, receiver: Value = MISSING) -> None:
        """Give each parameter of the frame's function a value."""
        frame, declared = self.frame, function.node.args
        signature = hints.signature(frame, function)
        names = [parameter.arg for parameter in (*declared.posonlyargs, *declared.args, *declared.kwonlyargs)]
        if receiver is not MISSING and names:
            frame.variables[names.pop(0)] = receiver
            self.cls = receiver.cls if isinstance(receiver, Instance) else None
        if declared.vararg:
            frame.variables[declared.vararg.arg] = tuple(sequences.any_number_of(UNKNOWN))
            names += [declared.vararg.arg] * is_shaped(signature.parameters.get(declared.vararg.arg))
        if declared.kwarg:
            frame.variables[declared.kwarg.arg] = Table({OTHER_KEYS: UNKNOWN})
        annotations = {name: signature.parameters.get(name, MISSING) for name in names}
        self.axes.survey(annotations, signature.result)
        self.fill_variables(annotations, {name: functions.default(frame, function, name) for name in names})
        if signature.is_shaped:
            frame.bindings = self.axes.bindings
            frame.bindings.scope = Bindings.of_arguments(frame).scope
            if self.is_free and not self.prefix:
                ties.tie(frame, self.axes, signature)

    def fill_variables(
        self, annotations: Mapping[str, Value], defaults: Mapping[str, Value], lazy: bool = False
    ) -> None:
        """With `lazy`, a choice among plain options is left to the path that first reads it."""
        chosen, leaders = {}, dict[Hashable, tuple[str, Value]]()
        for name, hint in annotations.items():
            chosen[name] = hint = self._widened(hints.specialised(hint, self.cls), defaults[name])
            if self.is_free and isinstance(hint, Hint) and hint.origin == "union" and (hint.is_shaped or not lazy):
                chosen[name] = self._option(self.prefix + name, _members(hint), leaders)
        self.axes.note_options(annotations, chosen)
        # Shape strings may mention the other arguments.
        for name in sorted(chosen, key=lambda name: is_shaped(chosen[name])):
            value = self._value(chosen[name], self.prefix + name, defaults[name])
            self.frame.variables[name] = value if lazy else attributes.chosen(self.frame, value)

    def _option(self, name: str, options: list[Value], leaders: dict[Hashable, tuple[str, Value]]) -> Value:
        """Choose among a union's options. Unions that differ alike, as `"b n" | "n"` and `"b" | ""` do, go together."""
        marks = _distinctions(options)
        leader, mark = leaders.get(key := frozenset(marks.values()), ("", None))
        if leader:
            options = [each for each in options if marks.get(each, mark) == mark]
        taken = self._decide(f"type of {name}", options, _spell_type(name, options))
        if taken in marks and leader:
            self.path.assumptions.append(f"{name} takes the same option of its type as {leader}")
        elif taken in marks:
            leaders[key] = name, marks[taken]
        return taken

    def _widened(self, hint: Value, default: Value) -> Value:
        return hints.union(self.frame, (hint, None)) if default is None and hint not in (MISSING, None) else hint

    def _decide(self, key: str, options: Sequence[Value], spell: Callable[..., str]) -> Value:
        return options[self.path.decide(f"{self.owner}:{key}", range(len(options)), spell, selects=self.builds)]

    def _choice(self, name: str, options: Sequence[Value], labels: Sequence[Hashable]) -> Choice:
        def spell(option: int, holds: bool) -> str:
            return f"{name} {'==' if holds else '!='} {labels[option]}"

        return Choice(f"{self.owner}:{name}", tuple(options), spell, selects=self.builds)

    def _value(self, hint: Value, name: str, default: Value = MISSING) -> Value:
        if hint is None:
            return None
        if self.is_free and _is_callable(default) and not (isinstance(hint, Hint) and hint.origin == "union"):
            self.path.assumptions.append(f"{name} is its default")
            return default
        if isinstance(hint, Shaped):
            return self.axes.tensor(hint, name)
        if isinstance(hint, Hint):
            return self._composite(hint, name, default)
        if isinstance(hint, Class):
            return self.instance(hint, name)
        if isinstance(hint, External) and hint.name in ("shapegrad.DType", "shapegrad.dtype"):
            return default if isinstance(default, DType) else DType(dtypes.UNKNOWN)
        kind = type(default).__name__ if hint is MISSING else hints.builtin_name(hint)
        if kind == "int" or (kind in ("float", "bool", "str") and self.is_free):
            return self._scalar(kind, name, default)
        if self.builds and default is MISSING and (hint is MISSING or _is_loose_config(hint)):
            return self._guess(name)
        if self.builds and self.is_free and hint is MISSING and default is None:
            options = (None, self._guess(name, is_optional=True))
            return Choice(f"{self.owner}:type of {name}", options, _spell_optional(name), selects=True)
        if self.is_free and is_sequence(default) and default:
            self.path.lengths.add(len(default))
            return default
        return declarations.plain(External(f"builtins.{kind}") if hint is MISSING else hint)

    def _guess(self, name: str, **traits: Any) -> Value:
        """A constructor argument without annotation or default is presumed to be a size."""
        is_shape = name in self.path.trial.shapes
        return UNKNOWN if is_shape else self._pinned(symbol(name, self.kind, self.owner, is_guessed=True, **traits))

    def _pinned(self, size: Poly) -> Poly:
        """Give a constructor argument a value, if it counts layers that differ from one to the next."""
        (name,) = symbols_of(size)
        if self.builds and name in self.path.trial.pins:
            usual = name.default if name.default and _LEAST_DEPTH <= name.default <= _MAX_DEPTH else _LEAST_DEPTH
            depth = max(usual + self.path.consult("depth"), 1)
            self.path.learn(self.frame, self.path.facts.with_equal(of_atom(name), depth), "branch")
            self.path.assumptions.append(f"{name.name} == {depth}")
        return size

    def _scalar(self, kind: str, name: str, default: Value) -> Value:
        key = f"{self.owner}:{name}"
        if kind == "int":
            known = default if type(default) is int else None
            if known is not None and known < 0:  # an axis, or a mark for "none"
                if not self.path.consult("fills_in"):
                    self.path.assumptions += [f"{name} == {known}"] * self.is_free
                    return known if self.is_free else opaque(least=None)
                known = None
            return self._pinned(symbol(name, self.kind, self.owner, least=0 if known == 0 else 1, default=known))
        if kind == "bool":
            return Flag(key, default=default is not False, selects=self.builds)
        if kind == "float":
            return Ratio(symbol(name, self.kind, self.owner, least=None, is_fraction=True), 1)
        if self.builds and self.cls and self.frame.function and self.frame.function.owner is not self.cls:
            return (
                declarations.plain(External("builtins.str")) if default is MISSING else default
            )  # It serves others too.
        chosen = self.path.choices.get(key, default)
        option = Option(chosen) if isinstance(chosen, str) else OpenOption()
        option.name, option.selects, option.default = key, self.builds, default if isinstance(default, str) else None
        comparisons.offer(self.frame, option, ())
        return option

    def _composite(self, hint: Hint, name: str, default: Value) -> Value:
        arguments = hint.arguments
        if hint.origin == "union":
            options = _members(hint)
            if self.is_free:
                values = tuple([attributes.chosen(self.frame, self._value(each, name, default)) for each in options])
                return Choice(f"{self.owner}:type of {name}", values, _spell_type(name, options), selects=self.builds)
            value = self._value(options[0], name) if len(options) == 2 and options[1] is None else UNKNOWN
            return value if value is UNKNOWN else Maybe(value)
        if hint.origin == "literal" and arguments and is_constant(arguments):
            if not self.is_free or len(arguments) == 1:
                return self.path.join.all(arguments)
            options = sorted(arguments, key=lambda option: option != default)
            return self._choice(name, options, list(map(repr, options)))
        if hint.origin == "tuple" and Ellipsis not in arguments:
            defaults = (
                default if type(default) is tuple and len(default) == len(arguments) else [MISSING] * len(arguments)
            )
            parts = [self._value(each, f"{name}[{at}]", defaults[at]) for at, each in enumerate(arguments)]
            return tuple([attributes.chosen(self.frame, part) for part in parts])
        if hint.origin in ("tuple", "list") and arguments:
            return (tuple if hint.origin == "tuple" else List)(self._items(arguments[0], name, default))
        if hint.origin == "dict" and hint.is_shaped:
            return Table({OTHER_KEYS: attributes.chosen(self.frame, self._value(arguments[-1], f"{name}[...]"))})
        if hint.origin == "type" and self.is_free and self.builds and arguments:
            return self._class(arguments[0], name)
        if hint.origin == "callable" and len(arguments) == 2 and is_shaped(arguments[1]):
            return Native(functools.partial(matching.call_declared, name, *arguments))
        if hint.origin == "dict" and self.builds and hints.builtin_name(arguments[0] if arguments else None) == "str":
            return self._guess(name)
        return Table({OTHER_KEYS: UNKNOWN}) if hint.origin == "dict" else UNKNOWN

    def _class(self, hint: Value, name: str) -> Value:
        """Return one of the user's own networks that `type[...]` admits, as for the blocks of a residual network."""
        options: Sequence[Value] = hint.arguments if isinstance(hint, Hint) and hint.origin == "union" else (hint,)
        for cls in options:
            is_users = isinstance(cls, Class) and not cls.is_library
            forward = classes.member(self.frame, cls, "forward") if is_users else None
            if not isinstance(forward, Function) or hints.signature(self.frame, forward).is_stub:
                return UNKNOWN
        return self._choice(name, options, [cls.name for cls in options])

    def _items(self, hint: Value, name: str, default: Value) -> list[Value]:
        has_default = is_sequence(default) and bool(default)
        if self.is_free and has_default:
            self.path.assumptions.append(f"{name} is its default")
            self.path.lengths.add(len(default))
            return list(default)
        if hints.builtin_name(hint) == "int":
            if self.kind == "opaque" or not (self.builds or self.is_free):
                return sequences.any_number_of(SOME_INT)
            if not self.builds and self.path.consult("any_length"):
                return [Run((SOME_INT,), symbol(f"len({name})", "given", self.owner))]
            length = max((len(default) if has_default else _LIST_LENGTH) + self.path.consult("depth"), 1)
            self.path.assumptions.append(f"len({name}) == {length}")
            self.path.lengths.add(length)
            return [self._scalar("int", f"{name}[{at}]", MISSING) for at in range(length)]
        numbers = hint.arguments if isinstance(hint, Hint) and hint.origin == "union" else (hint,)
        kinds = set(map(hints.builtin_name, numbers))
        item = SOME_FLOAT if kinds == {"float"} else SOME_NUMBER if kinds <= {"int", "float"} else UNKNOWN
        if isinstance(hint, Class):  # Each may have been built with sizes of its own.
            item = self.instance(hint, f"{name}[...]", kind="opaque")
        elif is_shaped(hint) or hints.is_tensor(hint):
            item = attributes.chosen(self.frame, self._value(hint, f"{name}[...]"))
        return [Run((item,), symbol(f"len({name})", "given", self.owner) if item is not UNKNOWN else opaque())]

    def instance(self, cls: Class, name: str, kind: Kind = "given") -> Value:
        """A config's fields are chosen as freely as the arguments beside it. Any other object was built to fit."""
        if (cls.is_network and cls.node is None) or cls in self.path.making or len(self.path.making) >= _MAX_NESTING:
            return UNKNOWN
        if cls.is_protocol:
            return Instance(cls, None)
        if cls.is_library and cls.name in _LAYER_SIZES and "opaque" not in (kind, self.kind):
            return self._layer(cls, name)
        if cls.choices is not None:
            members = [f"{cls.name}.{member}" for member in cls.choices]
            return self._choice(name, list(cls.choices.values()), members) if self.is_free and members else UNKNOWN

        is_config = classes.is_config(self.frame, cls) and self.is_free and kind == "given"
        kind = "field" if is_config else "opaque" if self.kind == "opaque" else kind
        owner = self._owner_of(cls, name, is_config)

        def make(path: Path) -> Value:
            return self._built(Frame(path, self.frame.module), cls, owner, kind, name)

        if is_config or self.path.making:
            instance = make(self.path)
        elif (instance := given.instance(self.frame, (cls, owner, kind, name), make)) is MISSING:
            losses.lose(self.frame, f"{losses.SPENT}: building a `{cls.name}` takes too many steps")
            instance = Instance(cls, None)
            instance.attributes[OTHER_KEYS] = UNKNOWN  # Its annotations still hold.
        if not isinstance(instance, Instance):
            return instance
        havoc.apply(self.frame, instance, is_argument=not is_config)
        return Table(attributes.read_all(self.frame, instance)) if cls.record == "dict" else instance

    def _built(self, frame: Frame, cls: Class, owner: str, kind: Kind, name: str) -> Value:
        path, is_config = frame.path, kind == "field"
        reported, root = len(path.failures), path.root
        path.spend(len(classes.fields(cls)) + 1)
        path.merging += not is_config
        path.quiet += 1
        path.making.append(cls)
        try:
            return build(frame, cls, owner, kind, f"{name}.", self)
        except RaisedError:
            if is_config:
                raise
            return UNKNOWN
        finally:
            path.making.pop()
            path.merging -= not is_config
            path.quiet -= 1
            path.root = root
            del path.failures[reported:]  # They are that class's own.

    def _owner_of(self, cls: Class, name: str, is_config: bool) -> str:
        """A constructor and its first config make one scope."""
        has_tensors = any(is_shaped(field.hint(self.frame)) for field in classes.fields(cls).values())
        is_first, self._has_config = not self._has_config, self._has_config or (is_config and not has_tensors)
        return self.owner if is_config and self.builds and is_first and not has_tensors else f"{self.owner}:{name}"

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
            for key, value in layer.attributes.items():
                if isinstance(value, Tensor):
                    layer.attributes[key] = Maybe(value) if key == "bias" else value
                elif key not in _LAYER_SIZES[cls.name]:
                    layer.attributes[key] = UNKNOWN
        return layer


def _is_callable(value: Value) -> bool:
    return isinstance(value, (Class, Function, Native, Partial)) or (type(value) is Instance and value.cls.is_network)


def _is_loose_config(hint: Value) -> bool:
    return isinstance(hint, External) and hint.name in _LOOSE_CONFIGS


def _spell_optional(name: str) -> Callable[..., str]:
    return lambda option, holds: f"{name} is {'' if (option == 0) == holds else 'not '}None"


def _distinctions(options: Sequence[Value]) -> dict[Value, frozenset[str]]:
    """Return the axes that tell each of a union's shapes from the others, if they do."""
    axes = {each: frozenset(axis.text for axis in each.axes) for each in options if isinstance(each, Shaped)}
    marks = {each: names - frozenset.intersection(*axes.values()) for each, names in axes.items()}
    return marks if len({*marks.values()}) == len(marks) > 1 else {}


def _members(union: Hint) -> list[Value]:
    return [each for each in union.arguments if each is not None] + [None] * (None in union.arguments)


def _spell_type(name: str, options: Sequence[Value]) -> Callable[..., str]:
    def spell(option: int, holds: bool) -> str:
        if options[-1] is None and (options[option] is None or len(options) == 2):
            return f"{name} is {'' if (options[option] is None) == holds else 'not '}None"
        return f"{name} {'takes' if holds else 'does not take'} option {option + 1} of its type"

    return spell


def build(
    frame: Frame,
    cls: Class,
    owner: str,
    kind: Kind = "field",
    prefix: str = "",
    holder: SymbolicArguments | None = None,
) -> Value:
    """Return an instance made from symbolic arguments. Its constructor runs as the path's root."""
    instance, initialiser = Instance(cls, None), classes.member(frame, cls, "__init__")
    if initialiser is UNKNOWN:
        return UNKNOWN
    if isinstance(initialiser, Function) and initialiser.module.is_library:
        instance.attributes[OTHER_KEYS] = UNKNOWN  # What the annotations of its `forward` promise still holds.
    elif isinstance(initialiser, Function):
        inner = _enter(frame, initialiser, is_near=not prefix)
        SymbolicArguments(inner, owner, kind, builds=True, prefix=prefix).fill(initialiser, instance)
        instance.arguments = {name: value for name, value in inner.variables.items() if value is not instance}
        functions.run(inner)
    elif cls.record or classes.is_config(frame, cls):
        _fill_record(frame, instance, owner, kind, prefix, holder)
    return instance


def _enter(frame: Frame, constructor: Function, *, is_near: bool) -> Frame:
    frame.path.root = inner = Frame(frame.path, constructor.module, constructor)
    inner.is_near, inner.node = is_near, constructor.node
    return inner


def _fill_record(
    frame: Frame, instance: Instance, owner: str, kind: Kind, prefix: str, holder: SymbolicArguments | None
) -> None:
    fields = classes.fields(instance.cls)
    defaults = {name: classes.field_default(frame, field) for name, field in fields.items()}
    annotations = {name: field.hint(frame) for name, field in fields.items() if classes.is_parameter(frame, field)}
    frame.variables = instance.attributes
    holds_data = any(map(is_shaped, annotations.values()))
    arguments = SymbolicArguments(frame, owner, kind, builds=not holds_data, prefix=prefix)
    arguments.cls = instance.cls
    arguments.axes.survey(annotations, None)
    if holder is not None and holds_data and arguments.is_free:
        arguments.axes.join_scope(holder.axes, prefix)
    arguments.fill_variables(annotations, defaults, lazy=True)
    for name, default in defaults.items():
        if name not in annotations and default is not MISSING:
            instance.attributes[name] = default
    after = classes.member(frame, instance.cls, "__post_init__")
    if isinstance(after, Function):
        inner = _enter(frame, after, is_near=not prefix)
        inner.variables.update({name: attributes.read(frame, instance, name) for name in after.positional[1:]})
        inner.variables.update(dict.fromkeys(after.positional[:1], instance))
        functions.run(inner)
