"""The thread that owns an executor's state. Other threads only post tasks to it.

So neither Ctrl-C nor a finalizer can interrupt a change to it, and calls that are submitted together are
sent together.
"""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from queue import Empty, SimpleQueue

from pitchin.errors import Error
from pitchin.executor import errors, workers
from pitchin.executor.calls import Backlog, Call, Delivery
from pitchin.executor.fleet import Fleet, Survey
from pitchin.executor.link import Link
from pitchin.executor.membership import Membership
from pitchin.executor.modules import ModuleServer
from pitchin.executor.pickling import Codec, Pickled, remote_traceback
from pitchin.executor.remote.wire import DURATION, Kind, Message
from pitchin.executor.scheduler import Scheduler

_TICK_SEC = 1.0
STRANDED_TICKS = 60
"""How long calls wait while no computer can be used."""


class Pool:
    def __init__(
        self, fleet: Fleet, codec: Codec, membership: Membership[Link], initializer: Pickled | None, attempts: int
    ) -> None:
        self.started: Future[int] = Future()
        """How many interpreters it has or expects, once the first are ready."""
        self.broken: Error | None = None
        self.backlog = Backlog()
        self.modules = ModuleServer(fleet.environment.sources)
        self.delivery = Delivery(codec, fleet.environment.summary)
        self.thread = threading.Thread(target=self._run, name="pitchin-pool", daemon=True)
        self._initializer = initializer
        self._attempts = attempts
        self._members = membership
        self._workers = workers.Workers(fleet, self.modules, membership, self)
        self._scheduler: Scheduler[Link, Call] = Scheduler(self._claim)
        self._tasks: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self._early_failures: dict[str, Error] = {}
        """Until a computer is ready, each is tried only once."""
        self._stranded_ticks = 0
        self._is_closing = False
        self._cancels_waiting = False

    # Any thread may call these.

    def submit(self, call: Call) -> None:
        self.backlog.add(call)
        self._tasks.put(partial(self._accept, call))

    def kill(self, number: int) -> None:
        self._tasks.put(partial(self._kill, number))

    def shutdown(self, *, cancel_waiting: bool = False, kill_running: bool = False) -> None:
        self._tasks.put(partial(self._shut_down, cancel_waiting, kill_running))

    def link_ready(self, link: Link) -> None:
        self._tasks.put(partial(self._admit, link))

    def link_replied(self, link: Link, replies: list[Message]) -> None:
        self._tasks.put(partial(self._take_replies, link, replies))

    def link_ended(self, link: Link, error: Error) -> None:
        self._tasks.put(partial(self._lose, link, error))

    # The rest runs in the pool's thread.

    def _run(self) -> None:
        try:
            self._serve()
        except Exception as error:
            failure = Error("internal", f"the executor failed: {error!r}")
            failure.__cause__ = error
            self._break(failure)
        finally:
            self.delivery.stop()
            self._workers.close_all()

    def _serve(self) -> None:
        tick_at = time.monotonic() + _TICK_SEC
        while not (self._is_closing and self._scheduler.is_empty):
            self._workers.survey_if_due(self._post_survey, calls_wait=self._wants_workers())
            with suppress(Empty):
                self._tasks.get(timeout=max(0, tick_at - time.monotonic()))()
            for _ in range(self._tasks.qsize()):
                self._tasks.get()()
            if time.monotonic() >= tick_at:
                tick_at = time.monotonic() + _TICK_SEC
                self._tick()
            self._dispatch()

    def _wants_workers(self) -> bool:
        return self._scheduler.has_waiting or not self.started.done()

    def _post_survey(self, survey: Survey | Error) -> None:
        self._tasks.put(partial(self._surveyed, survey))

    def _surveyed(self, survey: Survey | Error) -> None:
        self._workers.surveyed(survey)
        if isinstance(survey, Survey):
            self._start_workers()
        elif not self.started.done() and not self._members.workers:
            self._break(survey)

    def _start_workers(self) -> None:
        if self._wants_workers():
            self._workers.start_more(except_on=self._early_failures)
        if not self.started.done() and not self._members.workers:
            self._break(self._why_no_worker())

    def _why_no_worker(self) -> Error:
        return self._workers.last_failure or self._workers.survey.no_computer()

    def _admit(self, link: Link) -> None:
        if link not in self._members:
            return
        if not self._members.admit(link):
            self._workers.close([link])
            return
        if self._initializer:
            link.send_calls(Kind.INITIALIZER, [(0, self._initializer)])
        self._scheduler.add_worker(link, link.share.interpreters, link.share.horizon_sec)
        self._workers.last_failure = None
        if not self.started.done():
            while self._early_failures:
                workers.warn(*self._early_failures.popitem())
            self.started.set_result(sum(member.share.interpreters for member in self._members.workers))

    def _lose(self, link: Link, error: Error) -> None:
        if link not in self._members:
            return
        is_news = self._workers.failed(link, error)
        if not self.started.done():
            # If every computer fails, there is one error and no warning.
            self._early_failures[link.share.computer] = error
            self._start_workers()
        elif is_news:
            workers.warn(link.share.computer, error)
        for call in self._scheduler.remove_worker(link):
            self._retry(call, errors.WorkerLost("worker_lost", error.message, error.hint))

    def _accept(self, call: Call) -> None:
        if self.broken:
            self._fail(call, self.broken)
        else:
            self._scheduler.enqueue(call)

    def _claim(self, call: Call) -> bool:
        self.backlog.remove(call)
        return call.future._claim()

    def _dispatch(self) -> None:
        for link, calls in self._scheduler.assign().items():
            self._members.used(link)
            link.send_calls(Kind.CALL, [(call.number, call.pickled) for call in calls])
        for call in self._scheduler.drop_while(lambda call: call.future.done()):
            self.backlog.remove(call)

    def _take_replies(self, link: Link, replies: list[Message]) -> None:
        for reply in replies:
            if link not in self._members:
                return
            if reply.kind in (Kind.RESULT, Kind.RAISED):
                call = self._scheduler.finished(link, reply.number, *DURATION.unpack_from(reply.body))
                link.call_left(call.pickled)
                self.delivery.finish(call.future, reply, link.share.computer)
            elif reply.kind == Kind.BROKEN:
                self._initializer_failed(reply.body, link.share.computer)
            else:
                call = self._scheduler.unfinished(link, reply.number)
                link.call_left(call.pickled)
                if reply.kind == Kind.CRASHED:
                    self._retry(call, errors.crash(link.share.computer, int(reply.body)))
                else:
                    self._requeue(call)

    def _retry(self, call: Call, error: errors.WorkerLost) -> None:
        call.failed_attempts += 1
        if call.failed_attempts < self._attempts:
            self._requeue(call)
        else:
            self._fail(call, errors.after_attempts(error, self._attempts))

    def _requeue(self, call: Call) -> None:
        if call.future._release() and not self._cancels_waiting:
            self._scheduler.enqueue(call)
        else:
            self.delivery.cancel(call.future)

    def _fail(self, call: Call, error: Error) -> None:
        self.backlog.remove(call)
        self.delivery.fail(call.future, error)

    def _kill(self, number: int) -> None:
        if link := self._scheduler.holder(number):
            link.send(Message(Kind.KILL, number))

    def _tick(self) -> None:
        ready = self._members.ready_workers
        silent = [link for link in ready if link.was_silent()]
        usable = [computer.name for computer in self._workers.survey.usable]
        for link in self._members.tick(silent, filter(self._scheduler.is_busy, ready), usable):
            self._lose(link, errors.loss(link.share.computer, "it stopped answering"))
        if not self._scheduler.has_waiting:
            idle = self._members.idle_workers(jobs_are_queued=self._workers.survey.jobs_are_queued)
            for link in idle:
                self._scheduler.remove_worker(link)
            self._workers.close(idle)
        if not self._scheduler.has_waiting or self._members.ready_workers:
            self._stranded_ticks = 0
        elif not self._members.workers:
            self._stranded_ticks += 1
            if self._stranded_ticks >= STRANDED_TICKS:
                for call in self._scheduler.drain():
                    self._fail(call, self._why_no_worker())

    def _shut_down(self, cancel_waiting: bool, kill_running: bool) -> None:
        self._is_closing = True
        if cancel_waiting and not kill_running:
            # As in the standard executors, the calls that have a free worker are already running.
            self._dispatch()
        if cancel_waiting or kill_running:
            self._cancels_waiting = True
            for call in self._take_all() if kill_running else self._scheduler.drain():
                self.backlog.remove(call)
                self.delivery.cancel(call.future)

    def _initializer_failed(self, traceback: bytes, computer: str) -> None:
        cause = remote_traceback(traceback, computer)
        logging.getLogger("concurrent.futures").critical("Exception in initializer:", exc_info=cause)
        error = errors.InitializerFailed("initializer", f"the initializer failed on {computer}")
        error.__cause__ = cause
        self._break(error)

    def _break(self, error: Error) -> None:
        """The thread goes on until the shutdown, to fail the calls that were on their way."""
        self.broken = error
        if not self.started.done():
            self.started.set_exception(error)
        for call in self._take_all():
            self._fail(call, error)

    def _take_all(self) -> list[Call]:
        calls = [call for link in self._members.workers for call in self._scheduler.remove_worker(link)]
        self._workers.close(self._members.workers)
        return calls + self._scheduler.drain()
