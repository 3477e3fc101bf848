"""A pytest plugin that sends every kernel step to server.c, which may run under an emulator. See .ci/neon.

Python stays native, so the ordinary tests check another architecture's kernels many times faster than an emulated
Python would. The run fails unless every kernel was used, in one precision or the other.
"""

import ctypes
import mmap
import shlex
import struct
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from functools import partial
from importlib import import_module

import pytest
from numpy.lib.array_utils import byte_bounds
from numpy.linalg import LinAlgError

from shapegrad.backends.native import _runtime, builder, machine
from shapegrad.shapes.errors import BoundsError

PRECISIONS = ("float32", "float64")
FILE_BYTES = 1 << 30
FIRST_DATA = 1 << 20
ERRORS = {"1": BoundsError, "2": ValueError, "3": MemoryError, "4": LinAlgError}


class Server:
    def __init__(self, command):
        with tempfile.NamedTemporaryFile() as file:
            file.truncate(FILE_BYTES)
            self.file = mmap.mmap(file.fileno(), FILE_BYTES)
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            self.process = subprocess.Popen([*shlex.split(command), file.name], **pipes, text=True, bufsize=1)
            self.calls = Counter(dict.fromkeys(self._answer().split(), 0))
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.file))
        self.lock = threading.Lock()

    def run(self, kernel, operands, integers, reals, *present):
        remaining = iter(present)
        arrays = [operand and next(remaining) for operand in operands]
        with self.lock:
            shifts = self._copy_in(arrays)
            header, words = [machine.get_num_threads(), len(arrays), len(integers), len(reals), *integers], []
            for array, shift in zip(arrays, shifts, strict=True):
                words += [0] * 4 if array is None else _describe(array, shift - self.address)
            struct.pack_into(f"{len(header)}q{len(reals)}d{len(words)}q", self.file, 0, *header, *reals, *words)
            print(kernel, file=self.process.stdin)
            error, written, message = self._answer().split(" ", 2)
            self.calls[kernel] += 1
            for index, array in enumerate(arrays):
                if int(written) >> index & 1 and array is not None and array.size:
                    low, high = byte_bounds(array)
                    ctypes.memmove(low, low + shifts[index], high - low)
        if error in ERRORS:
            raise ERRORS[error](message)

    def _copy_in(self, arrays):
        """Return how far each array's copy is from it. Copies overlap and are aligned as their originals are."""
        shifts, free, end, shift = [0] * len(arrays), self.address + FIRST_DATA, 0, 0
        bounds = [(*_bounds(array), index) for index, array in enumerate(arrays) if array is not None]
        for low, high, index in sorted(bounds):
            if low >= end:
                shift = (free - low + 63) // 64 * 64
            shifts[index], end = shift, max(end, high)
            free = end + shift
            assert free - self.address <= FILE_BYTES, "the operands are too large to send"
            ctypes.memmove(low + shift, low, high - low)
        return shifts

    def _answer(self):
        if line := self.process.stdout.readline():
            return line.rstrip("\n")
        pytest.exit(f"the kernel server ended with status {self.process.wait()}", 1)


def _bounds(array):
    return byte_bounds(array) if array.size else (array.ctypes.data,) * 2


def _describe(array, shift):
    strides = [stride // array.itemsize for stride in array.strides]
    dtype = _runtime.DTYPES.index(array.dtype.name)
    return [array.ctypes.data + shift, dtype, array.size, array.ndim, *array.shape, *strides]


def program(servers, kernels, *, steps, **parts):
    """Stands in for `Program`, with each kernel step turned into a callback."""
    _runtime.Program(kernels, steps=steps, **parts)  # It refuses what it would refuse anyway.

    def forward(name, operands, *numbers):
        kernel, _, precision = name.partition(".")
        run = partial(servers[precision or "float32"].run, kernel, operands, *numbers)
        return run, tuple(filter(None, operands)), (0,), ()

    forwarded = tuple(forward(*step) if isinstance(step[0], str) else step for step in steps)
    return _runtime.Program(kernels, steps=forwarded, **parts)


SERVERS = pytest.StashKey[dict[str, Server]]()


def pytest_addoption(parser):
    parser.addoption(
        "--kernel-server", required=True, help="the command that starts a server, with {} for its precision"
    )


def pytest_configure(config):
    config.stash[SERVERS] = {each: Server(config.option.kernel_server.format(each)) for each in PRECISIONS}

    class Program:  # A class, since annotations name it.
        def __new__(cls, kernels, **parts):
            return program(config.stash[SERVERS], kernels, **parts)

    builder.Program = Program


def pytest_load_initial_conftests():
    # The portable kernels check each step here, and the server's own do so again.
    for precision in PRECISIONS:
        portable = import_module(f"{machine.__package__}._kernels_portable_{precision}")
        sys.modules[f"{machine.__package__}._kernels_foreign_{precision}"] = portable
    machine.instruction_sets = lambda: ("foreign",)
    machine.use_instruction_set("foreign")


def pytest_sessionfinish(session):
    servers, calls = session.config.stash[SERVERS].values(), Counter()
    for server in servers:
        server.process.communicate()
        calls.update(server.calls)
    unused = [kernel for kernel, count in calls.items() if not count]
    print(f"\n{calls.total()} steps of {len(calls)} kernels ran on the servers; unused: {unused}")
    if unused or any(server.process.returncode for server in servers):
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
