import collections

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import nn, optim
from shapegrad.data import Batches

pytestmark = pytest.mark.filterwarnings("error")
ROWS = np.arange(8.0)


@pytest.mark.parametrize(
    "build",
    [
        lambda: Batches(ROWS, batch_size=4, shuffle=True),
        lambda: Batches(ROWS + np.random.rand(8), ROWS.copy(), batch_size=4, shuffle=True, seed=5),
    ],
)
def test_batches_that_are_built_for_each_epoch_are_noticed(build):
    list(build())
    with pytest.warns(UserWarning, match=r"test_pitfalls\.py:\d+ are built anew.*set_epoch") as caught:
        list(build())
    assert caught[0].filename == __file__


def test_batches_whose_order_changes_or_does_not_matter_are_left_in_peace():
    orders = set()
    for epoch in range(3):
        batches = Batches(ROWS, batch_size=4, shuffle=True)
        batches.set_epoch(epoch)
        orders.add(str(list(batches)))
        list(Batches(ROWS, batch_size=4, shuffle=True, seed=epoch))
        list(Batches(ROWS + epoch, batch_size=4, shuffle=True))
        list(Batches(ROWS, batch_size=8, shuffle=True))
        list(Batches(ROWS, batch_size=4))
        with sg.no_grad():
            list(Batches(ROWS, batch_size=4, shuffle=True))
    assert len(orders) == 3


def test_a_new_run_may_start_from_the_same_order():
    def train(epochs, optimizer=None):
        batches = Batches(ROWS, batch_size=4, shuffle=True)
        return [str(list(batches)) for _ in range(epochs)]

    assert train(2) == train(2)
    assert len({train(1, optim.SGD(nn.Linear(1, 1).parameters(), lr=rate))[0] for rate in (0.1, 0.2)}) == 1


class Noisy:
    def __len__(self):
        return 8

    def __getitem__(self, index):
        return ROWS[index] + np.random.rand()


class NoisyList(list):
    __getitem__ = Noisy.__getitem__


@pytest.mark.parametrize("dataset", [Noisy(), NoisyList(ROWS)])
def test_a_data_set_that_computes_its_items_is_noticed(dataset):
    with pytest.warns(UserWarning, match="reads every item of this Noisy.*Use a DataLoader") as caught:
        assert len(Batches(dataset, batch_size=4)) == 2
    assert caught[0].filename == __file__


@pytest.mark.parametrize("values", [range(8), collections.UserList(ROWS), np.ma.array(ROWS), sg.tensor(ROWS)])
def test_stored_values_are_no_data_set(values):
    assert len(Batches(values, batch_size=4)) == 2
