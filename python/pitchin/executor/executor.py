"""`pitchin.Executor`."""

from __future__ import annotations

import atexit
import concurrent.futures
import itertools
import math
import os
import pickle
import sys
import threading
import time
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import TracebackType
from typing import Any, ParamSpec, TypeVar

from pitchin import environment
from pitchin.client import Client
from pitchin.executor.calls import Call
from pitchin.executor.fleet import Fleet
from pitchin.executor.futures import CallFuture
from pitchin.executor.membership import Membership
from pitchin.executor.pickling import Codec
from pitchin.executor.pool import Pool
from pitchin.executor.shares import Needs
from pitchin.options import Files, SandboxOptions, request

_P = ParamSpec("_P")
_T = TypeVar("_T")

_pools: weakref.WeakSet[Pool] = weakref.WeakSet()
"""A pool's thread keeps it alive until its last call has finished."""
_is_exiting = False


class Executor(concurrent.futures.Executor):
    """Runs calls on the free cores of all your own computers. It returns once the first of them is ready.

    With no `image`, workers get this interpreter's Python version and packages, plus `packages` and less
    `without`. A stated image is used as it is, and "host" is the worker's own Python.

    `cpus` and `memory` are for each interpreter, and `max_workers` is the most interpreters in all. `on`
    names the computers to use. A call whose interpreter or computer dies is tried `attempts` times in all.
    A computer that has had no call for `idle` seconds is let go until it is needed again. `files` and the
    other keywords are those of `Workspace`.
    """

    def __init__(
        self,
        max_workers: int | None = None,
        image: str | None = None,
        *,
        initializer: Callable[..., object] | None = None,
        initargs: Iterable[Any] = (),
        packages: Iterable[str] = (),
        without: Iterable[str] = (),
        files: Files = (),
        cpus: float = 1,
        memory: int | str | None = None,
        on: str | Iterable[str] | None = None,
        attempts: int = 3,
        idle: float = 30,
        client: Client | None = None,
        **options: Any,
    ) -> None:
        _check_numbers(max_workers=max_workers, cpus=cpus, attempts=attempts, idle=idle)
        if initializer is not None and not callable(initializer):
            raise TypeError("initializer must be a callable")
        limits = request({"memory": memory}, SandboxOptions).get("limits", {})
        names = frozenset([on] if isinstance(on, str) else on or ())
        needs = Needs(cpus, limits.get("memory_bytes"), options.get("gpus") or 0, names)
        current = environment.current(image, packages=packages, without=without)
        for note in current.notes:
            warnings.warn(note, stacklevel=2)
        fleet = Fleet(client or Client.default(), current, needs, {**options, "files": files})

        self._codec = Codec()
        self._numbers = itertools.count(1)
        self._pid = os.getpid()
        self._is_shut_down = False
        self._submitting = threading.Lock()
        first_call = self._codec.dump_call(initializer, tuple(initargs), {}) if initializer else None
        self._pool = Pool(fleet, self._codec, Membership(max_workers, idle), first_call, attempts)
        weakref.finalize(self, self._pool.shutdown).atexit = False
        _pools.add(self._pool)
        try:
            self._pool.delivery.thread.start()
            self._pool.thread.start()
            self.max_workers = self._max_workers = self._pool.started.result()
            """How many interpreters it started with. More join when calls wait and cores become free."""
        except BaseException:
            self._pool.shutdown(kill_running=True)
            raise

    def submit(self, fn: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> CallFuture[_T]:
        """The arguments are pickled at once. It blocks while 256 MiB of them wait to be sent."""
        self._check_open()
        number = next(self._numbers)
        future: CallFuture[_T] = CallFuture(partial(self._pool.kill, number))
        # A callback must not wait, since the results that are behind it would pile up meanwhile.
        if threading.current_thread() is not self._pool.delivery.thread:
            self._pool.backlog.wait_for_room()
        try:
            call = Call(number, self._codec.dump_call(fn, args, kwargs), future)
        except pickle.PicklingError as error:
            future._fail(error)
            return future
        with self._submitting:
            self._check_open()
            self._pool.submit(call)
        return future

    def map(
        self,
        fn: Callable[..., _T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        buffersize: int | None = None,
    ) -> Iterator[_T]:
        """A timeout or Ctrl-C also ends the running calls. `chunksize` has no effect, as calls are grouped anyway."""
        _check_numbers(chunksize=chunksize, buffersize=buffersize)
        deadline = None if timeout is None else time.monotonic() + timeout
        submissions = (self.submit(fn, *args) for args in zip(*iterables, strict=False))
        futures: deque[CallFuture[_T]] = deque()
        try:
            futures.extend(itertools.islice(submissions, buffersize))
        except KeyboardInterrupt:
            _abandon(futures, kill=True)
            raise
        return _results(futures, submissions, deadline)

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Ctrl-C during the wait ends all calls."""
        if os.getpid() != self._pid:
            return
        with self._submitting:
            self._is_shut_down = True
            self._pool.shutdown(cancel_waiting=cancel_futures)
        if wait:
            _wait_for(self._pool)

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, KeyboardInterrupt):
            with self._submitting:
                self._is_shut_down = True
                self._pool.shutdown(kill_running=True)
        self.shutdown()

    def __reduce__(self) -> tuple[Any, ...]:
        raise pickle.PicklingError("an executor cannot be pickled, so a call cannot use one")

    @property
    def _broken(self) -> bool:
        return self._pool.broken is not None

    def _is_reusable(self) -> bool:
        """Whether it would do what a new one with the same keywords does."""
        return os.getpid() == self._pid and not self._broken and not self._pool.modules.is_outdated()

    def _check_open(self) -> None:
        if os.getpid() != self._pid:
            raise RuntimeError("cannot schedule new futures in a forked process; make a new executor there")
        if self._pool.broken:
            raise self._pool.broken.with_traceback(None)
        if self._is_shut_down or _is_exiting:
            raise RuntimeError(f"cannot schedule new futures after {'interpreter ' if _is_exiting else ''}shutdown")


def _check_numbers(**values: float | None) -> None:
    for name, value in values.items():
        if value is None:
            continue
        if name not in ("cpus", "idle") and not hasattr(value, "__index__"):
            raise TypeError(f"{name} must be an integer")
        if not value > 0:
            raise ValueError(f"{name} must be greater than 0")
        if name == "cpus" and not 0.01 <= value < math.inf:
            raise ValueError("cpus must be a number of cores, and at least 0.01")


def _results(futures: deque[CallFuture[_T]], more: Iterator[CallFuture[_T]], deadline: float | None) -> Iterator[_T]:
    kill = False
    try:
        while futures:
            try:
                futures[0].exception(None if deadline is None else deadline - time.monotonic())
            except (concurrent.futures.TimeoutError, KeyboardInterrupt):
                kill = True
                raise
            futures.extend(itertools.islice(more, 1))
            yield futures.popleft().result()
    finally:
        _abandon(futures, kill=kill)


def _abandon(futures: deque[CallFuture[_T]], *, kill: bool) -> None:
    # The last come first, so that none of them starts in the place of one that was ended.
    while futures:
        if kill:
            futures.pop().kill()
        else:
            futures.pop()._withdraw()


def _wait_for(pool: Pool) -> None:
    try:
        if threading.current_thread() is not pool.delivery.thread:
            pool.delivery.thread.join()
            pool.thread.join()
    except KeyboardInterrupt:
        pool.shutdown(kill_running=True)
        raise


@atexit.register
def _finish_calls() -> None:
    """As with the standard executors, the process waits for its calls, unless Ctrl-C is what ended it."""
    global _is_exiting
    _is_exiting = True
    was_interrupted = isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)
    pools = [pool for pool in _pools if pool.thread.is_alive()]
    for pool in pools:
        pool.shutdown(kill_running=was_interrupted)
    for pool in pools:
        _wait_for(pool)
