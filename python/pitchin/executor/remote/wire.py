"""The messages between an executor, a computer's supervisor and its interpreters."""

from __future__ import annotations

import struct
from enum import IntEnum
from typing import NamedTuple

PACKAGE = "_pitchin_remote"
"""The name that this package has on a worker."""
MAX_BODY_BYTES = 16 << 30
BLOB_NAME_BYTES = 64
DURATION = struct.Struct(">d")
_HEADER = struct.Struct(">BQQ")


class Kind(IntEnum):
    # From the executor.
    INITIALIZER = 1
    """The body is a call that each interpreter runs before its first."""
    CALL = 2
    """The body is what `values.load_call` reads. The blobs that it names have been sent."""
    BLOB = 3
    """The body is the name of a large value, then its next part."""
    DROP = 4
    """The body is the name of a blob to delete."""
    KILL = 5
    """Ends a call, which is then reported as `RETURNED` or `CRASHED`."""
    ANSWER = 6
    """To an `ASK`: a line of JSON, then the contents of the file at its `path`, if any."""

    # From the worker. Each call gets exactly one of the first five.
    RESULT = 7
    """The body is the duration, which the supervisor adds, then the pickled result."""
    RAISED = 8
    """The body is the duration, then what `values.dump_exception` makes."""
    RETURNED = 9
    """The call was not started."""
    CRASHED = 10
    """The number is the call's, and the body is its interpreter's exit code as text."""
    BROKEN = 11
    """The initializer raised. The body is the traceback."""
    ASK = 12
    """For a module or one of its files, in JSON."""
    STDOUT = 13
    STDERR = 14
    HEARTBEAT = 15
    """Sent at the start, and then each second."""


class Message(NamedTuple):
    kind: int
    number: int = 0
    body: bytes = b""

    def encode(self) -> bytes:
        return _HEADER.pack(self.kind, self.number, len(self.body)) + self.body


class Decoder:
    """Splits a byte stream into messages."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[Message]:
        self._buffer += data
        messages = []
        start = 0
        with memoryview(self._buffer) as view:
            while len(view) - start >= _HEADER.size:
                kind, number, length = _HEADER.unpack_from(view, start)
                if length > MAX_BODY_BYTES:
                    raise ValueError(f"a message of {length} bytes is over the limit")
                end = start + _HEADER.size + length
                if end > len(view):
                    break
                messages.append(Message(kind, number, bytes(view[end - length : end])))
                start = end
        del self._buffer[:start]
        return messages
