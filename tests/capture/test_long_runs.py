"""Steps leave nothing behind. `make bench` checks resident memory too."""

import gc
import sys
import weakref

import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.backends.native import _runtime
from shapegrad.nn import functional as F


@pytest.mark.parametrize("compile", [sg.compile, lambda function: function], ids=["compiled", "eager"])
def test_memory_is_flat_over_thousands_of_steps(compile):
    model = nn.Sequential(nn.Linear(4, 1024), nn.Dropout(), nn.Linear(1024, 3))
    optimizer = optim.SGD(model.parameters(), lr=1e-3, momentum=0.9)
    schedule = optim.lr_scheduler.ExponentialLR(optimizer, 0.999)
    inputs, labels = sg.randn(12, 4), sg.randint(3, (12,))

    @compile
    def step(x, y):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    def use_after(steps):
        for index in range(steps):
            step(inputs[index % 8 :][:4], labels[index % 8 :][:4])
            schedule.step()
        gc.collect()
        return sys.getallocatedblocks(), _runtime.memory_use()[0]

    (blocks, live), (later_blocks, later_live) = use_after(100), use_after(2_500)
    assert later_blocks - blocks < 500
    assert later_live <= live


def test_a_compiled_function_frees_its_model():
    model = nn.Linear(2, 2)
    function, weight = sg.compile(model), weakref.ref(model.weight)
    function(sg.ones(2)), function(sg.ones(2))
    del model, function
    gc.collect()
    assert weight() is None


def test_a_recording_keeps_none_of_the_calls_tensors():
    weight = nn.Parameter(sg.ones(3))
    step = sg.compile(lambda x: (setattr(weight, "grad", None), (weight * x).sum().backward(), x + 1)[2])
    gc.disable()
    try:
        x = sg.ones(3)
        arrays = [weakref.ref(each._data) for each in (x, step(x), weight.grad)]
        x = weight.grad = None
        assert [each() for each in arrays] == [None] * 3
    finally:
        gc.enable()
