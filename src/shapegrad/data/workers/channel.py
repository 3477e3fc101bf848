"""Messages between a loader and a worker.

Each is written to a file in memory, and only that file's descriptor crosses the socket. So sending never waits for the
other side, a process that dies leaves no half message, and a batch's size is not limited by /dev/shm.
"""

from __future__ import annotations

import os
import pickle
import socket
import struct
import tempfile
import weakref
from typing import IO, Any

import numpy as np

_OPEN: weakref.WeakSet[socket.socket] = weakref.WeakSet()


def _close_inherited() -> None:
    """A forked process must not hold another's end open, or the other side would never see it close."""
    for end in list(_OPEN):
        end.close()


os.register_at_fork(after_in_child=_close_inherited)


class Channel:
    """One end. Both methods raise `EOFError` once the other end is closed."""

    def __init__(self, end: socket.socket) -> None:
        self._end = end
        end.setblocking(True)  # The program may have set a timeout for all sockets.
        _OPEN.add(end)

    def fileno(self) -> int:
        return self._end.fileno()

    def close(self) -> None:
        self._end.close()

    def send(self, message: object) -> None:
        buffers: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(message, 5, buffer_callback=buffers.append)
        parts = [memoryview(pickled), *(each.raw() for each in buffers)]
        with _new_file() as file:
            file.write(struct.pack(f"{1 + len(parts)}Q", len(parts), *map(len, parts)))
            file.writelines(parts)
            file.seek(0)
            try:
                socket.send_fds(self._end, [b"."], [file.fileno()])
            except ConnectionError:
                raise EOFError from None

    def receive(self) -> IO[bytes]:
        """Wait for a message, and return its file."""
        try:
            marker, descriptors, _, _ = socket.recv_fds(self._end, 1, 1)
        except ConnectionError:
            raise EOFError from None
        if not marker:
            raise EOFError
        if not descriptors:
            raise OSError("a DataLoader cannot receive a batch, since this process has too many open files")
        return open(descriptors[0], "rb")


def read_message(file: Any) -> Any:
    """Return the message in a file, and close that. Each array gets memory of its own."""
    with file:
        (count,) = struct.unpack("Q", file.read(8))
        parts = [np.empty(size, np.uint8).data for size in struct.unpack(f"{count}Q", file.read(8 * count))]
        for part in parts:
            file.readinto(part)
    return pickle.loads(parts[0], buffers=parts[1:])


def _new_file() -> IO[bytes]:
    return open(os.memfd_create("shapegrad-batch"), "wb") if hasattr(os, "memfd_create") else tempfile.TemporaryFile()
