"""Messages on a pair of streams. Whatever arrives, the next message is still understood, and a request is answered."""

from __future__ import annotations

import json
import queue
import re
import threading
from typing import BinaryIO

from lsprotocol import types
from pygls.io_ import StdoutWriter
from pygls.protocol import JsonRPCProtocol

_LENGTH = re.compile(rb"content-length: *(\d{1,9}) *\r?\n\Z", re.IGNORECASE)
"""It need not start its line: the rest of a message that was longer than it said may stand before it."""


class Transport:
    """A thread reads ahead, so that the server can tell whether the user has typed on."""

    def __init__(self, protocol: JsonRPCProtocol, incoming: BinaryIO, outgoing: BinaryIO) -> None:
        self._protocol = protocol
        self._writer = StdoutWriter(outgoing)
        self._bodies: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        protocol.set_writer(self._writer)
        threading.Thread(target=self._read, args=(incoming,), daemon=True).start()

    def _read(self, incoming: BinaryIO) -> None:
        length = None
        try:
            for header in incoming:
                if match := _LENGTH.search(header):
                    length = int(match[1])
                elif length is not None and not header.strip():
                    self._bodies.put(incoming.read(length))
                    length = None
        finally:
            self._bodies.put(None)

    def handle_next(self, timeout: float | None) -> bool:
        """Handle a message if one comes in time, and return whether it did. Raises `EOFError` at the end."""
        try:
            body = self._bodies.get(timeout=timeout)
        except queue.Empty:
            return False
        if body is None:
            raise EOFError
        try:
            message = json.loads(body)
        except (ValueError, RecursionError) as error:
            self._refuse(None, types.ErrorCodes.ParseError, f"the message is not JSON: {error}")
            return True
        if not isinstance(message, dict) or message.get("jsonrpc") != "2.0":
            identity = message.get("id") if isinstance(message, dict) else None
            self._refuse(identity, types.ErrorCodes.InvalidRequest, "a message is an object of JSON-RPC 2.0")
            return True
        try:
            self._protocol.handle_message(self._protocol.structure_message({"params": None, **message}))
        except Exception:
            if "id" in message and "method" in message:
                self._refuse(message["id"], types.ErrorCodes.InvalidParams, f"malformed request {message['method']!r}")
        return True

    def _refuse(self, identity: object, code: int, reason: str) -> None:
        error = {"code": code, "message": reason}
        body = json.dumps({"jsonrpc": "2.0", "id": identity if type(identity) in (int, str) else None, "error": error})
        self._writer.write(f"Content-Length: {len(body)}\r\n\r\n{body}".encode())
