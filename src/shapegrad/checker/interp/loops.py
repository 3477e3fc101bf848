"""Loops and comprehensions: unrolled where the items are known, and otherwise run to a fixed point."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from shapegrad.checker.frontend.survey import (
    all_statements,
    bound_names,
    changed_names,
    has_branches,
    may_stop_early,
    target_names,
)
from shapegrad.checker.interp import attributes, branches, expressions, items, statements, targets
from shapegrad.checker.interp.path import Exit, Frame, RaisedError
from shapegrad.checker.interp.widening import Widening, has_grown, is_unchanged
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Snapshot, Table
from shapegrad.checker.values.kinds import MISSING, UNKNOWN, Run, Tensor, Value, is_size
from shapegrad.checker.values.objects import Function, Instance, Partial
from shapegrad.checker.values.walking import reachable
from shapegrad.shapes.symbolic.sizes import (
    Dim,
    Poly,
    divide_exactly,
    is_vague,
    of_atom,
    opaque,
    symbol,
    symbols_of,
)

Body: TypeAlias = Callable[[], Exit | None]

_MAX_UNROLLED_WORK = 1500
"""In steps. Past this, what is left of a loop over numbers is summarised; a constructor may take ten times more."""
_MAX_WIDENINGS = 5
_MAX_WHILE_TURNS = 64


def execute_for(frame: Frame, statement: ast.For) -> Exit | None:
    entries = items.entries(frame, expressions.evaluate(frame, statement.iter))
    stops_early = sequences.has_runs(entries) and may_stop_early(statement)
    if stops_early:
        entries = sequences.some_batches(entries)
    _mark_counter(statement, entries, stops_early=stops_early)
    loop = _Loop(frame, statement.target, lambda: statements.execute(frame, statement.body), statement)
    return _finish(frame, statement, lambda: loop.through(entries))


def _mark_counter(statement: ast.For, entries: Sequence[Value], *, stops_early: bool) -> None:
    """Note on a loop's counter whether every line runs at every turn, and whether the last turn may never come."""
    run = entries[0] if len(entries) == 1 else None
    if isinstance(run, Run) and run.counter is not None:
        run.counter.turns, run.counter.is_exhaustive = run.count, not has_branches(statement)
        run.counter.may_stop_early = stops_early


def _is_strided(run: Run) -> bool:
    """Tell whether these are the items of `range(0, n, step)`."""
    start = run.items[0]
    if run.counter is None or not isinstance(start, Poly):
        return False
    step = divide_exactly(start, of_atom(run.counter))
    return step is not None and step != 1


def execute_while(frame: Frame, statement: ast.While) -> Exit | None:
    def test() -> Value:
        frame.path.merging += 1  # One path for each number of turns would never end.
        try:
            return branches.settled(frame, branches.as_condition(frame, expressions.evaluate(frame, statement.test)))
        finally:
            frame.path.merging -= 1

    def body() -> Exit | None:
        return statements.execute(frame, statement.body)

    def perhaps() -> Exit | None:
        return branches.branch(frame, test(), body, lambda: Exit(ast.Break))

    def turns() -> Exit | None:
        loop, pending = _Loop(frame, None, body), len(frame.exits)
        for _ in range(_MAX_WHILE_TURNS):
            holds = test()
            if holds is False:
                return None
            if holds is not True or loop.is_spent() or len(frame.exits) > pending:
                break
            if exit := loop.turn((None,)):
                return exit
        return _Loop(frame, None, perhaps, statement).through(sequences.any_number_of(None))

    return _finish(frame, statement, turns)


def _finish(frame: Frame, statement: ast.For | ast.While, turns: Body) -> Exit | None:
    """Run a loop's turns and its `else`, and merge in each `break` that was perhaps taken."""
    pending = len(frame.exits)
    try:
        exit = turns()
        if exit is None:
            exit = statements.execute(frame, statement.orelse)
        elif exit.kind is ast.Break:
            exit = None
    except RaisedError:
        if not any(exit.kind is ast.Break for exit in frame.exits[pending:]):
            raise
        exit = None
    state = frame.path.heap.snapshot() if exit is not None and len(frame.exits) > pending else None
    if branches.arrive(frame, ast.Break, pending) and exit is not None:
        frame.exits.append(exit._replace(state=state))
        return None
    if state is not None:
        frame.path.heap.release(state)
    return exit


def comprehend(frame: Frame, node: ast.ListComp | ast.GeneratorExp | ast.DictComp) -> Value:
    """Return a comprehension's list or dict. A generator expression is taken for a list."""
    result = Table() if isinstance(node, ast.DictComp) else List()

    def collect() -> None:
        if isinstance(node, ast.DictComp):
            items.write(frame, result, expressions.evaluate(frame, node.key), expressions.evaluate(frame, node.value))
        elif isinstance(result, List):
            value = expressions.evaluate(frame, node.elt)
            frame.path.heap.touch(result)
            result.append(value)

    def clause(index: int) -> None:
        if index == len(node.generators):
            return collect()
        entries = items.entries(frame, expressions.evaluate(frame, node.generators[index].iter))
        _Loop(frame, node.generators[index].target, functools.partial(condition, index, 0)).through(entries)
        return None

    def condition(index: int, position: int) -> None:
        tests = node.generators[index].ifs
        if position == len(tests):
            return clause(index + 1)
        test = expressions.evaluate(frame, tests[position])
        branches.branch(frame, test, lambda: condition(index, position + 1), lambda: None)
        return None

    own = target_names([generator.target for generator in node.generators])
    hidden = {name: frame.variables[name] for name in own if name in frame.variables}
    clause(0)
    frame.path.heap.touch(frame.variables)
    for name in own:
        frame.variables.pop(name, None)
    frame.variables.update(hidden)
    return result


def folded(frame: Frame, entries: Sequence[Value], start: Value, step: Callable[[Value, Value], Value]) -> Value:
    """Return what `total = step(total, item)` leaves after all the items."""
    scope = Frame(frame.path, frame.module, None, frame)
    scope.variables["total"] = start

    def body() -> None:
        frame.path.heap.store(scope.variables, "total", step(scope.variables["total"], scope.variables["item"]))

    _Loop(scope, ast.Name("item"), body).through(entries)
    return scope.variables["total"]


def mapped(frame: Frame, entries: Sequence[Value], function: Callable[[Value], Value]) -> List:
    return List(
        items.entries(
            frame, folded(frame, entries, (), lambda total, item: (*items.entries(frame, total), function(item)))
        )
    )


def _are_data(entries: Sequence[Value]) -> bool:
    """Tell whether one item can stand for all of these without losing a shape."""
    return not any(type(each) in (Run, Tensor, Instance, Function, Partial) for each in reachable(entries))


def _may_be_a_layer(frame: Frame, item: Value) -> bool:
    """An object that holds tensors, and is neither a network nor callable, is data such as a batch."""
    if not isinstance(item, Instance):
        return False
    is_callable = item.cls.is_network or attributes.find(frame, item, "__call__") is not MISSING
    return is_callable or not any(type(each) is Tensor for each in reachable(list(item.attributes.values())))


class _Loop:
    def __init__(self, frame: Frame, target: ast.expr | None, body: Body, statement: ast.stmt | None = None) -> None:
        self.frame = frame
        self.statement = statement
        """None for a comprehension."""
        self.target = target
        self.body = body
        self.pending = len(frame.exits)
        self._is_steady = False
        """Whether more turns would show nothing new, because they lose their shapes."""
        self.building = frame.function is not None and frame.function.name == "__init__"
        self.limit = frame.path.budget - _MAX_UNROLLED_WORK * (10 if self.building else 1)

    def is_spent(self) -> bool:
        path = self.frame.path
        return path.budget < self.limit or (path.is_sparing(self.frame) and not self.frame.is_library)

    def through(self, entries: Sequence[Value]) -> Exit | None:
        """Run the body for each item, and return the `break` or `return` that is sure to end the loop."""
        self._note_depths(entries)
        entries = sequences.spelled_out(self.frame.path.facts, entries)
        for index, entry in enumerate(entries):
            if type(entry) is Run:
                exit = self._through_run(entry)
            elif (self._is_steady or self.is_spent()) and len(entries) - index > 2 and _are_data(entries[index:]):
                rest = entries[index:]
                are_sizes = all(map(is_size, rest))
                item = symbol("i", "index", least=None) if are_sizes else self.frame.path.join.all(rest)
                return self._summarise(Run((item,), len(rest)), 0)
            else:
                self.frame.unrolling += len(entries) > 1
                lost = self.frame.path.losses
                try:
                    exit = self.turn((entry,))
                finally:
                    self.frame.unrolling -= len(entries) > 1
                self._is_steady = self.frame.path.losses > lost and index > 0
            if exit is not None:
                return exit
        return None

    def _note_depths(self, entries: Sequence[Value]) -> None:
        """Layers that differ from turn to turn can be followed only for a known depth."""
        path = self.frame.path
        for run in entries:
            names = symbols_of(path.facts.normal(run.count)) if type(run) is Run else ()
            if len(names) == 1:
                path.depths.update(name for name in names if name.kind == "field")

    def turn(self, values: Sequence[Value]) -> Exit | None:
        frame = self.frame
        for value in values:
            frame.path.spend()
            if self.target is not None:
                self._bind(self.target, value)
            exit = self.body()
            if len(frame.exits) > self.pending:
                if exit is not None and exit.kind is not ast.Continue and self._may_continue():
                    frame.exits.append(exit._replace(state=frame.path.heap.snapshot()))
                    exit = None
                branches.arrive(frame, ast.Continue, self.pending)
            if exit is not None and exit.kind is not ast.Continue:
                return exit
        return None

    def _bind(self, target: ast.expr, value: Value) -> None:
        frame, is_observed = self.frame, self.frame.is_observed
        frame.is_observed = is_observed and self.statement is not None
        targets.assign(frame, target, value)
        frame.is_observed = is_observed

    def _may_continue(self) -> bool:
        return any(exit.kind is ast.Continue for exit in self.frame.exits[self.pending :])

    def _through_run(self, run: Run) -> Exit | None:
        """The first turn is exact, since it often sets things up. One more stands for all the others."""
        path = self.frame.path
        # A list of layers of unknown length may well hold one at most.
        doubt = int(is_vague(run.count) and any(_may_be_a_layer(self.frame, item) for item in run.items))
        before, facts = path.heap.snapshot(), path.facts
        path.merging += 1
        path.suppressing += doubt
        try:
            if run.counter is not None and _is_strided(run):  # A slice then shows that it cuts batches.
                path.facts = facts.with_equal(of_atom(run.counter), 0)
                exit = self.turn(run.items)
                path.facts = facts
            else:
                exit = self.turn(sequences.first_items(run))
            if exit is not None:
                return exit
            if run.counter is None and is_unchanged(path, before):
                return None
            if self.statement is not None and not self.frame.is_library and path.is_sparing(self.frame):
                self._forget(before)
                return None
            exit = self._summarise(run, 1)
            if not path.facts.is_nonnegative(run.count - 1):
                self._allow_no_turn(before)
            return exit
        except RaisedError:
            if path.facts.is_nonnegative(run.count - 1):
                raise
            path.heap.restore(before)
            self._forget_lists()
            return None
        finally:
            path.heap.release(before)
            path.merging -= 1
            path.suppressing -= doubt

    def _forget(self, before: Snapshot) -> None:
        """Make the state cover any number of turns, by forgetting all that the first has assigned to."""
        heap, variables = self.frame.path.heap, self.frame.variables
        for container, old in list(before.saved.values()):
            if isinstance(container, List):
                heap.replace(container, sequences.any_number_of(UNKNOWN))
            else:
                heap.replace(
                    container, {key: each if each is old.get(key) else UNKNOWN for key, each in container.items()}
                )
        for statement in all_statements([self.statement] if self.statement else []):
            for name in variables.keys() & bound_names(statement):
                heap.store(variables, name, UNKNOWN)

    def _forget_lists(self) -> None:
        """A loop whose turns all raise leaves empty the lists that it was to fill. That is no error of what follows."""
        for name in changed_names([self.statement]) if self.statement else ():
            if isinstance(value := self.frame.variables.get(name), List):
                self.frame.path.heap.replace(value, sequences.any_number_of(UNKNOWN))

    def _allow_no_turn(self, before: Snapshot) -> None:
        """Merge in the state before the loop, but for sequences that grew: their lengths allow for no turn."""
        for key, (container, contents) in list(before.saved.items()):
            if isinstance(container, List):
                del before.saved[key]
            else:
                grown = [name for name, value in contents.items() if isinstance(value, tuple)]
                contents.update(
                    {name: container[name] for name in grown if has_grown(contents[name], container.get(name))}
                )
        branches.merge(self.frame, before)

    def _summarise(self, run: Run, done: int) -> Exit | None:
        """Make the state cover the turns of `run` after the first `done`."""
        path, frame = self.frame.path, self.frame
        turn: Dim = opaque()
        if run.counter is not None:
            turn = of_atom(run.counter)
            path.spend(len(path.facts.bounds) // 4)  # Each new bound is compared with the others.
            path.facts = path.facts.with_bound(turn - done).with_bound(run.count - 1 - turn)
        values = sequences.items_at(run, turn)
        if self.target is not None:
            self._bind(self.target, values[-1])
        widening = Widening(path, run.counter)
        path.merging += 1
        try:
            lost = path.losses
            for attempt in range(_MAX_WIDENINGS + 1):
                with widening.turn(last=(is_last := attempt == _MAX_WIDENINGS or path.losses > lost)):
                    try:
                        exit = self.turn(values)
                    except RaisedError:
                        exit = Exit(ast.Break)
                    if exit is not None:  # There may be no such turn, so the loop can still end in the usual way.
                        frame.exits.append(exit._replace(state=path.heap.snapshot()))
                if widening.is_stable or is_last or exit is not None:
                    break
        finally:
            path.merging -= 1
        widening.finish(opaque() if len(frame.exits) > self.pending else run.count - done)
        return None
