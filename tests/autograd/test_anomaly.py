import math

import pytest

import shapegrad as sg


def test_a_forward_nan_names_the_op_and_the_line():
    x = sg.tensor([1.0, -1.0])
    words = r"log made a NaN in the forward pass, at .*test_anomaly.py:\d+: sg.log\(x \* 2\) \+ 1"
    with sg.detect_anomaly(), pytest.raises(sg.AnomalyError, match=words):
        sg.log(x * 2) + 1


def test_a_backward_nan_names_the_forward_line():
    x = sg.tensor([0.0], requires_grad=True)
    with sg.detect_anomaly():
        root = sg.sqrt(x)
        with pytest.raises(sg.AnomalyError, match=r"sqrt made a NaN in the backward pass.*: root = sg.sqrt\(x\)"):
            (root * 0).sum().backward()


def test_a_nan_in_the_data_is_not_blamed_on_the_op():
    x = sg.tensor([1.0, math.nan])
    with sg.detect_anomaly(), pytest.raises(sg.AnomalyError, match="exp was given a NaN in input 0"):
        sg.exp(x)


def test_infinities_and_masked_singularities_pass():
    x = sg.zeros(2).requires_grad_()
    with sg.detect_anomaly():
        (x ** sg.tensor([0.0, 1.0]) + sg.exp(sg.log(sg.zeros(2)))).sum().backward()
    assert x.grad.tolist() == [0, 1]
