"""Holding values to annotations: arguments, results, variables and fields."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapegrad.checker import failures
from shapegrad.checker.path import Frame
from shapegrad.checker.python import classes
from shapegrad.checker.typed import hints
from shapegrad.checker.typed.bindings import Bindings
from shapegrad.checker.typed.hints import Hint, Shaped, Signature
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Table
from shapegrad.checker.values.joins import blurred, flattened
from shapegrad.checker.values.kinds import (
    MISSING,
    OTHER_KEYS,
    SOME_BOOL,
    SOME_FLOAT,
    SOME_STR,
    UNKNOWN,
    Maybe,
    Tensor,
    Value,
    is_guessed,
    is_sequence,
    is_size,
)
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes import dtypes
from shapegrad.shapes.annotation import Axis, ShapeStringError, admits, dtype_of
from shapegrad.shapes.errors import DTypeError, RuleError, ShapeError
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.equalities import Setting
from shapegrad.shapes.symbolic.sizes import Dim, Poly, is_vague, opaque, tick
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver

_MAX_CALLS_DEEP = 6
"""Past so many nested calls of annotated functions, a callee is taken at its word."""


class Match:
    """One attempt to fit values to annotations. `is_result` says that the values were made here, not handed in."""

    def __init__(self, frame: Frame, bindings: Bindings, *, is_result: bool) -> None:
        self.frame = frame
        self.bindings = bindings
        self.is_result = is_result
        self.facts = frame.path.facts
        self.findings: list[tuple[Finding, Tensor]] = []
        self.failed = False
        self._formulas: list[Callable[[], None]] = []

    def finish(self, reporter: Frame) -> bool:
        """Check the axes that are expressions, report the first error, and return whether there was none."""
        self._check_formulas()
        for finding, x in self.findings[-1:] if self.failed else self.findings:
            failures.report(reporter, finding, [x], callee=self.frame)
        if not self.failed:
            self.frame.path.facts = self.facts
        return not self.failed

    def _check_formulas(self) -> None:
        while self._formulas:
            self._formulas.pop(0)()

    def fit(self, hint: Value, value: Value, what: str) -> Value:
        """Return `value`, with whatever the annotation adds to it."""
        if value is UNKNOWN or is_guessed(value):
            return value if value is not UNKNOWN and not hints.is_shaped(hint) else promised(hint, self.bindings)
        if not hints.is_shaped(hint):
            return value
        if isinstance(value, Maybe):
            fitted = self.fit(hint, value.value, what)
            return fitted if isinstance(fitted, Maybe) or fitted is UNKNOWN else Maybe(fitted)
        if isinstance(hint, Shaped):
            return self._tensor(hint, value, what) if isinstance(value, Tensor) else value
        if hint.origin == "union":
            return self._union(hint, value, what)
        if hint.origin == "tuple" and Ellipsis not in hint.arguments:
            if type(value) is not tuple:
                return value
            if sequences.has_runs(value):
                value = tuple([sequences.item(self.facts, value, at) for at in range(len(hint.arguments))])
            if len(value) != len(hint.arguments):
                return value
            pairs = enumerate(zip(hint.arguments, value, strict=True))
            return tuple([self.fit(each, item, f"{what}[{at}]") for at, (each, item) in pairs])
        if hint.origin in ("tuple", "list") and is_sequence(value):
            self._each(hint.arguments[0], flattened(value), what)
        elif hint.origin == "dict" and isinstance(value, Table):
            self._each(hint.arguments[-1], list(value.values()), what)
        return value

    def _each(self, hint: Value, items: Sequence[Value], what: str) -> None:
        """A name that only the items of a collection have may differ from one to the next."""

        def check() -> None:
            outer = self.bindings
            for item in items:
                self.bindings = outer.copy()
                pending, self._formulas = self._formulas, []
                self.fit(hint, item, f"{what}[...]")
                self._check_formulas()
                self._formulas = pending
            self.bindings = outer

        self._formulas.append(check)

    def _union(self, hint: Hint, value: Value, what: str) -> Value:
        options = [option for option in hint.arguments if _may_hold(option, value)]
        if len(options) == 1:
            return self.fit(options[0], value, what)
        for option in options:
            trial = Match(self.frame, self.bindings.copy(), is_result=self.is_result)
            trial.fit(option, value, what)
            trial._check_formulas()
            if not trial.failed:
                return value
        return self.fit(options[0], value, what) if options else value

    def _tensor(self, hint: Shaped, x: Tensor, what: str) -> Tensor:
        if not admits(hint.category, x.dtype):
            self._fail(Finding(DTypeError(f"{what} has dtype {x.dtype}, expected {hint.category}")), x)
        dtype = dtype_of(hint.category) if x.dtype == dtypes.UNKNOWN or self.failed else x.dtype
        if x.shape is None or self.failed:
            return Tensor(self.bindings.shape_of(hint.axes), dtype, x.origin)

        def complaint(detail: str, advice: str = "") -> ShapeError:
            actual, expected = format_shape(x.shape or ()), self.bindings.spell(hint.axes)
            return ShapeError(f'{what} has shape {actual}, expected {expected} for "{hint.text}"', detail, advice)

        pairs = self._align(hint.axes, x, complaint)
        for axis, size in pairs:  # Names come first, so that a message can spell them all.
            if isinstance(axis, Axis) and axis.kind == "named" and not axis.broadcastable:
                self.bindings.sizes.setdefault(axis.text, size)
        shape = tuple([self._axis(axis, at, size, x, complaint) for at, (axis, size) in enumerate(pairs)])
        if self.failed:
            return Tensor(self.bindings.shape_of(hint.axes), dtype, x.origin)
        return x if shape == x.shape and dtype == x.dtype else Tensor(shape, dtype, x.origin)

    def _align(
        self, axes: Sequence[Axis], x: Tensor, complaint: Callable[..., ShapeError]
    ) -> list[tuple[Axis | Dim | None, Dim]]:
        """Pair each size with its axis, or under a variadic one with the size that it must have, if any."""
        shape = x.shape or ()
        start = next((at for at, axis in enumerate(axes) if axis.variadic), None)
        spare = len(shape) - len(axes) + 1
        if len(shape) != len(axes) if start is None else spare < 0:
            wanted = len(axes) if start is None else f"at least {len(axes) - 1}"
            self._fail(
                Finding(complaint(f"it has {len(shape)} {'axis' if len(shape) == 1 else 'axes'} instead of {wanted}")),
                x,
            )
            return []
        if start is None:
            return list(zip(axes, shape, strict=True))
        axis, middle = axes[start], shape[start : start + spare]
        group: Sequence[Dim | None] = [None] * spare
        if axis.kind == "named" and not axis.broadcastable:
            group = self.bindings.groups.setdefault(axis.text, middle)
            if len(group) != spare:
                self._fail(
                    Finding(complaint(f"*{axis.text} is {format_shape(middle)}, but was {format_shape(group)}")), x
                )
                return []
        return list(zip([*axes[:start], *group, *axes[start + 1 :]], shape, strict=True))

    def _axis(
        self, axis: Axis | Dim | None, at: int, size: Dim, x: Tensor, complaint: Callable[..., ShapeError]
    ) -> Dim:
        if not isinstance(axis, Axis):
            return size if axis is None else self._equate(size, axis, "", at, x, complaint)
        if axis.broadcastable and (self.facts.is_equal(size, 1) or is_vague(size)):
            return size
        wanted = self.bindings.size_of(axis)
        if wanted is not None:
            common = self._equate(size, wanted, axis.text, at, x, complaint)
            if axis.kind == "named":
                self.bindings.sizes[axis.text] = common if is_vague(wanted) else wanted
            return common
        if axis.kind == "named":
            self.bindings.sizes[axis.text] = size
        elif axis.kind == "symbolic":  # A later argument may bind its names.

            def check() -> None:
                if (wanted := self.bindings.size_of(axis)) is not None:
                    self._equate(size, wanted, axis.text, at, x, complaint)

            self._formulas.append(check)
        return size

    def _equate(
        self, size: Dim, wanted: Dim, name: str, at: int, x: Tensor, complaint: Callable[..., ShapeError]
    ) -> Dim:
        if self.failed or self.facts.is_equal(size, wanted):
            return size

        def setting() -> Setting:
            found = failures.setting(self.frame, [x])
            if self.is_result:  # A size that the annotation spells out is a promise, and not the instance's.
                return found._replace(in_layer=False, in_method=found.in_method and isinstance(wanted, Poly))
            return found._replace(in_layer=found.in_layer or failures.instance_of(self.frame) is not None)

        def detail() -> str:
            label = name[1:-1] if name.startswith("{") and name.find("}") == len(name) - 1 else name
            return f"axis {at} is {size}, " + (
                f"not {wanted}" if label in ("", str(wanted)) else f"but {label} is {wanted}"
            )

        solver = SymbolicSolver(self.facts, setting)
        try:
            solver.equate(size, wanted, lambda advice: complaint(detail(), advice))
        except RuleError:
            self.failed = True
        self.findings += [(finding, x) for finding in solver.findings]
        self.facts = solver.facts
        return wanted if is_vague(size) and not is_vague(wanted) else size

    def _fail(self, finding: Finding, x: Tensor) -> None:
        if not self.failed:
            self.findings.append((finding, x))
        self.failed = True


def _may_hold(hint: Value, value: Value) -> bool:
    if hint is UNKNOWN:
        return True
    if isinstance(hint, Shaped) or hints.is_tensor(hint):
        return isinstance(value, Tensor)
    if isinstance(hint, Hint):
        return isinstance(value, Table) if hint.origin == "dict" else is_sequence(value)
    return False


def promised(hint: Value, bindings: Bindings) -> Value:
    """Return what an annotation alone tells of a value."""
    if isinstance(hint, Shaped):
        return Tensor(bindings.shape_of(hint.axes), dtype_of(hint.category))
    if hints.is_tensor(hint):
        return Tensor(None)
    if not isinstance(hint, Hint):
        name = hints.builtin_name(hint)
        return opaque(least=None) if name == "int" else _SOME.get(name, UNKNOWN)
    if hint.origin == "union":
        options = [promised(option, bindings.copy()) for option in hint.arguments if option is not None]
        value = bindings.scope.path.join.all(options)
        return Maybe(value) if None in hint.arguments and value is not UNKNOWN else value
    if hint.origin == "tuple" and Ellipsis not in hint.arguments:
        return tuple([promised(each, bindings) for each in hint.arguments])
    if not hint.is_shaped or hint.origin not in ("tuple", "list", "dict"):
        return UNKNOWN
    since = tick()
    item = blurred(promised(hint.arguments[-1 if hint.origin == "dict" else 0], bindings.copy()), since)
    if hint.origin == "dict":
        return Table({OTHER_KEYS: item})
    return (tuple if hint.origin == "tuple" else List)(sequences.any_number_of(item))


_SOME = {"bool": SOME_BOOL, "float": SOME_FLOAT, "str": SOME_STR}


def match_arguments(callee: Frame, signature: Signature) -> bool:
    """Bind the signature's names, and return whether the arguments fit."""
    assert callee.function is not None and callee.caller is not None
    callee.bindings = Bindings.of_arguments(callee)
    match, variables = Match(callee, callee.bindings, is_result=False), callee.variables
    name = _title(callee)
    # Unknown arguments come last, so that they take their sizes from the others.
    for parameter in sorted(signature.parameters, key=lambda each: _is_unknown(variables[each])):
        hint = signature.parameters[parameter]
        variables[parameter] = match.fit(hint, variables[parameter], f"{name}: {parameter}")
    return match.finish(callee.caller)


def call_declared(name: str, parameters: Value, result: Value, frame: Frame, /, *arguments: Value) -> Value:
    """Call a parameter that is annotated as a `Callable`. Its names are its own at each call."""
    match = Match(frame, Bindings(frame), is_result=False)
    for position, (hint, value) in enumerate(
        zip(parameters if is_sequence(parameters) else (), arguments, strict=False)
    ):
        match.fit(hint, value, f"{name}: argument {position + 1}")
    return promised(result, match.bindings) if match.finish(frame) else UNKNOWN


def _title(frame: Frame) -> str:
    instance, name = failures.instance_of(frame), frame.function.name if frame.function else ""
    return f"{instance.cls.name}.{name}" if instance else name


def _is_unknown(value: Value) -> bool:
    return value is UNKNOWN or (isinstance(value, Tensor) and value.shape is None)


def match_result(frame: Frame, signature: Signature, value: Value) -> Value:
    bindings = frame.bindings.copy() if frame.bindings else Bindings(frame)
    if frame.module.is_library and not _is_unknown(value):
        return value
    match = Match(frame, bindings, is_result=True)
    value = match.fit(signature.result, value, f"{_title(frame)}: the result")
    return value if match.finish(frame) else promised_result(frame, signature)


def match_yielded(frame: Frame, value: Value) -> None:
    """Hold a generator's item to its annotation. No guard does, so its names are taken to be the item's alone."""
    hint = frame.function.signature.result if frame.function and frame.function.signature else None
    if isinstance(hint, Hint) and hint.is_shaped and hint.origin == "list":
        match = Match(frame, Bindings(Frame(frame.path, frame.module)), is_result=True)
        match.fit(hint.arguments[0], value, f"{_title(frame)}: the item")
        match.finish(frame)


def is_summarised(callee: Frame, signature: Signature) -> bool:
    """Tell whether a call goes by the annotations alone, which keeps the work linear in the size of the code."""
    if callee.module.is_library or not hints.is_shaped(signature.result):
        return False
    return sum(each.bindings is not None for each in callee.stack()) > _MAX_CALLS_DEEP or callee.path.is_running_low()


def promised_result(callee: Frame, signature: Signature) -> Value:
    return promised(signature.result, callee.bindings.copy() if callee.bindings else Bindings(callee))


def failed_result(signature: Signature) -> Value:
    """Return what to go on with after an error, so that it causes no others."""
    return Tensor(None) if isinstance(signature.result, Shaped) or hints.is_tensor(signature.result) else UNKNOWN


def declare(frame: Frame, hint: Value, value: Value, what: str, *, remember: bool = True) -> Value:
    """Hold a value to an annotation inside a function, whose names it shares and adds to."""
    bindings = frame.bindings.copy() if frame.bindings else Bindings(frame)
    if not hints.is_shaped(hint):
        return promised(hint, bindings) if value is UNKNOWN else value
    bindings.scope = frame
    # The names live among the variables, so that branches and loops treat them alike. A loop binds its own afresh.
    place = id(frame.node)
    for key, size in frame.variables.items():
        if type(key) is tuple and key[0] != place and is_size(size):
            bindings.sizes.setdefault(key[1], size)
    earlier = set(bindings.sizes)
    match = Match(frame, bindings, is_result=True)
    value = match.fit(hint, value, what)
    if match.finish(frame) and remember and frame.function is not None:
        for name in bindings.sizes.keys() - earlier:
            frame.path.heap.store(frame.variables, (place, name), bindings.sizes[name])
    return value


def assert_shape(frame: Frame, x: Value, text: str) -> Value:
    try:
        hint = Shaped("Shaped", text)
    except ShapeStringError as error:
        failures.report(frame, Finding(ShapeError(f"malformed shape string: {error}")))
        return x
    return declare(frame, hint, x, "assert_shape: the tensor", remember=frame.bindings is not None)


def cast(frame: Frame, hint: Value, value: Value) -> Value:
    """`typing.cast` overrules what is known."""
    if hints.is_shaped(hint) or value is UNKNOWN:
        return promised(hint, frame.bindings.copy() if frame.bindings else Bindings(frame))
    return value


def _field_bindings(frame: Frame, instance: Instance) -> Bindings:
    scope = Frame(frame.path, frame.module)
    scope.variables.update(instance.attributes, self=instance)
    return Bindings(scope)


def match_fields(frame: Frame, instance: Instance) -> None:
    """The fields of one record share their names."""
    match = Match(frame, _field_bindings(frame, instance), is_result=False)
    for name, field in classes.fields(instance.cls).items():
        if name in instance.attributes:
            what = f"{instance.cls.name}: {name}"
            instance.attributes[name] = match.fit(field.hint(frame), instance.attributes[name], what)
    match.finish(frame)


def assign_attribute(frame: Frame, instance: Instance, name: str, value: Value) -> Value:
    field = classes.fields(instance.cls).get(name)
    if field is None:
        return value
    match = Match(frame, _field_bindings(frame, instance), is_result=True)
    value = match.fit(field.hint(frame), value, f"{instance.cls.name}: {name}")
    match.finish(frame)
    return value


def declared_attribute(frame: Frame, instance: Instance, name: str) -> Value:
    """Return what the class's annotation tells of an attribute that was not seen to be set, or `MISSING`."""
    field = classes.fields(instance.cls).get(name)
    return MISSING if field is None else promised(field.hint(frame), _field_bindings(frame, instance))
