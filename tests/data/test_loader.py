import copy
import itertools
import random
import subprocess
import sys
import warnings

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import data, nn, optim
from shapegrad.data import DataLoader


def listed(loader):
    return [[each.tolist() for each in batch] if isinstance(batch, list) else batch.tolist() for batch in loader]


def stream_of(library, items):
    class Stream(library.IterableDataset):
        def __iter__(self):
            worker = library.get_worker_info()
            return iter(np.arange(items)[worker.id * 2 : 2 if worker.id == 0 else None] if worker else np.arange(items))

        def __len__(self):
            return items

    return Stream()


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore:This DataLoader will create")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"batch_size": 3},
        {"batch_size": 3, "drop_last": True, "pin_memory": False},
        {"batch_size": None},
        {"batch_size": 2, "sampler": [4, 4, -1]},
        {"batch_size": None, "sampler": [[0, 1], [5]]},
        {"batch_sampler": [[0, 1], [5]]},
        {"batch_size": 2, "collate_fn": lambda items: items[-1][0]},
        {"batch_size": 2, "num_workers": 2},
        {"stream": True, "batch_size": 3},
        {"stream": True, "batch_size": None},
        {"stream": True, "batch_size": 2, "num_workers": 2, "drop_last": True},
    ],
    ids=lambda options: " ".join(options),
)
def test_batches_equal_pytorchs(options):
    torch, found = pytest.importorskip("torch"), []
    for tensors, library in ((sg, data), (torch, torch.utils.data)):
        given = dict(options)
        rows = library.TensorDataset(tensors.arange(16).reshape(8, 2), tensors.arange(8) / 2)
        dataset = stream_of(library, 9) if given.pop("stream", False) else library.Subset(rows, range(7, 0, -1))
        loader = library.DataLoader(dataset, **given)
        found.append((listed(loader), len(loader), loader.batch_size))
    assert found[0] == found[1]


def test_a_seed_gives_the_orders_and_each_pass_has_its_own():
    def orders(**options):
        loader = DataLoader(range(20), 20, shuffle=True, **options)
        return listed(loader) + listed(loader)

    first, second = orders(), orders()
    sg.manual_seed(0)
    assert orders() == first and len(set(map(str, first + second))) == 4 and sorted(first[0]) == list(range(20))
    assert orders(generator=sg.Generator(5)) == orders(generator=sg.Generator(5), num_workers=1) != first


def test_a_subclass_is_asked_for_its_items():
    class Doubled(data.TensorDataset):
        def __getitem__(self, index):
            return super().__getitem__(index)[0].reshape(1) * 2

    class AtOnce(data.Dataset):
        def __getitems__(self, indices):
            return [sum(indices)]

    assert listed(DataLoader(Doubled(sg.arange(2)), 2)) == [[[0], [2]]]
    assert listed(DataLoader(data.Subset(AtOnce(), [10, 20, 40]), 2)) == [[30], [40]]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_loop_may_go_on_after_a_bad_item_and_none_ends_it_in_silence(workers):
    class Faulty(data.Dataset):
        def __getitem__(self, index):
            return next(iter(())) if index == 2 else 6 // (index - 1)

    batches = iter(DataLoader(Faulty(), sampler=range(4), num_workers=workers))
    assert next(batches).item() == -6
    with pytest.raises(ZeroDivisionError):
        next(batches)
    with pytest.raises(RuntimeError, match="raised StopIteration"):
        next(batches)
    assert listed(batches) == [[3]]


class Augmented(data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return np.float32([index, np.random.rand(), random.random(), sg.rand(()).item()])


class Shuffling(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        order = np.random.permutation(6) if worker is None else np.random.permutation(3) + 3 * worker.id
        return (np.float32([index, 0, 0, 0]) for index in order)


class ByNumpy(data.Sampler):
    def __init__(self, generator=np.random):
        self.generator = generator

    def __iter__(self):
        return iter(self.generator.permutation(6))


LOADERS = {
    "shuffled": lambda: DataLoader(Augmented(), 2, shuffle=True),
    "own generator": lambda: DataLoader(Augmented(), 2, shuffle=True, generator=sg.Generator(3)),
    "weighted": lambda: DataLoader(Augmented(), 2, sampler=data.WeightedRandomSampler(range(1, 7), 6)),
    "sharded": lambda: DataLoader(Augmented(), sampler=data.DistributedSampler(range(6), 2, 1)),
    "numpy's order": lambda: DataLoader(Augmented(), 2, sampler=ByNumpy()),
    "numpy's generator": lambda: DataLoader(Augmented(), 2, sampler=ByNumpy(np.random.default_rng(1))),
    "stream": lambda: DataLoader(Shuffling(), 2),
    "workers": lambda: DataLoader(Augmented(), 2, shuffle=True, num_workers=2, persistent_workers=True),
    "stream in workers": lambda: DataLoader(Shuffling(), 2, num_workers=2, persistent_workers=True),
}


def train(loader, path, stop=None, look=False):
    """Return the batches and the losses of two epochs, or of those steps which are left of them."""
    seed = 99 if path.exists() else 0
    sg.manual_seed(seed), np.random.seed(seed), random.seed(seed)
    model, seen = nn.Sequential(nn.Dropout(), nn.Linear(4, 1)), []
    optimizer = optim.SGD(model.parameters())
    if path.exists():
        sg.load_checkpoint(path, model, optimizer, loader=loader)
    if look:
        next(iter(loader))
    for epoch in range(loader.epoch, 2):
        loader.set_epoch(epoch)
        for x in loader:
            optimizer.step(sg.gradients(loss := model(x).sum()))
            seen.append((x.tolist(), loss.item()))
            if len(seen) == stop:
                sg.save_checkpoint(path, model, optimizer, loader=loader)
                return seen
    return seen


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LOADERS)
def test_a_resumed_run_equals_an_unbroken_one(name, tmp_path):
    unbroken = train(LOADERS[name](), tmp_path / "unbroken")
    for stop in (1, 3, 5):
        path = tmp_path / str(stop)
        assert train(LOADERS[name](), path, stop) + train(LOADERS[name](), path) == unbroken


def test_a_run_resumes_with_other_workers_and_after_a_look(tmp_path):
    def batches(workers, path, **options):
        return [x for x, _ in train(DataLoader(Augmented(), 2, True, num_workers=workers), tmp_path / path, **options)]

    assert batches(2, "run", stop=4) + batches(3, "run", look=True) == batches(1, "unbroken")


def interrupted(loader):
    batches = iter(loader)
    next(batches), next(batches)
    return copy.deepcopy(loader.state_dict())


def test_every_rank_may_load_the_state_of_rank_0():
    first, second = (DataLoader(range(8), sampler=data.DistributedSampler(range(8), 2, rank)) for rank in range(2))
    expected = listed(second)[2:]
    second.load_state_dict(interrupted(first))
    with warnings.catch_warnings(action="error"):
        assert listed(second) == expected


def test_an_order_that_cannot_be_repeated_is_reported():
    loader = DataLoader(range(8), sampler=[0, 1, 2])
    loader.load_state_dict(interrupted(DataLoader(range(8), sampler=[2, 1, 0])))
    with pytest.warns(UserWarning, match="cannot repeat the order"):
        iter(loader)


class Drawing(data.IterableDataset):
    def __init__(self, generator=None):
        self.generator = generator

    def __iter__(self):
        return (sg.rand(4, generator=self.generator) for _ in range(3))


def test_a_stream_that_draws_as_it_goes_needs_a_generator_that_dropout_does_not_share(tmp_path):
    def run(name, generator, stop=None):
        return train(DataLoader(Drawing(generator)), tmp_path / name, stop)

    with warnings.catch_warnings(action="error"):
        assert run("own", sg.Generator(1), 2) + run("own", sg.Generator(2)) == run("unbroken", sg.Generator(1))
    run("shared", None, 2)
    with pytest.warns(UserWarning, match="cannot repeat the order"):
        run("shared", None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state["settings"].update(batch_size=3), "batch_size was 3, and is 2"),
        (lambda state: state.pop("origin"), "no 'origin'"),
        (lambda state: state.update(position=-1), "no valid position"),
        (lambda state: state["origin"]["states"]["random.numpy"]["state"].update(pos=999), "out of range"),
    ],
)
def test_a_state_that_does_not_fit_changes_nothing(change, message):
    state, loader = interrupted(DataLoader(range(8), 2)), DataLoader(range(8), 2)
    change(state)
    with pytest.raises(sg.CheckpointError, match=message):
        loader.load_state_dict(state)
    assert len(list(loader)) == 4


def test_a_distributed_sampler_without_set_epoch_is_reported():
    weight = sg.ones(1, requires_grad=True)
    loader, optimizer = DataLoader(range(4), sampler=data.DistributedSampler(range(4))), optim.SGD([weight])
    with pytest.warns(UserWarning, match="set_epoch"):
        for _ in itertools.chain(loader, loader, loader):
            optimizer.step({weight: sg.ones(1)})


@pytest.mark.filterwarnings("ignore::shapegrad.CaptureWarning")
def test_a_compiled_function_never_repeats_a_batch():
    batches = iter(DataLoader(data.TensorDataset(sg.arange(12)), 2))
    step = sg.compile(lambda: next(batches)[0].sum())
    assert [step().item() for _ in range(6)] == [1, 5, 9, 13, 17, 21]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: DataLoader("ab", sampler=[0], shuffle=True), ValueError, "cannot be combined"),
        (lambda: DataLoader("ab", 2, batch_sampler=[[0]]), ValueError, "takes the place"),
        (lambda: DataLoader("ab", 0), ValueError, "batch_size"),
        (lambda: DataLoader("ab", None, drop_last=True), ValueError, "needs a batch_size"),
        (lambda: DataLoader("ab", num_workers=-1), ValueError, "negative"),
        (lambda: DataLoader("ab", persistent_workers=True), ValueError, "need num_workers"),
        (lambda: DataLoader(Shuffling(), shuffle=True), ValueError, "its own order"),
        (lambda: DataLoader(iter("ab")), TypeError, "IterableDataset"),
        (lambda: setattr(DataLoader("ab"), "batch_size", 2), ValueError, "cannot be changed"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_program_may_import_nothing_else():
    program = "from shapegrad.data import DataLoader; print(next(iter(DataLoader([1, 2], 2))).sum())"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "3\n"
