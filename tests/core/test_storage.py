"""A watch must hear of every way in which memory can change, and of little else."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.core.storage import Watch, storage_of


class Derived:
    """Copies of some tensors, which a watch keeps up to date."""

    def __init__(self, *tensors):
        self.arrays = [each._array for each in tensors]
        self.copies = [None] * len(tensors)
        self.watch = Watch(self.arrays, self.refresh)
        assert self.refreshed() == list(range(len(tensors)))

    def refresh(self, positions):
        self.latest = positions
        for position in positions:
            self.copies[position] = self.arrays[position].copy()

    def refreshed(self):
        positions = self.latest if self.watch.update() else []
        for array, derived in zip(self.arrays, self.copies, strict=True):
            np.testing.assert_array_equal(array, derived)
        return positions


def _made_writable(x):
    array = x.requires_grad_().numpy()
    array.flags.writeable = True
    array[0] = 7


WRITES = {
    "in place": lambda x: x.__iadd__(1),
    "an element of a view": lambda x: x.T[1].__setitem__(0, 7),
    "numpy()": lambda x: x.numpy().fill(7),
    "a view of numpy()": lambda x: x.numpy()[1:].T.fill(7),
    "asarray": lambda x: np.asarray(x).fill(7),
    "a NumPy function's view": lambda x: np.transpose(x).fill(7),
    "out": lambda x: np.add(x, 1, out=x),
    "DLPack": lambda x: sg.from_numpy(np.from_dlpack(x)).__iadd__(1),
    "a memoryview": lambda x: memoryview(x.numpy()).__setitem__((0, 0), 7.0),
    "there and back": lambda x: sg.from_numpy(x.numpy()).__iadd__(1),
    "a shallow copy": lambda x: copy.copy(x).__iadd__(1),
    "an array that is made writable": _made_writable,
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_a_write_costs_one_refresh(write):
    x, other = sg.zeros(2, 3), sg.zeros(2)
    derived = Derived(other, x)
    write(x)
    assert x.detach().any()
    assert derived.refreshed() == [1]
    assert derived.refreshed() == []


def test_reading_costs_none():
    x = nn.Parameter(sg.ones(2, 3))
    derived = Derived(x)
    kept = x.numpy(), x[0], x * 2, repr(x), x.tolist(), np.array(x.detach()), np.exp(x.detach()), copy.deepcopy(x)
    assert derived.refreshed() == []
    del kept
    assert derived.refreshed() == []


@pytest.mark.parametrize("wrapper", [lambda step: step, sg.compile], ids=["eager", "compiled"])
def test_each_training_step_is_seen(wrapper):
    model = nn.Linear(3, 2)
    optimizer = optim.SGD([model.weight], lr=0.1)

    @wrapper
    def step(x):
        optimizer.zero_grad()
        model(x).sum().backward()
        optimizer.step()

    derived, x = Derived(model.weight, model.bias), sg.ones(3)
    for _ in range(5):
        step(x)
        assert derived.refreshed() == [0]
    model.load_state_dict(nn.Linear(3, 2).state_dict())
    assert derived.refreshed() == [0, 1]


def test_memory_is_volatile_while_any_view_of_a_lent_array_lives():
    x = sg.zeros(2, 3)
    derived, row = Derived(x), x.numpy()[1]
    for value in range(3):
        row[0] = value
        assert derived.refreshed() == [0]
    row[1] = 9
    del row
    assert [derived.refreshed(), derived.refreshed()] == [[0], []]


def test_borrowed_memory_is_volatile_until_its_owner_lets_go():
    array = np.zeros((2, 3))
    x, twin, row = sg.from_numpy(array), sg.from_numpy(array[0]), array[1]
    derived = Derived(x, twin)
    del array
    row[0] = 1
    assert derived.refreshed() == [0, 1]
    row[0] = 2
    del row
    assert [derived.refreshed(), derived.refreshed()] == [[0, 1], []]


def test_memory_that_no_array_owns_stays_volatile():
    buffer = bytearray(8)
    derived = Derived(sg.from_numpy(np.frombuffer(buffer, np.uint8)))
    buffer[0] = 1
    assert derived.refreshed() == [0]


def test_loaded_and_copied_weights_are_not_volatile(tmp_path):
    state = nn.Linear(30, 20).state_dict()  # NumPy leaves all but a small array in the pickle's bytes.
    sg.save(state, tmp_path / "weights.safetensors")
    unpickled = [pickle.loads(pickle.dumps(state, protocol)) for protocol in (4, 5)]
    for each in (sg.load(tmp_path / "weights.safetensors"), copy.deepcopy(state), *unpickled):
        assert not storage_of(each["weight"]._array).is_volatile


@pytest.mark.parametrize("hold", [lambda buffer: buffer, memoryview], ids=["itself", "by a memoryview"])
def test_a_buffer_is_volatile_until_its_holder_lets_go(hold):
    held = hold(bytearray(4))
    derived = Derived(x := sg.from_numpy(np.frombuffer(held, np.uint8)))
    assert storage_of(x._array).is_volatile
    held[0] = 1
    del held
    assert derived.refreshed() == [0]
    assert not storage_of(x._array).is_volatile


def test_a_refresh_that_fails_is_tried_again():
    outcomes = [None, MemoryError]

    def refresh(positions):
        if error := outcomes.pop():
            raise error

    watch = Watch([sg.ones(2)._array], refresh)
    with pytest.raises(MemoryError):
        watch.update()
    assert [watch.update(), watch.update()] == [True, False]


def test_a_lease_is_no_write_to_a_pending_backward():
    x, scale = sg.ones(2, requires_grad=True), sg.full((2,), 3.0)
    y = (x * scale).sum()
    scale.numpy()
    y.backward()
    assert x.grad.tolist() == [3, 3]


def test_a_storage_keeps_no_memory_alive():
    x = sg.zeros(2)
    storage, memory, array = storage_of(x._array), weakref.ref(x._array), x.numpy()
    del x
    assert array.tolist() == [0, 0]
    gc.disable()
    try:
        del array
        assert memory() is None
        assert storage.memory is None
    finally:
        gc.enable()
