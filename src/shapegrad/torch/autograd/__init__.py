"""`torch.autograd`."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from shapegrad.autograd import anomaly, engine
from shapegrad.autograd import gradcheck as checking
from shapegrad.core import tensor as ours
from shapegrad.core.mode import MODE, Scope
from shapegrad.torch._calls import publish
from shapegrad.torch._gradients import backward, enable_grad, inference_mode, listed, no_grad, set_grad_enabled
from shapegrad.torch._tensor import Tensor, adopt
from shapegrad.torch.autograd import function, functional
from shapegrad.torch.autograd.function import Function


class _AnyTensor(type):
    def __instancecheck__(cls, value: object) -> bool:
        return isinstance(value, Tensor)


class Variable(metaclass=_AnyTensor):
    """Gives a tensor on the same memory, without a history."""

    def __new__(cls, data: Tensor, requires_grad: bool = False, volatile: bool = False) -> Tensor:  # type: ignore[misc]
        if not isinstance(data, ours.Tensor):
            raise TypeError(f"a Variable is made from a tensor, not a {type(data).__name__}")
        return adopt(data.detach()).requires_grad_(requires_grad)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Tensor | Sequence[Tensor | None] | None = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    only_inputs: bool = True,
    allow_unused: bool | None = None,
    materialize_grads: bool = False,
) -> tuple[Any, ...]:
    wanted, seeds = listed(inputs), None if grad_outputs is None else listed(grad_outputs)
    found = engine.gradients(
        listed(outputs),
        seeds,
        inputs=wanted,
        allow_unused=bool(allow_unused or materialize_grads),
        retain_graph=retain_graph,
        create_graph=create_graph,
    )
    return tuple(
        [adopt(found[x]) if x in found else x.new_zeros(x.shape) if materialize_grads else None for x in wanted]
    )


def gradcheck(
    func: Callable[..., Any],
    inputs: Any,
    *,
    eps: float = 1e-6,
    atol: float = 1e-5,
    rtol: float = 1e-3,
    raise_exception: bool = True,
) -> bool:
    given = listed(inputs)
    places = [place for place, x in enumerate(given) if isinstance(x, ours.Tensor) and x.requires_grad]

    def of_tracked(*tensors: ours.Tensor) -> Any:
        replaced = dict(zip(places, map(adopt, tensors), strict=True))
        return func(*[replaced.get(place, each) for place, each in enumerate(given)])

    try:
        return checking.gradcheck(of_tracked, [given[place] for place in places], eps=eps, atol=atol, rtol=rtol)
    except checking.GradcheckError as error:
        if raise_exception:
            raise RuntimeError(str(error)) from None
        return False


def detect_anomaly(check_nan: bool = True) -> Scope:
    return anomaly.detect_anomaly() if check_nan else Scope(lambda mode: mode)


class set_detect_anomaly:
    """Switches at once, and as a context manager switches back."""

    def __init__(self, mode: bool, check_nan: bool = True) -> None:
        self._before = MODE.get().interpreters
        others = tuple([each for each in self._before if not isinstance(each, anomaly.Detector)])
        MODE.set(MODE.get()._replace(interpreters=(*others, anomaly.Detector()) if mode and check_nan else others))

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        MODE.set(MODE.get()._replace(interpreters=self._before))


__all__ = [
    "Function", "Variable", "backward", "detect_anomaly", "enable_grad", "function", "functional", "grad", "gradcheck",
    "inference_mode", "no_grad", "set_detect_anomaly", "set_grad_enabled",
]  # fmt: skip
_SUBMODULES = "anomaly_mode grad_mode gradcheck variable"
publish(__name__)
