"""One path through a root: its arguments, its body, and what that leaves for the verdict and the contract."""

from __future__ import annotations

import ast
import builtins
import contextlib
from collections.abc import Callable, Sequence, Set

from shapegrad.checker.contracts import arguments, construction, havoc, roots
from shapegrad.checker.contracts.construction import Build
from shapegrad.checker.contracts.roots import Root
from shapegrad.checker.contracts.substitution import MismatchError, Substitution
from shapegrad.checker.contracts.summary import Summary
from shapegrad.checker.contracts.unification import Unification
from shapegrad.checker.interp import (
    attributes,
    expressions,
    failures,
    functions,
    hints,
    hooks,
    losses,
    names,
    statements,
    stubs,
)
from shapegrad.checker.interp.failures import Failure
from shapegrad.checker.interp.losses import Loss
from shapegrad.checker.interp.path import Condition, Frame, GivenUpError, Path, RaisedError
from shapegrad.checker.values.heap import Snapshot, Table
from shapegrad.checker.values.kinds import MISSING, Choice, Tensor, Unknown, Value
from shapegrad.checker.values.objects import Class, External, Function, Instance
from shapegrad.checker.values.walking import deep_copy, reachable
from shapegrad.shapes.errors import ShapeError
from shapegrad.shapes.symbolic.sizes import Poly, Symbol, as_atom, in_names, is_vague, symbols_of, tick
from shapegrad.shapes.symbolic.solver import Finding
from shapegrad.shapes.symbolic.spelling import sides_of


class Outcome:
    """What one path came to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.decisions = path.decisions
        self.is_complete = False
        """False if the path raises, which rules its choices out."""
        self.is_repeat = False
        """Whether it only stands for another, whose instance differs in nothing that the method reads."""
        self.changes_state = False
        self.build: Build | None = None
        self.receiver: Value = None
        self.result: Value = None
        self.summary: Summary | None = None
        self.nested: list[tuple[Root, Loss | None, list[Condition]]] = []
        """The annotated functions that it defines, each with what was lost and required in it."""

    @property
    def errors(self) -> list[Failure]:
        """The failures that are no lints."""
        return [each for each in self.path.failures if each.is_error]

    @property
    def passes(self) -> bool:
        return self.is_complete and not self.errors


def run(path: Path, root: Root, built: Callable[[Path, Class], Build], earlier: Sequence[Outcome]) -> Outcome:
    """Run one path through a root. `built` gives the instance for a path's choices."""
    outcome = Outcome(path)
    with contextlib.suppress(RaisedError, GivenUpError):
        if root.function is not None:
            return _run_function(outcome, root, root.function, built, earlier)
        if root.cls is not None:
            return _run_constructor(built(path, root.cls))
        _run_top_level(outcome, root)
        outcome.is_complete = True
    return outcome


def _run_top_level(outcome: Outcome, root: Root) -> None:
    path = outcome.path
    frame = Frame(path, root.module)
    if root.call is not None:
        scope = frame.parent = Frame(path, root.module)
        ours = names.module_named(frame, "shapegrad")
        local = {node.id for node in ast.walk(root.call) if isinstance(node, ast.Name) and type(node.ctx) is ast.Store}
        local |= {node.arg for node in ast.walk(root.call) if isinstance(node, ast.arg)}
        for node in ast.walk(root.call):  # The expression may use our names, though the file does not import them.
            if isinstance(node, ast.Name) and node.id not in local and _is_unbound(frame, node.id):
                value = ours if node.id in ("sg", "shapegrad") else attributes.read(frame, ours, node.id)
                scope.variables[node.id], frame.node = value, node
                if isinstance(value, External) and value.name not in stubs.CALLS:
                    failures.report(frame, Finding(ShapeError(f"`{node.id}` is not defined in this file")))
        outcome.result = expressions.evaluate(frame, root.call)
    else:
        path.root, frame.is_observed = frame, True
        frame.variables["__name__"] = "__main__"
        with contextlib.suppress(RaisedError):
            statements.execute(frame, root.module.tree.body)
    _finish(frame, outcome.result)


def _is_unbound(frame: Frame, name: str) -> bool:
    return names.module_member(frame.path, frame.module, name) is MISSING and not hasattr(builtins, name)


def _finish(frame: Frame, result: Value) -> None:
    construction.check_requirements(frame)
    for listener in hooks.ON_RESULT if frame.path.is_annotated else ():
        listener(frame, result)


def _run_constructor(build: Build) -> Outcome:
    outcome, path, instance = Outcome(build.path), build.path, build.instance
    outcome.is_complete = instance is not None
    if isinstance(instance, Instance) and path.root is not None and path.root.function is not None:
        frame = path.root
        _finish(frame, None)
        if instance.arguments is not None and frame.function is not None and frame.function.positional:
            blank = Instance(instance.cls, None)
            parameters = {frame.function.positional[0]: blank, **instance.arguments}
            effects = [(blank, name, value) for name, value in instance.attributes.items()]
            if not any(each is instance for each in reachable(instance.attributes.values())):
                outcome.summary = _summary(path, parameters, None, effects, build.since)
        _run_nested(outcome, frame)
    return outcome


def _run_function(
    outcome: Outcome, root: Root, function: Function, built: Callable[[Path, Class], Build], earlier: Sequence[Outcome]
) -> Outcome:
    path = outcome.path
    frame = Frame(path, root.module, function)
    frame.node, receiver = function.node, MISSING
    if root.cls is not None and (receiver := class_receiver(function, root.cls)) is None:
        outcome.build = build = built(path, root.cls)
        construction.adopt(path, build)
        if repeat := _repeat(frame, build, earlier):
            return repeat
        receiver = outcome.receiver = deep_copy(build.aged)
    path.root, path.mode_is_free = frame, root.cls is not None
    fill(frame, function, receiver)
    parameters, before, since = dict(frame.variables), path.heap.snapshot(), tick()
    outcome.result = functions.run(frame)
    outcome.is_complete = True
    _finish(frame, outcome.result)
    effects = _effects(frame, parameters, before)
    outcome.changes_state = effects != []
    _run_nested(outcome, frame)
    path.heap.restore(before)
    if effects is not None and not outcome.nested:
        outcome.summary = _summary(path, parameters, outcome.result, effects, since)
    return outcome


def fill(frame: Frame, function: Function, receiver: Value) -> None:
    # Without shape strings, a function makes no claim to work for every flag, so those are unknown.
    kind = "field" if hints.signature(frame, function).is_shaped else "given"
    symbolic = arguments.SymbolicArguments(frame, f"{function.name}()", kind, builds=False)  # type: ignore[arg-type]
    symbolic.fill(function, receiver)


def class_receiver(method: Function, cls: Class) -> Value:
    """Return the first argument of a method that takes no instance: its class, or `MISSING`. Otherwise, None."""
    decorators = {each.id for each in getattr(method.node, "decorator_list", ()) if isinstance(each, ast.Name)}
    if "staticmethod" in decorators:
        return MISSING
    takes_class = "classmethod" in decorators or method.name in ("__new__", "__init_subclass__", "__class_getitem__")
    return cls if takes_class else None


def _repeat(frame: Frame, build: Build, earlier: Sequence[Outcome]) -> Outcome | None:
    """Return an earlier outcome again, if this instance differs from that one in nothing that the method read."""
    path = frame.path
    for other in earlier:
        theirs = other.build
        if theirs is None or other.is_repeat or other.path.trial != path.trial or not other.is_complete:
            continue
        own = {key: each for key, each in other.decisions.items() if key not in theirs.path.decisions}
        if any(path.choices.get(key, each.options[0]) != each.taken for key, each in own.items()):
            continue
        if not path.facts.extends(theirs.path.facts) or not own.keys().isdisjoint(path.decisions):
            continue
        sigma = Substitution(path.facts, 0)
        shared = {key: each for key, each in other.decisions.items() if key != "self.training"}
        unification = Unification(frame, sigma, other.path.reads, shared)
        try:
            unification.value(other.receiver, build.aged)
            unification.finish()
        except MismatchError:
            continue
        if not (unification.has_numbers or unification.knows_more or unification.has_unknown) and all(
            as_atom(size) == name or is_vague(size) for name, size in sigma.sizes.items()
        ):
            repeat = Outcome(other.path)
            repeat.build = build
            repeat.decisions, repeat.is_complete, repeat.is_repeat = {**path.decisions, **own}, True, True
            return repeat
    return None


def _effects(frame: Frame, parameters: dict[str, Value], before: Snapshot) -> list[tuple[Instance, str, Value]] | None:
    """Return the attributes that the body assigned to, or None if it changed anything else."""
    changed = {key: saved for key, saved in before.saved.items() if saved[0] is not frame.variables}
    if frame.path.overwritten or frame.outer_names:
        return None
    owners = (
        {id(each.attributes): each for each in reachable(parameters.values()) if type(each) is Instance}
        if changed
        else {}
    )
    effects = []
    for key, (table, old) in changed.items():
        if key not in owners or not isinstance(table, Table) or old.keys() - table.keys():
            return None
        effects += [(owners[key], name, value) for name, value in table.items() if old.get(name, MISSING) is not value]
    return effects


def _summary(
    path: Path, parameters: dict[str, Value], result: Value, effects: list[tuple[Instance, str, Value]], since: int
) -> Summary:
    given = {id(each) for each in parameters.values() if not isinstance(each, Unknown)}
    made = [value for value in (result, *[value for _, _, value in effects]) if id(value) not in given]
    is_exact = path.loss is None and not path.joins and not any(map(_is_inexact, reachable(made)))
    conditions = [each for each in path.conditions if not is_vague(sides_of(each.step)[0] - sides_of(each.step)[1])]
    return Summary(
        parameters,
        path.reads,
        path.decisions,
        conditions,
        path.facts,
        result,
        effects,
        path.loss,
        is_exact,
        not path.axis_ops,
        bool(path.ops),
        path.depths,
        since,
    )


def _is_inexact(value: Value) -> bool:
    kind = type(value)
    return isinstance(value, Unknown) or is_vague(value) or (kind is Tensor and value.shape is None) or kind is Choice


def _run_nested(outcome: Outcome, frame: Frame) -> None:
    """Check the annotated functions and the classes that a function defines, in the state in which it ends."""
    path = frame.path
    nested, path.nested = path.nested, []
    for definition in {each.node: each for each in nested}.values():
        inner = (
            roots.roots_of_class(frame, definition)
            if isinstance(definition, Class)
            else [Root(frame.module, definition)]
        )
        for root in inner:
            if root.function is None or not hints.signature(frame, root.function).is_shaped:
                continue
            before, facts, loss, start = path.heap.snapshot(), path.facts, path.loss, len(path.conditions)
            path.loss = None
            callee = Frame(path, root.module, root.function)
            callee.node = root.function.node
            try:
                receiver = MISSING if root.cls is None else class_receiver(root.function, root.cls)
                if receiver is None and root.cls is not None:
                    receiver = arguments.build(Frame(path, root.module), root.cls, construction.SELF)
                    if isinstance(receiver, Instance):
                        havoc.apply(frame, receiver)
                path.root = callee
                fill(callee, root.function, receiver)
                functions.run(callee)
                _run_nested(outcome, callee)
            except RaisedError:
                losses.lose(callee, "it raises")
            outcome.nested.append((root, path.loss, path.conditions[start:]))
            path.heap.restore(before)
            path.heap.release(before)
            del path.conditions[start:]
            path.facts, path.loss, path.root = facts, loss, frame


def has_symbols(build: Build, wanted: Set[Symbol]) -> bool:
    """Tell whether an instance was built from some symbols."""
    values = reachable([build.instance, *(getattr(build.instance, "arguments", None) or {}).values()])
    held = {name for value in values if type(value) is Poly for name in symbols_of(in_names(value))}
    return all(name in held for name in wanted if name.owner == construction.SELF)
