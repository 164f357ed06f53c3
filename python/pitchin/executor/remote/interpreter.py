"""A process that runs calls, one at a time."""

from __future__ import annotations

import os
import socket
import sys
import types
from collections.abc import Iterator
from contextlib import suppress

from . import importer, values
from .layout import Layout
from .wire import Decoder, Kind, Message

_READ_BYTES = 1 << 18


def serve(channel: socket.socket, layout: Layout) -> None:
    """Returns once the supervisor has gone."""
    _prefer_to_be_killed()
    importer.install(layout)
    interpreter = _Interpreter(layout)
    pid = os.getpid()
    for message in _messages(channel):
        reply = interpreter.handle(message)
        if os.getpid() != pid:
            # The call forked, and its child has returned.
            return
        if reply:
            _flush_output()
            channel.sendall(reply.encode())


class _Interpreter:
    def __init__(self, layout: Layout) -> None:
        self._blobs = layout.blobs
        # The functions of the executor's `__main__` have this as their globals.
        self._main = sys.modules["__main__"] = types.ModuleType("__main__")
        self._initializer: bytes | None = None
        self._initialized: set[str] = set()
        """The globals that the initializer used or set."""
        self._failure: bytes | None = None

    def handle(self, message: Message) -> Message | None:
        if message.kind == Kind.INITIALIZER:
            # It waits for its call, since the supervisor would block in sending one to a busy interpreter.
            self._initializer = message.body
            return None
        if self._initializer is not None:
            self._initialize(self._initializer)
        if self._failure is not None:
            return Message(Kind.BROKEN, message.number, self._failure)
        try:
            kind, outcome = Kind.RESULT, values.dump_result(self._call(message.body))
        except BaseException as error:
            importer.explain(error)
            kind, outcome = Kind.RAISED, values.dump_exception(error)
        return Message(kind, message.number, outcome)

    def _initialize(self, body: bytes) -> None:
        self._initializer = None
        try:
            self._call(body)
        except BaseException as error:
            importer.explain(error)
            self._failure = values.format_exception(error).encode(errors="backslashreplace")
        self._initialized = set(vars(self._main))

    def _call(self, body: bytes) -> object:
        # A function brings the executor's values of its globals, which must not undo the initializer's work.
        namespace = vars(self._main)
        kept = {name: namespace[name] for name in self._initialized if name in namespace}
        try:
            function, args, kwargs = values.load_call(body, self._blobs)
        finally:
            namespace.update(kept)
        return function(*args, **kwargs)


def _messages(channel: socket.socket) -> Iterator[Message]:
    decoder = Decoder()
    while data := channel.recv(_READ_BYTES):
        yield from decoder.feed(data)


def _flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()


def _prefer_to_be_killed() -> None:
    """When memory runs out, the supervisor must survive to report it."""
    with suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write("1000")
