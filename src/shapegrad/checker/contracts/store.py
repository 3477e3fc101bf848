"""The contracts of one project. Each is inferred when it is first asked for, by a check or by a call."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Hashable, Mapping, Sequence

from shapegrad.checker.contracts import arguments, havoc, ops, reuse, summary
from shapegrad.checker.contracts.construction import Build
from shapegrad.checker.contracts.exploration import Exploration
from shapegrad.checker.contracts.roots import FUNCTIONS, Root
from shapegrad.checker.contracts.trials import BUDGET
from shapegrad.checker.frontend.modules import Module
from shapegrad.checker.frontend.revision import Revision
from shapegrad.checker.frontend.survey import shape_strings
from shapegrad.checker.interp import attributes, hints, matching
from shapegrad.checker.interp.bindings import DECLARED
from shapegrad.checker.interp.path import Frame, Path, Reader, Trial
from shapegrad.checker.settings import Settings
from shapegrad.checker.values.kinds import MISSING, Value
from shapegrad.checker.values.objects import Class, Function, Instance
from shapegrad.checker.values.walking import tensors_in
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import symbols_of

_MAX_NESTING = 24
"""Past so many inferences that wait for one another, a callee is read at its call."""
_Key = tuple[ast.AST, Class | None]


class Store:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.no_facts = Facts()
        self.builds: dict[Class, list[Build]] = {}
        self.given: dict[Hashable, list[tuple[Path, Value]]] = {}
        self.pinned: weakref.WeakSet[ast.AST] = weakref.WeakSet()
        self._explored: dict[_Key, Exploration] = {}
        self._earlier: dict[_Key, Exploration] = {}
        """Those from before an edit. Each still holds if the contracts that it applied do."""
        self._running: list[_Key] = []
        self._annotated: dict[Module, bool] = {}

    def frame(self, module: Module) -> Frame:
        """Return a frame for reading a module's definitions, outside any function's paths."""
        path = Path(self, module, {}, Trial(), BUDGET)
        path.ops += 1
        return Frame(path, module)

    def is_annotated(self, module: Module) -> bool:
        """Tell whether a file has any shape string, be it through an alias or in `assert_shape`."""
        if module not in self._annotated:
            self._annotated[module] = False
            frame = self.frame(module)
            functions = (Function(each, module, None) for each in module.statements if isinstance(each, FUNCTIONS))
            calls = ast.walk(module.tree) if b"assert_shape" in module.text else ()
            self._annotated[module] = (
                any(
                    hints.category_of(frame, hints.read(frame, node.value))
                    for node, _ in shape_strings(module.statements)
                )
                or any(hints.signature(frame, function).is_shaped for function in functions)
                or any("assert_shape" in (getattr(node, "attr", ""), getattr(node, "id", "")) for node in calls)
            )
        return self._annotated[module]

    def explore(self, root: Root) -> Exploration | None:
        """Return all that checking a root by itself finds, or None while that very check is under way."""
        key = root.node, root.cls
        if key not in self._explored and key not in self._running and len(self._running) < _MAX_NESTING:
            self._running.append(key)
            try:
                exploration = self._earlier.pop(key, None)
                if exploration is None or not self._still_holds(exploration):
                    exploration = Exploration(self, root)
                    exploration.run()
                self._explored[key] = exploration
            finally:
                self._running.pop()
        return self._explored.get(key)

    def _still_holds(self, exploration: Exploration) -> bool:
        applied = exploration.basis.contracts
        for key, old in applied.items():
            if old is None or not reuse.has_same_contract(old, new := self.explore(old.root)):
                return False
            applied[key] = new
        return True

    def update(self, revision: Revision) -> bool:
        """Forget what edits have outdated. Return False if that is everything."""
        if not (revision.forgotten or revision.retired or revision.moved):
            return True
        known = {**self._earlier, **self._explored}
        self._earlier, self._explored = {key: each for key, each in known.items() if reuse.may_hold(each, revision)}, {}
        unbuilt = {each.root.cls for key, each in known.items() if key not in self._earlier and not each.root.function}
        self.builds = {
            cls: builds
            for cls, builds in self.builds.items()
            if cls not in unbuilt and all(reuse.may_stand(cls, each.path, revision) for each in builds)
        }
        if revision.forgotten or any(module.start in revision.retired for module in revision.edited):
            self.given = {}
        ops.trim()
        for facts in (self.no_facts, *[each.path.facts for builds in self.builds.values() for each in builds]):
            facts.forget_deductions()
        before = {module: self._annotated.pop(module) for module in revision.edited & self._annotated.keys()}
        self._annotated = {module: each for module, each in self._annotated.items() if module not in revision.forgotten}
        return all(self.is_annotated(module) == was for module, was in before.items())

    def call_op(
        self, frame: Frame, op: Value, arguments: Sequence[Value], keywords: Mapping[str, Value], read: Reader
    ) -> Value:
        return ops.call(frame, op, arguments, keywords, read)

    def apply(self, callee: Frame) -> Value:
        exploration = self._contract(callee)
        if exploration is None:
            return MISSING
        tensors = tensors_in(callee.variables.values())
        is_constructor = exploration.root.function is None
        is_example = is_constructor or all(x.shape is not None and not any(map(symbols_of, x.shape)) for x in tensors)
        cases = exploration.cases
        for folded in (False, True):
            for case in cases if not folded else [each for each in cases if each.folds or each.stretches]:
                if (result := summary.apply(callee, case, is_example=is_example, folded=folded)) is not MISSING:
                    return result
        # A callee that could not be followed by itself is taken at its word, unless all of this call is known.
        loss = exploration.loss
        if loss is None or is_example or (callee.path.loss is None and exploration.spent is None):
            return MISSING
        return matching.by_annotations(callee, loss)

    def is_elementwise(self, callee: Frame) -> bool:
        cases = exploration.cases if (exploration := self._contract(callee)) else []
        return bool(cases) and all(case.is_elementwise and case.loss is None for case in cases)

    def _contract(self, callee: Frame) -> Exploration | None:
        function, instance = callee.function, callee.instance()
        assert function is not None
        owner, is_constructor = function.owner, function.name == "__init__"
        if function.closure is not None or callee.path.overwritten or (instance and instance.cls is not owner):
            return None
        if is_constructor and (instance is None or instance.attributes or not self.is_annotated(function.module)):
            return None
        root = Root(function.module, None if is_constructor else function, owner)
        exploration = self.explore(root)
        if (basis := callee.basis()) is not None:
            basis.contracts[root.node, owner] = exploration
        elif exploration is not None:
            self._pin(exploration)
        return exploration

    def _pin(self, exploration: Exploration) -> None:
        if not exploration.basis.is_pinned:
            exploration.basis.is_pinned = True
            self.pinned.update(exploration.basis.bodies)
            for applied in filter(None, exploration.basis.contracts.values()):
                self._pin(applied)

    def age(self, frame: Frame, instance: Instance) -> None:
        havoc.apply(frame, instance, is_argument=True)

    def declared(self, frame: Frame, cls: Class, label: str) -> Value:
        name, _, owner = label.partition("@")
        symbolic = arguments.SymbolicArguments(
            Frame(frame.path, frame.module), f"{DECLARED}{owner}", "given", builds=False
        )
        return attributes.chosen(frame, symbolic.instance(cls, name))
