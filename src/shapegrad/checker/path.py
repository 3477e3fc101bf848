"""One run of the interpreter through one function, and the frames of its calls."""

from __future__ import annotations

import ast
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from shapegrad.checker.values.heap import Heap, Snapshot, Table
from shapegrad.checker.values.joins import Join
from shapegrad.checker.values.kinds import Site, Value
from shapegrad.checker.values.objects import Class, Function, Instance
from shapegrad.shapes.symbolic.facts import Facts
from shapegrad.shapes.symbolic.sizes import BudgetError, Dim, Symbol

if TYPE_CHECKING:
    from shapegrad.checker.failures import Failure
    from shapegrad.checker.memo import Memo
    from shapegrad.checker.modules import Module, Namespace
    from shapegrad.checker.observations import Observations
    from shapegrad.checker.typed.bindings import Bindings

_STEPS_WITHOUT_TENSORS = 6000


class RaisedError(Exception):
    """The checked program raises here for certain."""


class Decision(NamedTuple):
    taken: Hashable
    selects: bool
    """Whether constructor arguments alone settle it."""


class Path:
    """What the caller is free to choose (a flag, an optional argument, an order among sizes) is settled per path.

    `choices` overrides the defaults. The options that were passed over collect in `untried`, for later paths.
    """

    def __init__(
        self, choices: Mapping[str, Hashable], rank: int, budget: int, observations: Observations, memo: Memo
    ) -> None:
        self.choices = choices
        self.rank = rank
        """How many axes `*batch` and `...` stand for."""
        self.budget = budget
        self.observations = observations
        self.memo = memo
        self.facts: Facts = memo.no_facts
        self.guesses = 0
        """Counts errors, even dropped ones, and whatever else might turn out otherwise with more facts."""
        self.heap = Heap()
        self.decisions: dict[str, Decision] = {}
        self.untried: dict[tuple[str, Hashable], bool] = {}
        """Each option, and whether it was met in the code that is being checked."""
        self.failures: list[Failure] = []
        self.root: Frame | None = None
        self.shapes: list[tuple[Dim, ...]] = []
        """Those of the root's tensor arguments."""
        self.seen: dict[tuple[Dim, ...], None] = {}
        """The shapes that ops gave, in order."""
        self.vouched: list[list[Dim]] = []
        """For each assertion that could not be followed, the sizes that it may relate."""
        self.variadics: set[str] = set()
        self.groups: dict[str, int] = {}
        """The rank of each of the root's variadic axes."""
        self.has_lists = False
        """Whether the rank also settles the length of some list of sizes."""
        self.skew = 0
        """How many more axes the others stand for than the first."""
        self.stretchy: set[Symbol] = set()
        """The axes that stand for those."""
        self.doubt = 0
        """While this is positive, the code may be unreachable with these values, and errors are dropped."""
        self.merging = 0
        """While this is positive, the state will be joined with another, and no decision is taken on sizes."""
        self.forks: list[Dim] = []
        """The differences of sizes on which this path took one branch of two."""
        self.lost = ""
        """Why the current statement lost a shape."""
        self.globals: dict[tuple[Namespace, str], Value] = {}
        self.overwritten: set[tuple[Namespace, str]] = set()
        """The globals and class attributes that were assigned to from outside."""
        self.derived: set[Dim] = set()
        """What was read from configs."""
        self.numbers: dict[Value, Dim] = {}
        """The value of each 0-d integer tensor that was used as a number."""
        self.counts: dict[Value, Dim] = {}
        self.entered: set[ast.AST] = set()
        self.nested: list[Function | Class] = []
        self.built: dict[Instance, ast.AST] = {}
        """The modules that the root built and has not called, with the place of each."""
        self.mode_is_free = False
        """Whether the caller chooses between training and evaluation."""
        self.resolving: set[str] = set()
        self.has_known_depth = False
        """Whether the count of some constructor's loop was given a value."""
        self.has_tensors = False
        """Whether some op has been met. Code that meets none is given up sooner."""
        self._floor = max(budget - _STEPS_WITHOUT_TENSORS, 0)
        self._low = budget // 2

    def decide(self, key: str, options: Sequence[Hashable], *, selects: bool, frame: Frame | None = None) -> Value:
        """Return the option that this path takes. The first is the default."""
        if key not in self.decisions:
            self.decisions[key] = Decision(self.choices.get(key, options[0]), selects)
        taken = self.decisions[key].taken
        if frame is None or not frame.module.is_library:
            for option in options:
                if option != taken:
                    near = frame is None or frame.is_near
                    self.untried[key, option] = near or self.untried.get((key, option), False)
        return taken

    def rank_of(self, group: str) -> int:
        """Return how many axes a variadic one stands for."""
        return self.groups.setdefault(group, self.rank + self.skew * bool(self.groups))

    def spend(self, steps: int = 1) -> None:
        self.budget -= steps
        if self.budget < (0 if self.has_tensors else self._floor):
            raise BudgetError

    def is_running_low(self) -> bool:
        return self.budget < self._low

    @property
    def join(self) -> Join:
        return Join(self.facts)


class Exit(NamedTuple):
    """A `return`, `break` or `continue`. If it was only perhaps taken, `state` is the heap as it was then."""

    kind: type[ast.stmt]
    value: Value = None
    state: Snapshot | None = None


class Frame:
    __slots__ = (
        "bindings",
        "caller",
        "depth",
        "exits",
        "function",
        "is_near",
        "is_observed",
        "module",
        "node",
        "outer_names",
        "parent",
        "path",
        "unrolling",
        "variables",
    )

    def __init__(
        self, path: Path, module: Module, function: Function | None = None, caller: Frame | None = None
    ) -> None:
        self.path = path
        self.module = module
        self.function = function
        self.caller = caller
        self.parent: Frame | None = function.closure if function else None
        self.depth: int = caller.depth + 1 if caller else 0
        self.variables = Table()
        self.node: ast.AST = module.start
        """What is being evaluated."""
        self.exits: list[Exit] = []
        """Those that were perhaps taken, and have yet to reach their target."""
        self.outer_names: tuple[str, ...] = ()
        self.unrolling = 0
        self.bindings: Bindings | None = None
        self.is_near: bool = caller.is_near if caller else True
        """Whether no function that is checked by itself lies between the root and this frame."""
        self.is_observed = False
        """Whether the shapes that this frame sees are shown beside the source."""

    def stack(self) -> Iterator[Frame]:
        """Yield this frame and its callers."""
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller

    def site(self) -> Site | None:
        """Return the innermost place in the user's source."""
        return next((Site(each.module.path, each.node) for each in self.stack() if not each.module.is_library), None)
