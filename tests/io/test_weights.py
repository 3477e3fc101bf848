import errno
import gzip
import io
import json
import os
import pickle
import resource
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import shapegrad as sg
from shapegrad.core.dtypes import NAMES
from shapegrad.io.atomic import replacing


@pytest.fixture
def path(tmp_path):
    return tmp_path / "poids é.safetensors"


def raw_file(entries, data=b"", **metadata):
    header = json.dumps({"__metadata__": metadata, **entries}).encode()
    return len(header).to_bytes(8, "little") + header + data


def one(dtype, shape, data, **metadata):
    return raw_file({"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, len(data)]}}, data, **metadata)


def test_every_dtype_and_shape_comes_back(path):
    values = {"full": np.arange(6).reshape(2, 3), "scalar": np.array(1), "empty": np.zeros((0, 4))}
    arrays = {f"{dtype} {name}": array.astype(dtype) for dtype in NAMES for name, array in values.items()}
    arrays["imaginary"] = np.array([1 + 2j, 3 - 1e-300j])
    sg.save({name: sg.tensor(array) for name, array in arrays.items()}, path)
    loaded = sg.load(path)
    assert loaded.keys() == arrays.keys()
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name].numpy(), array, strict=True)
        loaded[name][...] = 0


def test_views_are_saved_as_they_are_seen(path):
    base = np.arange(12, dtype=np.float32).reshape(3, 4)
    views = {"t": base.T, "back": base[::-1, ::2], "wide": np.broadcast_to(base[0], (2, 4)), "same": base}
    sg.save({**{name: sg.from_numpy(view) for name, view in views.items()}, "swapped": base.astype(">f4")}, path)
    for name, array in safetensors.numpy.load_file(path).items():
        np.testing.assert_array_equal(array, views.get(name, base), strict=True)


def test_bfloat16_is_widened_exactly(path):
    path.write_bytes(one("BF16", [2, 2], bytes.fromhex("803f 49c0 807f 0100")))
    expected = np.array([[1, -3.140625], [np.inf, 2.0**-133]], np.float32)
    np.testing.assert_array_equal(sg.load(path)["x"].numpy(), expected, strict=True)


def test_bfloat16_is_kept_on_request_in_files_shards_and_checkpoints(path):
    x = sg.tensor([[1, -3.140625], [np.inf, 2.0**100]], sg.bfloat16).T
    sg.save({"x": x}, path)
    assert path.read_bytes().endswith(bytes.fromhex("803f 807f 49c0 8071"))
    (index := path.with_name("index.json")).write_text(json.dumps({"weight_map": {"x": path.name}}))
    sg.save_checkpoint(run := path.with_name("run"), sg.nn.Linear(1, 1).bfloat16(), extra={"x": x})
    found = [sg.load(each, widen=False) for each in (path, index)] + [sg.load_checkpoint(run, sg.nn.Linear(1, 1)).extra]
    assert [(each["x"].dtype, each["x"].tolist()) for each in found] == [(sg.bfloat16, x.tolist())] * 3
    assert sg.load(index)["x"].dtype == sg.float32


def test_any_nonzero_byte_is_one_true(path):
    path.write_bytes(one("BOOL", [3], bytes([0, 1, 7])))
    assert sg.load(path)["x"].numpy().view(np.uint8).tolist() == [0, 1, 1]


@pytest.mark.torch
def test_what_pytorch_publishes_opens(path):
    torch = pytest.importorskip("torch")
    from safetensors.torch import save_model

    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3), torch.nn.Linear(3, 2).half())
    model[:2].bfloat16()
    model[1].weight = model[0].weight
    save_model(model, path)
    loaded = sg.load(path)
    assert loaded.keys() == model.state_dict().keys()
    assert (loaded["1.weight"].dtype, loaded["2.weight"].dtype) == (sg.float32, sg.float16)
    for name, expected in model.state_dict().items():
        np.testing.assert_array_equal(loaded[name], expected.float())


def written_by(save):
    save(buffer := io.BytesIO(), np.zeros(3))
    return buffer.getvalue()


WHOLE = one("F32", [4], bytes(16))
LFS = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 12\n"
BAD_FILES = [
    (b"", "it is empty"),
    (WHOLE[:5], "truncated"),
    (WHOLE[:30], "truncated"),
    (WHOLE[:-1], f"truncated: it has {len(WHOLE) - 1} bytes of at least {len(WHOLE)}"),
    (WHOLE + b"more", "damaged"),
    *[(pickle.dumps({"x": 1}, protocol), "it is a pickle") for protocol in range(6)],
    (LFS, "Git LFS pointer"),
    (b"\xef\xbb\xbf" + LFS.replace(b"\n", b"\r\n"), "Git LFS pointer"),
    (b"\n<!DOCTYPE html><title>Sign in</title>", "web page"),
    (written_by(np.save), "NumPy array"),
    (written_by(np.savez)[:-30], "truncated or damaged"),
    (gzip.compress(WHOLE, mtime=0), "gzip"),
    (b"Entry not found", "not a safetensors file"),
    (b'{"architectures": []}', 'no "weight_map"'),
    (one("F32", [5], bytes(16)), "damaged"),
    (one("F8_E4M3", [1], b"\0"), "x has the dtype F8_E4M3"),
    (one("U8", [1] * 60, b"\0"), "x has 60 axes"),
    (one("U8", [0, 2**63], b""), "cannot load"),
    (one("U8", [1], b"\0", **{"shapegrad.complex128": '["x"]'}), "pairs of float64"),
]


@pytest.mark.parametrize(("contents", "cause"), BAD_FILES, ids=[cause for _, cause in BAD_FILES])
def test_a_bad_file_is_named_with_its_cause(path, contents, cause):
    path.write_bytes(contents)
    with pytest.raises(sg.CheckpointError, match=cause) as caught:
        sg.load(path)
    assert str(path) in str(caught.value)


def test_a_missing_file_is_pythons_own_error(path):
    with pytest.raises(FileNotFoundError, match="poids"):
        sg.load(path)


@pytest.mark.parametrize(
    ("tensors", "kind", "message"),
    [
        (sg.ones(2), TypeError, "takes a dict"),
        (sg.nn.Linear(1, 1), TypeError, r"pass its state_dict\(\)"),
        ({"state": {}}, TypeError, "sg.save_checkpoint stores nested state"),
        ({1: sg.ones(1)}, TypeError, "must be a string"),
        ({"x": np.array(["text"])}, sg.DTypeError, "cannot have dtype"),
        ({"__metadata__": sg.ones(1)}, ValueError, "reserves the name"),
    ],
)
def test_what_cannot_be_saved_is_named(path, tensors, kind, message):
    with pytest.raises(kind, match=message):
        sg.save(tensors, path)
    assert not os.listdir(path.parent)


def test_only_a_file_is_replaced(path):
    os.mkfifo(path)
    for target, cause in ((path, "pipe"), (path.parent, "Is a folder"), (path.parent / "a" / "b", "No such folder")):
        with pytest.raises(OSError, match=cause):
            sg.save({}, target)
    with pytest.raises(sg.CheckpointError, match="pipe"):
        sg.load(path)


def test_saving_keeps_permissions_and_a_link_to_a_file_beside_it(path):
    sg.save({}, path)
    (plain := path.with_name("plain")).touch()
    assert path.stat().st_mode == plain.stat().st_mode
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    sg.save({"x": sg.ones(1)}, link)
    assert link.is_symlink() and list(sg.load(path)) == ["x"] and path.stat().st_mode & 0o777 == 0o640


SAVES = [lambda path: sg.save({"x": sg.zeros(1)}, path), lambda path: sg.save_checkpoint(path, sg.nn.Identity())]


@pytest.mark.parametrize("save", SAVES)
@pytest.mark.parametrize(
    ("make_link", "shared", "mode"),
    [
        (Path.symlink_to, "../blobs/5d41402a", 0o644),
        (Path.symlink_to, "../blobs/pretrained.safetensors", 0o444),
        (Path.symlink_to, "5d41402a", 0o644),
        (Path.hardlink_to, "../blobs/5d41402a", 0o644),
    ],
)
def test_a_save_leaves_a_shared_file_untouched(make_link, shared, mode, save, tmp_path, monkeypatch):
    for folder in ("blobs", "snapshot"):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path / "snapshot")
    Path(shared).write_bytes(WHOLE)
    Path(shared).chmod(mode)
    make_link(link := Path("model.safetensors"), shared)
    save(link)
    assert Path(shared).read_bytes() == WHOLE != link.read_bytes()
    assert not link.is_symlink() and link.stat().st_mode & 0o200


def test_a_link_to_a_file_that_does_not_exist_yet_is_followed(tmp_path):
    (target := tmp_path / "disk/run.safetensors").parent.mkdir()
    (link := tmp_path / "run.safetensors").symlink_to(target)
    sg.save({"x": sg.ones(1)}, link)
    assert link.is_symlink() and list(sg.load(target)) == ["x"]


def test_a_link_that_leads_on_to_a_shared_file_is_replaced_too(tmp_path):
    (tmp_path / "run").mkdir()
    (blob := tmp_path / "blob.safetensors").write_bytes(WHOLE)
    (middle := tmp_path / "run/base.safetensors").symlink_to(blob)
    (link := tmp_path / "run/latest").symlink_to(middle)
    sg.save({}, link)
    assert (middle.read_bytes(), sg.load(link)) == (WHOLE, {})


@pytest.mark.parametrize(
    ("stored", "metadata", "added"),
    [
        ("weight", {"spec.title": "weight", "title": "weight", "best.of": "weight"}, []),
        ("embed.weight", {"modelspec.title": "embed.weight", "name": "embed.weight", "made of": "embed.weight"}, []),
        ("embedding", {"model": "embedding"}, []),
        ("tables.word", {"tables.label": "tables.word"}, ["tables.label"]),
        ("pt", {"format": "pt"}, []),
        ("embedding", {"head": "embedding"}, ["head"]),
        ("a.weight", {"table": "a.weight", "b.proj": "a.weight"}, ["b.proj", "table"]),
        ("model.embed.weight", {"lm_head.weight": "model.embed.weight"}, ["lm_head.weight"]),
    ],
)
def test_only_a_tied_name_in_the_metadata_becomes_a_tensor(path, stored, metadata, added):
    safetensors.numpy.save_file({stored: np.ones(2)}, path, metadata)
    assert {name: x.tolist() for name, x in sg.load(path).items()} == {name: [1, 1] for name in (stored, *added)}


def test_a_long_bfloat16_tensor_is_widened_in_order(path):
    bits = (np.arange(600_000) % 30_011).astype("<u2")
    path.write_bytes(one("BF16", [3, 200_000], bits.tobytes()))
    np.testing.assert_array_equal(sg.load(path)["x"].numpy().view(np.uint32).ravel(), bits.astype(np.uint32) << 16)


def test_a_load_that_meets_a_save_gives_one_whole_file(path, monkeypatch):
    def replace_and_open(*arguments, **options):
        monkeypatch.undo()
        sg.save({"longer name": sg.arange(3)}, path)
        return safetensors.safe_open(*arguments, **options)

    sg.save({"x": sg.ones(9)}, path)
    monkeypatch.setattr(safetensors, "safe_open", replace_and_open)
    assert {name: x.tolist() for name, x in sg.load(path).items()} == {"longer name": [0, 1, 2]}


LOAD_WITH_ROOM = """
import resource, sys
import shapegrad as sg
sg.load(sys.argv[1])
for megabytes in (120, 60, 20):
    used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + megabytes * 10**6, resource.getrlimit(resource.RLIMIT_AS)[1]))
    try:
        print(sg.load(sys.argv[1])["x"].size)
    except MemoryError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize(("dtype", "width"), [("F32", 4), ("BF16", 2)])
def test_a_load_needs_room_for_its_tensors_only(path, dtype, width):
    path.write_bytes(one(dtype, [20_000_000], bytes(20_000_000 * width)))
    done = subprocess.run([sys.executable, "-c", LOAD_WITH_ROOM, path], capture_output=True, text=True)
    refusal = f"cannot load {path}: its tensors do not fit in memory"
    assert done.stdout.splitlines() == ["20000000", refusal, refusal], done.stderr


@contextmanager
def no_room_beyond(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_running_out_of_room_leaves_the_earlier_file_whole(path):
    sg.save({"x": sg.ones(2)}, path)
    with pytest.raises(OSError, match="poids") as caught, no_room_beyond(10_000):
        sg.save({"x": sg.zeros(10_000)}, path)
    assert caught.value.errno == errno.EFBIG
    assert sg.load(path)["x"].tolist() == [1, 1] and os.listdir(path.parent) == [path.name]


def test_a_full_disk_that_shows_only_at_the_flush_does_too(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sg.save({"x": sg.ones(2)}, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space left"):
        sg.save({"x": sg.zeros(2)}, path)
    assert sg.load(path)["x"].tolist() == [1, 1] and os.listdir(path.parent) == [path.name]


SAVE_FOR_EVER = """
import itertools, sys
import shapegrad as sg
for turn in itertools.count(1):
    sg.save({name: sg.full((2_000_000,), float(turn)) for name in "ab"}, sys.argv[1])
"""


def is_saving(folder):
    with suppress(FileNotFoundError):
        return any(draft.stat().st_size for draft in folder.glob(".saving-*/*"))


def test_a_kill_during_a_save_leaves_a_whole_file_and_the_next_save_sweeps_up(path):
    sg.save({name: sg.zeros(2_000_000) for name in "ab"}, path)
    with subprocess.Popen([sys.executable, "-c", SAVE_FOR_EVER, path]) as saver:
        try:
            while saver.poll() is None:
                if is_saving(path.parent):
                    saver.send_signal(signal.SIGSTOP)
                    os.waitpid(saver.pid, os.WUNTRACED)
                    if is_saving(path.parent):
                        break
                    saver.send_signal(signal.SIGCONT)
                time.sleep(0.002)
        finally:
            saver.kill()
    assert saver.returncode == -signal.SIGKILL and is_saving(path.parent)
    first, second = (tensor.numpy() for tensor in sg.load(path).values())
    assert (first == first[0]).all() and (second == first[0]).all()
    sg.save({}, path)
    assert os.listdir(path.parent) == [path.name]


def test_a_save_leaves_another_that_is_under_way_alone(path):
    with replacing(path) as draft:
        draft.write_bytes(WHOLE)
        sg.save({}, path)
    assert path.read_bytes() == WHOLE


@pytest.mark.torch
def test_saving_another_librarys_tensor_names_the_cure(path):
    with pytest.raises(TypeError, match=r"x is a tensor of torch; .* sg\.from_dlpack"):
        sg.save({"x": pytest.importorskip("torch").ones(1)}, path)
