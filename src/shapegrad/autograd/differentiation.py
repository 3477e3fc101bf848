"""One recorded call of a function, from which each transform takes its derivatives."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ParamSpec, TypeAlias, TypeVar

from shapegrad.autograd.custom import TRANSPOSING
from shapegrad.autograd.engine import has_outer_source, pull_back, watch
from shapegrad.autograd.structures import filled, map_values, values_of
from shapegrad.core import trees
from shapegrad.core.creation import tensor
from shapegrad.core.dtypes import kind_of
from shapegrad.core.mode import enable_grad
from shapegrad.core.protocols import DIFFERENTIATING
from shapegrad.core.tensor import Tensor
from shapegrad.ops.creation import zeros_like
from shapegrad.shapes.errors import DTypeError, ShapeError

P = ParamSpec("P")
T = TypeVar("T")
Argnums: TypeAlias = int | tuple[int, ...]


class RecordedCall:
    """`f(*args, **kwargs)`, as a function of the values in the arguments at `argnums`."""

    def __init__(
        self,
        name: str,
        f: Callable[..., Any],
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        argnums: Argnums,
        *,
        has_aux: bool,
    ) -> None:
        self.name, self._has_aux = name, has_aux
        self.inputs: list[Tensor] = []
        """As they were before the call, which may write to those that it gets."""
        self._is_single = not isinstance(argnums, Sequence)
        self._positions = [self._position(each, len(args)) for each in _listed(argnums)]
        self._watched = {at: map_values(self._watch, args[at], None, "") for at in dict.fromkeys(self._positions)}
        token = DIFFERENTIATING.set(True)
        try:
            with enable_grad():
                result = f(*[self._watched.get(at, value) for at, value in enumerate(args)], **kwargs)
        finally:
            DIFFERENTIATING.reset(token)
        if has_aux and not (isinstance(result, tuple | list) and len(result) == 2):
            raise TypeError(f"{name}: with has_aux the function must return a pair, not {type(result).__name__}")
        self.result: Any = result[0] if has_aux else result
        self._aux: Any = result[1] if has_aux else None

    def _position(self, argnum: int, count: int) -> int:
        if not -count <= operator.index(argnum) < count:
            raise TypeError(f"{self.name}: argnums names argument {argnum}, but the call has {count} by position")
        return argnum % count

    def _watch(self, path: str, value: Any, _: None) -> Tensor:
        x = value if isinstance(value, Tensor) else tensor(value)
        if kind_of(x.dtype) not in "fc":
            place = f", as in {path}" if path else ""
            raise DTypeError(f"{self.name}: only a float or complex argument has a gradient, not {x.dtype}{place}")
        x, target = watch(x)
        self.inputs.append(x.detach())
        self.inputs[-1]._node = target
        return x

    @property
    def _targets(self) -> list[Any]:
        # Held by way of tensors, whose histories a compiled function makes again if it returns a `vjp`'s function.
        return [x._node for x in self.inputs]

    @functools.cached_property
    def outputs(self) -> list[Tensor]:
        found = values_of(self.result)
        for path, value, _ in found:
            if not isinstance(value, Tensor):
                place = f" in its result{path}" if path else ""
                raise TypeError(f"{self.name}: the function must return tensors, not {type(value).__name__}{place}")
        return [value for _, value, _ in found]

    @functools.cached_property
    def is_nested(self) -> bool:
        """Whether someone further out may differentiate the results, which must then keep their history."""
        others = [each for each in trees.leaves(self._aux) if isinstance(each, Tensor)]
        return has_outer_source([*self.outputs, *others], self._targets)

    def released(self, tree: Any) -> Any:
        """Return a result for the caller."""
        if self.is_nested:
            return tree
        return trees.map_leaves(lambda each: each.detach() if isinstance(each, Tensor) else each, tree)

    def with_aux(self, *results: Any) -> Any:
        returned = (*results, self.released(self._aux)) if self._has_aux else results
        return returned[0] if len(returned) == 1 else returned

    def like_arguments(self, values: Sequence[Any]) -> Any:
        """Return one value for each input, in the structure of the arguments that `argnums` names."""
        found = filled(self._watched, values)
        return found[self._positions[0]] if self._is_single else tuple([found[at] for at in self._positions])

    def pull_back(self, seeds: Sequence[tuple[Tensor, Tensor | None]], *, retain_graph: bool = True) -> list[Tensor]:
        """Return the gradient of each input, given those of some outputs."""
        return pull_back(seeds, self._targets, retain_graph=self.is_nested or retain_graph)

    def transposed(self) -> Callable[[Sequence[tuple[int, Tensor]]], list[Tensor]]:
        """Return the function from the tangents of some inputs, by index, to that of each output.

        Backward is linear in the outputs' gradients. So differentiating it for those, at any values, transposes it.
        """
        inexact = [y for y in self.outputs if kind_of(y.dtype) in "fc"]
        seeds = [watch(zeros_like(y)) for y in inexact]
        token = TRANSPOSING.set(True)
        try:
            with enable_grad():
                gradients = self.pull_back([(y, seed) for y, (seed, _) in zip(inexact, seeds, strict=True)])
        finally:
            TRANSPOSING.reset(token)

        def push_forward(tangents: Sequence[tuple[int, Tensor]]) -> list[Tensor]:
            pairs = [(gradients[index], tangent) for index, tangent in tangents]
            found = iter(pull_back(pairs, [node for _, node in seeds], retain_graph=True, own=self._targets))
            return [next(found) if kind_of(y.dtype) in "fc" else zeros_like(y) for y in self.outputs]

        return push_forward

    def paired(self, tree: Any, others: Any, what: str, owner: str) -> list[tuple[Tensor, Tensor]]:
        """Return each float or complex tensor of `tree`, with the tangent or cotangent at its place in `others`."""
        pairs = []
        for path, x, other in values_of(tree, others, owner):
            if kind_of(x.dtype) in "fc":
                if other is None or trees.is_container(other):
                    raise TypeError(f"{self.name}: the {what} of {path} must be a tensor, not {type(other).__name__}")
                given = other if isinstance(other, Tensor) else tensor(other, x.dtype)
                if given.shape != x.shape:
                    raise ShapeError(f"{self.name}: shapes differ: {path} is {x.shape}, its {what} {given.shape}")
                if given.dtype.kind == "c" and x.dtype.kind != "c":
                    raise DTypeError(f"{self.name}: {path} is real, but its {what} is complex")
                pairs.append((x, given))
        return pairs


def _listed(argnums: Argnums) -> Sequence[int]:
    return argnums if isinstance(argnums, Sequence) else (argnums,)


def named_after(f: Callable[..., Any], derived: Callable[P, T]) -> Callable[P, T]:
    # The annotations stay behind: they describe the result of `f`.
    for name in ("__module__", "__name__", "__qualname__"):
        if hasattr(f, name):
            setattr(derived, name, getattr(f, name))
    return derived
