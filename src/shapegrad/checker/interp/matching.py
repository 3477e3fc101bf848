"""Holding values to annotations: arguments, results, variables and fields."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from shapegrad.checker.interp import classes, declarations, failures, hints, hooks, losses
from shapegrad.checker.interp.bindings import Bindings, names_in
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.interp.path import Frame
from shapegrad.checker.values import sequences
from shapegrad.checker.values.annotations import (
    ANY_ARRAY,
    AnyIterable,
    Category,
    Hint,
    Shaped,
    Signature,
    axes_in,
    is_shaped,
)
from shapegrad.checker.values.heap import Table
from shapegrad.checker.values.joins import flattened
from shapegrad.checker.values.kinds import (
    OURS,
    TORCH,
    UNKNOWN,
    Maybe,
    OneOf,
    Tensor,
    Value,
    is_guessed,
    is_sequence,
    is_size,
    is_unknown,
)
from shapegrad.checker.values.objects import Class, Instance
from shapegrad.checker.values.walking import in_dialect
from shapegrad.shapes import dtypes
from shapegrad.shapes.annotation import CATEGORIES, Axis, ShapeStringError, admits, dtype_of
from shapegrad.shapes.errors import DTypeError, RuleError, ShapeError
from shapegrad.shapes.spec import format_shape
from shapegrad.shapes.symbolic.equalities import Setting
from shapegrad.shapes.symbolic.sizes import Dim, is_vague
from shapegrad.shapes.symbolic.solver import Finding, SymbolicSolver


class Match:
    """One attempt to fit values to annotations. `is_result` says that the values were made here, not handed in."""

    def __init__(self, frame: Frame, bindings: Bindings, *, is_result: bool) -> None:
        self.frame = frame
        self.bindings = bindings
        self.is_result = is_result
        self.facts = frame.path.facts
        self.findings: list[tuple[Finding, Tensor]] = []
        self.failed = False
        self.unproved = ""
        self._widened: set[str] = set()
        """The names that only `*#name` has bound."""
        self._open: set[str] = set()
        """Those that a value of unknown shape may widen further."""
        self._fitted: list[tuple[Shaped, Tensor]] = []
        self._formulas: list[Callable[[], None]] = []
        self._stretches: list[Callable[[], None]] = []
        """These come last of all, since the items of a collection may bind their names."""

    def finish(self, reporter: Frame) -> bool:
        """Check the axes that are expressions, report the first error, and return whether there was none."""
        self._check_formulas()
        self._check_stretches()
        for name in self._widened & self._open:
            del self.bindings.groups[name]
        self.bindings.stretchy |= self._widened
        for finding, x in self.findings[-1:] if self.failed else self.findings:
            failures.report(reporter, finding, [x], callee=self.frame)
        if not self.failed:
            reporter.path.learn(reporter, self.facts)
            if self.unproved:
                losses.lose(reporter, self.unproved, is_new=False)
            for listener in hooks.ON_ANNOTATION if reporter.path.is_annotated and reporter.is_near else ():
                for hint, x in self._fitted:
                    listener(reporter, hint, x, self.bindings.sizes)
        return not self.failed

    def _lose(self, reason: str) -> None:
        self.unproved = self.unproved or reason

    def _check_formulas(self) -> None:
        while self._formulas:
            self._formulas.pop(0)()

    def _check_stretches(self) -> None:
        while self._stretches:
            self._stretches.pop(0)()

    def fit(self, hint: Value, value: Value, what: str) -> Value:
        """Return `value`, with whatever the annotation adds to it."""
        if not _is_known(value):
            self._open.update(axis.text for axis in axes_in(hint) if axis.variadic and axis.broadcastable)
        if is_shaped(hint) and (is_unknown(value) or is_guessed(value)):
            self._lose(f"the shape of {_subject(what)} is unknown")
            return declarations.promised(hint, self.bindings)
        if value is UNKNOWN and not isinstance(hint, Class):
            return declarations.promised(hint, self.bindings)
        if not is_shaped(hint):
            return value
        if isinstance(value, Maybe):
            fitted = self.fit(hint, value.value, what)
            return fitted if isinstance(fitted, Maybe) or fitted is UNKNOWN else Maybe(fitted)
        if isinstance(hint, Shaped):
            if type(value) is Tensor and value.shape is None and value.library == OURS and hint.library == TORCH:
                value = in_dialect(value)
            if self.is_result and (type(value) is not Tensor or not _is_of(hint.library, value.library)):
                self._lose(f"{_subject(what)} is not of the annotated type")
            return self._tensor(hint, value, what) if isinstance(value, Tensor) else value
        if hint.origin == "union":
            return self._union(hint, value, what)
        if hint.origin == "tuple" and Ellipsis not in hint.arguments:
            if isinstance(value, Instance) and value.cls.record == "tuple":
                self.fit(hint, classes.as_tuple(self.frame, value), what)
            if type(value) is not tuple:
                if self.is_result and not isinstance(value, Instance):
                    self._lose(f"{_subject(what)} is no tuple")
                return value
            if sequences.has_runs(value):
                value = tuple([sequences.item(self.facts, value, at) for at in range(len(hint.arguments))])
            if len(value) != len(hint.arguments):
                self._lose(f"{_subject(what)} has {len(value)} items, and not {len(hint.arguments)}")
                return value
            pairs = enumerate(zip(hint.arguments, value, strict=True))
            return tuple([self.fit(each, item, f"{what}[{at}]") for at, (each, item) in pairs])
        if hint.origin in ("tuple", "list") and is_sequence(value):
            self._each(hint.arguments[0], flattened(value), what)
        elif hint.origin == "dict" and isinstance(value, Table):
            self._each(hint.arguments[-1], list(value.values()), what)
        return value

    def _each(self, hint: Value, items: Sequence[Value], what: str) -> None:
        """A name that only a collection's items have may differ from one to the next. If it does not, it is bound."""

        def check() -> None:
            outer, bound = self.bindings, []
            for item in items:
                self.bindings = outer.copy()
                bound.append(self.bindings)
                pending, self._formulas, self._stretches = (self._formulas, self._stretches), [], []
                widened = set(self._widened)
                self.fit(hint, item, f"{what}[...]")
                self._check_formulas()
                self._check_stretches()
                (self._formulas, self._stretches), self._widened = pending, widened
            self.bindings = outer
            for name, size in bound[0].sizes.items() if bound else ():
                if all(name in each.sizes and self.facts.is_equal(each.sizes[name], size) for each in bound):
                    outer.sizes.setdefault(name, size)
            plain = {axis.text for axis in axes_in(hint) if axis.variadic and not axis.broadcastable}
            for name in plain & bound[0].groups.keys() if bound else ():
                if all(each.groups.get(name) == bound[0].groups[name] for each in bound):
                    outer.groups.setdefault(name, bound[0].groups[name])

        self._formulas.append(check)

    def _union(self, hint: Hint, value: Value, what: str) -> Value:
        options = [option for option in hint.arguments if _may_hold(option, value)]
        options.sort(
            key=lambda each: (not is_shaped(each), getattr(each, "library", 0) != getattr(value, "library", 0))
        )
        if len(options) == 1:
            return self.fit(options[0], value, what)
        for option in options:
            trial = Match(self.frame, self.bindings.copy(), is_result=self.is_result)
            trial.fit(option, value, what)
            trial._check_formulas()
            trial._check_stretches()
            if not trial.failed and not trial.findings:
                if trial.facts is self.facts or option is options[-1]:
                    return self.fit(option, value, what) if isinstance(option, Shaped) and _is_known(value) else value
                self._lose(f"{_subject(what)} may fit more than one of its annotation's options")
                return value
        return self.fit(options[0], value, what) if options else value

    def _tensor(self, hint: Shaped, x: Tensor, what: str) -> Tensor:
        dtype = dtype_of(hint.category.members) if x.dtype == dtypes.UNKNOWN or self.failed else x.dtype
        if not admits(hint.category.members, x.dtype):
            self._fail(Finding(DTypeError(f"{what} has dtype {x.dtype}, expected {hint.category.name}")), x)
            dtype = dtypes.UNKNOWN  # Either may be the wrong one, so neither may cause a second error.
        if x.shape is None or self.failed:
            if not (len(hint.axes) == 1 and hint.axes[0].variadic and hint.axes[0].kind == "anonymous"):
                self._lose(f"the shape of {_subject(what)} is unknown")
            return Tensor(self.bindings.shape_of(hint.axes), dtype, x.origin, x.library)

        def complaint(detail: str, advice: str = "") -> ShapeError:
            actual, expected = format_shape(x.shape or ()), self.bindings.spell(hint.axes)
            return ShapeError(f'{what} has shape {actual}, expected {expected} for "{hint.text}"', detail, advice)

        pairs = self._align(hint.axes, x, complaint)
        for axis, size in pairs:  # Names come first, so that a message can spell them all.
            if isinstance(axis, Axis) and axis.kind == "named" and not axis.broadcastable:
                self.bindings.sizes.setdefault(axis.text, size)
        shape = tuple([self._axis(axis, at, size, x, complaint) for at, (axis, size) in enumerate(pairs)])
        if self.failed:
            return Tensor(self.bindings.shape_of(hint.axes), dtype, x.origin, x.library)
        self._fitted.append((hint, x))
        return x if shape == x.shape and dtype == x.dtype else Tensor(shape, dtype, x.origin, x.library)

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
        if axis.kind == "named" and axis.broadcastable:
            self._stretches.append(lambda: self._stretch(axis.text, middle, x, complaint))
        elif axis.kind == "named":
            group = self.bindings.groups.setdefault(axis.text, middle)
            if len(group) != spare:
                self._fail(
                    Finding(complaint(f"*{axis.text} is {format_shape(middle)}, but was {format_shape(group)}")), x
                )
                return []
        return list(zip([*axes[:start], *group, *axes[start + 1 :]], shape, strict=True))

    def _stretch(self, name: str, sizes: tuple[Dim, ...], x: Tensor, complaint: Callable[..., ShapeError]) -> None:
        """Hold `*#name` to what a plain `*name` has, or else to the other `*#name`, which it may widen."""
        is_bound = name in self.bindings.groups and name not in self._widened
        group = list(self.bindings.groups.get(name, ()))
        if is_bound and len(sizes) > len(group):
            return self._fail(
                Finding(complaint(f"*#{name} is {format_shape(sizes)}, but *{name} is {format_shape(group)}")), x
            )
        group[:0] = sizes[: max(len(sizes) - len(group), 0)]
        for at in range(-len(sizes), 0):
            if not is_bound and self.facts.is_equal(group[at], 1):
                group[at] = sizes[at]
            elif not self.facts.is_equal(sizes[at], 1):
                self._equate(sizes[at], group[at], "", len(sizes) + at, x, complaint)
        if not is_bound:
            self._widened.add(name)
            self.bindings.groups[name] = tuple(group)
        return None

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
                elif self.is_result or not names_in(axis):
                    self._lose(f"the size of `{axis.text}` is unknown")

            self._formulas.append(check)
        return size

    def _equate(
        self, size: Dim, wanted: Dim, name: str, at: int, x: Tensor, complaint: Callable[..., ShapeError]
    ) -> Dim:
        if self.failed or self.facts.is_equal(size, wanted):
            return size

        def setting() -> Setting:
            found = failures.setting(self.frame, [x])
            found = found._replace(lengths=()) if name.isdigit() else found  # No list gave that number.
            if self.is_result:  # A size that the annotation spells out is a promise, and not the instance's.
                return found._replace(in_layer=self.frame.instance() is not None and not name.isdigit())
            return found._replace(in_layer=found.in_layer or self.frame.instance() is not None)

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
        if solver.unproved:
            self._lose(f"in an annotation, {solver.unproved}")
        return wanted if is_vague(size) and not is_vague(wanted) else size

    def _fail(self, finding: Finding, x: Tensor) -> None:
        if not self.failed:
            self.findings.append((finding, x))
        self.failed = True


def _is_of(declared: str, actual: str) -> bool:
    return declared in (ANY_ARRAY, actual) or (declared, actual) == (OURS, TORCH)


def _subject(what: str) -> str:
    """Turn `f: x` into "`x` of `f`"."""
    owner, _, name = what.rpartition(": ")
    name = name if name.startswith("the ") else f"`{name}`"
    return f"{name} of `{owner}`" if owner else name


def _may_hold(hint: Value, value: Value) -> bool:
    if hint is UNKNOWN or (type(hint) is AnyIterable and isinstance(value, Tensor)):
        return True
    if isinstance(hint, Shaped) or hints.is_tensor(hint):
        return isinstance(value, Tensor)
    if isinstance(hint, Hint):
        return isinstance(value, Table) if hint.origin == "dict" else is_sequence(value)
    return False


def match_arguments(callee: Frame, signature: Signature) -> bool:
    """Bind the signature's names, and return whether the arguments fit."""
    assert callee.function is not None and callee.caller is not None
    callee.bindings = Bindings.of_arguments(callee)
    match, variables = Match(callee, callee.bindings, is_result=False), callee.variables
    name = _title(callee)
    # Unknown arguments come last, so that they take their sizes from the others.
    for parameter in sorted(signature.parameters, key=lambda each: not _is_known(variables[each])):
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
    match.bindings.label = declarations.label_of_call(frame, name)
    return declarations.promised(result, match.bindings) if match.finish(frame) else UNKNOWN


def _title(frame: Frame) -> str:
    instance, name = frame.instance(), frame.function.name if frame.function else ""
    return f"{instance.cls.name}.{name}" if instance else name


def _is_known(value: Value) -> bool:
    return not is_unknown(value) and not (isinstance(value, Tensor) and value.shape is None)


def match_result(frame: Frame, signature: Signature, value: Value) -> Value:
    bindings = frame.bindings.copy() if frame.bindings else Bindings(frame)
    if frame.is_library and _is_known(value):
        return value
    if value is UNKNOWN and isinstance(signature.result, Class) and frame.caller is not None:
        return promised_result(frame, signature)
    match = Match(frame, bindings, is_result=True)
    value = match.fit(signature.result, value, f"{_title(frame)}: the result")
    return value if match.finish(frame) else failed_result(signature)


def match_yielded(frame: Frame, value: Value) -> None:
    """Hold a generator's item to its annotation. No guard does, so its names are taken to be the item's alone."""
    hint = frame.function.signature.result if frame.function and frame.function.signature else None
    if isinstance(hint, Hint) and hint.is_shaped and hint.origin == "list":
        match = Match(frame, Bindings(Frame(frame.path, frame.module)), is_result=True)
        match.fit(hint.arguments[0], value, f"{_title(frame)}: the item")
        match.finish(frame)


def by_annotations(callee: Frame, loss: Loss) -> Value:
    """Return the result of a call without reading the callee, which is unchecked for this `loss`."""
    assert callee.caller is not None and callee.function is not None and callee.function.signature is not None
    if not match_arguments(callee, callee.function.signature):
        return failed_result(callee.function.signature)
    losses.lose(callee.caller, loss.reason, loss.place or losses.place_of(callee, loss.node))
    declarations.forget_changes(callee)
    return promised_result(callee, callee.function.signature)


def trust_parameters(callee: Frame, signature: Signature) -> None:
    """Give each unknown argument its declared type."""
    for name, hint in signature.parameters.items():
        if callee.variables[name] is UNKNOWN:
            instance = callee.instance()
            label = declarations.label_of_call(callee.caller or callee, name)
            hint = hints.specialised(hint, instance.cls if instance else None)
            callee.variables[name] = declarations.promised(
                hint, Bindings(callee, label if isinstance(hint, Class) else "")
            )


def promised_result(callee: Frame, signature: Signature) -> Value:
    bindings, instance = callee.bindings.copy() if callee.bindings else Bindings(callee), callee.instance()
    if callee.caller is not None and callee.function is not None and not callee.is_library:
        is_trusted = signature.is_stub or isinstance(signature.result, Class)
        bindings.label = declarations.label_of_call(callee.caller, callee.function.name) if is_trusted else ""
        for value in callee.variables.values():
            if isinstance(value, Instance) and value is not instance:
                bindings.sizes = {**declarations.axes_of_record(callee, value), **bindings.sizes}
    return declarations.promised(hints.specialised(signature.result, instance.cls if instance else None), bindings)


def failed_result(signature: Signature) -> Value:
    """Return what to go on with after an error, so that it causes no others."""
    return Tensor(None) if isinstance(signature.result, Shaped) or hints.is_tensor(signature.result) else UNKNOWN


def declare(frame: Frame, hint: Value, value: Value, what: str, *, remember: bool = True) -> Value:
    """Hold a value to an annotation inside a function, whose names it shares and adds to."""
    bindings = frame.bindings.copy() if frame.bindings else Bindings(frame)
    if not is_shaped(hint):
        bindings.label = declarations.label_of_call(frame, what) if isinstance(hint, Class) else ""
        return declarations.promised(hint, bindings) if is_unknown(value) and not isinstance(value, OneOf) else value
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
        hint = Shaped(Category("Shaped", CATEGORIES["Shaped"]), text)
    except ShapeStringError as error:
        failures.report(frame, Finding(ShapeError(f"malformed shape string: {error}")))
        return x
    return declare(frame, hint, x, "assert_shape: the tensor", remember=frame.bindings is not None)


def cast(frame: Frame, hint: Value, value: Value) -> Value:
    """`typing.cast` overrules what is known."""
    if is_shaped(hint):
        losses.lose(frame, "{} overrules what is known")
    if is_shaped(hint) or value is UNKNOWN:
        return declarations.promised(hint, frame.bindings.copy() if frame.bindings else Bindings(frame))
    return value


def match_fields(frame: Frame, instance: Instance) -> None:
    """The fields of one record share their names."""
    match = Match(frame, declarations.field_bindings(frame, instance), is_result=False)
    for name, field in classes.fields(instance.cls).items():
        if name in instance.attributes:
            what = f"{instance.cls.name}: {name}"
            instance.attributes[name] = match.fit(field.hint(frame), instance.attributes[name], what)
    match.finish(frame)


def assign_attribute(frame: Frame, instance: Instance, name: str, value: Value) -> Value:
    field = classes.fields(instance.cls).get(name)
    if field is None:
        return value
    if value is UNKNOWN and not is_shaped(field.hint(frame)):
        return declarations.attribute(frame, instance, name)
    match = Match(frame, declarations.field_bindings(frame, instance), is_result=True)
    value = match.fit(field.hint(frame), value, f"{instance.cls.name}: {name}")
    match.finish(frame)
    return value
