"""The stream to one supervisor, with a thread for each direction."""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from queue import SimpleQueue
from typing import Protocol

from pitchin.errors import Error
from pitchin.executor import boot, errors
from pitchin.executor.blobs import Blob, WorkerBlobs
from pitchin.executor.fleet import Fleet
from pitchin.executor.modules import ModuleServer
from pitchin.executor.pickling import Pickled
from pitchin.executor.remote.wire import Decoder, Kind, Message
from pitchin.executor.shares import Share
from pitchin.processes import Process

_PART_BYTES = 1 << 19
_KEPT_STDERR_BYTES = 2000


class Listener(Protocol):
    """Is called in a link's own thread."""

    def link_ready(self, link: Link) -> None: ...

    def link_replied(self, link: Link, replies: list[Message]) -> None: ...

    def link_ended(self, link: Link, error: Error) -> None: ...


class Link:
    """No method blocks. Only the pool's thread calls them."""

    def __init__(self, share: Share, fleet: Fleet, modules: ModuleServer, listener: Listener) -> None:
        self.share = share
        self.thread = threading.Thread(target=self._run, name=f"pitchin-read-{share.computer}", daemon=True)
        """It ends once the workspace is deleted."""
        self.is_ready = False
        self._fleet = fleet
        self._modules = modules
        self._listener = listener
        self._blobs = WorkerBlobs()
        self._outbox: SimpleQueue[bytes | Blob | None] = SimpleQueue()
        self._process: Process | None = None
        self._is_closed = False
        self._is_reading = False
        self._has_heard = False
        self._stderr = b""

    def send(self, message: Message) -> None:
        self._outbox.put(message.encode())

    def send_calls(self, kind: Kind, calls: list[tuple[int, Pickled]]) -> None:
        missing = self._blobs.acquire(blob for _, call in calls for blob in call.blobs)
        for name in self._blobs.evict():
            self.send(Message(Kind.DROP, 0, name.encode()))
        for blob in missing:
            self._outbox.put(blob)
        self._outbox.put(b"".join(Message(kind, number, call.body).encode() for number, call in calls))

    def call_left(self, call: Pickled) -> None:
        self._blobs.release(call.blobs)

    def was_silent(self) -> bool:
        """Since this was last asked. A reader that is held up here, as by a full stdout, does not count."""
        has_heard, self._has_heard = self._has_heard, False
        return self._is_reading and not has_heard

    def close(self) -> None:
        self._is_closed = True
        if self._process:
            self._process.close()

    def _run(self) -> None:
        try:
            with self._fleet.start(self.share) as process:
                self._process = process
                if not self._is_closed:
                    # The pool hears of it before the workspace is deleted, which takes long if its computer has gone.
                    self._listener.link_ended(self, self._converse(process))
        except Exception as error:
            self._listener.link_ended(self, self._describe(error))

    def _converse(self, process: Process) -> Error:
        """Returns why it ended."""
        name = f"pitchin-write-{self.share.computer}"
        writer = threading.Thread(target=self._write, args=(process,), name=name, daemon=True)
        writer.start()
        try:
            decoder = Decoder()
            for data in self._after_greeting(self._stdout(process)):
                self._handle(decoder.feed(data))
        except Exception as error:
            return self._describe(error)
        finally:
            self._outbox.put(None)
            process.close()
            writer.join()
        stderr = self._stderr.decode(errors="replace").strip()
        if not self.is_ready:
            return self._fleet.start_failure(self.share, process, stderr)
        failure = process.result and process.result.error
        cause = failure.message if failure else stderr.rpartition("\n")[2] or "its Python process ended"
        return errors.loss(self.share.computer, cause)

    def _describe(self, error: Exception) -> Error:
        if isinstance(error, Error) and not self.is_ready:
            return error
        return errors.loss(self.share.computer, error.message if isinstance(error, Error) else repr(error))

    def _stdout(self, process: Process) -> Iterator[bytes]:
        self._is_reading = True
        for stream, data in process:
            self._is_reading, self._has_heard = False, True
            if stream == "stdout":
                yield data
            else:
                self._stderr = (self._stderr + data)[-_KEPT_STDERR_BYTES:]
            self._is_reading = True

    def _after_greeting(self, stdout: Iterator[bytes]) -> Iterator[bytes]:
        """An image's start-up files may print something first."""
        head = b""
        for data in stdout:
            head = head[-_KEPT_STDERR_BYTES:] + data
            version, line_break, rest = head.partition(boot.GREETING)[2].partition(b"\n")
            if line_break:
                self._fleet.environment.check_python(list(map(int, version.split(b"."))), self.share.computer)
                yield rest
                yield from stdout

    def _handle(self, messages: list[Message]) -> None:
        if messages and not self.is_ready:
            self.is_ready = True
            self._listener.link_ready(self)
        replies = []
        for message in messages:
            if message.kind in (Kind.STDOUT, Kind.STDERR):
                _show(message)
            elif message.kind == Kind.ASK:
                self.send(Message(Kind.ANSWER, message.number, self._modules.answer(message.body)))
            elif message.kind != Kind.HEARTBEAT:
                replies.append(message)
        if replies:
            self._listener.link_replied(self, replies)

    def _write(self, process: Process) -> None:
        with suppress(BrokenPipeError):
            process.write(boot.archive())
            while self._write_next(process):
                pass

    def _write_next(self, process: Process) -> bool:
        """A function of its own, so that no blob is held while the thread waits."""
        item = self._outbox.get()
        if isinstance(item, Blob):
            for start in range(0, len(item.data), _PART_BYTES):
                process.write(
                    Message(Kind.BLOB, 0, item.name.encode() + item.data[start : start + _PART_BYTES]).encode()
                )
        elif item:
            process.write(item)
        return item is not None


def _show(message: Message) -> None:
    stream = sys.stdout if message.kind == Kind.STDOUT else sys.stderr
    # As with a local process, a closed stream must not fail the calls.
    with suppress(OSError, ValueError, AttributeError):
        encoding = getattr(stream, "encoding", None) or "utf-8"
        stream.write(message.body.decode(errors="replace").encode(encoding, "replace").decode(encoding))
        stream.flush()
