"""Keeps a computer's interpreters, and gives each a call whenever it is free.

It runs none of the user's code. So it can always send heartbeats, give back the calls that wait behind
long ones, and say which call an interpreter died of.
"""

from __future__ import annotations

import gc
import os
import selectors
import time
from collections import deque
from contextlib import suppress

from .child import Child, Output
from .layout import Layout
from .mirror import Mirror
from .wire import BLOB_NAME_BYTES, DURATION, Decoder, Kind, Message

_HEARTBEAT_SEC = 1.0
_GATHER_HORIZONS = 0.25
"""While calls are waiting, results are held for this long, and so travel in groups."""
_PATIENCE_HORIZONS = 4
"""Once a call has waited this long, all that wait are given back."""
_READ_BYTES = 1 << 20
_MAX_UNSENT_BYTES = 1 << 18


def main(root: str, interpreters: int, horizon_sec: float) -> None:
    """Serves stdin and stdout until the first is closed."""
    incoming, outgoing = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    supervisor = Supervisor(Layout(root), incoming, outgoing, horizon_sec)
    # The collector would otherwise make each interpreter copy the pages that they all share.
    gc.freeze()
    with suppress(EOFError, BrokenPipeError):
        supervisor.run(interpreters)


class Supervisor:
    def __init__(self, layout: Layout, incoming: int, outgoing: int, horizon_sec: float) -> None:
        os.mkdir(layout.blobs)
        self._layout = layout
        self._incoming, self._outgoing = incoming, outgoing
        self._horizon_sec = horizon_sec
        self._decoder = Decoder()
        self._mirror = Mirror(layout)
        self._selector = selectors.DefaultSelector()
        self._selector.register(incoming, selectors.EVENT_READ)
        self._selector.register(self._mirror.listener, selectors.EVENT_READ, self._mirror)
        self._children: list[Child] = []
        self._idle: list[Child] = []
        self._initializer: Message | None = None
        self._waiting: deque[tuple[float, Message]] = deque()
        """Each call with the time at which it is given back."""
        self._unsent = bytearray()
        self._send_at = self._heartbeat_at = 0.0

    def run(self, interpreters: int) -> None:
        try:
            for _ in range(interpreters):
                self._start_child()
            while True:
                self._handle_ready(self._advance(time.monotonic()))
        finally:
            for child in self._children:
                child.kill()

    def _advance(self, now: float) -> float:
        """Does all that is due, and returns the time until the next thing is."""
        if now >= self._heartbeat_at:
            self._heartbeat_at = now + _HEARTBEAT_SEC
            self._heartbeat()
        while self._waiting and self._idle:
            # The interpreter that was used last is the likeliest to have the imports done.
            self._start_call(self._idle.pop(), self._waiting.popleft()[1])
        if self._waiting and now >= self._waiting[0][0]:
            self._give_back()
        if self._unsent and (now >= self._send_at or not self._waiting or len(self._unsent) > _MAX_UNSENT_BYTES):
            self._flush()
            self._send_at = now + _GATHER_HORIZONS * self._horizon_sec
        deadline = min(self._heartbeat_at, self._waiting[0][0]) if self._waiting else self._heartbeat_at
        return (min(deadline, self._send_at) if self._unsent else deadline) - now

    def _handle_ready(self, timeout: float) -> None:
        sources = [key.data for key, _ in self._selector.select(timeout)]
        # What a call printed is sent before its result.
        for source in sources:
            if isinstance(source, Output):
                self._send(*source.read())
        for source in sources:
            if source is None:
                self._read_executor()
            elif isinstance(source, Mirror) and (question := source.accept()):
                self._send(question)
                self._flush()
            elif isinstance(source, Child) and source in self._children:
                self._read_child(source)

    def _read_executor(self) -> None:
        data = os.read(self._incoming, _READ_BYTES)
        if not data:
            raise EOFError
        for message in self._decoder.feed(data):
            if message.kind == Kind.CALL:
                self._waiting.append((time.monotonic() + _PATIENCE_HORIZONS * self._horizon_sec, message))
            elif message.kind == Kind.BLOB:
                with open(self._blob_path(message), "ab") as blob:
                    blob.write(message.body[BLOB_NAME_BYTES:])
            elif message.kind == Kind.DROP:
                os.unlink(self._blob_path(message))
            elif message.kind == Kind.ANSWER:
                self._mirror.answered(message)
            elif message.kind == Kind.KILL:
                self._kill_call(message.number)
            elif message.kind == Kind.INITIALIZER:
                self._initializer = message

    def _blob_path(self, message: Message) -> str:
        return os.path.join(self._layout.blobs, message.body[:BLOB_NAME_BYTES].decode())

    def _read_child(self, child: Child) -> None:
        replies = child.receive()
        if replies is None:
            self._replace(child)
        elif replies:
            for output in child.outputs:
                self._send(*output.flush())
            (reply,) = replies
            if reply.kind != Kind.BROKEN:
                # Measured here, it includes the cost of handing the call over, which is most of a short one.
                reply = reply._replace(body=DURATION.pack(time.monotonic() - child.started_at) + reply.body)
            self._send(reply)
            child.call = None
            self._idle.append(child)

    def _start_call(self, child: Child, call: Message) -> None:
        if self._initializer and not child.has_initializer:
            child.has_initializer = True
            child.send(self._initializer)
        child.send(call)
        child.call = call.number
        child.started_at = time.monotonic()

    def _give_back(self) -> None:
        while self._waiting:
            self._send(Message(Kind.RETURNED, self._waiting.popleft()[1].number))

    def _kill_call(self, number: int) -> None:
        if any(call.number == number for _, call in self._waiting):
            self._give_back()
        for child in [child for child in self._children if child.call == number]:
            self._replace(child)

    def _heartbeat(self) -> None:
        for child in list(self._children):
            for output in child.outputs:
                self._send(*output.flush())
            if child.has_exited():
                self._replace(child)
        self._send(Message(Kind.HEARTBEAT))

    def _start_child(self) -> None:
        child = Child(self._layout)
        self._children.append(child)
        self._idle.insert(0, child)
        self._selector.register(child.channel, selectors.EVENT_READ, child)
        for output in child.outputs:
            self._selector.register(output.fd, selectors.EVENT_READ, output)

    def _replace(self, child: Child) -> None:
        self._children.remove(child)
        exit_code = child.kill()
        self._selector.unregister(child.channel)
        child.channel.close()
        for output in child.outputs:
            self._send(*output.read(), *output.flush())
            self._selector.unregister(output.fd)
            output.close()
        if child.call is None:
            self._idle.remove(child)
        else:
            self._send(Message(Kind.CRASHED, child.call, b"%d" % exit_code))
        self._start_child()

    def _send(self, *messages: Message) -> None:
        for message in messages:
            self._unsent += message.encode()

    def _flush(self) -> None:
        while self._unsent:
            del self._unsent[: os.write(self._outgoing, self._unsent)]
