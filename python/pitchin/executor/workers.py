"""Takes computers while there is work for them, and lets them go."""

from __future__ import annotations

import logging
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Container, Iterable

from pitchin.errors import EnvironmentMismatch, Error
from pitchin.executor.fleet import Fleet, Survey
from pitchin.executor.link import Link, Listener
from pitchin.executor.membership import Membership
from pitchin.executor.modules import ModuleServer
from pitchin.executor.shares import divide

_SURVEY_SEC = 2.0
_URGENT_SURVEY_SEC = 0.5
_STARTING_CLOSE_SEC = 1.0
_CLOSE_SEC = 10.0
"""After this, a workspace is deleted in the background, or at the latest as this process ends."""

_all: weakref.WeakSet[Workers] = weakref.WeakSet()
_all_lock = threading.Lock()


class Workers:
    """Only the pool's thread uses one."""

    def __init__(self, fleet: Fleet, modules: ModuleServer, membership: Membership[Link], listener: Listener) -> None:
        self.membership = membership
        self.last_failure: Error | None = None
        self.survey = Survey([], {}, jobs_are_queued=False)
        self._fleet = fleet
        self._modules = modules
        self._listener = listener
        self._is_surveying = False
        self._surveyed_at = -_SURVEY_SEC
        self._closing: list[Link] = []
        self._held_cpus: dict[str, float] = {}
        """Other executors read this, so it is replaced and never changed."""
        with _all_lock:
            _all.add(self)

    def survey_if_due(self, report: Callable[[Survey | Error], None], *, calls_wait: bool) -> None:
        """`report` is called in another thread, and must lead to `surveyed`."""
        has_workers = bool(self.membership.workers)
        interval = _SURVEY_SEC if has_workers else _URGENT_SURVEY_SEC
        if self._is_surveying or not (has_workers or calls_wait) or time.monotonic() < self._surveyed_at + interval:
            return

        def ask() -> None:
            try:
                report(self._fleet.survey())
            except Error as error:
                report(error)

        self._is_surveying = True
        threading.Thread(target=ask, name="pitchin-status", daemon=True).start()

    def surveyed(self, survey: Survey | Error) -> None:
        self._is_surveying, self._surveyed_at = False, time.monotonic()
        if isinstance(survey, Error):
            self.last_failure = survey
        else:
            self.survey = survey

    def failed(self, link: Link, error: Error) -> bool:
        """Returns whether this is news: the computer has not failed since it last worked."""
        self.last_failure = error
        self.close([link])
        return self.membership.back_off(link.share.computer, for_ever=isinstance(error, EnvironmentMismatch))

    def close(self, links: Iterable[Link]) -> None:
        for link in links:
            self.membership.remove(link)
            link.close()
            self._closing = [*(other for other in self._closing if other.thread.is_alive()), link]
        self._held_cpus = self.membership.held_cpus()

    def close_all(self) -> None:
        """Waits a while for the workspaces to be deleted, but hardly for computers that are slow or lost."""
        ready = self.membership.ready_workers
        self.close(self.membership.workers)
        started = time.monotonic()
        for link in self._closing:
            patience = _CLOSE_SEC if link in ready else _STARTING_CLOSE_SEC
            link.thread.join(max(0, started + patience - time.monotonic()))

    def start_more(self, *, except_on: Container[str]) -> None:
        lent: Counter[str] = Counter()
        with _all_lock:
            for other in _all:
                if other is not self:
                    lent.update(other._held_cpus)
        computers = [
            each for each in self.survey.usable if each.name not in except_on and self.membership.may_start(each.name)
        ]
        for share in divide(computers, self._fleet.needs, self.membership.vacancies(), self._held_cpus, lent):
            link = Link(share, self._fleet, self._modules, self._listener)
            link.thread.start()
            self.membership.started(link, share)
        self._held_cpus = self.membership.held_cpus()


def warn(computer: str, error: Error) -> None:
    logging.getLogger("pitchin").warning("pitchin: going on without %s: %s", computer, error)
