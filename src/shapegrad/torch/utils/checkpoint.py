"""`torch.utils.checkpoint`."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

from shapegrad.autograd import checkpoint as ours
from shapegrad.torch._calls import publish, unsupported
from shapegrad.torch._tensor import Tensor

__all__ = ["checkpoint", "checkpoint_sequential", "detach_variable", "get_device_states", "set_device_states"]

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


def detach_variable(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple([x.detach().requires_grad_(x.requires_grad) if isinstance(x, Tensor) else x for x in inputs])


def get_device_states(*args: object) -> tuple[list[int], list[Tensor]]:
    """Return the GPUs that `args` are on, and their generators' states: none."""
    return [], []


def set_device_states(devices: Sequence[int], states: Sequence[Tensor], *, device_type: str | None = None) -> None:
    if devices:
        raise unsupported("the state of a GPU's generator")


def _in_turn(layers: Sequence[Callable[[Any], Any]], x: Any) -> Any:
    for layer in layers:
        x = layer(x)
    return x


publish(__name__)
