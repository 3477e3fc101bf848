"""`torch.nn.common_types`."""

from collections.abc import Sequence

_size_any_t = _size_1_t = _size_2_t = _size_3_t = _size_4_t = _size_5_t = _size_6_t = int | Sequence[int]
_size_any_opt_t = _size_2_opt_t = _size_3_opt_t = int | Sequence[int | None] | None
_ratio_any_t = _ratio_2_t = _ratio_3_t = float | Sequence[float]
