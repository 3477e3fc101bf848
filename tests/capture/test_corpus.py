"""Each model that a corpus program calls is also trained for three steps, compiled and eagerly, to the same bits."""

import copy

import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.core import trees
from tests.capture.twins import assert_same
from tests.corpus import programs


def calls_of(name, folder, monkeypatch):
    """Run a program, and return a copy of each outermost call of a module."""
    calls, depth, call = [], 0, nn.Module.__call__

    def noted(module, *args, **kwargs):
        nonlocal depth
        if not depth:
            calls.append(copy.deepcopy((module, args, kwargs)))
        depth += 1
        try:
            return call(module, *args, **kwargs)
        finally:
            depth -= 1

    with monkeypatch.context() as patch:
        patch.setattr(nn.Module, "__call__", noted)
        programs.Workbench(folder).run(name, programs.read(name))
    return list({type(each[0]): each for each in calls}.values())


def training(original):
    def scenario(compile):
        model, args, kwargs = copy.deepcopy(original)
        optimizer = optim.AdamW([*model.parameters(), nn.Parameter(sg.ones(1))], lr=0.01)

        @compile
        def step(*args, **kwargs):
            optimizer.zero_grad()
            results = [leaf for leaf in trees.leaves(model(*args, **kwargs)) if isinstance(leaf, sg.Tensor)]
            if tracked := [result.sin().mean() for result in results if result.requires_grad]:
                sum(tracked).backward()
            optimizer.step()
            return results

        for _ in range(3):
            yield step(*copy.deepcopy(args), **copy.deepcopy(kwargs)), model.state_dict()

    return scenario


@pytest.mark.parametrize("name", programs.NAMES)
def test_compiled_training_equals_eager(name, tmp_path, monkeypatch):
    for call in calls_of(name, tmp_path, monkeypatch):
        if type(call[0]).__name__ == "SparseMoE":  # it skips the experts that got no token
            with pytest.raises(sg.CaptureError, match=r"bool\(\) at .*experts.py"):
                assert_same(training(call))
        else:
            assert_same(training(call), captures=2 if name == "llama" and len(call[1]) > 1 else 1)  # new caches
