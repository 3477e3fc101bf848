"""One run of the interpreter through one function, and the frames of its calls."""

from __future__ import annotations

import ast
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol

from shapegrad.checker.values.heap import Heap, Snapshot, Table
from shapegrad.checker.values.joins import Join
from shapegrad.checker.values.kinds import Site, Tensor, Value
from shapegrad.checker.values.objects import Class, Function, Instance
from shapegrad.shapes.symbolic.facts import Facts, Step
from shapegrad.shapes.symbolic.sizes import BudgetError, Dim, Symbol

if TYPE_CHECKING:
    from shapegrad.checker.frontend.modules import Module, Namespace
    from shapegrad.checker.interp.bindings import Bindings
    from shapegrad.checker.interp.failures import Failure
    from shapegrad.checker.interp.hooks import Application
    from shapegrad.checker.interp.losses import Loss
    from shapegrad.checker.interp.observations import Observations
    from shapegrad.checker.settings import Settings

_STEPS_WITHOUT_TENSORS = 3000
_STEPS_AFTER_LOSS = 100
_STEPS_FOR_EXAMPLES = 10_000

Reader = Callable[["Frame", Value, Sequence[Value], Mapping[str, Value]], Value]


class RaisedError(Exception):
    """The checked program raises here for certain."""


class GivenUpError(Exception):
    """A tentative path has met an error, which is all that it was to find out."""


class Contracts(Protocol):
    """What the interpreter asks before it reads a body."""

    no_facts: Facts
    settings: Settings
    given: dict[Hashable, list[tuple[Path, Value]]]
    """The objects that were built to be passed in, each with the path that built it."""
    pinned: weakref.WeakSet[ast.AST]
    """The functions that were read for a value that all roots share, such as a global or an instance."""

    def call_op(
        self, frame: Frame, op: Value, arguments: Sequence[Value], keywords: Mapping[str, Value], read: Reader
    ) -> Value:
        """Return what one of our ops or layers gives. `read` interprets its source."""

    def apply(self, callee: Frame) -> Value:
        """Return the result of a call by the callee's contract, or `MISSING` if no case of that fits."""

    def is_elementwise(self, callee: Frame) -> bool:
        """Tell whether a callee is known to treat all axes alike."""

    def age(self, frame: Frame, instance: Instance) -> None:
        """Forget the attributes that an instance's methods, or the code of the frame's module, may change."""

    def declared(self, frame: Frame, cls: Class, label: str) -> Value:
        """Return an instance of which only the class is known."""


class Trial(NamedTuple):
    """What a path takes for granted, where annotations leave it open."""

    rank: int = 1
    """How many axes `*batch` and `...` stand for."""
    skew: int = 0
    """How many more the other variadic axes stand for than the first."""
    stretched: str = ""
    """The parameter whose `#` axes are 1."""
    depth: int = 0
    """What is added to the usual length of a list of sizes, and to the usual count of a constructor's loop."""
    any_length: bool = True
    """Whether a function's list of ints is data of any length, and not a few sizes."""
    pins: frozenset[Symbol] = frozenset()
    """The constructor arguments that get a value, because layers that they count differ from one to the next."""
    unknown_rank: int = 0
    """How many axes an unknown operand has when it is broadcast."""
    shapes: frozenset[str] = frozenset()
    """The constructor arguments without annotation that are not presumed to be sizes."""
    fills_in: bool = False
    """Whether an int argument whose default is negative, to say "not set", is given a size."""
    ties: bool = True
    """Whether the same name is the same size."""


class Decision:
    """Something that the caller is free to choose, as one path took it."""

    __slots__ = ("is_tested", "options", "selects", "spell", "taken")

    def __init__(self, taken: Hashable, options: list[Hashable], selects: bool, spell: Callable[..., str]) -> None:
        self.taken = taken
        self.is_tested = True
        """False for a string that was chosen, and never compared with anything."""
        self.options = options
        """Those that get a path. The first is the default."""
        self.selects = selects
        """Whether constructor arguments alone settle it."""
        self.spell = spell
        """Given an option, and whether it is taken or not, words that as a Python condition."""

    def copy(self) -> Decision:
        copy = Decision(self.taken, list(self.options), self.selects, self.spell)
        copy.is_tested = self.is_tested
        return copy


class Condition(NamedTuple):
    """Something that a path holds to be true of sizes."""

    role: Literal["requirement", "branch", "tie"]
    step: Step
    line: int


class Call(NamedTuple):
    """How it went when a helper was read at a call."""

    site: ast.AST
    """Where the root stood."""
    loss: Loss | None
    has_tensors: bool


class Basis:
    """What the paths through one root have relied on, and so what an edit must leave alone."""

    def __init__(self) -> None:
        self.bodies: set[ast.AST] = set()
        """The user's functions that were read."""
        self.contracts: dict[Hashable, Any] = {}
        """The explorations whose contracts were asked for."""
        self.is_pinned = False


class Path:
    """What the caller is free to choose (a flag, an optional argument, an order among sizes) is settled per path."""

    def __init__(
        self, contracts: Contracts, module: Module, choices: Mapping[str, Hashable], trial: Trial, budget: int
    ) -> None:
        self.contracts = contracts
        self.module = module
        """That of the function which is being checked."""
        self.choices = choices
        """Overrides the defaults."""
        self.trial = trial
        self.budget = budget
        self.facts: Facts = contracts.no_facts
        self.heap = Heap()
        self.root: Frame | None = None
        self.basis: Basis | None = None
        """Set on a path through a root."""
        self.is_tentative = False
        """Whether it only tries if some trial works, and so ends at its first error."""

        # What the path found.
        self.decisions: dict[str, Decision] = {}
        self.consulted: set[str] = set()
        """The fields of the trial that made a difference."""
        self.conditions: list[Condition] = []
        self.assumptions: list[str] = []
        """Requirements that are not about sizes."""
        self.failures: list[Failure] = []
        self.loss: Loss | None = None
        """The first thing that was not followed."""
        self.losses = 0
        self.observations: Observations | None = None
        self.ops = 0
        """Counts the ops that were met. Code that meets none is given up sooner."""
        self.entered: dict[ast.AST, Call] = {}
        """The helpers in this module that were read at a call."""

        # What a summary of it needs.
        self.reads: set[tuple[int, str]] = set()
        """The attributes that were read, by the `id` of their owner."""
        self.guesses = 0
        """Counts errors, even dropped ones, and whatever else might turn out otherwise with more facts."""
        self.joins = 0
        """Counts the branches in the user's code that were joined, which a call with known values may spare."""
        self.axis_ops = 0
        """Counts the ops that treat some axis unlike the others."""
        self.is_in_torch = False
        """Whether the library call that is under way gives PyTorch's tensors."""
        self.watched: list[Application] | None = None
        """While an op's contract is inferred, the rules that lints wish to see."""

        # What errors are judged by.
        self.is_annotated = False
        """Whether the file has shape strings."""
        self.shapes: list[tuple[Dim, ...]] = []
        """Those of the root's tensor arguments."""
        self.seen: dict[tuple[Dim, ...], None] = {}
        """The shapes that ops gave, in order."""
        self.unparsed: list[list[Dim]] = []
        """For each assertion that could not be followed, the sizes that it may relate."""
        self.lengths: set[int] = set()
        """Those that lists among the arguments were taken to have."""
        self.forks: list[Dim] = []
        """The differences of sizes on which this path took one branch of two."""
        self.variadics: dict[str, tuple[str, int, int]] = {}
        """For each of the root's variadic axes: a parameter that has it, how many other axes that has, and its rank."""
        self.stretchy: set[Symbol] = set()
        """The axes that stand for the named ones among those."""
        self.marks: dict[Tensor, object] = {}
        """What lints remember of tensors."""
        self.suspects: dict[tuple[str, ast.AST], Failure | None] = {}
        """The findings of lints that any path may clear, by code and place."""

        # The interpreter's own state.
        self.suppressing = 0
        """While this is positive, the code may be unreachable with these values, and errors are dropped."""
        self.quiet = 0
        """While this is positive, the code is not the function's own, and nothing counts as lost."""
        self.merging = 0
        """While this is positive, the state will be joined with another, and no decision is taken on sizes."""
        self.last_result: Value = None
        self.copies: dict[int, Value] = {}
        """Its own copy of each global that it could change."""
        self.overwritten: set[tuple[Namespace, str]] = set()
        """The globals and class attributes that were assigned to from outside."""
        self.numbers: dict[Value, Dim] = {}
        """The value of each 0-d integer tensor that was used as a number."""
        self.counts: dict[Value, Dim] = {}
        self.masks: dict[tuple[Value, ...], Tensor] = {}
        self.nested: list[Function | Class] = []
        self.built: dict[Instance, ast.AST] = {}
        """The networks that the root built and has not called, with the place of each."""
        self.depths: set[Symbol] = set()
        """The constructor arguments that count some loop's turns."""
        self.mode_is_free = self.mode_was_set = False
        """Whether the caller chooses between training and evaluation."""
        self.options_refused = 0
        """Counts the comparisons of a string that the caller chooses with constants that it is none of."""
        self.forking: set[ast.stmt] = set()
        """The branches whose sides were seen to differ. All paths through one root share this."""
        self.resolving: set[str] = set()
        self.making: list[Class] = []
        """The classes of which symbolic instances are being made, one within another."""
        self._floor = max(budget - _STEPS_WITHOUT_TENSORS, 0)
        self._sparing_below = -1

    def decide(
        self,
        key: str,
        options: Sequence[Hashable],
        spell: Callable[..., str],
        *,
        selects: bool,
        is_offered: bool = True,
    ) -> Value:
        """Return the option that this path takes. The first is the default, and the others get paths if offered."""
        decision = self.decisions.get(key)
        if decision is None:
            decision = self.decisions[key] = Decision(self.choices.get(key, options[0]), [options[0]], selects, spell)
        if is_offered:
            decision.options += [option for option in options if option not in decision.options]
        return decision.taken

    def learn(self, frame: Frame, facts: Facts, role: Literal["requirement", "branch", "tie"] = "requirement") -> None:
        """Go on with more facts, and keep what they add for the verdict and the contract."""
        if facts is not self.facts:
            line = frame.outermost_line()
            self.conditions += [Condition(role, step, line) for step in facts.since(self.facts)]
            self.facts = facts

    def fits(self, choices: Mapping[str, Hashable], trial: Trial) -> bool:
        """Tell whether this path would have gone the same way with these choices."""
        same_trial = all(getattr(trial, field) == getattr(self.trial, field) for field in self.consulted)
        return same_trial and all(
            choices.get(key, each.options[0]) == each.taken for key, each in self.decisions.items()
        )

    def consult(self, field: str) -> Value:
        self.consulted.add(field)
        return getattr(self.trial, field)

    def spend(self, steps: int = 1) -> None:
        self.budget -= steps
        if self.budget < (0 if self.ops else self._floor):
            raise BudgetError

    def give_up_proof(self) -> None:
        """With no proof in reach, the rest of a path can only show errors, and gets little work for that."""
        if self._sparing_below < 0:
            self._sparing_below = max(self.budget - _STEPS_AFTER_LOSS, 0)

    def is_sparing(self, frame: Frame) -> bool:
        """Tell whether calls are now taken at their word, and loops summed up at once."""
        return self.budget < self._sparing_below - _STEPS_FOR_EXAMPLES * frame.is_example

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
        "is_example",
        "is_library",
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
        self.is_library = module.is_library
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
        self.is_example: bool = caller.is_example if caller else False
        """Whether this lies within a call that has numbers for all its sizes, which is followed all the way."""
        self.is_observed = False
        """Whether the shapes that this frame sees are shown beside the source."""

    def stack(self) -> Iterator[Frame]:
        """Yield this frame and its callers."""
        frame: Frame | None = self
        while frame is not None:
            yield frame
            frame = frame.caller

    def user(self) -> Frame | None:
        """Return the innermost frame in the user's source."""
        frame: Frame | None = self
        while frame is not None and frame.is_library:
            frame = frame.caller
        return frame

    def site(self) -> Site | None:
        """Return the innermost place in the user's source."""
        frame = self.user()
        return None if frame is None else Site(frame.module.path, frame.node)

    def outermost(self) -> Frame:
        frame = self
        while frame.caller is not None:
            frame = frame.caller
        return frame

    def outermost_line(self) -> int:
        return getattr(self.outermost().node, "lineno", 1)

    def basis(self) -> Basis | None:
        """Return that of the root, unless this frame works out a value that is kept for all roots."""
        return self.path.basis if self.outermost() is self.path.root else None

    def relies_on(self, function: Function) -> None:
        """Note that the body of one of the user's functions is read."""
        basis = self.basis()
        (self.path.contracts.pinned if basis is None else basis.bodies).add(function.node)

    def instance(self) -> Instance | None:
        """Return `self`, if the frame is a method's."""
        function = self.function
        if function is None or function.owner is None or not function.positional:
            return None
        value = self.variables.get(function.positional[0])
        return value if isinstance(value, Instance) else None
