"""An interpreter, as its supervisor sees it."""

from __future__ import annotations

import codecs
import os
import signal
import socket
import traceback
from contextlib import suppress

from . import interpreter
from .layout import Layout
from .wire import Decoder, Kind, Message

_READ_BYTES = 1 << 20
_MAX_LINE_LENGTH = 1 << 16


class Output:
    """Gathers a stream into whole lines, so that the prints of several interpreters do not mix."""

    def __init__(self, kind: Kind) -> None:
        self.fd, self.write_end = os.pipe()
        os.set_blocking(self.fd, False)
        self._kind = kind
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._partial_line = ""

    def read(self) -> list[Message]:
        """Never sees the end of the stream, because the supervisor keeps the other end open."""
        try:
            text = self._partial_line + self._decoder.decode(os.read(self.fd, _READ_BYTES))
        except BlockingIOError:
            return []
        end = len(text) if len(text) > _MAX_LINE_LENGTH else text.rfind("\n") + 1
        self._partial_line = text[end:]
        return self._message(text[:end])

    def flush(self) -> list[Message]:
        text, self._partial_line = self._partial_line, ""
        return self._message(text)

    def close(self) -> None:
        os.close(self.fd)
        os.close(self.write_end)

    def _message(self, text: str) -> list[Message]:
        return [Message(self._kind, 0, text.encode())] if text else []


class Child:
    """A fork of the supervisor. It leads a process group, so the processes that a call starts end with it."""

    def __init__(self, layout: Layout) -> None:
        self.call: int | None = None
        self.started_at = 0.0
        self.has_initializer = False
        self.outputs = (Output(Kind.STDOUT), Output(Kind.STDERR))
        self.channel, theirs = socket.socketpair()
        self._decoder = Decoder()
        with theirs:
            self._pid = os.fork()
            if self._pid == 0:
                self._become_interpreter(theirs, layout)

    def send(self, message: Message) -> None:
        # If it has died, `receive` finds that out.
        with suppress(OSError):
            self.channel.sendall(message.encode())

    def receive(self) -> list[Message] | None:
        """`None` once the interpreter has ended."""
        with suppress(ConnectionError):
            if data := self.channel.recv(_READ_BYTES):
                return self._decoder.feed(data)
        return None

    def has_exited(self) -> bool:
        """A process that it forked can keep its channel open."""
        return os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None

    def kill(self) -> int:
        """Returns its exit code, or the negated number of the signal that ended it."""
        for kill in (os.kill, os.killpg):
            with suppress(OSError):
                kill(self._pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self._pid, 0)[1])

    def _become_interpreter(self, channel: socket.socket, layout: Layout) -> None:
        try:
            os.setsid()
            for fd, output in enumerate(self.outputs, start=1):
                os.dup2(output.write_end, fd)
            for fd in map(int, os.listdir("/dev/fd")):
                if fd > 2 and fd != channel.fileno():
                    with suppress(OSError):
                        os.close(fd)
            interpreter.serve(channel, layout)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
