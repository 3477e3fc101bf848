"""The files of PyTorch and NumPy. Those that are made by hand here need no PyTorch."""

import argparse
import collections
import io
import json
import os
import pickle
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import shapegrad as sg
from tests.fuzz.pytorch_files import SEEDS, legacy, pickled, tar, tensor_of, zipped


@pytest.fixture
def load(tmp_path):
    def load(contents, **options):
        (tmp_path / "weights").write_bytes(contents)
        return sg.load(tmp_path / "weights", **options)

    return load


def saved(torch, value, is_zip=True, **options):
    torch.save(value, buffer := io.BytesIO(), _use_new_zipfile_serialization=is_zip, **options)
    return buffer.getvalue()


@pytest.mark.torch
@pytest.mark.parametrize("is_zip", [True, False])
def test_bfloat16_goes_to_pytorch_and_back(load, is_zip):
    torch = pytest.importorskip("torch")
    from shapegrad import torch as dialect

    whole = (torch.arange(6.0) / 3).bfloat16().reshape(2, 3)
    contents = saved(torch, {"whole": whole, "part": whole.T[1:], "dtype": whole.dtype}, is_zip)
    for found in (load(contents, widen=False), dialect.load(io.BytesIO(contents))):
        assert found["part"].dtype == found["dtype"] == sg.bfloat16
        assert found["part"].tolist() == whole.T[1:].tolist()
    dialect.save(found, buffer := io.BytesIO())
    back = torch.load(io.BytesIO(buffer.getvalue()))
    assert back["part"].dtype == back["dtype"] == torch.bfloat16 and torch.equal(back["part"], whole.T[1:])


@pytest.mark.torch
@pytest.mark.parametrize(("is_zip", "protocol"), [(True, 2), (False, 2), (True, 4), (False, 5), (False, 1)])
def test_what_pytorch_saves_comes_back(load, is_zip, protocol):
    torch = pytest.importorskip("torch")
    whole, marked = torch.arange(24.0).reshape(4, 6), torch.nn.Parameter(torch.ones(2))
    marked.note = whole.note = "dropped"
    names = "bool uint8 int8 int16 int32 int64 float16 float32 float64 complex64 complex128 bfloat16".split()
    names += ["uint16", "uint32", "uint64"] * is_zip
    tensors = {name: (whole / 3).to(getattr(torch, name))[1:] for name in names}
    tensors |= {"whole": whole, "part": whole.T[1::2, 1:], "scalar": whole[2, 2], "empty": torch.ones(0, 3)}
    tensors |= {"expanded": whole[0].expand(2, 6), "conj": (whole * 1j).conj(), "neg": (whole * 1j).conj().imag}
    tensors |= {"parameter": marked, "tracked": whole.clone().requires_grad_(), "windows": whole.unfold(1, 3, 1)}
    plain = [1, -(2**70), 0.5, 2j, None, True, "é", b"\xff", b"", bytearray(b"a"), {3}, (1, [2]), {(1, "a"): {}}]
    plain += [collections.Counter([5, 5]), np.float32(0.25), np.bool_(True)]
    others = [torch.Size([2]), torch.device("cuda", 1), torch.int16]
    plain += [
        torch.__version__ if protocol > 1 else "",
        collections.defaultdict(int, a=1),
        collections.defaultdict(list),
    ]
    arrays = [np.arange(6, dtype=">i2").reshape(2, 3).T, np.arange(24).reshape(2, 3, 4).transpose(1, 2, 0), np.ones(0)]
    value = {"state": collections.OrderedDict(tensors), "plain": plain, "others": others}
    found = load(saved(torch, value | {"arrays": arrays}, is_zip, pickle_protocol=protocol))

    state = found["state"]
    assert list(state) == list(tensors) and type(state) is collections.OrderedDict
    for name, tensor in tensors.items():
        expected = (tensor.float() if name == "bfloat16" else tensor).numpy(force=True)
        np.testing.assert_array_equal(state[name].numpy(), expected, name, strict=True)
        assert type(state[name]) is sg.Tensor and not state[name].requires_grad
    assert found["plain"] == plain and found["others"] == [(2,), "cuda:1", sg.int16]
    assert (found["plain"][-2]["new"], found["plain"][-1]["new"]) == (0, [])
    assert [each.tolist() for each in found["arrays"]] == [each.tolist() for each in arrays]
    state["whole"].neg_()
    assert state["part"][0, 0].item() == -7
    with pytest.raises(ValueError, match="cannot write"):
        state["windows"].neg_()


@pytest.mark.torch
def test_a_run_goes_on_from_pytorchs_checkpoint_and_from_its_shards(load, tmp_path):
    torch = pytest.importorskip("torch")

    def start(library):
        model = library.nn.Sequential(library.nn.Linear(2, 3), library.nn.BatchNorm1d(3))
        return model, library.optim.Adam(model.parameters())

    def step(library, model, optimizer):
        optimizer.zero_grad()
        (model(library.tensor([[1.0, 2], [3, 5], [0, 9]])) ** 3).sum().backward()
        optimizer.step()
        return model[0].weight.tolist()

    theirs, ours = start(torch), start(sg)
    step(torch, *theirs)
    for part, state in zip(ours, load(saved(torch, [each.state_dict() for each in theirs])), strict=True):
        part.load_state_dict(state)
    np.testing.assert_allclose(step(sg, *ours), step(torch, *theirs), atol=1e-5)

    (folder := tmp_path / "model").mkdir()
    for index, (name, tensor) in enumerate(theirs[0].state_dict().items()):
        torch.save({name: tensor}, folder / f"pytorch_model-{index}.bin")
    shards = {name: f"pytorch_model-{index}.bin" for index, name in enumerate(theirs[0].state_dict())}
    (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": shards}))
    assert sg.load(folder)["0.weight"].tolist() == theirs[0][0].weight.tolist()


@pytest.mark.parametrize("name", ["zip", "legacy", "tar"])
def test_each_format_opens_from_a_gpu(load, name):
    assert load(SEEDS[name])["w"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.torch
@pytest.mark.parametrize("name", ["zip", "legacy", "tar"])
def test_pytorch_reads_the_files_made_by_hand_alike(name, tmp_path):
    (tmp_path / "w").write_bytes(SEEDS[name])
    found = pytest.importorskip("torch").load(tmp_path / "w", "cpu", weights_only=False)
    assert found["w"].tolist() == [[1, 3], [2, 4]]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_numpys_archives_open(load, save):
    arrays = {"a/b": np.arange(6).reshape(2, 3).T, "big": np.float32([1.5]).astype(">f4"), "on": np.array(True)}
    arrays["long"] = np.arange(300_000.0)
    save(buffer := io.BytesIO(), np.ones((0, 2), np.complex64), **arrays)
    found = load(buffer.getvalue())
    assert found.pop("arr_0").shape == (0, 2) and found["big"].dtype == sg.float32
    np.testing.assert_equal({name: each.numpy() for name, each in found.items()}, arrays)


@pytest.mark.parametrize("protocol", range(6))
@pytest.mark.parametrize("container", [zipped, legacy])
def test_code_is_refused_by_name_and_never_runs(load, tmp_path, container, protocol):
    class Makes:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for value, name in (([Makes()], r"posix\.mkdir"), ({"args": argparse.Namespace()}, "Namespace|_reconstructor")):
        with pytest.raises(sg.CheckpointError, match=f"it holds .*({name})"):
            load(container(pickle.dumps(value, protocol), {}))
    assert not (tmp_path / "ran").exists()


@pytest.mark.torch
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda torch: torch.nn.Linear(1, 1), r"torch.nn.modules.linear.Linear.*state_dict\(\)"),
        (lambda torch: torch.eye(2).to_sparse(), "_rebuild_sparse_tensor.*no such tensors"),
        (lambda torch: torch.ones(2, device="meta"), "_rebuild_meta_tensor"),
        (lambda torch: torch.ones(2).to(torch.float8_e4m3fn), "float8_e4m3fn"),
        (lambda torch: [torch.ones(2).storage()], "a bare Storage"),
        (lambda torch: np.array([None]), "NumPy array of dtype 'O"),
    ],
)
def test_what_we_lack_is_named(load, make, cause):
    torch = pytest.importorskip("torch")
    with pytest.raises(sg.CheckpointError, match=cause):
        load(saved(torch, make(torch)))


def archive_of(entries, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", method) as archive:
        for name, contents in entries.items():
            archive.writestr(name, contents)
    return buffer.getvalue()


def npy(shape, descr="<f4"):
    header = {"descr": descr, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), header)
    return buffer.getvalue()


def with_tensor(*layout, count=5, data=bytes(20)):
    return zipped(pickled(tensor_of(*layout, count=count)), {"0": data})


LONG_LIST = b"]q\0(" + b"K\1" * 20_000 + b"e"
DAMAGED = {
    "a huge storage": (with_tensor(0, (1,), (1,), count=2**40), "raise max_bytes"),
    "a huge expansion": (with_tensor(0, (2**20, 2**20), (0, 0)), "raise max_bytes"),
    "a huge array": (archive_of({"a.npy": npy((2**20, 2**20))}), "raise max_bytes"),
    "a huge header": (archive_of({"a.npy": b"\x93NUMPY\2\0\xff\xff\xff\x7f"}), "EOF"),
    "a huge text": (legacy(b"\x80\4\x8d" + struct.pack("<Q", 2**60) + b"a.", {}), "truncated"),
    "a huge memo": (zipped(b"Nr\xff\xff\xff\x7f0.", {}), "damaged"),
    "many copies": (zipped(LONG_LIST + b"ctorch\nSize\nq\1" + b"h\1h\0\x85R" * 20_000 + b".", {}), "raise max_bytes"),
    "a deep key": (zipped(b"})" + b"\x85" * 5000 + b"Ns.", {}), "too large"),
    "a key that doubles": (zipped(b"})" + b"q\0h\0\x86" * 80 + b"Ns.", {}), "too large"),
    "beyond the storage": (with_tensor(1, (5,), (1,)), "reaches beyond"),
    "before the storage": (with_tensor(0, (2,), (-1,)), "out of range"),
    "too many axes": (with_tensor(0, (1,) * 60, (1,) * 60), "at most"),
    "a short storage": (with_tensor(0, (5,), (1,), data=bytes(19)), "truncated"),
    "a storage that is never read": (legacy(pickled(tensor_of(0, (5,), (1,))), {}), "storages are not those"),
    "a changed byte": (SEEDS["zip"].replace(struct.pack("<f", 3), struct.pack("<f", 7)), "Bad CRC"),
    "a function as a value": (zipped(b"ctorch\nSize\n.", {}), "it holds torch.Size"),
    "a changed dtype": (zipped(b"ctorch\nfloat32\nNb.", {}), "sets the state"),
    "objects": (archive_of({"a.npy": npy((1,), "|O")}), "'a' holds Python objects"),
    "bzip2": (archive_of({"a.npy": npy((0,))}, zipfile.ZIP_BZIP2), "another method"),
    "TorchScript": (archive_of({"m/data.pkl": b"N.", "m/constants.pkl": b"N."}), "TorchScript"),
    "big-endian": (archive_of({"m/data.pkl": b"N.", "m/byteorder": b"big"}), "big-endian"),
    "another zip": (archive_of({"model.pt": SEEDS["zip"]}), "unpack it first"),
    "another tar": (tar({"model.pt": SEEDS["zip"]}), "unpack it first"),
}


@pytest.mark.parametrize("name", DAMAGED)
def test_a_crafted_file_is_refused_before_it_takes_memory(load, name):
    tracemalloc.start()
    try:
        with pytest.raises(sg.CheckpointError, match=DAMAGED[name][1]):
            load(DAMAGED[name][0])
        assert tracemalloc.get_traced_memory()[1] < 2**25
    finally:
        tracemalloc.stop()


def test_the_limit_can_be_moved(load):
    contents = archive_of({"zeros.npy": npy((1000,)) + bytes(4000)})
    assert load(contents, max_bytes=4000)["zeros"].shape == (1000,)
    with pytest.raises(sg.CheckpointError, match="more than 3,999 bytes"):
        load(contents, max_bytes=3999)


def test_a_checkpoint_of_ours_is_never_pytorchs(tmp_path):
    (tmp_path / "run.pt").write_bytes(SEEDS["zip"])
    with pytest.raises(sg.CheckpointError, match=r"open it with sg\.load"):
        sg.load_checkpoint(tmp_path / "run.pt", sg.nn.Identity())
