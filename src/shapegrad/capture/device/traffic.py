"""Warns when values that should stay on a device move at every step."""

from shapegrad.capture.errors import warn_at_user
from shapegrad.core.callers import user_line

_STEPS_IN_A_ROW = 3
"""Fewer may be a checkpoint that an evaluation follows."""


class Traffic:
    """That of one compiled function."""

    def __init__(self, device: str) -> None:
        self.steps = 0
        self._device = device
        self._latest, self._streak = -1, 0
        self._has_warned = False

    def note(self, verb: str, shape: tuple[int, ...]) -> None:
        if self._has_warned or self._latest == self.steps:
            return
        self._latest, self._streak = self.steps, self._streak + 1 if self._latest == self.steps - 1 else 1
        if self._streak >= _STEPS_IN_A_ROW:
            self._has_warned, place = True, user_line()
            warn_at_user(
                f"compile: values move between {self._device} and the host at every step, because {place} {verb} "
                f"a tensor of shape {shape} that the step keeps there; do that in the compiled function, or less often"
            )
