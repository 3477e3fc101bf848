import pytest

import shapegrad as sg

REAL, COMPLEX = [0.5, -1.0, 2.0], [0.5 + 1j, -1j, 2.0]
KINDS = {
    "real to real": (sg.sin, REAL),
    "complex to real": (sg.abs, COMPLEX),
    "complex to complex": (lambda z: z * sg.conj(z) * z, COMPLEX),
    "real to complex": (lambda x: sg.exp(x * (2 + 3j)), REAL),
}


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize(("f", "data"), KINDS.values(), ids=KINDS)
def test_right_gradients_pass_and_wrong_ones_fail(f, data, fast_mode):
    x = sg.tensor(data, requires_grad=True)
    assert sg.gradcheck(f, [x], fast_mode=fast_mode) is True
    skewed = sg.custom_op(lambda x: x, lambda ctx: ctx.backward_input * sg.tensor([1, 1, 1.01]))
    with pytest.raises(sg.GradcheckError, match=r"input 0, .*element \(2,\)"):
        sg.gradcheck(lambda x: f(skewed(x)), [x], fast_mode=fast_mode)
    assert x.grad is None


def test_a_missing_conjugate_fails():
    square = sg.custom_op(lambda z: z * z, lambda ctx: 2 * ctx.forward_inputs[0] * ctx.backward_input)
    with pytest.raises(sg.GradcheckError, match="imaginary part"):
        sg.gradcheck(square, sg.tensor(COMPLEX))


def test_a_failure_names_the_input_the_element_and_both_values():
    with pytest.raises(sg.GradcheckError, match=r"input 1, element \(0,\): backward gives 0, .* give 3 "):
        sg.gradcheck(lambda a, b: a * b.detach(), [sg.tensor([3.0]), sg.tensor([2.0])])


def test_a_nan_fails():
    with pytest.raises(sg.GradcheckError, match="nan"):
        sg.gradcheck(sg.log, sg.tensor([-1.0]))


@pytest.mark.parametrize(("data", "fast_mode", "expected"), [(REAL, False, 7), (COMPLEX, False, 13), (REAL, True, 3)])
def test_a_real_input_gets_no_imaginary_perturbations(data, fast_mode, expected):
    calls = []
    sg.gradcheck(lambda x: calls.append(x) or x * 1j, sg.tensor(data), fast_mode=fast_mode)
    assert len(calls) == expected


def test_other_inputs_and_outputs_pass_through():
    def f(x, index, power):
        return x[index] ** power, index, x.sum()

    assert sg.gradcheck(f, (sg.tensor(REAL), sg.tensor([0, 0]), 2))


def test_a_check_of_nothing_is_refused():
    with pytest.raises(sg.DTypeError, match="no input"):
        sg.gradcheck(sg.sin, sg.arange(3))
    with pytest.raises(sg.DTypeError, match="returns no float"):
        sg.gradcheck(sg.argmax, sg.tensor(REAL))
