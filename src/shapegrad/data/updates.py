"""Whether a model was trained during a pass over the data. Optimisers, which live a layer up, register here."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol
from weakref import WeakValueDictionary

from shapegrad.core.clock import tick
from shapegrad.core.memory import array_of, is_written_since
from shapegrad.core.tensor import Tensor
from shapegrad.ops.sparse import stored_part


class Trainer(Protocol):
    @property
    def param_groups(self) -> Sequence[Mapping[str, Any]]: ...


_optimizers: WeakValueDictionary[int, Trainer] = WeakValueDictionary()
_serials = itertools.count()


def register(optimizer: Trainer) -> None:
    _optimizers[next(_serials)] = optimizer


def optimizers_exist() -> bool:
    return bool(_optimizers)


class Snapshot:
    """The optimisers' parameters at one moment. It reads the clock of writes, which compiled steps also keep."""

    def __init__(self) -> None:
        self._time = tick()
        self._serials = set(_optimizers.copy())
        self._memories = {id(array_of(tensor)) for tensor in _parameters_and_gradients()}

    def is_outdated(self) -> bool:
        """Tell whether a parameter or its gradient has changed since."""
        return any(
            is_written_since(tensor, self._time) or id(array_of(tensor)) not in self._memories
            for tensor in _parameters_and_gradients()
        )

    def lacks_an_optimizer(self) -> bool:
        """Tell whether an optimiser has been built since."""
        return not self._serials.issuperset(_optimizers.copy())


def _parameters_and_gradients() -> Iterator[Tensor]:
    for optimizer in _optimizers.copy().values():
        for parameter in itertools.chain(*[group["params"] for group in optimizer.param_groups]):
            yield parameter
            if parameter._grad is not None:
                yield stored_part(parameter._grad)
