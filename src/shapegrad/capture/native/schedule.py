"""A graph on memory: calls in order, on views of buffers. Reshapes and slices are views, and so are no calls."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shapegrad.backends.native.view import Buffer, View
from shapegrad.backends.reference import Array
from shapegrad.formulas.numbers import is_symbolic


@dataclass(frozen=True, eq=False, slots=True)
class Call:
    """One primitive. Each output is the first use of a buffer, covers it, and says how it is laid out."""

    name: str
    inputs: tuple[View, ...]
    outputs: tuple[View, ...]
    arguments: Mapping[str, Any] = field(default_factory=dict)
    forward: Callable[..., Any] | None = None
    """Computes it from NumPy arrays. A call that a pass made up has a kernel for certain, and may lack this."""
    writes: tuple[int, ...] = ()
    """Which inputs it changes in place."""
    native: bool = True
    """False where `forward` must run even if there is a kernel."""
    pure: bool = True
    """False for a user's Python, which must run as often as it would in eager code."""
    recomputed: bool = False
    """True inside a checkpoint, where a repeat is on purpose: it saves memory."""
    members: tuple[Call, ...] = ()
    """The calls that were fused into this one."""
    flops: Callable[[], int] = int
    """Those of the op that it came from."""

    @property
    def written(self) -> list[View]:
        return [self.inputs[index] for index in self.writes]


@dataclass
class Schedule:
    inputs: list[View]
    calls: list[Call]
    outputs: list[View]
    state: dict[Buffer, Array] = field(default_factory=dict)
    """Memory that outlives a call, such as parameters. Anyone may change it between calls."""
    constants: dict[Buffer, Array] = field(default_factory=dict)
    """Dense memory that nobody changes."""

    def written(self) -> set[Buffer]:
        return {view.buffer for call in self.calls for view in call.written}

    def readers(self) -> defaultdict[Buffer, list[Call]]:
        """Return the calls that take each buffer, in order."""
        found: defaultdict[Buffer, list[Call]] = defaultdict(list)
        for call in self.calls:
            for buffer in dict.fromkeys(view.buffer for view in call.inputs):
                found[buffer].append(call)
        return found

    def is_shared(self, buffer: Buffer) -> bool:
        """Tell whether `buffer` is an input or state. On a later call, an input may overlap any other such buffer."""
        return buffer.kind == "input" or buffer in self.state

    def region(self, buffer: Buffer) -> Buffer | None:
        """Return what a write to `buffer` may change: itself, or None for all that is shared."""
        return None if self.is_shared(buffer) else buffer

    def changes(self, call: Call) -> set[Buffer | None]:
        """Return the regions that `call` may write to."""
        regions = {self.region(view.buffer) for view in call.written}
        return regions if call.pure else regions | {None}

    def scalar(self, view: View) -> Any:
        """Return the value of a constant whose elements are all one place in memory, or else None."""
        if view.buffer not in self.constants or any(view.strides) or not view.size or is_symbolic(view.offset):
            return None
        return self.constants[view.buffer].ravel("K")[view.offset].item()


def copy_call(source: View, destination: View) -> Call:
    return Call("copy", (source,), (destination,), forward=np.copy)


def rehomed(view: View, home: View) -> View:
    """Return `view`, given that its buffer's first element now is that of `home`."""
    return View(home.buffer, view.dtype, view.shape, view.strides, home.offset + view.offset)
