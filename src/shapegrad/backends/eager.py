"""The back ends that run one op at a time, by the names that `use_backend` takes."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from shapegrad.backends import native
from shapegrad.backends.native.builder import Builder, Program
from shapegrad.backends.native.view import View
from shapegrad.backends.reference import Array
from shapegrad.shapes.spec import Spec


class EagerBackend(Protocol):
    """Each method returns the program for primitive `name`, or None to leave it to the op's own `forward`."""

    def plan(
        self, name: str, arrays: Sequence[Array], results: Sequence[Spec], arguments: Mapping[str, Any], /
    ) -> Program | None:
        """For arrays that are laid out like these."""

    def build(
        self,
        builder: Builder,
        name: str,
        inputs: Sequence[View],
        results: Sequence[Spec],
        arguments: Mapping[str, Any],
        /,
    ) -> Program | None:
        """For layouts whose sizes may be symbolic."""


class _NumPy:
    def plan(self, *call: object) -> None:
        return None

    build = plan


BACKENDS: dict[str, EagerBackend] = {"native": native, "numpy": _NumPy()}
