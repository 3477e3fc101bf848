"""Loops and comprehensions: unrolled where the items are known, and otherwise run to a fixed point."""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from shapegrad.checker.path import Exit, Frame, Path, RaisedError
from shapegrad.checker.python import branches, expressions, items, statements, targets
from shapegrad.checker.python.widening import Widening, has_grown, is_unchanged
from shapegrad.checker.survey import target_names
from shapegrad.checker.values import sequences
from shapegrad.checker.values.heap import List, Snapshot, Table
from shapegrad.checker.values.kinds import Run, Value, is_size
from shapegrad.checker.values.objects import Instance
from shapegrad.shapes.symbolic.sizes import (
    Dim,
    Poly,
    Symbol,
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
_LEAST_DEPTH = 2
_MAX_DEPTH = 6
_MAX_WIDENINGS = 5
_MAX_WHILE_TURNS = 64


def execute_for(frame: Frame, statement: ast.For) -> Exit | None:
    entries = items.entries(frame, expressions.evaluate(frame, statement.iter))
    _mark_counter(statement, entries)
    loop = _Loop(frame, statement.target, lambda: statements.execute(frame, statement.body), is_shown=True)
    return _finish(frame, statement, lambda: loop.through(entries))


def _mark_counter(statement: ast.For, entries: Sequence[Value]) -> None:
    """Note on the counter of a plain `for i in range(n)` that it is sure to reach `n - 1`."""
    run = entries[0] if len(entries) == 1 else None
    if isinstance(run, Run) and run.counter is not None and run.items == (of_atom(run.counter),):
        forks = (ast.If, ast.IfExp, ast.Try, ast.Match, ast.BoolOp)
        run.counter.stop = None if any(isinstance(node, forks) for node in ast.walk(statement)) else run.count


def _is_strided(run: Run) -> bool:
    """Tell whether these are the items of `range(0, n, step)`."""
    start = run.items[0]
    if run.counter is None or not isinstance(start, Poly):
        return False
    step = divide_exactly(start, of_atom(run.counter))
    return step is not None and step != 1


def settle_depth(path: Path, name: Symbol) -> None:
    """Give a constructor argument its value, if this is the path that some loop asked for."""
    if path.choices.get(f"{name} is known"):
        path.decide(f"{name} is known", (True,), selects=False)
        path.has_known_depth = True
        depth = name.default if name.default and name.default >= _LEAST_DEPTH else _LEAST_DEPTH + path.rank - 1
        path.facts = path.facts.with_equal(of_atom(name), depth)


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
        return _Loop(frame, None, perhaps).through(sequences.any_number_of(None))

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


class _Loop:
    def __init__(self, frame: Frame, target: ast.expr | None, body: Body, *, is_shown: bool = False) -> None:
        self.frame = frame
        self.is_shown = is_shown
        self.target = target
        self.body = body
        self.pending = len(frame.exits)
        self.building = frame.function is not None and frame.function.name == "__init__"
        self.limit = frame.path.budget - _MAX_UNROLLED_WORK * (10 if self.building else 1)

    def is_spent(self) -> bool:
        return self.frame.path.budget < self.limit

    def through(self, entries: Sequence[Value]) -> Exit | None:
        """Run the body for each item, and return the `break` or `return` that is sure to end the loop."""
        self._offer_a_depth(entries)
        entries = sequences.spelled_out(self.frame.path.facts, entries)
        for index, entry in enumerate(entries):
            if type(entry) is Run:
                exit = self._through_run(entry)
            elif self.is_spent() and len(entries) - index > 2 and all(map(is_size, entries[index:])):
                return self._summarise(Run((symbol("i", "index", least=None),), len(entries) - index), 0)
            else:
                self.frame.unrolling += len(entries) > 1
                try:
                    exit = self.turn((entry,))
                finally:
                    self.frame.unrolling -= len(entries) > 1
            if exit is not None:
                return exit
        return None

    def _offer_a_depth(self, entries: Sequence[Value]) -> None:
        """Layers that differ from turn to turn can be followed only for a known depth, which gets a path of its own."""
        frame, path = self.frame, self.frame.path
        if not self.building or not frame.is_near or frame.module.is_library or path.variadics:
            return
        for run in entries if getattr(self.target, "id", "") != "_" else ():
            names = symbols_of(path.facts.normal(run.count)) if type(run) is Run else ()
            if len(names) == 1 and (name := min(names)).kind == "field" and (name.default or 0) <= _MAX_DEPTH:
                path.decide(f"{name} is known", (False, True), selects=False)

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
        frame.is_observed = is_observed and self.is_shown
        targets.assign(frame, target, value)
        frame.is_observed = is_observed

    def _may_continue(self) -> bool:
        return any(exit.kind is ast.Continue for exit in self.frame.exits[self.pending :])

    def _through_run(self, run: Run) -> Exit | None:
        """The first turn is exact, since it often sets things up. One more stands for all the others."""
        path = self.frame.path
        # A list of layers of unknown length may well hold one at most.
        doubt = int(is_vague(run.count) and any(isinstance(item, Instance) for item in run.items))
        before, facts = path.heap.snapshot(), path.facts
        path.merging += 1
        path.doubt += doubt
        try:
            exit = self.turn(sequences.first_items(run))
            if exit is not None:
                return exit
            if run.counter is None and is_unchanged(path, before):
                return None
            if _is_strided(run):  # The first batch may be all there is, but that is no reason to require it.
                path.facts = facts
            exit = self._summarise(run, 1)
            if not path.facts.is_nonnegative(run.count - 1):
                self._allow_no_turn(before)
            return exit
        except RaisedError:
            if path.facts.is_nonnegative(run.count - 1):
                raise
            path.heap.restore(before)
            return None
        finally:
            path.heap.release(before)
            path.merging -= 1
            path.doubt -= doubt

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
            for attempt in range(_MAX_WIDENINGS + 1):
                with widening.turn(last=attempt == _MAX_WIDENINGS):
                    try:
                        exit = self.turn(values)
                    except RaisedError:
                        exit = Exit(ast.Break)
                    if exit is not None:  # There may be no such turn, so the loop can still end in the usual way.
                        frame.exits.append(exit._replace(state=path.heap.snapshot()))
                if widening.is_stable or exit is not None:
                    break
        finally:
            path.merging -= 1
        widening.finish(opaque() if len(frame.exits) > self.pending else run.count - done)
        return None
