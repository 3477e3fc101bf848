"""What a recording leaves for later calls."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Any

from shapegrad.autograd.accumulation import ACCUMULATING
from shapegrad.core.mode import Mode
from shapegrad.formulas.source import Source

if TYPE_CHECKING:
    from shapegrad.capture.backend import Executable


class Capture:
    """A recording. Without an `executable`, it only tells the calls that must run eagerly."""

    __slots__ = ("constants", "executable", "replay", "uses")

    replay: Callable[[tuple[Any, ...], dict[str, Any], Mode], Any]
    """Returns the function's result, or a `Miss`."""

    def __init__(
        self, source: Source, executable: Executable | None, constants: frozenset[Hashable], *, takes_lock: bool
    ) -> None:
        self.executable = executable
        self.constants = constants
        """The places whose objects it holds on to, and takes to stay there."""
        self.uses = 0

        def build(*call: Any) -> Any:  # A recording that is never tried costs no more.
            replay = source.build(("args", "kwargs", "mode"))
            self.replay = _with_lock(replay) if takes_lock else replay
            return self.replay(*call)

        self.replay = build


def _with_lock(replay: Callable[..., Any]) -> Callable[..., Any]:
    def locked(*call: Any) -> Any:
        with ACCUMULATING:
            return replay(*call)

    return locked
