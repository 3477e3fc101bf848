"""`torch.distributions.constraints`."""

from collections.abc import Sequence

from shapegrad.distributions import constraints as ours
from shapegrad.distributions.constraints import *  # noqa: F403
from shapegrad.torch._calls import publish

__all__ = ours.__all__


class cat(ours.cat):  # type: ignore[no-redef]
    def __init__(self, cseq: Sequence[ours.Constraint], dim: int = 0, lengths: Sequence[int] | None = None) -> None:
        super().__init__(cseq, dim, lengths)


class stack(ours.stack):  # type: ignore[no-redef]
    def __init__(self, cseq: Sequence[ours.Constraint], dim: int = 0) -> None:
        super().__init__(cseq, dim)


publish(__name__)
