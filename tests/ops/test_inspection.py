import numpy as np
import pytest

import shapegrad as sg


def test_a_tensor_names_its_namespace():
    assert sg.ones(1).__array_namespace__() is sg
    assert sg.ones(1).__array_namespace__(api_version=sg.__array_api_version__) is sg
    with pytest.raises(ValueError, match="version must be one of"):
        sg.ones(1).__array_namespace__(api_version="2020.01")


def test_the_namespace_describes_what_creation_does():
    info = sg.__array_namespace_info__()
    defaults = info.default_dtypes()
    assert defaults["real floating"] == sg.asarray(1.0).dtype == sg.float32
    assert defaults["indexing"] == sg.ones(2).argmax().dtype == sg.int64
    assert list(info.dtypes(kind="real floating")) == ["float32", "float64"]
    assert info.devices() == (sg.ones(1).device,)
    assert sg.ones((1,) * info.capabilities()["max dimensions"]).size == 1


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [("int8", "uint8", "int16"), ("int64", "float16", "float16"), ("float64", "complex64", "complex128")],
)
def test_result_type_is_what_arithmetic_gives(left, right, expected):
    assert sg.result_type(left, right) == (sg.ones(1, dtype=left) + sg.ones(1, dtype=right)).dtype == expected


def test_python_scalars_count_only_for_their_kind():
    assert sg.result_type(sg.float16, 1.0, 2) == sg.float16
    assert sg.result_type(sg.ones(1, dtype="int8"), 1.0) == sg.float32
    assert sg.can_cast(sg.uint8, sg.int16)
    assert not sg.can_cast(sg.float64, sg.float32)


def test_limits_are_python_numbers():
    assert (sg.finfo(sg.complex64).eps, sg.finfo(sg.ones(1).half()).max) == (2.0**-23, 65504.0)
    assert sg.iinfo(sg.int8)[:3] == (8, 127, -128)
    assert type(sg.finfo(sg.float32).min) is float
    with pytest.raises(sg.DTypeError, match="iinfo describes integers"):
        sg.finfo(sg.int32)


def test_asarray_copies_only_when_it_must():
    array, x = np.zeros(2), sg.ones(2, requires_grad=True)
    assert np.shares_memory(sg.asarray(array).numpy(), array)
    assert not np.shares_memory(sg.asarray(array, copy=True).numpy(), array)
    assert sg.asarray(x) is x
    assert sg.asarray(x, sg.float64).requires_grad
    with pytest.raises(ValueError, match="without a copy"):
        sg.asarray(x, sg.float64, copy=False)
