"""Fuzzes einsum's parser, rule and lowering: python tests/fuzz/fuzz_einsum.py -max_len=48 -max_total_time=60

A call has up to 4 operands, of up to 4 axes, of sizes up to 3. The only error allowed is `ShapeError`. Whatever NumPy
accepts must give NumPy's result, and the gradient of this multilinear op must reproduce its value.
"""

import sys

import atheris
import numpy as np

with atheris.instrument_imports(include=["shapegrad.shapes.rules.einsum", "shapegrad.backends.contraction"]):
    import shapegrad.backends.contraction

import shapegrad as sg

TOKENS = ["a", "b", "c", "A", "a", "b", "c", "...", ",", ",", "->", " ", ".", "-", ">", "é"]


def read_call(data):
    """Return an equation, and shapes that mostly fit it, since few random ones would."""
    source = atheris.FuzzedDataProvider(data)
    if source.ConsumeIntInRange(0, 3):
        equation = "".join(source.PickValueInList(TOKENS) for _ in range(source.ConsumeIntInRange(0, 14)))
    else:
        equation = source.ConsumeUnicode(source.ConsumeIntInRange(0, 20))
    shapes = []
    for term in equation.partition("->")[0].split(",")[:4]:
        shape = []
        for letter in term.replace("...", "*").replace(" ", ""):
            shape += [2] * source.ConsumeIntInRange(0, 2) if letter == "*" else [2 + ord(letter) % 2]
        shapes.append([source.PickValueInList([size] * 5 + [0, 1, 3]) for size in shape[:4]])
    return equation, shapes


def test_one_input(data):
    equation, shapes = read_call(data)
    arrays = [np.arange(1, 1 + np.prod(shape), dtype=np.float32).reshape(shape) % 5 for shape in shapes]
    operands = [sg.tensor(array, requires_grad=True) for array in arrays]
    try:
        expected = np.einsum(equation, *arrays) if "\0" not in equation else None  # NumPy reads a C string.
    except ValueError:
        expected = None
    try:
        result = sg.einsum(equation, *operands)
    except sg.ShapeError:
        assert expected is None, (equation, shapes)
        return
    if expected is not None:
        np.testing.assert_allclose(result.numpy(), expected, 1e-5, err_msg=f"{equation!r} {shapes}", strict=True)
    total = result.sum()
    for operand, gradient in sg.gradients(total).items():
        np.testing.assert_allclose((operand * gradient).sum().item(), total.item(), 1e-5, err_msg=repr(equation))


if __name__ == "__main__":
    atheris.Setup(sys.argv, test_one_input)
    atheris.Fuzz()
