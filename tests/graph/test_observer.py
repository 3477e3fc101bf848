"""The observer gets on with the interpreter, and with whoever else has its hooks."""

import importlib
import inspect
import sys
import threading
from types import CodeType

import pytest

import shapegrad as sg
from shapegrad.capture.compiled import _RECORDING
from shapegrad.graph.python import bytecode, instructions
from tests.capture.twins import assert_same

pytestmark = pytest.mark.filterwarnings("error")


def codes_in(code):
    yield code
    for constant in code.co_consts:
        yield from codes_in(constant) if isinstance(constant, CodeType) else ()


@pytest.mark.parametrize("module", ["argparse", "dataclasses", "contextlib", "traceback"])
def test_the_stack_stays_within_its_frame_and_each_usual_instruction_is_known(module):
    path = importlib.import_module(module).__file__
    with open(path, "rb") as file:
        codes = list(codes_in(compile(file.read(), path, "exec")))
    for code in codes:
        variables = len({*code.co_varnames, *code.co_cellvars}) + len(code.co_freevars)
        found = list(bytecode.instructions(code))
        assert all(variables <= each.height <= variables + code.co_stacksize + 1 for each in found)
        if not code.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
            assert {each.name for each in found} <= {*instructions._USES, *instructions._INERT}


def test_a_function_with_hundreds_of_names():
    def scenario(compile):
        names = {f"v{index}": 1 for index in range(300)}
        exec(f"def function(x):\n    global v299\n    y = x + {' + '.join(names)}\n    v299 += 1\n    return y", names)
        function = compile(names["function"])
        for names["v280"] in range(5):
            yield function(sg.ones(2)), names["v299"]

    assert_same(scenario, captures=2)


def test_a_tracer_of_ones_own_goes_on_working():
    def function(x):
        return x * scale

    def tracer(frame, event, argument):
        if frame.f_code is function.__code__:
            events.append(event)
            return tracer

    compiled, events, outer = sg.compile(function), [], sys.gettrace()
    sys.settrace(tracer)
    try:
        found = []
        for scale in range(4):  # noqa: B007
            found.append(compiled(sg.ones(())).item())
        assert sys.gettrace() is tracer
    finally:
        sys.settrace(outer)
    assert found == [0, 1, 2, 3]
    assert events == ["call", "line", "return"] * 2


def test_another_thread_sees_only_numbers_while_one_records():
    state, seen, stop = {"count": 0}, [], threading.Event()

    def watch():
        while not stop.wait(0.0005):
            seen.append(state["count"] + 0)

    function = sg.compile(lambda x: state.update(count=state["count"] + 1) or [x * state["count"] for _ in range(300)])
    (thread := threading.Thread(target=watch)).start()
    try:
        results = [function(sg.ones(()))[-1].item() for _ in range(4)]
    finally:
        stop.set()
        thread.join()
    assert results == [1, 2, 3, 4] and {type(each) for each in seen} == {int} and seen == sorted(seen)


def test_an_exception_leaves_plain_numbers_behind():
    state = {"count": 0}

    @sg.compile
    def function(x):
        state["count"] += 1
        if state["count"] == 2:
            raise KeyError(state["count"])
        return x

    function(sg.ones(1))
    with pytest.raises(KeyError) as caught:
        function(sg.ones(1))
    assert type(state["count"]) is int and caught.value.args == (2,)


def test_calls_that_wait_for_another_threads_recording_bring_no_warning():
    function = sg.compile(lambda x: x + 1)
    function(sg.ones(1))
    with _RECORDING:
        assert all(function(sg.ones(2)).tolist() == [2, 2] for _ in range(40))
