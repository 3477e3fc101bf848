"""`torch.testing`."""

from collections.abc import Mapping
from typing import Any

from shapegrad import ops
from shapegrad.torch._calls import publish

_TOLERANCES = {
    "bfloat16": (1.6e-2, 1e-5),
    "float16": (1e-3, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_dtype: bool = True,
    msg: str | None = None,
) -> None:
    if isinstance(expected, (Mapping, tuple, list)):
        keys = list(expected) if isinstance(expected, Mapping) else list(range(len(expected)))
        if len(actual) != len(keys) or (isinstance(actual, Mapping) and set(actual) != set(keys)):
            raise AssertionError(msg or "the containers differ in their keys or lengths")
        for key in keys:
            assert_close(
                actual[key], expected[key], rtol=rtol, atol=atol, equal_nan=equal_nan, check_dtype=check_dtype, msg=msg
            )
        return
    ours, theirs = (
        ops.asarray(each, "float64" if isinstance(each, float) else None).detach() for each in (actual, expected)
    )
    if ours.shape != theirs.shape or (check_dtype and ours.dtype != theirs.dtype):
        raise AssertionError(
            msg or f"{ours.dtype} of {tuple(ours.shape)} against {theirs.dtype} of {tuple(theirs.shape)}"
        )
    if rtol is None or atol is None:
        rtol, atol = _TOLERANCES.get(ops.result_type(ours, theirs).name, (0, 0))
    if not (close := ops.isclose(ours, theirs, rtol, atol, equal_nan)).all():
        raise AssertionError(msg or f"{int((~close).sum())} of {close.numel()} elements are not close")


__all__ = ["assert_close"]
publish(__name__)
