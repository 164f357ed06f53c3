"""A running command in a workspace, with its streams."""

from __future__ import annotations

import json
import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Literal

from pitchin._http import Upgraded, lost_node
from pitchin.records import Result

_HEADER = struct.Struct(">BI")
_MOST_PAYLOAD_BYTES = 1 << 20
_STDIN, _STDOUT, _STDERR, _SIGNAL, _EVENT, _END = 0, 1, 2, 3, 5, 6

Stream = Literal["stdout", "stderr"]
Signal = Literal["HUP", "INT", "QUIT", "TERM", "KILL", "USR1", "USR2"]


class Process:
    """What `Workspace.spawn` returns.

    One thread at a time may read, by iterating or with `read`, while others write. Nothing is buffered
    here: a command whose output is not read blocks, and so does a write that the command does not read.
    """

    def __init__(self, connection: Upgraded) -> None:
        self._connection = connection
        self._writing = threading.Lock()
        self._closed = False
        self.result: Result | None = None
        """How it ended, once all its output has been read."""
        self.link_up = True
        """False while the node is trying to reach its computer again. Reading updates this."""

    def write(self, data: bytes | bytearray | memoryview) -> None:
        """Sends all of `data` to its stdin, unmixed with other writes. Raises `BrokenPipeError` once it has ended."""
        view = memoryview(data).cast("B")
        with self._writing:
            for start in range(0, len(view), _MOST_PAYLOAD_BYTES):
                self._send(_STDIN, view[start : start + _MOST_PAYLOAD_BYTES])

    def close_stdin(self) -> None:
        with self._writing, suppress(BrokenPipeError):
            self._send(_STDIN, b"")

    def send_signal(self, name: Signal) -> None:
        """The signal waits behind a write that is blocked; `close` does not."""
        with self._writing, suppress(BrokenPipeError):
            self._send(_SIGNAL, name.encode())

    def read(self) -> tuple[Stream, bytes] | None:
        """The next piece of output, or `None` once the command has ended or `close` was called."""
        while self.result is None and not self._closed:
            try:
                kind, length = _HEADER.unpack(self._receive(_HEADER.size))
                payload = self._receive(length)
            except (OSError, EOFError, ValueError) as error:
                if self._closed:
                    break
                raise lost_node(error) from error
            if kind in (_STDOUT, _STDERR):
                return "stdout" if kind == _STDOUT else "stderr", payload
            if kind == _EVENT:
                self._note(json.loads(payload))
            elif kind == _END:
                self.result = Result.from_json(json.loads(payload))
                self.close()
        return None

    def __iter__(self) -> Iterator[tuple[Stream, bytes]]:
        return iter(self.read, None)

    def wait(self) -> Result:
        """Discards the output that is still unread, and returns how the command ended."""
        for _ in self:
            pass
        if self.result is None:
            raise ValueError("the process was closed before it ended")
        return self.result

    def close(self) -> None:
        """Ends a command that still runs, with SIGHUP and then SIGKILL. A temporary workspace gives no grace period."""
        self._closed = True
        self._connection.close()

    def __enter__(self) -> Process:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, kind: int, payload: bytes | memoryview) -> None:
        try:
            self._connection.socket.sendall(_HEADER.pack(kind, len(payload)) + payload)
        except OSError as error:
            raise BrokenPipeError("the command has ended") from error

    def _receive(self, count: int) -> bytes:
        data = self._connection.reader.read(count)
        if len(data) < count:
            raise EOFError("it closed before the command ended")
        return data

    def _note(self, event: dict[str, Any]) -> None:
        if event["event"] == "link":
            self.link_up = event["up"]
