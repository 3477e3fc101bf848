import threading

import pytest

import shapegrad as sg
from shapegrad.core.mode import current_mode


def test_no_grad_nests_and_survives_an_error():
    x = sg.ones(1).requires_grad_()
    with pytest.raises(KeyError), sg.no_grad():
        with sg.enable_grad():
            assert (x * 2).requires_grad
        assert not (x * 2).requires_grad
        raise KeyError
    assert (x * 2).requires_grad


def test_a_decorated_generator_keeps_its_mode_to_itself():
    @sg.no_grad()
    def modes():
        yield sg.is_grad_enabled()
        yield sg.is_grad_enabled()

    assert [(inside, sg.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_each_thread_has_its_own_mode():
    both_inside, seen = threading.Barrier(2), {}

    def work(name, scope):
        with scope:
            both_inside.wait()
            seen[name] = (sg.is_grad_enabled(), current_mode().backend)
            both_inside.wait()

    threads = [
        threading.Thread(target=work, args=each) for each in (("a", sg.no_grad()), ("b", sg.use_backend("numpy")))
    ]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == {"a": (False, "native"), "b": (True, "numpy")}


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ValueError, match="'native' or 'numpy'"):
        sg.use_backend("cuda")


def test_set_grad_enabled_acts_at_once_and_a_block_undoes_it():
    with sg.set_grad_enabled(False):
        assert not sg.is_grad_enabled()
        sg.set_grad_enabled(True)
        assert sg.is_grad_enabled()
        sg.set_grad_enabled(False)
    assert sg.is_grad_enabled()
