"""A call from its submission to its result."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass
from queue import SimpleQueue
from typing import Any

from pitchin.executor.futures import CallFuture
from pitchin.executor.pickling import Codec, Pickled
from pitchin.executor.remote.wire import DURATION, Kind, Message

MAX_WAITING_BYTES = 256 << 20


@dataclass(eq=False)
class Call:
    number: int
    pickled: Pickled
    future: CallFuture[Any]
    failed_attempts: int = 0
    is_in_backlog: bool = True

    @property
    def size(self) -> int:
        return self.pickled.size


class Backlog:
    """Bounds the memory of the calls that have not been sent yet, by making their submitters wait."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._bytes = 0

    def wait_for_room(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._bytes <= MAX_WAITING_BYTES)

    def add(self, call: Call) -> None:
        with self._changed:
            self._bytes += call.size

    def remove(self, call: Call) -> None:
        if call.is_in_backlog:
            call.is_in_backlog = False
            with self._changed:
                self._bytes -= call.size
                self._changed.notify_all()


class Delivery:
    """The thread that finishes futures. It runs their callbacks, so a slow one delays no other call's start."""

    def __init__(self, codec: Codec, import_advice: str) -> None:
        self.thread = threading.Thread(target=self._run, name="pitchin-results", daemon=True)
        self._codec = codec
        self._import_advice = import_advice
        self._tasks: SimpleQueue[Callable[[], object] | None] = SimpleQueue()

    def finish(self, future: CallFuture[Any], reply: Message, computer: str) -> None:
        self._tasks.put(lambda: self._finish(future, reply, computer))

    def fail(self, future: CallFuture[Any], error: BaseException) -> None:
        self._tasks.put(lambda: future._fail(error))

    def cancel(self, future: CallFuture[Any]) -> None:
        self._tasks.put(future.kill)

    def stop(self) -> None:
        self._tasks.put(None)

    def _run(self) -> None:
        while task := self._tasks.get():
            try:
                task()
            except BaseException:
                logging.getLogger("concurrent.futures").exception("exception calling a future's callback")
            del task

    def _finish(self, future: CallFuture[Any], reply: Message, computer: str) -> None:
        outcome = memoryview(reply.body)[DURATION.size :]
        if reply.kind == Kind.RAISED:
            error = self._codec.load_exception(bytes(outcome), computer)
            if type(error) is ModuleNotFoundError:
                error.msg = f"{error.msg}\nhint: {self._import_advice}"
            future._fail(error)
            return
        try:
            result = self._codec.load_result(outcome)
        except Exception as failure:
            future._fail(failure)
        else:
            future._succeed(result)
