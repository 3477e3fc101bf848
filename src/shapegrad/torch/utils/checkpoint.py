"""`torch.utils.checkpoint`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shapegrad.autograd import checkpoint as ours
from shapegrad.torch._calls import publish, unsupported

__all__ = ["checkpoint", "checkpoint_sequential"]

_R = TypeVar("_R")


def checkpoint(
    function: Callable[..., _R],
    *args: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
    context_fn: object = None,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> _R:
    """Always as with `use_reentrant=False`, and the second run always draws what the first did."""
    if context_fn is not None:
        raise unsupported("checkpoint with a context_fn")
    return ours.checkpoint(function, *args, **kwargs)


def checkpoint_sequential(
    functions: Iterable[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    preserve_rng_state: bool = True,
) -> Any:
    layers = list(functions)
    size = len(layers) // segments
    for segment in range(segments - 1):
        input = ours.checkpoint(_in_turn, layers[segment * size : (segment + 1) * size], input)
    return _in_turn(layers[(segments - 1) * size :], input)


def _in_turn(layers: Sequence[Callable[[Any], Any]], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x


publish(__name__)
