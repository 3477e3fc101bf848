import numpy as np
import pytest

import shapegrad as sg
from shapegrad.data import Batches

ROWS = np.arange(10)


def epoch(batches):
    return [batch[0].tolist() for batch in batches]


def test_rows_come_in_order_and_the_last_batch_is_short():
    batches = Batches(ROWS, batch_size=4)
    assert (epoch(batches), len(batches)) == ([[0, 1, 2, 3], [4, 5, 6, 7], [8, 9]], 3)
    assert epoch(Batches(ROWS, batch_size=4, drop_last=True)) == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_the_order_depends_on_the_seed_and_the_epoch_alone():
    batches, twin, other = (Batches(ROWS, batch_size=10, shuffle=True, seed=seed) for seed in (1, 1, 2))
    first, second = epoch(batches), epoch(batches)
    sg.manual_seed(5)
    assert [epoch(twin), epoch(twin)] == [first, second]
    assert first != second and first != epoch(other)
    assert sorted(first[0]) == sorted(second[0]) == ROWS.tolist()


def test_arrays_stay_aligned_and_are_never_shared():
    squares = sg.tensor(ROWS**2.0)
    for rows, squared, listed in Batches(ROWS, squares, [0.5] * 10, batch_size=3, shuffle=True):
        assert (rows**2).tolist() == squared.tolist() and listed.dtype == sg.float32
        squared[...] = -1
    assert squares.min().item() == 0


def test_ranks_share_each_batch_equally():
    whole = epoch(Batches(np.arange(17), batch_size=6, shuffle=True))
    parts = [epoch(Batches(np.arange(17), batch_size=6, shuffle=True, rank=rank, world_size=3)) for rank in range(3)]
    assert [a + b + c for a, b, c in zip(*parts, strict=True)] == [whole[0], whole[1], whole[2][:3]]


def test_a_memory_map_of_any_byte_order_and_its_windows_are_read(tmp_path):
    np.arange(9, dtype=">u2").tofile(tmp_path / "tokens")
    windows = np.lib.stride_tricks.sliding_window_view(np.memmap(tmp_path / "tokens", ">u2", "r"), 3)
    (first,) = next(iter(Batches(windows, batch_size=2)))
    assert (first + 1).tolist() == [[1, 2, 3], [2, 3, 4]] and first.dtype == sg.uint16


@pytest.mark.parametrize("taken", range(7))
def test_a_restored_run_sees_the_batches_that_were_left(taken):
    def run(batches):
        return (batch[0].tolist() for _ in range(batches.epoch, 3) for batch in batches)

    first, second = (Batches(ROWS, batch_size=4, shuffle=True, seed=seed) for seed in (3, 4))
    stream = run(first)
    for _ in range(taken):
        next(stream)
    second.load_state_dict(first.state_dict())
    assert list(run(second)) == list(stream)


def test_a_loop_that_was_left_early_is_followed_by_a_whole_epoch():
    batches = Batches(ROWS, batch_size=4)
    next(iter(batches))
    assert epoch(batches)[0] == [0, 1, 2, 3]


def test_only_rank_0_shows_progress(capsys):
    for rank, shown in enumerate([True, False]):
        batches = Batches(ROWS, batch_size=4, rank=rank, world_size=2, progress=True)
        for _ in batches:
            batches.set_postfix(loss=sg.tensor(0.25))
        output = capsys.readouterr().err
        assert ("epoch 1: 100%" in output and "loss=0.25" in output) == shown


@pytest.mark.parametrize(
    ("arrays", "settings", "kind", "message"),
    [
        ((), {}, TypeError, "at least one array"),
        ((ROWS, ROWS[1:]), {}, sg.ShapeError, r"\(10,\), \(9,\)"),
        ((np.float32(1),), {}, sg.ShapeError, "first axis"),
        ((np.array(["a"]),), {}, sg.DTypeError, "cannot have dtype"),
        ((ROWS[:0],), {}, ValueError, "0 rows make no batch"),
        ((ROWS,), {"batch_size": 11, "drop_last": True}, ValueError, "no batch of 11"),
        ((ROWS,), {"batch_size": 0}, ValueError, "at least 1"),
        ((ROWS,), {"world_size": 3}, ValueError, "shared equally among 3 ranks"),
        ((ROWS,), {"rank": 1}, ValueError, "no rank 1"),
    ],
)
def test_bad_arguments_are_named(arrays, settings, kind, message):
    with pytest.raises(kind, match=message):
        Batches(*arrays, **{"batch_size": 4, **settings})


def test_state_of_other_batches_is_refused():
    with pytest.raises(sg.CheckpointError, match="batch_size was 5, and is 4"):
        Batches(ROWS, batch_size=4).load_state_dict(Batches(ROWS, batch_size=5).state_dict())


@pytest.mark.parametrize("stop", range(1, 7))
def test_a_run_saved_at_any_batch_still_ends_its_epoch(stop):
    def events(batches):
        for _ in range(batches.epoch, 2):
            yield from (rows.tolist() for (rows,) in batches)
            yield "end"

    unbroken, resumed = (Batches(np.arange(5), batch_size=2, shuffle=True) for _ in range(2))
    rest = events(unbroken)
    for _ in range(stop + (stop > 3)):
        next(rest)
    resumed.load_state_dict(unbroken.state_dict())
    assert list(events(resumed)) == list(rest)
