"""Files in each of PyTorch's formats, made without it, and a fuzz target that damages them."""

import io
import pickle
import random
import struct
import tarfile
import zipfile
from contextlib import suppress

import numpy as np

import shapegrad as sg
from shapegrad.io.foreign import read_foreign
from shapegrad.io.pytorch.allowed import Meanings


def plain(value):
    """Return the instructions that push a value."""
    return pickle.dumps(value, 2)[2:-1]


def pickled(instructions):
    return b"\x80\2" + instructions + b"."


def tensor_of(offset, shape, strides, count=5, view=b""):
    storage = b"(" + plain("storage") + b"ctorch\nFloatStorage\n" + plain("0") + plain("cuda:1") + plain(count) + view
    layout = b"".join(map(plain, (offset, shape, strides, False)))
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + b"tQ" + layout + b"ccollections\nOrderedDict\n)RtR"


def zipped(main, storages):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, contents in {
            "data.pkl": main,
            "version": b"3",
            **{f"data/{key}": each for key, each in storages.items()},
        }.items():
            archive.writestr(zipfile.ZipInfo(f"model/{name}"), contents)
    return buffer.getvalue()


def legacy(main, storages):
    head = b"".join(pickled(plain(each)) for each in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}))
    data = b"".join(struct.pack("<q", len(each) // 4) + each for each in storages.values())
    return head + main + pickled(plain(list(storages))) + data


def tar(members):
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            archive.addfile(member, io.BytesIO(contents))
    return buffer.getvalue()


def _state(tensor):
    return pickled(
        b"}" + plain("w") + tensor + b"s" + plain("rest") + plain([np.float32(1), np.eye(2), {b"a"}, 1j]) + b"s"
    )


def _npz():
    np.savez_compressed(buffer := io.BytesIO(), w=np.eye(2))
    return buffer.getvalue()


_VALUES = np.arange(5, dtype="<f4").tobytes()
_MAIN = _state(tensor_of(1, (2, 2), (1, 2)))
_OLD_STORAGE = pickled(b"(K\1" + plain("cuda:0") + b"ctorch\nFloatStorage\nt") + struct.pack("<q", 5) + _VALUES
_OLD_TENSOR = pickled(b"(K\2K\1ctorch\nFloatTensor\nt") + struct.pack("<6q", 2, 2, 2, 1, 2, 1)
SEEDS = {
    "zip": zipped(_MAIN, {"0": _VALUES}),
    "legacy": legacy(_state(tensor_of(1, (2, 2), (1, 2), view=b"N")), {"0": _VALUES}),
    "tar": tar(
        {
            "pickle": _state(plain("2") + b"Q"),
            "tensors": pickled(b"K\1") + _OLD_TENSOR,
            "storages": pickled(b"K\1") + _OLD_STORAGE + pickled(b"]"),
        }
    )
    .rstrip(b"\0")
    .ljust(8 * 512, b"\0"),
    "npz": _npz(),
}
_WORDS = [
    *(bytes([code]) for code in b"()]}N\x88Rbstuae\x85\x86\x87Q0\x81\x8f\x90\x91\x93"),
    *(b"q\1", b"h\1", b"q\2", b"h\2", *map(plain, (-1, 0, 2**31, 2**62, 2**70, 0.5, "0", "f4", "O", {"conj": True}))),
    *(
        b"c%s\n%s\n" % tuple(name.encode().rsplit(b".", 1))
        for name in """collections.Counter builtins.set builtins.bytearray builtins.complex torch.Size torch.device
        torch.uint16 torch.BoolStorage torch.BFloat16Storage torch.storage.UntypedStorage
        torch._utils._rebuild_tensor_v3
        torch._utils._rebuild_parameter torch._utils._rebuild_device_tensor_from_numpy numpy.dtype
        torch._tensor._rebuild_from_type_v2 numpy.core.multiarray._reconstruct""".split()
    ),
]


def read(contents):
    """The only error allowed is `CheckpointError`, and each tensor must be readable."""
    with suppress(sg.CheckpointError):
        found = read_foreign(io.BytesIO(contents), "input", Meanings(), 2**22)
        for value in found.values() if isinstance(found, dict) else [found]:
            if isinstance(value, sg.Tensor):
                value.clone()


def pytorch_file(data):
    """Damage a file, or the pickle inside a zip whose checksums are right."""
    chance = random.Random(data)
    for _ in range(10):
        contents = bytearray(seed := chance.choice([*SEEDS.values(), _MAIN, _MAIN]))
        for _ in range(chance.randint(1, 3)):
            at = chance.randrange(len(contents))
            word = chance.choice([*_WORDS, *[chance.randbytes(1)] * 20])
            contents[at : at + chance.choice([0, 1, len(word), len(word)])] = word
        read(zipped(bytes(contents), {"0": _VALUES}) if seed is _MAIN else bytes(contents))
