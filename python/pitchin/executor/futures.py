"""The future of one call."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from enum import Enum, auto
from typing import TypeVar

_T = TypeVar("_T")


class _Phase(Enum):
    WAITING = auto()
    SENT = auto()
    CANCELLED = auto()
    FINISHED = auto()


class CallFuture(Future[_T]):
    """A call counts as running while a worker has it.

    A worker can give a call back, and then it can be cancelled again. The base class has no such step, so
    it stays pending until the end. The methods with an underscore are for the executor.
    """

    def __init__(self, stop_call: Callable[[], None]) -> None:
        super().__init__()
        self._stop_call = stop_call
        self._phase_lock = threading.Lock()
        self._phase = _Phase.WAITING
        self._is_unwanted = False

    def running(self) -> bool:
        return self._phase is _Phase.SENT

    def cancel(self) -> bool:
        if self._move(_Phase.CANCELLED, _Phase.WAITING):
            self._announce_cancellation()
        return self._phase is _Phase.CANCELLED

    def kill(self) -> bool:
        """Like `cancel`, but also ends a running call, by killing its interpreter."""
        if self._move(_Phase.CANCELLED, _Phase.WAITING, _Phase.SENT):
            self._stop_call()
            self._announce_cancellation()
        return self._phase is _Phase.CANCELLED

    def _withdraw(self) -> None:
        """Cancels it now, or else if its worker gives it back."""
        self._is_unwanted = True
        self.cancel()

    def _claim(self) -> bool:
        return not self._is_unwanted and self._move(_Phase.SENT, _Phase.WAITING)

    def _release(self) -> bool:
        """Returns whether the call is still to be run."""
        return self._move(_Phase.WAITING, _Phase.SENT) and not self._is_unwanted

    def _succeed(self, result: _T) -> None:
        if self._move(_Phase.FINISHED, _Phase.SENT):
            self.set_result(result)

    def _fail(self, error: BaseException) -> None:
        if self._move(_Phase.FINISHED, _Phase.WAITING, _Phase.SENT):
            self.set_exception(error)

    def _move(self, to: _Phase, *allowed: _Phase) -> bool:
        with self._phase_lock:
            if self._phase not in allowed:
                return False
            self._phase = to
            return True

    def _announce_cancellation(self) -> None:
        super().cancel()
        self.set_running_or_notify_cancel()
