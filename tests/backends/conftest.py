import pytest

from shapegrad.backends.native import machine


@pytest.fixture(params=machine.instruction_sets())
def instruction_set(request):
    """Programs built in the test use each instruction set in turn. Eager ops would keep their earlier plans."""
    before = machine.info().instruction_set
    machine.use_instruction_set(request.param)
    yield request.param
    machine.use_instruction_set(before)


@pytest.fixture
def threads():
    """Sets the number of threads, until the end of the test."""
    before = machine.get_num_threads()
    yield machine.set_num_threads
    machine.set_num_threads(before)
