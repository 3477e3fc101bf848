import copy
import itertools
import pickle

import numpy as np
import pytest

import shapegrad as sg
from shapegrad import distributed, nn
from shapegrad.backends.native.machine import available_cores
from shapegrad.distributed.buckets import fill_buckets


def _results(launch, ranks, folder):
    finished = launch(ranks, "train.py", folder)
    assert finished.returncode == 0, finished.stderr
    return {path.stem: sg.load(path) for path in folder.glob("*.safetensors")}


@pytest.fixture(scope="module")
def alone(launch, tmp_path_factory):
    return _results(launch, None, tmp_path_factory.mktemp("alone"))


@pytest.fixture(scope="module", params=[2, 3])
def ranks(request):
    return request.param


@pytest.fixture(scope="module")
def folder(ranks, tmp_path_factory):
    return tmp_path_factory.mktemp(f"ranks{ranks}")


@pytest.fixture(scope="module")
def together(launch, ranks, folder):
    return _results(launch, ranks, folder)


def test_ranks_equal_one_process_on_the_whole_batch(alone, together, ranks):
    for way in {name.partition("-")[0] for name in alone} - {"facts"}:
        expected = alone[f"{way.removeprefix('compiled_')}-0"]
        for rank in range(ranks):
            found = together[f"{way}-{rank}"]
            assert found.keys() == expected.keys()
            for name in expected:
                np.testing.assert_allclose(found[name], expected[name], rtol=1e-4, atol=1e-6, err_msg=f"{way} {name}")
                np.testing.assert_array_equal(found[name], together[f"{way}-0"][name])
    assert not any(name.startswith("3.") for name in together["branches-0"])


def test_buckets_leave_during_backward_and_ranks_share_the_cores(together, ranks):
    assert together["facts-0"]["overlapped"].item() > 0
    assert together["facts-0"]["threads"].item() == max(1, available_cores() // ranks)


def test_each_rank_resumes_bit_for_bit(together, ranks):
    assert all(together[f"facts-{rank}"]["resumed"].item() for rank in range(ranks))


def test_collectives_combine_the_ranks(together, ranks):
    unit = np.array([[1.0, 2.0], [3.0, 4.0]])
    for rank in range(ranks):
        facts = together[f"facts-{rank}"]
        np.testing.assert_array_equal(facts["sum"], unit.T * sum(range(ranks + 1)))
        np.testing.assert_array_equal(facts["mean"], unit * (ranks + 1) / 2)
        np.testing.assert_array_equal(facts["bfloat16"], facts["sum"].T)
        np.testing.assert_array_equal(facts["broadcast"], unit.T * ranks)
        assert (facts["max"].item(), facts["min"].item()) == (True, 5)


def test_max_and_min_do_not_depend_on_which_rank_has_the_odd_value(together, ranks):
    for facts in (together[f"facts-{rank}"] for rank in range(ranks)):
        for op, dtype in itertools.product(("max", "min"), ("float16", "float32", "float64")):
            assert np.isnan(facts[f"{op} {dtype} nan"].numpy()).all()
            assert np.isnan(facts[f"{op} {dtype} -nan"].numpy()).all()
            assert np.signbit(facts[f"{op} {dtype} zero"].numpy()).tolist() == [op == "min"] * ranks
            assert facts[f"{op} {dtype} negative"].item() == (-1.5 if op == "max" else -0.5 - ranks)
        assert [facts[name].item() for name in ("max uint8", "max uint64", "min uint64")] == [255, 2**64 - 1, 1]


@pytest.mark.usefixtures("together")
def test_every_rank_is_told_what_does_not_match(folder, ranks):
    for rank in range(ranks):
        text = (folder / f"complaints-{rank}.txt").read_text()
        assert text.startswith("ShapeError")
        assert "weight: trained float32 (4, 3) on rank 0, but trained float32 (5, 3) on rank 1" in text
        assert "2 gradients (16 numbers of float32), but rank 1 at all_reduce (sum) of float32 (18,)" in text
        assert "(2, 0) from rank 0, but rank 1 at broadcast of float32 (2, 1)" in text


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("early", "no data on this machine"),
        ("early-exit", "rank 1 has ended while rank 0 waits for it"),
        ("exception", "(on rank 1, which ends the job)"),
        ("exit", "rank 1 has ended while rank 0 waits for it"),
        ("kill", "signal 9"),
    ],
)
def test_a_fault_on_one_rank_ends_the_job(launch, fault, message):
    finished = launch(2, "fail.py", fault)
    output = finished.stdout + finished.stderr
    assert finished.returncode != 0
    assert message in output
    assert "TIMED OUT" not in output and "finished" not in finished.stdout.split()


def test_without_mpiexec_it_is_a_world_of_one():
    layer = nn.Linear(3, 2)
    model = distributed.DataParallel(layer)
    assert (distributed.rank(), distributed.world_size()) == (0, 1)
    assert list(model.state_dict()) == ["weight", "bias"]
    assert list(nn.Sequential(model).state_dict()) == ["0.weight", "0.bias"]
    assert not model.eval().module.training
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(twin(sg.ones(3)), layer(sg.ones(3)))
    assert distributed.all_reduce(sg.tensor([2.0]), "mean").tolist() == [2.0]


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: distributed.all_reduce(sg.ones(2), "product"), ValueError, "op must be"),
        (lambda: distributed.all_reduce(sg.arange(2), "mean"), sg.DTypeError, "mean"),
        (lambda: distributed.all_reduce(1.5), TypeError, "sg.tensor"),
        (lambda: distributed.broadcast(sg.ones(2), src=1), ValueError, "no rank 1"),
        (lambda: distributed.DataParallel(nn.Linear), TypeError, "takes a module"),
        (lambda: distributed.DataParallel(nn.ReLU(), bucket_cap_mb=0), ValueError, "above 0"),
    ],
)
def test_bad_arguments_are_named(call, kind, message):
    with pytest.raises(kind, match=message):
        call()


def test_a_bucket_closes_at_its_capacity_or_at_another_dtype():
    parameters = [sg.zeros(size) for size in (2, 2, 9, 1)] + [sg.zeros(1, dtype=sg.float64)]
    buckets = fill_buckets(parameters, capacity=16)
    assert [[each.size for each in bucket.parameters] for bucket in buckets] == [[2, 2], [9], [1], [1]]


def test_the_dialects_wrapper_averages_gradients(launch):
    run = launch(2, "pytorch_wrapper.py")
    assert run.returncode == 0, run.stderr
